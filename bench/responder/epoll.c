/* epoll.c: the floor. One read and one write for each request, and no care for a split one. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>

#include "measure.h"

#define HEADER "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 62\r\n\r\n"
#define HEADER_SIZE (sizeof HEADER - 1)

static void watch(int epoll, int fd) {
  struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
  check(fd >= 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0);
}

static void respond(int fd) {
  static char reply[1024] = HEADER;
  ssize_t got = recv(fd, reply + HEADER_SIZE, sizeof reply - HEADER_SIZE, 0);
  if (got > 4)
    send(fd, reply, HEADER_SIZE + got - 4, MSG_NOSIGNAL);
  else
    close(fd);
}

int main(void) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  int listener = socket(AF_INET, SOCK_STREAM, 0);
  int epoll = epoll_create1(0);
  watch(epoll, listener);
  setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  check(bind(listener, (struct sockaddr *)&address, sizeof address) == 0);
  check(listen(listener, SOMAXCONN) == 0);
  check(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
  printf("127.0.0.1:%d\n", ntohs(address.sin_port));
  fflush(stdout);
  for (;;) {
    struct epoll_event events[128];
    int count = epoll_wait(epoll, events, 128, -1);
    for (int i = 0; i < count; i++) {
      if (events[i].data.fd == listener)
        watch(epoll, accept(listener, NULL, NULL));
      else
        respond(events[i].data.fd);
    }
  }
}

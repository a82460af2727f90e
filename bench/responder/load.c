/* load.c: starts a responder, drives it over loopback, checks every reply, and prints its cost.
 *
 *     load requests CONNECTIONS COUNT PROGRAM...   server CPU per request, in ns; 50 connections
 * busy load churn    CONNECTIONS COUNT PROGRAM...   the same with a new connection for each request
 *     load memory   CONNECTIONS 0     PROGRAM...   resident bytes per idle connection
 *
 * A responder prints its address, and answers each HTTP request with that request's own head.
 */
#include <arpa/inet.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "measure.h"

#define BUSY 50
#define REQUEST "GET /%012ld HTTP/1.1\r\nHost: localhost\r\nAccept: text/html\r\n\r\n"
#define HEADER "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 62\r\n\r\n"
#define HEAD_SIZE 62
#define HEADER_SIZE (sizeof HEADER - 1)

static pid_t server;
static struct sockaddr_in address = {.sin_family = AF_INET};

static void start_server(char **argv) {
  int output[2];
  char line[64];
  check(pipe(output) == 0 && (server = fork()) >= 0);
  if (server == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output[1], STDOUT_FILENO);
    execvp(argv[0], argv);
    _exit(127);
  }
  close(output[1]);
  check(fgets(line, sizeof line, fdopen(output[0], "r")) && strrchr(line, ':'));
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  address.sin_port = htons((uint16_t)strtol(strrchr(line, ':') + 1, NULL, 10));
}

static double server_cpu(void) {
  clockid_t clock;
  struct timespec used;
  check(clock_getcpuclockid(server, &clock) == 0 && clock_gettime(clock, &used) == 0);
  return (double)used.tv_sec * 1e9 + (double)used.tv_nsec;
}

static double server_resident(void) {
  char path[64], text[128], *second;
  snprintf(path, sizeof path, "/proc/%d/statm", server);
  FILE *file = fopen(path, "r");
  check(file && fgets(text, sizeof text, file) && (second = strchr(text, ' ')));
  fclose(file);
  return strtod(second, NULL) * (double)sysconf(_SC_PAGESIZE);
}

static int dial(void) {
  int fd = socket(AF_INET, SOCK_STREAM, 0);
  check(fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0);
  return fd;
}

/* Sends a request down each connection, and then takes the replies. */
static void exchange(const int *fds, long count) {
  static long serial;
  char request[128], reply[HEADER_SIZE + HEAD_SIZE];
  for (long i = 0; i < count; i++) {
    int size = snprintf(request, sizeof request, REQUEST, serial + i);
    check(size == HEAD_SIZE + 4 && send(fds[i], request, size, 0) == size);
  }
  for (long i = 0; i < count; i++) {
    snprintf(request, sizeof request, REQUEST, serial++);
    check(recv(fds[i], reply, sizeof reply, MSG_WAITALL) == sizeof reply);
    check(memcmp(reply, HEADER, HEADER_SIZE) == 0);
    check(memcmp(reply + HEADER_SIZE, request, HEAD_SIZE) == 0);
  }
}

/* Each has had one request. */
static void open_connections(int *fds, long count) {
  for (long first = 0; first < count; first += BUSY) {
    long size = count - first < BUSY ? count - first : BUSY;
    for (long i = 0; i < size; i++)
      fds[first + i] = dial();
    exchange(fds + first, size);
  }
}

/* A reset leaves no TIME_WAIT behind to slow the next run. */
static void close_connections(const int *fds, long count) {
  for (long i = 0; i < count; i++) {
    setsockopt(fds[i], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(fds[i]);
  }
}

static double cpu_per_request(int *fds, long count, bool churn) {
  long rounds = count / BUSY + 1;
  double start = server_cpu();
  for (long round = 0; round < rounds; round++) {
    if (churn) {
      close_connections(fds, BUSY);
      open_connections(fds, BUSY);
    } else {
      exchange(fds, BUSY);
    }
  }
  return (server_cpu() - start) / (double)(rounds * BUSY);
}

int main(int argc, char **argv) {
  check(argc > 4);
  struct rlimit limit;
  check(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  limit.rlim_cur = limit.rlim_max;
  check(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  long connections = measure_scaled(strtol(argv[2], NULL, 10));
  connections = connections < 2L * BUSY ? 2L * BUSY : connections;
  int *fds = calloc(connections, sizeof *fds);
  check(fds);

  start_server(argv + 4);
  open_connections(fds, BUSY);
  double resident = server_resident();
  open_connections(fds + BUSY, connections - BUSY);
  if (strcmp(argv[1], "memory") == 0)
    printf("%f\n", (server_resident() - resident) / (double)(connections - BUSY));
  else
    printf("%f\n", cpu_per_request(fds, measure_scaled(strtol(argv[3], NULL, 10)),
                                   strcmp(argv[1], "churn") == 0));
  exchange(fds, connections); /* All of them are still alive. */

  kill(server, SIGKILL);
  waitpid(server, NULL, 0);
  close_connections(fds, connections);
  free(fds);
  return 0;
}

/* load.c: starts a responder, drives it over loopback, checks every reply, and prints its cost.
 *
 *     load MODE CONNECTIONS COUNT PROGRAM...
 *
 *     requests    server CPU per request, in ns, with 50 of the connections busy
 *     churn       the same with a new connection for each request
 *     memory      resident bytes per idle connection
 *     http        server CPU per request, with five ordinary headers and all connections in turn
 *     pipelined   the same with 16 requests at a time on each
 *
 * A responder prints its address, and answers each HTTP request with that request's own head. For
 * the last two modes the body is the request's path, and the reply's head may be of any one length.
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

#define HTTP_REQUEST                                                                               \
  "GET /%012ld HTTP/1.1\r\nHost: localhost\r\nUser-Agent: Mozilla/5.0 (X11; Linux x86_64)\r\n"     \
  "Accept: text/html,application/json\r\nAccept-Encoding: gzip, deflate\r\n"                       \
  "Accept-Language: en-US,en;q=0.5\r\n\r\n"
#define HTTP_END "\r\n\r\n/%012ld"
enum { HTTP_END_SIZE = 17, PIPELINE = 16, LONGEST = 512 };

static int http_depth; /* Requests at a time on each connection; 0 for a responder. */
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

/* Looks at the first reply, which may come in pieces, and leaves it unread. */
static size_t find_reply_size(int fd) {
  char reply[LONGEST];
  const char *end = NULL;
  while (!end) {
    ssize_t size = recv(fd, reply, sizeof reply, MSG_PEEK);
    check(size > 0);
    end = memmem(reply, size, "\r\n\r\n", 4);
    check(end || size < LONGEST);
  }
  check(end - reply + HTTP_END_SIZE <= LONGEST);
  return end - reply + HTTP_END_SIZE;
}

static void exchange_http(const int *fds, long count) {
  static long sent, answered;
  static size_t reply_size;
  char text[PIPELINE * LONGEST], end[32];
  for (long i = 0; i < count; i++) {
    int size = 0;
    for (int j = 0; j < http_depth; j++)
      size += snprintf(text + size, LONGEST, HTTP_REQUEST, sent++);
    check(send(fds[i], text, size, 0) == size);
  }
  reply_size = reply_size ? reply_size : find_reply_size(fds[0]);
  for (long i = 0; i < count; i++) {
    ssize_t size = (ssize_t)reply_size * http_depth;
    check(recv(fds[i], text, size, MSG_WAITALL) == size);
    for (const char *reply = text; reply < text + size; reply += reply_size) {
      snprintf(end, sizeof end, HTTP_END, answered++);
      check(memcmp(reply, "HTTP/1.1 200 ", 13) == 0);
      check(memcmp(reply + reply_size - HTTP_END_SIZE, end, HTTP_END_SIZE) == 0);
    }
  }
}

/* Sends a request down each connection, and then takes the replies. */
static void exchange(const int *fds, long count) {
  if (http_depth) {
    exchange_http(fds, count);
    return;
  }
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

static double cpu_per_request(int *fds, long connections, long count, bool churn) {
  long busy = http_depth ? connections : BUSY, each_round = busy * (http_depth ? http_depth : 1);
  long rounds = count / each_round + 1;
  double start = server_cpu();
  for (long round = 0; round < rounds; round++) {
    if (churn) {
      close_connections(fds, BUSY);
      open_connections(fds, BUSY);
    } else {
      exchange(fds, busy);
    }
  }
  return (server_cpu() - start) / (double)(rounds * each_round);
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

  http_depth = strcmp(argv[1], "pipelined") == 0 ? PIPELINE : strcmp(argv[1], "http") == 0;
  start_server(argv + 4);
  open_connections(fds, BUSY);
  double resident = server_resident();
  open_connections(fds + BUSY, connections - BUSY);
  if (strcmp(argv[1], "memory") == 0)
    printf("%f\n", (server_resident() - resident) / (double)(connections - BUSY));
  else
    printf("%f\n", cpu_per_request(fds, connections, measure_scaled(strtol(argv[3], NULL, 10)),
                                   strcmp(argv[1], "churn") == 0));
  exchange(fds, connections); /* All of them are still alive. */

  kill(server, SIGKILL);
  waitpid(server, NULL, 0);
  close_connections(fds, connections);
  free(fds);
  return 0;
}

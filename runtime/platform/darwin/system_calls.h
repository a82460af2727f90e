/* system_calls.h: posix/native.h on macOS. */
#ifndef GMPRT_PLATFORM_SYSTEM_CALLS_H
#define GMPRT_PLATFORM_SYSTEM_CALLS_H

#include <crt_externs.h>
#include <fcntl.h>
#include <malloc/malloc.h>
#include <sys/random.h> /* It has getentropy, which others declare in unistd.h. */
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define GMPRT_MAP_SPARSE 0
#define GMPRT_O_SEARCH (O_RDONLY | O_DIRECTORY) /* O_SEARCH came with macOS 13. */
#define GMPRT_TCP_KEEPIDLE TCP_KEEPALIVE
#define GMPRT_SO_REUSEPORT SO_REUSEPORT
#define GMPRT_ABSTRACT_SOCKETS false
#define GMPRT_SOCKADDR_HAS_SIZE true
#define GMPRT_FOLDER_GIVES_GROUP true
#define GMPRT_OWN_SIGNALS(X) X(EMT), X(INFO),
#define GMPRT_FIRST_FREE_SIGNAL NSIG
#define GMPRT_STAT_TIME(info, which) ((info).st_##which##timespec)

static inline void gmprt_native_name_thread(const char *name) { pthread_setname_np(name); }

static inline int gmprt_native_cond_init(pthread_cond_t *cond) {
  return pthread_cond_init(cond, NULL);
}

static inline int gmprt_native_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex,
                                         gmprt_time deadline) {
  struct timespec left = gmprt_timespec(gmprt_time_until(deadline));
  return pthread_cond_timedwait_relative_np(cond, mutex, &left);
}

static inline char **gmprt_native_environment(void) { return *_NSGetEnviron(); }

static inline void gmprt_native_trim(void) { malloc_zone_pressure_relief(NULL, 0); }

/* fsync stops at the drive's cache. Not every file system can go further. */
static inline int gmprt_native_sync(int fd) { return fcntl(fd, F_FULLFSYNC) == 0 ? 0 : fsync(fd); }

/* The system's count leaves out the end of the stream. */
static inline int gmprt_native_unacknowledged(int fd) {
  int count;
  socklen_t size = sizeof count;
  return getsockopt(fd, SOL_SOCKET, SO_NWRITE, &count, &size) == 0 && count > 0 ? count + 1 : 0;
}

/* The signal would go to the whole process, so blocking it in this thread is not enough. */
static inline ssize_t gmprt_native_write_quietly(int fd, const struct iovec *pieces, int count) {
  fcntl(fd, F_SETNOSIGPIPE, 1);
  return writev(fd, pieces, count);
}

/* These keep their result for each thread, and have no _r forms. */
static inline struct hostent *gmprt_native_find_host(const char *name, const struct in_addr *ip,
                                                     struct hostent *entry, char *scratch,
                                                     size_t size, int *error) {
  (void)entry, (void)scratch, (void)size;
  struct hostent *found = ip ? gethostbyaddr(ip, sizeof *ip, AF_INET) : gethostbyname(name);
  *error = h_errno;
  return found;
}

#endif

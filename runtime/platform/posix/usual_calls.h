/* usual_calls.h: the part of native.h that is the same on Linux and FreeBSD. */
#ifndef GMPRT_PLATFORM_POSIX_USUAL_CALLS_H
#define GMPRT_PLATFORM_POSIX_USUAL_CALLS_H

#include <errno.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define GMPRT_TCP_KEEPIDLE TCP_KEEPIDLE
#define GMPRT_STAT_TIME(info, which) ((info).st_##which##tim)
#define GMPRT_FIRST_FREE_SIGNAL SIGRTMIN

static inline void gmprt_native_name_thread(const char *name) {
  pthread_setname_np(pthread_self(), name);
}

static inline int gmprt_native_cond_init(pthread_cond_t *cond) {
  pthread_condattr_t attributes;
  int error = pthread_condattr_init(&attributes);
  if (error)
    return error;
  pthread_condattr_setclock(&attributes, GMPRT_CLOCK);
  error = pthread_cond_init(cond, &attributes);
  pthread_condattr_destroy(&attributes);
  return error;
}

static inline int gmprt_native_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex,
                                         gmprt_time deadline) {
  struct timespec until = gmprt_timespec(deadline);
  return pthread_cond_timedwait(cond, mutex, &until);
}

static inline int gmprt_native_sync(int fd) { return fsync(fd); }

/* This thread blocks the signal, and consumes it if it comes. */
static inline ssize_t gmprt_native_write_quietly(int fd, const struct iovec *pieces, int count) {
  sigset_t broken_pipe, mask;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &mask);
  ssize_t written = writev(fd, pieces, count);
  int error = errno;
  if (written < 0 && error == EPIPE)
    sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  errno = error;
  return written;
}

static inline struct hostent *gmprt_native_find_host(const char *name, const struct in_addr *ip,
                                                     struct hostent *entry, char *scratch,
                                                     size_t size, int *error) {
  struct hostent *found = NULL;
  if (ip)
    gethostbyaddr_r(ip, sizeof *ip, AF_INET, entry, scratch, size, &found, error);
  else
    gethostbyname_r(name, entry, scratch, size, &found, error);
  return found;
}

#endif

/* system_calls.h: posix/native.h on Linux, with glibc or musl. */
#ifndef GMPRT_PLATFORM_SYSTEM_CALLS_H
#define GMPRT_PLATFORM_SYSTEM_CALLS_H

#include <malloc.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "platform/posix/usual_calls.h"

#define GMPRT_MAP_SPARSE MAP_NORESERVE
#define GMPRT_O_SEARCH (O_PATH | O_DIRECTORY)
#define GMPRT_SO_REUSEPORT SO_REUSEPORT
#define GMPRT_ABSTRACT_SOCKETS true
#define GMPRT_SOCKADDR_HAS_SIZE false
#define GMPRT_FOLDER_GIVES_GROUP false
#define GMPRT_OWN_SIGNALS(X) X(POLL), X(PWR), X(STKFLT),

static inline char **gmprt_native_environment(void) { return environ; }

/* By itself, glibc returns only what lies above the last block in use. musl needs no telling. */
static inline void gmprt_native_trim(void) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

static inline int gmprt_native_unacknowledged(int fd) {
  int count;
  return ioctl(fd, TIOCOUTQ, &count) == 0 ? count : 0;
}

/* For this folder alone. glibc has gettid only from 2.30. */
static inline int gmprt_linux_thread_id(void) { return (int)syscall(SYS_gettid); }

#endif

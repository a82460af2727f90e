/* system_calls.h: posix/native.h on FreeBSD. */
#ifndef GMPRT_PLATFORM_SYSTEM_CALLS_H
#define GMPRT_PLATFORM_SYSTEM_CALLS_H

#include <dlfcn.h>
#include <malloc_np.h>
#include <sys/filio.h>
#include <sys/ioctl.h>

#include "platform/posix/usual_calls.h"

#define GMPRT_MAP_SPARSE 0
#define GMPRT_O_SEARCH (O_SEARCH | O_DIRECTORY)
#define GMPRT_SO_REUSEPORT SO_REUSEPORT_LB
#define GMPRT_ABSTRACT_SOCKETS false
#define GMPRT_SOCKADDR_HAS_SIZE true
#define GMPRT_FOLDER_GIVES_GROUP true
#define GMPRT_OWN_SIGNALS(X) X(EMT), X(INFO),

/* The program defines `environ`, and not libc, so a strict link of a library would not find it. */
static inline char **gmprt_native_environment(void) {
  char ***variable = (char ***)dlsym(RTLD_DEFAULT, "environ");
  return variable ? *variable : NULL;
}

/* Arena 4096 stands for all. */
static inline void gmprt_native_trim(void) { mallctl("arena.4096.purge", NULL, NULL, NULL, 0); }

/* The system's count leaves out the end of the stream. */
static inline int gmprt_native_unacknowledged(int fd) {
  int count;
  return ioctl(fd, FIONWRITE, &count) == 0 && count > 0 ? count + 1 : 0;
}

#endif

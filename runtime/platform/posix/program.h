/* program.h: loading a program in a new process. The build picks spawn_posix.c or, if the C
 * library's posix_spawn cannot close descriptors, linux/spawn_vfork.c. */
#ifndef GMPRT_PLATFORM_POSIX_PROGRAM_H
#define GMPRT_PLATFORM_POSIX_PROGRAM_H

#include <sys/types.h>

#include "platform/process.h"

typedef struct gmprt_spawn_request {
  const gmprt_command *command;
  int directory;                   /* Open, or -1 to stay in ours. */
  char **arguments, **environment; /* Each ends with NULL. */
} gmprt_spawn_request;

/* Returns 0 or an errno code. In the child, all descriptors but the three are closed, as other
 * libraries omit FD_CLOEXEC. No signal is blocked or ignored: LuaSocket, for one, ignores SIGPIPE.
 */
int gmprt_spawn_program(const gmprt_spawn_request *request, pid_t *pid);

#endif

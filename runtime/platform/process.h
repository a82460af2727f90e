/* process.h: this process, and the programs that it starts.
 *
 * Invariant: a child's number stays reserved from its start until gmprt_process_reap, so a signal
 * cannot reach the number's next owner. Only a host that waits for any child ends that sooner.
 */
#ifndef GMPRT_PLATFORM_PROCESS_H
#define GMPRT_PLATFORM_PROCESS_H

#include "platform/file.h"

/* This process */

int gmprt_process_id(void);

/* Returns the size of the environment, as strings "NAME=value" with their terminators. Writes them
 * to `out` if they fit. */
size_t gmprt_environment(char *out, size_t room);

/* Keeps the shared library that holds `address` loaded until the process ends. */
void gmprt_keep_loaded(const void *address);

/* Zeroed memory that stays shared with a copy of the process. Only the pages that are touched cost
 * anything. Returns NULL if the system refuses. */
void *gmprt_map_shared(size_t size);
void gmprt_unmap_shared(void *memory, size_t size);

/* Whether the process has only one thread, and its malloc is quicker for that. */
#if defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 232
#include <sys/single_threaded.h>
static inline bool gmprt_is_single_threaded(void) { return __libc_single_threaded; }
#else
static inline bool gmprt_is_single_threaded(void) { return false; }
#endif

/* Commands */

typedef enum gmprt_redirection {
  GMPRT_INHERIT,
  GMPRT_TO_NULL,
  GMPRT_TO_STDOUT,
  GMPRT_TO_FD /* Set by the two functions below. */
} gmprt_redirection;

/* Starts as zero, and owns its contents. */
typedef struct gmprt_command {
  /* Each has strings with their terminators. With no directory, the child stays in ours. */
  gmprt_buffer arguments, environment, directory;
  gmprt_redirection redirections[3]; /* By standard stream, as is the next. */
  gmprt_fd fds[3];
  bool leads_group;
} gmprt_command;

/* Connects a standard stream of the child to a copy of `fd`. */
gmprt_status gmprt_command_redirect(gmprt_command *command, int stream, gmprt_fd fd);

/* Connects it to a new pipe, and gives our end, which does not block. */
gmprt_status gmprt_command_pipe(gmprt_command *command, int stream, gmprt_fd *ours);

/* Frees the contents, and leaves the command zero. */
void gmprt_command_clear(gmprt_command *command);

/* Children */

typedef struct gmprt_process {
  int id;
  bool leads_group;
  void *handle, *job; /* Only Windows has these. */
} gmprt_process;

typedef struct gmprt_exit {
  int64_t code;
  int signal; /* That ended the process, or 0. */
} gmprt_exit;

/* Blocks its thread until the program has been loaded. The child has no descriptor of ours beyond
 * the three, and no signal blocked or ignored. Sets `*bad_directory` if that was the failure. */
gmprt_status gmprt_process_start(const gmprt_command *command, gmprt_process *out,
                                 bool *bad_directory);

/* Blocks its thread until the child has ended. Fails if the host has reaped it. */
gmprt_status gmprt_process_wait(const gmprt_process *process, gmprt_exit *out);

/* Signals the child, or the group that it leads. Returns CLOSED if the host has reaped it. */
gmprt_status gmprt_process_signal(const gmprt_process *process, int signal);

/* The last call for a child, after a wait that succeeded. */
void gmprt_process_reap(const gmprt_process *process);

/* Blocks its thread until no child that is being started has a copy of a descriptor that the
 * caller has closed. */
void gmprt_await_spawns(void);

#endif

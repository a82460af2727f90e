/* child.h: starting a program, and waiting for its end.
 *
 * Invariants:
 *   - A child is reaped when it ends, whether or not anybody still knows of it. But the leader of a
 *     group stays a zombie until gmprt_child_end or its last release, to reserve the group's
 * number.
 *   - Its number is signalled only until then, so a signal never reaches the number's next owner.
 */
#ifndef GMPRT_CHILD_H
#define GMPRT_CHILD_H

#include <sys/types.h>

#include "net/conn.h"
#include "sync/sync.h"

/* In place of a descriptor, in gmprt_command.streams. */
enum { GMPRT_STREAM_INHERIT = -1, GMPRT_STREAM_NULL = -2, GMPRT_STREAM_STDOUT = -3 };

typedef struct gmprt_command {
  char **arguments, **environment; /* Each ends with NULL. */
  int directory;                   /* A descriptor, or -1 to stay in ours. */
  int streams[3];                  /* Descriptors here are above 2. */
  bool leads_group;
} gmprt_command;

/* The object's lock guards the fields without a note. */
typedef struct gmprt_child {
  gmprt_queue queue;
  pid_t pid;        /* Constant. */
  bool leads_group; /* Constant. */
  bool keeps_group; /* Its group may yet be signalled, so it must not be reaped. */
  bool reaped;
  bool ended; /* The rest is constant from then on. */
  int exit_status;
  int signal; /* That ended it, or 0. */
  int error;  /* An errno, if somebody else reaped it. */
} gmprt_child;

/* Blocks its thread until the program has been loaded. Returns OK, NOMEM or an errno's status. */
gmprt_status gmprt_child_start(gmprt_runtime *rt, const gmprt_command *command, gmprt_child **out);

gmprt_status gmprt_child_wait_begin(gmprt_g *g, gmprt_child *child, gmprt_time deadline);

/* Signals the child, or the group that it leads. Returns OK, CLOSED if it has been reaped, FORKED,
 * or an errno's status. */
gmprt_status gmprt_child_signal(gmprt_child *child, int signal);

/* The same with SIGKILL, after which nobody will signal its group again. */
gmprt_status gmprt_child_end(gmprt_child *child);

/* Blocks its thread until no child that is being started has a copy of a descriptor that the
 * caller has closed. */
void gmprt_await_spawns(void);

/* Keeps moving what arrives on a pipe into its buffer, so that the writer does not stop at a full
 * pipe, until the buffer first reaches its limit. Returns as gmprt_go does. (read_ahead.c) */
gmprt_status gmprt_pipe_read_ahead(gmprt_conn *pipe);

#endif

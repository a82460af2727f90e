/* child.h: a child process, which goroutines may wait for and signal.
 *
 * Invariants:
 *   - A child is reaped when it ends, whether or not anybody still knows of it. But the leader of a
 *     group is not reaped before gmprt_child_kill or its last release, which reserves the group's
 *     number.
 *   - It is signalled only until it is reaped, so no signal reaches the number's next owner.
 */
#ifndef GMPRT_CHILD_H
#define GMPRT_CHILD_H

#include "net/conn.h"
#include "platform/process.h"
#include "sync/sync.h"

/* The object's lock guards the fields without a note. */
typedef struct gmprt_child {
  gmprt_queue queue;
  gmprt_process process; /* Constant. */
  bool keeps_group;      /* Its group may yet be signalled, so it must not be reaped. */
  bool reaped;
  bool ended;          /* The next two are constant from then on. */
  gmprt_status waited; /* A failure if the host reaped it, and so took the next. */
  gmprt_exit exit;
} gmprt_child;

/* Blocks and fails as gmprt_process_start does. */
gmprt_status gmprt_child_start(gmprt_runtime *rt, const gmprt_command *command, gmprt_child **out,
                               bool *bad_directory);

gmprt_status gmprt_child_wait_begin(gmprt_g *g, gmprt_child *child, gmprt_time deadline);

/* Signals the child, or the group that it leads. Returns OK, CLOSED if it has been reaped, FORKED,
 * or the system's error. */
gmprt_status gmprt_child_signal(gmprt_child *child, int signal);

/* The same with KILL, after which nobody will signal its group again. */
gmprt_status gmprt_child_kill(gmprt_child *child);

/* Keeps moving what arrives on a pipe into its buffer, so that the writer does not stop at a full
 * pipe, until the buffer first reaches its limit. Returns as gmprt_go does. */
gmprt_status gmprt_pipe_read_ahead(gmprt_conn *pipe);

#endif

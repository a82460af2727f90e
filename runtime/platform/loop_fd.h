/* loop_fd.h: the one descriptor that a host's event loop watches on our behalf.
 *
 * It is readable while another descriptor, its source, is readable, and from a given time on. Each
 * poller has an implementation, in the folder loop_fd.
 *
 * Invariant: the calls for one gmprt_loop_fd never overlap.
 */
#ifndef GMPRT_PLATFORM_LOOP_FD_H
#define GMPRT_PLATFORM_LOOP_FD_H

#include "platform/system.h"

typedef struct gmprt_loop_fd gmprt_loop_fd;

/* The time starts as GMPRT_NEVER. `source` stays the caller's, and must outlive the result. Sets
 * `*out` only on success. */
gmprt_status gmprt_loop_fd_open(gmprt_fd source, gmprt_loop_fd **out);

gmprt_fd gmprt_loop_fd_get(const gmprt_loop_fd *loop);

/* Sets the time, on the real clock. Call it also after draining the source, as the descriptor may
 * otherwise stay readable. */
void gmprt_loop_fd_update(gmprt_loop_fd *loop, gmprt_time when);

/* Accepts NULL. */
void gmprt_loop_fd_close(gmprt_loop_fd *loop);

#endif

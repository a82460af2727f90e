/* trace.h: recording what the scheduler does, as a timeline in Trace Event JSON.
 *
 * A track is the main heap, a P, or a thread that runs on after losing its P. A slice is one run of
 * a goroutine on a track. Threads put events in each track's buffer, and whoever began the trace
 * flushes those to the file. An event that finds its buffer full is dropped, and counted.
 *
 * Invariants:
 *   - The slices of a track never overlap: their times are read under its lock.
 *   - While no trace is on, the quick paths inside a heap have no test for one. A trace makes the
 *     tests that they do have fail, through gmprt_heap_set_traced.
 */
#ifndef GMPRT_TRACE_H
#define GMPRT_TRACE_H

#include <stdio.h>

#include "heap/heap.h"

/* For whoever records. It makes these calls one at a time. */

typedef struct gmprt_trace_totals {
  uint64_t events, dropped;
} gmprt_trace_totals;

/* Takes over `file`, unless it returns NOMEM. No trace is on. `from` is the caller's heap. */
gmprt_status gmprt_trace_start(gmprt_heap *from, FILE *file);

/* Writes out the buffers. A file that can seek is complete JSON after each flush. */
void gmprt_trace_flush(gmprt_runtime *rt);
#define GMPRT_TRACE_FLUSH_INTERVAL (20 * GMPRT_MILLISECOND)

/* Ends the open slices, flushes, and closes the file. Returns OK, or why a write failed. */
gmprt_status gmprt_trace_close(gmprt_runtime *rt, gmprt_trace_totals *totals);

/* For a heap's language */

#define GMPRT_LONGEST_NAME 64

/* A name, cut between characters to fit. */
typedef struct gmprt_short_name {
  uint32_t length;
  char text[GMPRT_LONGEST_NAME];
} gmprt_short_name;

/* What a goroutine is called. */
struct gmprt_label {
  uint64_t id;
  const char *source; /* With `line`, where it was started. Outlives the trace, or is NULL. */
  int line;
  gmprt_short_name name;
};

/* Says that the running goroutine's label has changed. */
void gmprt_trace_relabel(gmprt_heap *heap);

/* For the scheduler: see sched/hooks.h. */
extern const struct gmprt_trace_ops gmprt_trace_hooks;

#endif

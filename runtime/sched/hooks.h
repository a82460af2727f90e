/* hooks.h: all that the scheduler needs from the layers above it. runtime/open.c fills this in.
 *
 * Invariant: no hook is called when one goroutine passes control to another in the same heap, or on
 * the same P. Those are the paths on which an indirect call would show.
 */
#ifndef GMPRT_HOOKS_H
#define GMPRT_HOOKS_H

#include "sched/heap_job.h"

typedef struct gmprt_m gmprt_m;
typedef struct gmprt_p gmprt_p;
typedef struct gmprt_poller gmprt_poller;

/* Provided by heap/. */
typedef struct gmprt_heap_job_ops {
  /* Runs the heap on `m` until it has no work or its slice is over. Returns true if the heap is
   * locked to `m`, which has then given up its P and must wait for the heap to be runnable. */
  bool (*run)(gmprt_m *m, gmprt_heap *heap);
  /* Closes a heap that is locked to the calling M, because the runtime is closing. */
  void (*close)(gmprt_heap *heap);
  /* Called in a signal handler, for each tick of the thread that is inside `heap`. */
  void (*tick)(void *heap, unsigned periods);
  /* gmprt_running_g and gmprt_yield, for a thread that is inside `heap`. */
  gmprt_g *(*running_g)(gmprt_heap *heap);
  void (*yield)(gmprt_heap *heap);
  /* From inside a heap that is traced or has worlds: queues a goroutine in its own world. */
  void (*make_ready)(gmprt_heap *heap, gmprt_g *g);
  /* Tells a host's loop when the main heap next has work. */
  void (*announce)(gmprt_heap *heap);
  /* What a Lua stack runs. */
  gmprt_stack_entry stack_entry;
} gmprt_heap_job_ops;

/* Provided by netpoll/, whose header describes them. */
typedef struct gmprt_netpoll_ops {
  gmprt_poller *(*open)(void);
  void (*poll)(gmprt_poller *poller, gmprt_time deadline, gmprt_batch *ready);
  void (*interrupt)(gmprt_poller *poller);
  bool (*has_waiters)(const gmprt_poller *poller);
} gmprt_netpoll_ops;

/* Provided by trace/. Callers first ask gmprt_is_tracing, but a call that comes late is harmless.
 * `heap` is the one that the caller is inside, or NULL. */
typedef struct gmprt_trace_ops {
  /* `g` is about to run on the calling thread. */
  void (*begin)(gmprt_runtime *rt, gmprt_g *g);
  /* The running goroutine has stopped, for the reason in the string literal `why`. */
  void (*end)(gmprt_runtime *rt, const gmprt_heap *heap, const char *why);
  /* The running goroutine has stopped because its slice is over. */
  void (*preempt)(gmprt_runtime *rt, const gmprt_heap *heap);
  /* The running goroutine is waking `g`. */
  void (*wake)(gmprt_runtime *rt, const gmprt_g *g);
  /* The caller holds `p`, and has stolen a job for it or is handing it off. */
  void (*steal)(gmprt_runtime *rt, const gmprt_p *p);
  void (*handoff)(gmprt_runtime *rt, const gmprt_p *p);
} gmprt_trace_ops;

typedef struct gmprt_hooks {
  const gmprt_heap_job_ops *heap;
  const gmprt_netpoll_ops *netpoll;
  const gmprt_trace_ops *trace;
  void (*destroy)(gmprt_runtime *rt); /* Frees the runtime, whose last reference has gone. */
} gmprt_hooks;

/* Why a goroutine that has not ended has stopped, for a trace. */
static inline const char *gmprt_park_reason(const gmprt_g *g) {
  return g->reason ? g->reason : "yield";
}

#endif

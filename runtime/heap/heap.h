/* heap.h: a set of goroutines that never run at once, and so may share data without locks.
 *
 * The Ps schedule a heap as one job; inside it, the heap picks among its own goroutines. The main
 * heap needs no P: it runs on the host's thread while its main goroutine is parked.
 *
 * A goroutine that holds no C stack (it has not started, or its language can suspend it) is run by
 * `ops->resume` on a borrowed stack, the Lua stack. If it calls gmprt_park it keeps that stack, and
 * the heap goes on with another.
 *
 * Invariants:
 *   - At most one thread is inside a heap. Fields without a note belong to that thread.
 *   - Other threads wake its goroutines through its inbox: see sched/heap_job.h. They may also read
 *     the fields that are constant or atomic, and trace/view.h copies the rest.
 */
#ifndef GMPRT_HEAP_H
#define GMPRT_HEAP_H

#include "heap/world.h"
#include "platform/system.h"

typedef struct gmprt_label gmprt_label;

typedef struct gmprt_heap_ops {
  /* Runs `g` until it ends or suspends itself, having begun a wait or called gmprt_heap_requeue.
   * Then does the same for each that gmprt_heap_pick_stackless gives. */
  void (*resume)(gmprt_heap *heap, gmprt_g *g);
  /* Returns PENDING if the running goroutine may wait now, or else the status to refuse it with.
   * Called with locks held, and only if its `must_check` or `*heap->job.must_check` is set. */
  gmprt_status (*may_block)(gmprt_heap *heap);
  /* Does gmprt_park for C code that knows nothing of the language: calls gmprt_heap_park. */
  void (*park)(gmprt_heap *heap);
  /* Called in a signal handler when a slice is over. Arranges for gmprt_heap_checkpoint. */
  void (*interrupt)(gmprt_heap *heap);
  /* Called between goroutines after gmprt_heap_notify. May start and wake them, but not block. */
  void (*notified)(gmprt_heap *heap);
  /* Main heap only: nothing can ever wake any goroutine. Must wake or start one. */
  void (*deadlock)(gmprt_heap *heap);
  /* Main heap only: called before and after its thread sleeps. A signal may end that sleep. May
   * wake goroutines. */
  void (*around_sleep)(gmprt_heap *heap, bool before);
  /* Ends the heap: its last goroutine is gone, or the runtime is closing. In that case it calls
   * gmprt_wait_abandon on those left. Runs outside any goroutine. Not called for the main heap. */
  void (*close)(gmprt_heap *heap);
  /* Frees the heap and its goroutines, once no other thread can be waking them. */
  void (*destroy)(gmprt_heap *heap);
  /* Optional. Called on the slow path of a switch, which is taken at least once a slice and before
   * the heap is idle. `current` is NULL, or the goroutine that has just stopped. */
  void (*pause)(gmprt_heap *heap);
  /* Optional. Says what a trace calls `g`. */
  void (*label)(gmprt_heap *heap, const gmprt_g *g, gmprt_label *label);
  /* Optional. Called in a fork handler, in a child that cannot use the heap. May only store. */
  void (*forked)(gmprt_heap *heap);
  /* Optional, and for the main heap only: a gmprt_ask_to_report. */
  bool (*hook_return)(gmprt_heap *heap);
} gmprt_heap_ops;

/* The bits of `slow_path`. Each feature that must see every pick sets its own. */
enum { GMPRT_SLOW_ONCE = 1, GMPRT_SLOW_STEP = 2, GMPRT_SLOW_SHUFFLE = 4, GMPRT_SLOW_TRACE = 8 };

struct gmprt_heap {
  gmprt_heap_job job;
  gmprt_g *current; /* The running goroutine; NULL between goroutines. */
  const gmprt_heap_ops *ops;
  gmprt_runtime *rt;
  gmprt_g *main;           /* Constant. These two are NULL except in the main heap. */
  struct gmprt_host *host; /* Constant. */

  /* Picking and switching */
  gmprt_heap_queue queue;
  gmprt_world *world;     /* Whose goroutines those are. */
  gmprt_stack *stack;     /* The one that it is running on, or was preempted on. */
  uint32_t stacks_held;   /* By parked goroutines. */
  uint32_t switches;      /* Goroutines picked so far; wraps. */
  uint8_t slow_path;      /* While any bit is set, picks take the slow path. */
  bool is_forked;         /* In the child of a fork, it may neither block nor lock an object. */
  bool has_preempt_timer; /* Its slices end. */

  /* Shared with the signal handler of the thread that is inside. */
  atomic_uint ticks;             /* Since the heap last looked at the outside world. */
  atomic_uint samples;           /* Ticks that the profiler has yet to account for. */
  _Atomic gmprt_time step_until; /* The end of the present step's budget; 0 outside a step. */
  atomic_uint unwatched_picks;   /* That may go by before the next look at that budget. */
  _Atomic gmprt_time cpu;        /* Used in all, to one tick. */
  _Atomic int64_t all_ticks;     /* Each counts as one, however late it is. */
  _Atomic gmprt_time charged;    /* `cpu`, less what gmprt_heap_excuse_lateness has excused. */
  atomic_bool excuses_lateness;

  atomic_size_t goroutines; /* Written from inside. */
  int64_t number;           /* Constant. 0 for the main heap, and then in order of launch. */
  atomic_bool entered;      /* An M is inside, is locked to it, or has closed it. */
  struct {                  /* For spawned_heap.c. */
    gmprt_link link;        /* In the runtime's list of heaps, under its lock. */
    bool stays_locked;      /* gmprt_heap_lock_thread has locked it to its M for good. */
    bool computes; /* It spent its last slice in a few goroutines, and has not been idle since. */
    uint32_t slice_switches; /* `switches` when that slice ended. */
    int64_t slice_ticks;     /* `all_ticks` then. */
    int64_t idle_ticks[2]; /* `all_ticks` at the last two times that it ran out of work, the latest
                              first. */
  } spawned;

  gmprt_world root;
  struct { /* The others. */
    gmprt_link list;
    size_t count, members;
    int64_t made;
    int64_t yielded_at; /* `all_ticks`, when a goroutine that steps them last had to give way. */
  } worlds;
};

/* Life */

/* Prepares `heap`, which is zeroed, as the main heap, with `main` running on the caller's stack.
 * Returns OK, NOMEM or EXHAUSTED. gmprt_close destroys it. */
gmprt_status gmprt_heap_init_main(gmprt_heap *heap, gmprt_runtime *rt, const gmprt_heap_ops *ops,
                                  gmprt_g *main);

/* Prepares `heap`, which is zeroed, and hands it to the Ps with `first` as its one goroutine.
 * Returns OK; or NOMEM, EXHAUSTED, FORKED or CLOSED, and then both are still the caller's. */
gmprt_status gmprt_heap_launch(gmprt_heap *heap, gmprt_runtime *rt, const gmprt_heap_ops *ops,
                               gmprt_g *first);

/* From any thread. NULL if the runtime has none. */
gmprt_heap *gmprt_main_heap(gmprt_runtime *rt);

/* The first half of gmprt_close: ends the threads and closes every heap but the main one, which can
 * then put its own affairs in order undisturbed. */
void gmprt_stop(gmprt_runtime *rt);

/* Calls `act` on each heap, other than the main one, that has nothing to run. The caller is
 * inside that heap meanwhile, but must run none of its code. */
void gmprt_heap_each_idle(gmprt_runtime *rt, void (*act)(gmprt_heap *heap, void *context),
                          void *context);

void gmprt_heap_notify_all(gmprt_runtime *rt); /* All but the main heap. */

/* Goroutines. All of these are called from inside the heap. */

/* Adds a goroutine, which will be run by `ops->resume`. Initialises `g`. */
void gmprt_heap_start(gmprt_heap *heap, gmprt_g *g);

/* The last goroutine that the running one has started since it was picked, or NULL. */
static inline gmprt_g *gmprt_heap_youngest(gmprt_heap *heap) {
  gmprt_link *link = heap->queue.youngest;
  return link == &heap->queue.fresh ? NULL : gmprt_container_of(link, gmprt_g, waiter.link);
}

/* Initialises `g`, which is counted already, and has it picked next. */
void gmprt_heap_start_next(gmprt_heap *heap, gmprt_g *g);

/* Counts a goroutine as ended. */
static inline void gmprt_heap_retire(gmprt_heap *heap) { gmprt_counter_add(&heap->goroutines, -1); }

/* Returns PENDING if the running goroutine may park now, or else the reason why not. */
static inline gmprt_status gmprt_heap_may_park(gmprt_heap *heap) {
  return gmprt_may_park_in(heap, heap->current);
}

/* For `ops->resume`: picks the next goroutine, and returns it if it can run on this stack. The loop
 * is the caller's because, after a longjmp, the CPU mispredicts each return from an older call. */
gmprt_g *gmprt_heap_pick_stackless(gmprt_heap *heap);

/* Holds `g`, the running goroutine, on its C stack until it is woken. */
void gmprt_heap_park(gmprt_heap *heap, gmprt_g *g);

/* Returns call(argument). Meanwhile gmprt_running_g knows the main goroutine too. */
gmprt_status gmprt_heap_call(gmprt_heap *heap, gmprt_status (*call)(void *), void *argument);

/* Puts the running goroutine behind all that are runnable or, during a step, off until the next.
 * It must park next. */
void gmprt_heap_requeue(gmprt_heap *heap);

/* The same, but it goes on in the present step. */
void gmprt_heap_give_way(gmprt_heap *heap);

/* Parks the running goroutine until some other has run. */
void gmprt_heap_set_aside(gmprt_heap *heap);

/* Whether the running goroutine can afford to park on its C stack. That is the fast way, but costs
 * pages, so it is for a few goroutines, and for some more that are a `short_waiter`. */
bool gmprt_heap_has_stack_to_spare(gmprt_heap *heap, bool short_waiter);

/* Makes ready whatever is in the inbox or has come due. */
void gmprt_heap_collect(gmprt_heap *heap);

static inline bool gmprt_heap_has_runnable(const gmprt_heap *heap) {
  return heap->job.ready.head || !gmprt_list_is_empty(&heap->queue.fresh);
}

/* Makes picks and selects repeatable. Seed 0 keeps the usual order; any other shuffles it. */
void gmprt_heap_seed(gmprt_heap *heap, uint64_t seed);
void gmprt_heap_unseed(gmprt_heap *heap);

/* Steps. world.h has the rest. */

static inline bool gmprt_heap_is_stepping(const gmprt_heap *heap) {
  return gmprt_load_relaxed(&heap->step_until) != 0;
}

/* Spends the budget of every step that is under way. */
void gmprt_heap_end_steps(gmprt_heap *heap);

/* In the root world, outside a step: makes ready those that the last one put off. */
void gmprt_heap_catch_up(gmprt_heap *heap);

/* For a running goroutine that has a timeout, and seems to be spinning. Returns whether that has
 * gone on for a second, while the timeout's clock has stood still. */
bool gmprt_heap_spins(gmprt_heap *heap);

/* Has the main heap, which the caller is inside, notified at `when` on the real clock. Unlike a
 * timer, that neither hides a deadlock nor holds up a test's clock. It replaces any earlier one. */
void gmprt_heap_remind(gmprt_heap *heap, gmprt_time when);

/* Gives a descriptor that is readable when a step would have work. Returns OK, FORKED or a system's
 * error. */
gmprt_status gmprt_heap_pollfd(gmprt_heap *heap, gmprt_fd *fd);

/* Slices */

/* Whether a step is under way and has a finite budget. */
static inline bool gmprt_heap_has_budget(const gmprt_heap *heap) {
  gmprt_time until = gmprt_load_relaxed(&heap->step_until);
  return until != 0 && until != GMPRT_NEVER;
}

/* Whether it has spent that. Safe in a signal handler, and on other threads: it loads only once. */
static inline bool gmprt_heap_budget_is_spent(const gmprt_heap *heap) {
  gmprt_time until = gmprt_load_relaxed(&heap->step_until);
  return until != 0 && until != GMPRT_NEVER && gmprt_clock() >= until;
}

/* Whether the running goroutine, whose slice or budget has ended, may be preempted for that. */
static inline bool gmprt_heap_may_preempt(const gmprt_heap *heap) {
  return !heap->world->is_seeded || gmprt_heap_budget_is_spent(heap);
}

/* Called by the running goroutine soon after `ops->interrupt`. Lets other heaps have the P, keeping
 * the thread meanwhile unless `may_move`; collects due timers and wake-ups; never returns if the
 * runtime is closing. Returns whether siblings are waiting to run. */
bool gmprt_heap_checkpoint(gmprt_heap *heap, bool may_move);

/* gmprt_heap_requeue, for a goroutine whose slice or whose step's budget has ended. */
void gmprt_heap_preempt(gmprt_heap *heap);

/* The kernel looks at a CPU timer only if it finds the thread running at a jiffy, so under load one
 * tick may stand for tens of milliseconds of earlier work. This charges the next as only one. */
static inline void gmprt_heap_excuse_lateness(gmprt_heap *heap) {
  gmprt_store_relaxed(&heap->excuses_lateness, true);
  atomic_signal_fence(memory_order_seq_cst); /* Before the caller reads `charged`. */
}

/* CPU time that the running goroutine has used since it was last picked, to one tick. */
gmprt_time gmprt_heap_run_time(const gmprt_heap *heap);

/* The length of a slice. */
gmprt_time gmprt_slice(gmprt_runtime *rt);

/* While on, each tick adds to its heap's `samples` and calls `ops->interrupt`. */
void gmprt_set_sampling(gmprt_runtime *rt, bool on);

/* Makes slices end on the calling thread, which runs the main heap. Parking does so by itself.
 * Returns false if the system has no timer to spare, or the heap `is_forked`. */
bool gmprt_heap_watch_thread(gmprt_heap *heap);

/* Whether more than one thread has ever run the main heap. Safe in a signal handler. */
bool gmprt_heap_has_changed_thread(const gmprt_heap *heap);

/* Keeps the heap on its present thread, and other work off that thread, until the heap ends.
 * Returns false if that would leave no thread for other work. */
bool gmprt_heap_lock_thread(gmprt_heap *heap);

#endif

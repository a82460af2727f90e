/* scheduler.h: the runtime, its Ms and its Ps. Only runtime/ includes this.
 *
 *   job  What a P runs: a C goroutine, or the holder of a heap that has work. Both are a gmprt_g.
 *   M    A thread. It finds a job on its own stack, `home`, and switches to the job's.
 *   P    The right to run jobs, with a queue of them. At most `procs` are in use.
 *
 * A job may block its thread without warning. So while one runs, its M has only a loan of the P:
 * the monitor may take it back at any moment, and the M must claim it before touching its queue.
 *
 * Invariants:
 *   - A P that is not in use has an empty queue.
 *   - Whoever queues a job then calls gmprt_sched_wake_m; an M that stops looking for work looks at
 *     every queue once more afterwards. So no job waits while a P is free and no M is looking.
 *   - While there are timers or descriptors to watch, some M that has a P looks at them each slice,
 *     or one that has none sleeps in the poller.
 */
#ifndef GMPRT_SCHEDULER_H
#define GMPRT_SCHEDULER_H

#include "heap/heap.h"
#include "netpoll/netpoll.h"
#include "platform/preempt_timer.h"
#include "sched/runq.h"
#include "sched/spin_backoff.h"
#include "trace/trace.h"

#define GMPRT_ALONE _Alignas(GMPRT_CACHE_LINE)

typedef struct gmprt_m gmprt_m;

typedef struct gmprt_p {
  GMPRT_ALONE _Atomic(gmprt_m *) lent_to; /* Whoever swaps an M out of here holds the P. */
  atomic_uint picks;                 /* Jobs begun and slices renewed. A hint; its M writes it. */
  _Atomic int64_t steals, overflows; /* The holder writes them. */
  struct gmprt_p *next_free;         /* rt->lock */
  int index;                         /* Constant. In rt->ps. */
  gmprt_runq queue;
  GMPRT_ALONE unsigned seen_picks; /* These two are the monitor's. */
  gmprt_time seen_cpu;
} gmprt_p;

/* A C goroutine. It lives in the room at the top of its stack. */
typedef struct gmprt_c_goroutine {
  gmprt_g g;
  gmprt_runtime *rt;
  void (*function)(void *);
  void *argument;
  gmprt_m *m;           /* That is running it. */
  atomic_bool on_stack; /* A thread is still on its stack, though it may be queued already. */
  bool has_timer;
} gmprt_c_goroutine;

typedef struct gmprt_m_verdict {
  gmprt_note given; /* Publishes the next. */
  bool started;
} gmprt_m_verdict;

/* Fields without a note belong to the M's thread, and to its waker while it sleeps. */
struct gmprt_m {
  GMPRT_ALONE gmprt_runtime *rt;
  gmprt_p *p;      /* Held, or on loan while a job runs. NULL for none. */
  gmprt_g *handed; /* A job to run before looking for another. */
  gmprt_c_goroutine *c_goroutine;
  gmprt_heap *_Atomic heap; /* That it is inside. These two are shared with its signal handler. */
  atomic_uint ticks;        /* Half slices since it last began a slice. */
  bool spinning;            /* Counted in rt->spinning. */
  gmprt_stack home;
  gmprt_stack_cache lua_stacks, stacks;
  gmprt_preempt_timer *preempt_timer; /* Written under rt->lock, for the closing thread to read. */
  gmprt_time slice;                   /* That the preemption timer was started for. */
  gmprt_m_verdict *verdict; /* Where to say whether it has started, if its starter waits. */
  gmprt_spin_backoff spin_backoff;
  uint64_t random;
  _Atomic int64_t goroutines; /* C goroutines that it started, less those that it ended. */
  gmprt_note note;
  pthread_t thread; /* These three are constant once it has lent a P. */
  pid_t thread_id;
  clockid_t cpu_clock;
  gmprt_link link;         /* rt->lock; in rt->ms */
  gmprt_link idle_link;    /* rt->lock; in rt->idle_ms while nobody has woken it */
  bool asleep;             /* rt->lock; idle, or waiting for the heap that it is tied to */
  gmprt_time cpu_at_close; /* rt->lock */
  atomic_bool in_job;      /* Its P is on loan. Also a hint for the closer. */
  bool finished;           /* rt->lock; its thread can be joined at once */
  atomic_bool let_go;      /* Of two that set it, the closer and the M, the second frees the M. */
};

/* The host's side of the main heap. It belongs to the thread that is inside that heap. */
typedef struct gmprt_host {
  gmprt_heap *heap;     /* Constant. NULL in a runtime without one. */
  gmprt_poller *poller; /* Constant, except across a fork: see fork.c. */
  gmprt_stack stack;
  gmprt_stack_cache lua_stacks;
  gmprt_preempt_timer *preempt_timer;
  gmprt_time slice; /* That the preemption timer was started for. */
  uint64_t thread;  /* The serial number of the thread that it ticks on. */
  atomic_bool changed_thread;
  gmprt_spin_backoff spin_backoff;
  bool may_be_signalled; /* Nothing that the runtime knows of ended the last sleep. */
  bool has_descriptor;   /* The next three are valid: see step.c. */
  int descriptor, timer_fd;
  gmprt_time announced;
} gmprt_host;

typedef enum gmprt_fork_state {
  GMPRT_OWN,       /* This process opened or adopted it. */
  GMPRT_INHERITED, /* From the parent, unused. Its first use adopts it. */
  GMPRT_ABANDONED  /* From the parent, which was using it. */
} gmprt_fork_state;

struct gmprt_runtime {
  /* Read often and written rarely. */
  atomic_int procs, max_threads;
  _Atomic gmprt_time slice;
  atomic_bool started; /* Publishes `poller`, `monitor` and `signal_mask`. */
  atomic_bool closing; /* Set under the lock. */
  atomic_int p_count;  /* Raised under the lock; publishes `ps`. */
  atomic_bool tracing; /* Publishes `tracer`. */
  atomic_bool sampling;
  struct gmprt_tracer *tracer;
  int cpus;
  _Atomic gmprt_fork_state fork_state;
  gmprt_poller *poller;
  struct {
    _Atomic gmprt_time stopped_at; /* 0 while it runs. Publishes `offset`. */
    _Atomic gmprt_time offset;     /* From the real clock, while it runs. */
    _Atomic gmprt_time after_test; /* What `stopped_at` goes back to. */
  } clock;

  /* Sequentially consistent, like `global_length`: see the second invariant. */
  GMPRT_ALONE atomic_int spinning; /* Ms that have a P and are looking for work. */
  atomic_int ps_in_use;            /* Written under the lock. */

  GMPRT_ALONE gmprt_lock lock; /* Guards this group. */
  gmprt_batch global;
  atomic_size_t global_length;
  uint64_t random;
  gmprt_p *free_ps;
  gmprt_link ms, idle_ms;
  int m_count, starting_ms, tied_ms;
  int awake_ms; /* Those that could still wake a goroutine: all but the `asleep`. */
  int holds;
  atomic_int listeners; /* Anyone. See gmprt_count_listeners. */
  bool host_awaits_quiet, monitor_asleep;

  GMPRT_ALONE gmprt_lock timers_lock; /* Guards this group. */
  gmprt_timers timers;                /* Of C goroutines and of idle heaps; room for every heap. */
  gmprt_link heaps;                   /* All but the main heap. */
  size_t heap_count;
  int64_t heaps_launched;
  gmprt_time poll_until; /* When the M in the poller will wake; 0 if none sleeps there. */

  GMPRT_ALONE _Atomic gmprt_time first_timers[2]; /* By kind. Written under timers_lock. */
  atomic_bool polling;                            /* Whoever sets it may use `poller`. */

  GMPRT_ALONE gmprt_lock objects_lock; /* A leaf. */
  gmprt_link objects;
  struct {                /* Belongs to wait/cycles.c. */
    atomic_size_t credit; /* Suspects and work since the last search; 0 if there is no suspect. */
    atomic_size_t cost;   /* What that search spent on live objects. */
    atomic_bool searching;
  } cycles;
  atomic_size_t freed_bytes; /* By heaps that have ended, since the monitor last trimmed. */
  atomic_size_t references;  /* The opener, each M and each shared object. */
  _Atomic int64_t handoffs, preemptions;
  _Atomic int64_t goroutines; /* As in an M, for plain threads and Ms that are gone. */

  GMPRT_ALONE gmprt_lock blocking_calls_lock; /* A leaf; guards this group. */
  gmprt_link blocking_calls;                  /* That wait for a runner. */
  int blocking_call_runners;
  gmprt_link spawns; /* Under way, oldest first: see os/child.c. */
  uint64_t spawns_begun;

  GMPRT_ALONE gmprt_stack_pool lua_stacks;
  GMPRT_ALONE gmprt_stack_pool stacks;
  gmprt_lock visitors_lock;   /* Guards the next; taken before a pool's lock. */
  gmprt_stack_cache visitors; /* For threads that are not Ms. */
  GMPRT_ALONE gmprt_host host;

  gmprt_link fork_link; /* Belongs to fork.c. */
  pthread_mutex_t start_mutex;
  pthread_t monitor;
  bool has_monitor; /* start_mutex */
  gmprt_note monitor_note, close_note;
  sigset_t signal_mask; /* For the Ms: the host's, since their child processes inherit it. */
  gmprt_p *ps[GMPRT_MAX_PROCS];
};

/* runtime.c: the runtime's life */

void gmprt_runtime_retain(gmprt_runtime *rt);
void gmprt_runtime_release(gmprt_runtime *rt);

/* Makes sure of a poller, a monitor, one P and one M, so that a job that is queued will be run.
 * Returns OK, NOMEM, EXHAUSTED, FORKED or CLOSED. */
gmprt_status gmprt_runtime_start(gmprt_runtime *rt);

/* fork.c: from a runtime's opening until it is freed */
void gmprt_fork_watch(gmprt_runtime *rt);
void gmprt_fork_unwatch(gmprt_runtime *rt);

/* object.c */
void gmprt_objects_shut(gmprt_runtime *rt);

/* p.c: holding Ps, and queueing jobs */

/* Acquire and release: the P's queue passes between the M and the monitor with the loan. */
static inline void gmprt_p_lend(gmprt_m *m) {
  gmprt_check(!gmprt_load_relaxed(&m->p->lent_to));
  atomic_store_explicit(&m->p->lent_to, m, memory_order_release);
}

static inline bool gmprt_p_end_loan(gmprt_p *p, gmprt_m *m) {
  gmprt_race_point();
  return atomic_compare_exchange_strong_explicit(&p->lent_to, &m, NULL, memory_order_acquire,
                                                 memory_order_relaxed);
}

/* Called in a job. Returns whether the M holds a P; if so, it must lend it again or leave the job.
 */
static inline bool gmprt_p_claim(gmprt_m *m) {
  if (gmprt_likely(m->p && gmprt_p_end_loan(m->p, m)))
    return true;
  m->p = NULL;
  return false;
}

/* The caller holds the lock for these. Taking gives NULL when `procs` are in use. */
gmprt_p *gmprt_p_take(gmprt_runtime *rt);
void gmprt_p_put(gmprt_runtime *rt, gmprt_p *p);

/* Gives up a P that may have jobs, and finds another M for whatever work there is. */
void gmprt_p_hand_off(gmprt_runtime *rt, gmprt_p *p);

/* Queues a job that was just woken or made: next on the caller's P if it has one, else globally. */
void gmprt_sched_ready(gmprt_runtime *rt, gmprt_g *g);

/* Queues a job behind all others. */
void gmprt_sched_requeue(gmprt_runtime *rt, gmprt_g *g);

/* The M holds its P for these. */
void gmprt_sched_push(gmprt_m *m, gmprt_g *g);
gmprt_g *gmprt_sched_take_global(gmprt_m *m, size_t most);

/* Whether any queue has a job. */
bool gmprt_sched_has_jobs(gmprt_runtime *rt);

/* m.c: threads */

/* What the calling thread is doing. Never keep the address across a park. */
typedef struct gmprt_thread_context {
  gmprt_m *m;
  gmprt_heap *heap; /* That it is inside; the main heap only while its main goroutine is parked. */
  uint64_t serial;  /* Given when it first runs a main heap. */
} gmprt_thread_context;

gmprt_thread_context *gmprt_this_thread(void);

/* Starts an idle M, and waits for that. Returns false if the system or `max_threads` refuses. */
bool gmprt_m_add_idle(gmprt_runtime *rt);

/* Gets one more M looking for work, unless one is already or no P is free. */
void gmprt_sched_wake_m(gmprt_runtime *rt);

/* Sleeps, without a P, until it is given one. Returns false if the thread should end. */
bool gmprt_m_idle(gmprt_m *m);

/* Reserves the M for one heap. Returns false if no other thread could do the rest of the work. */
bool gmprt_m_tie(gmprt_m *m);
void gmprt_m_untie(gmprt_m *m);

/* Ends every thread that is not stuck in a foreign call. */
void gmprt_m_stop_all(gmprt_runtime *rt);

/* schedule.c: choosing jobs */

/* Finds a job, sleeping as need be, and leaves the M holding a P. NULL if the thread should end. */
gmprt_g *gmprt_sched_find(gmprt_m *m);

/* The quick part of that: NULL when the M's own queue is empty or other duties are due. */
gmprt_g *gmprt_sched_next(gmprt_m *m);

/* The same from the next-slot alone. That needs no claim, so the P may stay on loan. */
gmprt_g *gmprt_sched_next_on_loan(gmprt_m *m);

/* Called in a job whose slice is over. Returns whether it must make way, or starts a new slice. */
bool gmprt_sched_must_yield(gmprt_m *m);

/* events.c: the Ms' timers and poller, and knowing when all is quiet */

/* The caller holds timers_lock, and the set has room. */
void gmprt_events_set_timer(gmprt_runtime *rt, gmprt_g *g, gmprt_time when);
void gmprt_events_stop_timer(gmprt_runtime *rt, gmprt_g *g);

/* When the next timer comes due, on the real clock. */
gmprt_time gmprt_events_next_timer(gmprt_runtime *rt);

/* Called when the program's clock has been stopped, started or moved. */
void gmprt_events_retime(gmprt_runtime *rt);

/* Makes room for one more timer or heap. The caller holds timers_lock. */
bool gmprt_events_reserve(gmprt_runtime *rt);

/* Queue whatever has come due, or become ready, without waiting. The M holds its P. */
void gmprt_events_run_timers(gmprt_m *m);
void gmprt_events_poll(gmprt_m *m);

/* If there is something to watch and nobody else does, sleeps in the poller and returns true,
 * having taken a P if one is free. The M has none. */
bool gmprt_events_await(gmprt_m *m);

/* Whether there are timers or descriptors, and no M in the poller. */
bool gmprt_events_are_unwatched(gmprt_runtime *rt);

/* Whether nothing outside the main heap can ever wake a goroutine. If not, the host's poller will
 * be interrupted when that has become so. */
bool gmprt_events_are_over(gmprt_runtime *rt);

/* Called with the lock held, after something that might have been the last activity has ended. */
void gmprt_events_check_quiet(gmprt_runtime *rt);

/* sysmon.c */
void *gmprt_monitor_main(void *runtime);

/* c_goroutine.c: C goroutines */

void gmprt_c_goroutine_entry(void *message);
void gmprt_c_goroutine_run(gmprt_m *m, gmprt_g *g);
void gmprt_c_goroutine_park(gmprt_g *g);
bool gmprt_c_goroutine_set_timer(gmprt_g *g, gmprt_time when);
void gmprt_c_goroutine_stop_timer(gmprt_g *g);

/* heap.c: scheduling inside a heap */

/* In an inbox: the heap has no work, and no thread is looking at it. */
extern gmprt_job gmprt_heap_idle;

void gmprt_heap_init(gmprt_heap *heap, gmprt_runtime *rt, const gmprt_heap_ops *ops);
void gmprt_heap_lua_stack_entry(void *message);
void gmprt_heap_count_preemption(gmprt_heap *heap);
void gmprt_heap_tick(void *owner, unsigned periods);

/* Runs goroutines, starting from `home`, until the heap must leave its M. */
void gmprt_heap_dispatch(gmprt_heap *heap, gmprt_stack *home);

/* Adds a job to the inbox, from any thread. Returns true if the heap was idle: it is then the
 * caller's to get run. */
bool gmprt_heap_deliver(gmprt_heap *heap, gmprt_job *job);

/* The same, and gets it run. */
void gmprt_heap_post(gmprt_heap *heap, gmprt_job *job);

/* Makes ready, in order, those that have not started and those that were kept for the next step. */
void gmprt_heap_ready_all(gmprt_heap *heap);

/* Sets the inbox to idle, unless something has arrived. Release: the next thread inside sees all
 * that this one did there. */
static inline bool gmprt_heap_try_idle(gmprt_heap *heap) {
  gmprt_race_point();
  gmprt_job *empty = NULL;
  return atomic_compare_exchange_strong_explicit(&heap->inbox, &empty, &gmprt_heap_idle,
                                                 memory_order_release, memory_order_relaxed);
}

/* The reverse. Fails if the heap is not idle. Acquire: pairs with the above. */
static inline bool gmprt_heap_try_rouse(gmprt_heap *heap) {
  gmprt_race_point();
  gmprt_job *idle = &gmprt_heap_idle;
  return atomic_compare_exchange_strong_explicit(&heap->inbox, &idle, NULL, memory_order_acquire,
                                                 memory_order_relaxed);
}

/* spawned_heap.c: a heap on an M */

/* Runs the heap for one turn. Returns true if the M is tied to it and has given up its P. */
bool gmprt_worker_run(gmprt_m *m, gmprt_heap *heap);

/* Leaves the M in the middle of a goroutine, and returns when the heap is run again. */
void gmprt_worker_preempt(gmprt_heap *heap, bool may_move);

/* Closes the heap that the caller is inside or tied to, because the runtime is closing. */
void gmprt_worker_close(gmprt_heap *heap);

/* Closes every heap that no thread has entered. */
void gmprt_worker_close_all(gmprt_runtime *rt);

/* main_heap.c: the main heap on the host's thread */

/* Makes slices end on the calling thread, and returns that thread. */
gmprt_thread_context *gmprt_host_enter(gmprt_heap *heap);

/* Returns once the main heap may have work. */
void gmprt_host_idle(gmprt_heap *heap);
void gmprt_host_poll(gmprt_heap *heap);

/* step.c */

/* Brings the host's descriptor up to date, if there is one and the main goroutine is running. */
void gmprt_host_announce(gmprt_heap *heap);
void gmprt_host_close(gmprt_runtime *rt);

#endif

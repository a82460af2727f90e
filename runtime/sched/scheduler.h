/* scheduler.h: the Ms, the Ps and the state that they share. Only runtime/ includes this.
 *
 *   job  What a P runs: a C goroutine, or a whole heap that has work. Either is queued as a G.
 *   M    A thread. It looks for a job on its own stack, `g0`, and then switches to the job's.
 *   P    The right to run jobs, with a queue of them. At most `procs` are in use.
 *
 * Ps are apart from Ms so that a thread which blocks need not take a CPU's worth of work with it.
 * Go's compiler marks each call that may block. We cannot, since Lua may call any C function. So
 * an M treats the whole of a job as Go treats a system call: between gmprt_enter_job and
 * gmprt_reacquire_p, sysmon may take the P away, and the M must not add to the P's queue.
 *
 * Invariants:
 *   - A P that is not in use has an empty queue.
 *   - No job waits while a P is idle and no M is spinning. Whoever queues a job then looks at the
 *     count of spinning Ms, in gmprt_wake_p. An M that stops spinning lowers that count, and then
 *     looks at every queue once more. Both sides are sequentially consistent, so at least one sees
 *     what the other did. csrc-tests/models/parking.pml checks this.
 *   - While there are timers or descriptors to watch, either an M that has a P looks at them each
 *     slice, or one that has none sleeps in their poller.
 */
#ifndef GMPRT_SCHEDULER_H
#define GMPRT_SCHEDULER_H

#include "platform/preempt_timer.h"
#include "sched/hooks.h"
#include "sched/runq.h"
#include "sched/spin_backoff.h"

/* The timers of C goroutines and of idle heaps. A heap that is running keeps its own. */
typedef struct gmprt_p_timers {
  GMPRT_ALONE gmprt_lock lock; /* Guards the set. */
  gmprt_timers set;
  atomic_size_t heap_count;                /* The set keeps room for each. Raised under the lock. */
  GMPRT_ALONE _Atomic gmprt_time first[2]; /* The set's, by kind, for reading without the lock. */
} gmprt_p_timers;

/* A P's owner is the M that has it outside a job, or sysmon while it hands the P off. */
struct gmprt_p {
  /* The M that is running a job on it, or NULL. Whoever swaps that M out of here owns the P. */
  GMPRT_ALONE _Atomic(gmprt_m *) job_m;
  /* Counts jobs begun and slices renewed, so that others can tell that it makes progress. */
  atomic_uint sched_tick;
  _Atomic int64_t steals, overflows; /* The owner writes them. */
  bool computes;                     /* The owner's. It is counted in `sched.computing_ps`. */
  gmprt_p *next_idle;                /* sched.lock */
  int index;                         /* Constant. Its place in `rt->ps`. */
  gmprt_runq queue;
  gmprt_p_timers timers;          /* Anyone's. */
  GMPRT_ALONE unsigned seen_tick; /* These two are sysmon's record of its last look. */
  gmprt_time seen_cpu;
};

/* A G of the kind GMPRT_G_C. It lives at the top of its own stack, so it needs no allocation. */
typedef struct gmprt_c_goroutine {
  gmprt_g g;
  gmprt_runtime *rt;
  void (*function)(void *);
  void *argument;
  gmprt_m *m;           /* The M that is running it. */
  atomic_bool on_stack; /* A thread is still on its stack, though it may be queued already. */
  gmprt_p *timer_p;     /* The P that has the deadline of its present wait, or NULL. */
} gmprt_c_goroutine;

/* Fields without a note belong to the M's thread, and to its waker while it sleeps. */
struct gmprt_m {
  GMPRT_ALONE gmprt_runtime *rt;
  gmprt_p *p;        /* NULL for none. During a job, sysmon may have taken it already. */
  gmprt_g *next_job; /* To be run before looking for another. */
  gmprt_c_goroutine *c_goroutine; /* The one that it is running, or NULL. */
  gmprt_heap *_Atomic heap; /* The one that it is inside. Its signal handler shares these two. */
  atomic_uint ticks;        /* Since it last began a slice. */
  atomic_bool in_job;       /* Others read it only as a hint. */
  bool spinning;            /* It is counted in `sched.spinning`. */
  bool runs_light;          /* It took its job as `sched.light_m`. */
  gmprt_stack g0;           /* The thread's own stack. */
  gmprt_stack_cache lua_stacks, c_stacks;
  gmprt_time slice; /* What its preemption timer is set for. */
  gmprt_spin_backoff spin_backoff;
  gmprt_time searched_at;    /* When it last searched other Ps, or was woken to. */
  gmprt_time look_around_at; /* When it next looks at every P's timers and every poller. */
  struct {                   /* C goroutines that it has taken from others: see schedule.c. */
    size_t count;            /* Since the next. */
    gmprt_time since;
    gmprt_time keep_until; /* It goes on taking them until then, however short they are. */
    size_t own;            /* Jobs in the global queue that it has spilled itself, at most. */
  } moved;
  int poller_index; /* The poller in which its jobs last waited. */
  uint64_t random;
  _Atomic int64_t goroutines; /* C goroutines that it started, less those that it ended. */
  gmprt_note note;            /* On which it sleeps. */
  gmprt_link link;            /* sched.lock; in `sched.ms` */
  gmprt_link idle_link;       /* sched.lock; in `sched.idle_ms` while nobody has woken it */
  bool asleep;                /* sched.lock; idle, or waiting for the heap that is locked to it */

  struct {                         /* The thread's start and end. sched.lock guards writes. */
    struct gmprt_m_report *report; /* Where to say whether it has started, if its starter waits. */
    bool started;                  /* The next three are constant from then on. */
    gmprt_thread handle;
    gmprt_thread_probe probe;
    gmprt_preempt_timer *preempt_timer;
    bool finished;             /* It can be joined at once. */
    gmprt_time cpu_at_close;   /* Its CPU time when stop.c first looked. */
    gmprt_refcount references; /* The thread's own, and that of the list of Ms. No lock. */
  } thread;
};

/* The idle Ps and Ms and the global queue, like Go's schedt. */
typedef struct gmprt_sched {
  /* Every wake-up reads these two, to decide whether to wake an M: see the invariants. */
  GMPRT_ALONE atomic_int spinning; /* Ms that have a P and are looking for work. */
  atomic_int ps_in_use;            /* Written under the lock. */
  atomic_int computing_ps;         /* See light.c. */

  GMPRT_ALONE atomic_bool has_standby; /* One of the spinning Ms stands by: see schedule.c. */
  atomic_uint lulls;                   /* Counts the spins that began with no job anywhere. */

  GMPRT_ALONE gmprt_lock lock; /* Guards the rest. */
  gmprt_batch global;
  gmprt_batch light;                 /* Light heaps that were woken while every P computed. */
  atomic_size_t global_length;       /* Of both. These three may be read without the lock. */
  _Atomic(gmprt_m *) light_m;        /* The M that is running one of those without a P, or NULL. */
  _Atomic gmprt_time probe_light_at; /* When anyone may next ask whether that M is blocked. */
  uint64_t random;
  gmprt_p *idle_ps;
  gmprt_link ms, idle_ms;
  int m_count, starting_ms, locked_ms;
  int awake_ms; /* Those that could still wake a goroutine: all but the `asleep`. */
  bool sysmon_asleep;

  /* For deadlock.c. */
  int holds;
  bool host_awaits_quiet;
  atomic_int listeners; /* No lock. */
} gmprt_sched;

/* One of the pollers that the Ms serve: see pollers.c. */
typedef struct gmprt_m_poller {
  GMPRT_ALONE gmprt_poller *poller; /* Constant. */
  atomic_bool polling;              /* Whoever sets it may poll. */
  _Atomic gmprt_time polled_at;     /* When it was last polled without waiting. Relaxed: a hint. */
  atomic_int heaps;                 /* That have it as their own. */
  atomic_int watched_heaps;         /* Those of them that have left their descriptors to the Ms. */
} gmprt_m_poller;

/* The first, which goes with the timers, and one for each P up to a point. */
enum { GMPRT_MAX_POLLERS = 1 + 64 };

typedef struct gmprt_stacks {
  GMPRT_ALONE gmprt_stack_pool lua; /* Large ones, on which heaps run their goroutines. */
  GMPRT_ALONE gmprt_stack_pool c;   /* One for each C goroutine. */
  gmprt_lock lock;                  /* Guards the next. Taken before a pool's lock. */
  gmprt_stack_cache c_cache;        /* For threads that are not Ms. */
} gmprt_stacks;

/* What starting and stopping the threads needs. */
typedef struct gmprt_threads {
  gmprt_thread_mutex start_mutex; /* Guards the next three until the runtime has `started`. */
  bool has_sysmon;
  gmprt_thread sysmon;
  gmprt_signal_mask signal_mask; /* The host's. The Ms take it, as their children inherit it. */
  gmprt_note sysmon_note;        /* On which sysmon sleeps. */
  gmprt_note exit_note;          /* On which stop.c waits for Ms to end. */
} gmprt_threads;

typedef enum gmprt_fork_state {
  GMPRT_OWN,       /* This process opened or adopted it. */
  GMPRT_INHERITED, /* From the parent, unused. Its first use adopts it. */
  GMPRT_ABANDONED  /* From the parent, which was using it. */
} gmprt_fork_state;

struct gmprt_runtime {
  /* Read often and written rarely. */
  atomic_int procs, max_threads;
  _Atomic gmprt_time slice;
  int cpus;                /* Constant. */
  atomic_int p_count;      /* Raised under sched.lock; publishes `ps`. */
  atomic_int poller_count; /* Raised under threads.start_mutex; publishes `pollers`. */
  atomic_bool started;     /* Publishes `threads`. */
  atomic_bool closing;     /* Set under sched.lock. */
  atomic_bool tracing;     /* Publishes `tracer`. */
  _Atomic gmprt_fork_state fork_state;
  gmprt_program_clock clock;
  gmprt_hooks hooks;         /* Constant. */
  gmprt_poller *host_poller; /* The main heap's, or NULL. Constant, except across a fork. */
  gmprt_heap *main_heap;     /* Constant. NULL in a runtime without one. */

  /* The state of the layers above, into which the scheduler never looks. */
  struct gmprt_heaps *heaps;
  struct gmprt_blocking_pool *blocking_pool;
  struct gmprt_loops *loops;
  struct gmprt_tracer *tracer;

  gmprt_sched sched;
  /* When the M in the first poller will wake; 0 if none sleeps there. See p_timers.c. */
  GMPRT_ALONE _Atomic gmprt_time poll_until;
  gmprt_m_poller pollers[GMPRT_MAX_POLLERS];
  gmprt_stacks stacks;
  gmprt_threads threads;
  gmprt_objects objects;

  struct {
    _Atomic int64_t handoffs, preemptions;
    _Atomic int64_t goroutines; /* As in an M, for plain threads and for Ms that are gone. */
    atomic_size_t freed_bytes;  /* By heaps that have ended, since sysmon last trimmed. */
  } counts;
  gmprt_refcount references; /* Each M, and each shard of `objects` that has references. */
  gmprt_p *ps[GMPRT_MAX_PROCS];
};

/* Hints, unless the caller holds sched.lock. */
static inline bool gmprt_is_closing(gmprt_runtime *rt) { return gmprt_load_relaxed(&rt->closing); }
static inline bool gmprt_is_tracing(gmprt_runtime *rt) {
  return gmprt_unlikely(gmprt_load_relaxed(&rt->tracing));
}

/* runtime.c: the scheduler's life */

/* Prepares `rt`, which is zeroed. The caller lets go of it with gmprt_objects_release. `procs` is 0
 * if GMPMAXPROCS is malformed. */
void gmprt_sched_init(gmprt_runtime *rt, const gmprt_hooks *hooks, size_t stack_size);

/* Makes sure of a poller, sysmon, one P and one M, so that a job that is queued will be run.
 * Returns OK, NOMEM, EXHAUSTED, FORKED or CLOSED. */
gmprt_status gmprt_sched_start(gmprt_runtime *rt);

void gmprt_sched_destroy(gmprt_runtime *rt);
void gmprt_runtime_release(gmprt_runtime *rt);

/* stop.c: sets `closing`, and ends sysmon and every M that is not stuck in a foreign call. */
void gmprt_sched_stop(gmprt_runtime *rt);

/* p.c: owning Ps, and queueing jobs */

/* From here on sysmon may take the M's P. Release, and acquire below: the P's queue passes to
 * whoever owns the P next. */
static inline void gmprt_enter_job(gmprt_m *m) {
  gmprt_check(!gmprt_load_relaxed(&m->p->job_m));
  atomic_store_explicit(&m->p->job_m, m, memory_order_release);
}

/* Both sysmon and `m` itself may try this, and only one succeeds. */
static inline bool gmprt_take_p_from(gmprt_p *p, gmprt_m *m) {
  gmprt_race_point();
  return atomic_compare_exchange_strong_explicit(&p->job_m, &m, NULL, memory_order_acquire,
                                                 memory_order_relaxed);
}

/* Called in a job. Returns whether the M still has its P. If so, it must call gmprt_enter_job again
 * before it runs any more of the job's code. */
static inline bool gmprt_reacquire_p(gmprt_m *m) {
  if (gmprt_likely(m->p && gmprt_take_p_from(m->p, m)))
    return true;
  m->p = NULL;
  return false;
}

/* The caller holds sched.lock for these. Getting gives NULL when `procs` are in use. */
gmprt_p *gmprt_idle_p_get(gmprt_runtime *rt);
void gmprt_idle_p_put(gmprt_runtime *rt, gmprt_p *p);

/* Whether a P is idle. Sequentially consistent: see the invariants. */
static inline bool gmprt_has_idle_p(gmprt_runtime *rt) {
  return atomic_load(&rt->sched.ps_in_use) < gmprt_load_relaxed(&rt->procs);
}

/* Whether, besides, no M is spinning, so that new work must wake one. */
static inline bool gmprt_needs_spinning_m(gmprt_runtime *rt) {
  return atomic_load(&rt->sched.spinning) == 0 && gmprt_has_idle_p(rt);
}

/* Gives an idle P to an M that has none. Returns false if there is none to give. */
bool gmprt_acquire_p(gmprt_m *m);

/* Gives up a P that may have jobs, and finds another M for whatever work there is. */
void gmprt_handoff_p(gmprt_runtime *rt, gmprt_p *p);
void gmprt_handoff_own_p(gmprt_m *m);

/* Queues a job that was just woken or made: next on the caller's P if it has one, else globally. */
void gmprt_ready(gmprt_runtime *rt, gmprt_g *g);

/* Queues a job behind all others, unless gmprt_queue_if_light takes it, and wakes a P for it. */
void gmprt_global_runq_put(gmprt_runtime *rt, gmprt_g *g);

/* Queues a job for an M that is between jobs: at the back of its P's ring, or else globally. */
void gmprt_queue_job(gmprt_m *m, gmprt_g *g);

/* The M owns its P for these two. */
void gmprt_local_runq_put(gmprt_m *m, gmprt_g *g);
gmprt_g *gmprt_global_runq_get(gmprt_m *m, size_t most);

bool gmprt_has_queued_jobs(gmprt_runtime *rt);

/* m.c: threads */

/* What the calling thread is doing. Never keep the address across a park. */
typedef struct gmprt_thread_context {
  gmprt_m *m;
  gmprt_heap *heap; /* The one that it is inside; the main heap only while its main G is parked. */
  uint64_t serial;  /* Given when it first runs a main heap. */
} gmprt_thread_context;

gmprt_thread_context *gmprt_this_thread(void);

/* Starts an idle M, and waits for that. Returns false if the system or `max_threads` refuses. */
bool gmprt_add_idle_m(gmprt_runtime *rt);

/* Gets an M spinning with an idle P, unless one is spinning already or no P is idle. */
void gmprt_wake_p(gmprt_runtime *rt);

/* Wakes an idle M, or starts one, and gives it no P. */
void gmprt_wake_m_without_p(gmprt_runtime *rt);

/* Sleeps, without a P, until it is woken. Returns false if the thread should end. */
bool gmprt_stop_m(gmprt_m *m);

/* Reserves the M for one heap. Returns false if no other thread could do the rest of the work. */
bool gmprt_lock_m(gmprt_m *m);
void gmprt_unlock_m(gmprt_m *m);

/* For stop.c. The caller holds sched.lock for the first two. */
void gmprt_wake_m(gmprt_m *m);
void gmprt_unlist_m(gmprt_m *m);
void gmprt_release_m(gmprt_m *m);

/* schedule.c: choosing jobs */

/* Finds a job, sleeping as need be, and leaves the M owning a P unless it `runs_light`. NULL if the
 * thread should end. */
gmprt_g *gmprt_find_runnable(gmprt_m *m);

/* The quick part of that. Returns NULL when the M's own queue is empty, or other checks are due. */
gmprt_g *gmprt_next_local(gmprt_m *m);

/* The same from the next-slot alone. Thieves may take from there too, so it works inside a job. */
gmprt_g *gmprt_next_in_job(gmprt_m *m);

/* Whether jobs are queued on the M's P, which it must have, or in the global queue. A hint. */
bool gmprt_jobs_wait_for(gmprt_m *m);

/* Called in a job whose slice is over. Returns whether it must make way, or starts a new slice.
 * `computes` is for gmprt_set_computes. */
bool gmprt_must_yield(gmprt_m *m, bool computes);

/* light.c: light heaps, while every P computes */

/* A hint. */
static inline bool gmprt_all_ps_compute(gmprt_runtime *rt) {
  return gmprt_unlikely(gmprt_load_relaxed(&rt->sched.computing_ps) >=
                        gmprt_load_relaxed(&rt->procs));
}

/* Says whether the P's job computes. The caller owns the P. */
void gmprt_change_computes(gmprt_runtime *rt, gmprt_p *p);
static inline void gmprt_set_computes(gmprt_runtime *rt, gmprt_p *p, bool computes) {
  if (gmprt_unlikely(p->computes != computes))
    gmprt_change_computes(rt, p);
}

/* Queues the job and returns true, if it is a light heap and every P computes. */
bool gmprt_light_put(gmprt_runtime *rt, gmprt_g *g);
static inline bool gmprt_queue_if_light(gmprt_runtime *rt, gmprt_g *g) {
  return gmprt_all_ps_compute(rt) && gmprt_light_put(rt, g);
}

/* For an M that owns its P, and is about to run a heap that computes. */
void gmprt_begin_computing(gmprt_m *m);

/* If every P computes, gets an M to look for light heaps and to watch the events. */
void gmprt_wake_for_light(gmprt_runtime *rt);

/* For an M without a P. Returns a light heap that it may run, or NULL. It ends that run so. */
gmprt_g *gmprt_light_get(gmprt_m *m);
void gmprt_light_end(gmprt_m *m);

/* p_timers.c: the timers of each P */

/* These two are for the running C goroutine. `also` is on the other clock, or GMPRT_NEVER. Setting
 * returns false when out of memory. */
bool gmprt_set_timer(gmprt_c_goroutine *self, gmprt_time when, gmprt_time also);
void gmprt_stop_timer(gmprt_c_goroutine *self);

/* A heap has room for its timer from its launch to its end, so that going idle cannot fail. Adding
 * returns false when out of memory. */
bool gmprt_timers_add_heap(gmprt_heap_job *job);
void gmprt_timers_remove_heap(gmprt_heap_job *job);

/* gmprt_heap_try_idle, with a timer for the first of the heap's own. It goes to `p`, if that is not
 * NULL and has room. */
bool gmprt_try_idle_with_timer(gmprt_heap *heap, gmprt_p *p);

/* The earliest of one kind on any P; and when the next of all comes due, on the real clock. */
gmprt_time gmprt_first_timer(gmprt_runtime *rt, gmprt_timer_kind kind);
gmprt_time gmprt_next_timer(gmprt_runtime *rt);

/* Called when the program's clock has been stopped, started or moved. */
void gmprt_clock_changed(gmprt_runtime *rt);

/* These queue what has come due on the M's own P, or on any. The M owns its P, if it has one. */
void gmprt_check_own_timers(gmprt_m *m, gmprt_time now);
void gmprt_check_all_timers(gmprt_m *m);

/* For the M that is about to sleep in the first poller. Returns the deadline. */
gmprt_time gmprt_begin_timer_sleep(gmprt_runtime *rt);
void gmprt_end_timer_sleep(gmprt_runtime *rt);

/* pollers.c: the pollers that the Ms serve */

/* Opens one more. The caller holds threads.start_mutex. Returns false if the system refuses. */
bool gmprt_add_poller(gmprt_runtime *rt);

/* Queues what has come due on the M's P and, now and then, what is due or ready anywhere. Neither
 * this nor the next waits. The M owns its P. */
void gmprt_check_events(gmprt_m *m);

/* Queues what is ready in the poller in which the M's jobs last waited. */
void gmprt_check_own_poller(gmprt_m *m);

/* From inside a heap: wakes those whose descriptors are ready in its poller, without waiting. */
void gmprt_poll_for_heap(gmprt_heap *heap);

/* Leaves the heap's descriptors to the Ms, and takes them back unless it is busy. The caller has
 * the heap to itself. Both are harmless to repeat. */
void gmprt_watch_heap(gmprt_heap_job *job);
void gmprt_unwatch_heap(gmprt_heap_job *job);

/* Called as a heap ends. */
void gmprt_pollers_remove_heap(gmprt_heap_job *job);

/* For an M without a P. If a poller has something to watch and nobody else does, sleeps in it and
 * returns true, having taken a P if one is idle. */
bool gmprt_sleep_in_netpoll(gmprt_m *m);

/* Whether there are timers or descriptors to watch; whether, besides, no M is in their poller; and
 * the same for descriptors alone. */
bool gmprt_has_events(gmprt_runtime *rt);
bool gmprt_events_are_unwatched(gmprt_runtime *rt);
bool gmprt_descriptors_are_unwatched(gmprt_runtime *rt);

/* For a caller that may have left events unwatched, and will not go on to watch them itself. */
void gmprt_watch_events(gmprt_runtime *rt);

/* These end sleeps in pollers: those of the Ms, and that of the main heap. */
void gmprt_interrupt_netpoll(gmprt_runtime *rt);

static inline void gmprt_interrupt_host(gmprt_runtime *rt) {
  rt->hooks.netpoll->interrupt(rt->host_poller);
}

/* deadlock.c */

/* Whether nothing outside the main heap can ever wake a goroutine. If not, the host's poller will
 * be interrupted when that has become so. */
bool gmprt_is_quiet(gmprt_runtime *rt);

/* Called with sched.lock held, after what may have been the last activity has ended. */
void gmprt_check_quiet(gmprt_runtime *rt);

/* sysmon.c */
void *gmprt_sysmon(void *runtime);

/* c_goroutine.c */
void gmprt_c_goroutine_entry(void *message);
void gmprt_c_goroutine_run(gmprt_m *m, gmprt_g *g);
void gmprt_c_goroutine_park(gmprt_g *g);

#endif

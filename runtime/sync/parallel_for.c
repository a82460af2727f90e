/* parallel_for.c: a loop whose ranges are shared between its caller and some helper goroutines.
 *
 * Waking a thread takes longer than many whole loops do. So if a loop was short the last time, its
 * caller times a small part, and does the rest alone unless that part was slow.
 *
 * Otherwise the caller lists the loop as open and starts one helper, which starts the next, and so
 * on. All take ranges from one counter. Ranges shrink with what is left, so that there are few of
 * them and yet all threads end together. A helper belongs to no loop until it runs, so the caller
 * never waits for one that has not found a thread.
 *
 * Invariants:
 *   - A loop lives on its caller's stack. A helper touches it only while it is counted in
 *     `helpers`, and joins only while it is open.
 *   - At most one helper is queued at a time, so loops that get no help leave no backlog.
 */
#include "sync/parallel_for.h"

#include "base/hash.h"
#include "sched/scheduler.h"

enum {
  SHORT_LOOP = 40000,   /* Nanoseconds. A helper would come too late to repay its wake-up. */
  SAMPLES_PER_PROC = 8, /* Timing a part costs a long loop at most an eighth more. */
  RANGES_PER_PROC = 4   /* What is left is cut into this many for each, as jobs may be uneven. */
};

/* Fields without a note are constant. */
typedef struct loop {
  gmprt_runtime *rt;
  void (*fn)(void *arg, size_t begin, size_t end);
  void *arg;
  size_t count, grain, procs;
  gmprt_link link;       /* loops->lock; in `open` */
  gmprt_g *waiter;       /* loops->lock; the caller, once it waits for the helpers */
  atomic_size_t helpers; /* Written under loops->lock. */
  atomic_size_t next;    /* The first index that nobody has taken. */
} loop;

typedef struct range {
  size_t begin, end;
} range;

/* One of `parts` equal parts of what lies from `begin` on. It leaves nothing less than a grain. */
static range cut(const loop *self, size_t begin, size_t parts) {
  size_t left = self->count - begin;
  size_t size = left / parts > self->grain ? left / parts : self->grain;
  return (range){begin, left / 2 < size ? self->count : begin + size};
}

/* Returns an empty range when none is left. Relaxed: the counter only divides the work. */
static range take(loop *self) {
  size_t begin = gmprt_load_relaxed(&self->next);
  for (;;) {
    range taken = cut(self, begin, RANGES_PER_PROC * self->procs);
    gmprt_race_point();
    if (begin == self->count ||
        atomic_compare_exchange_weak_explicit(&self->next, &begin, taken.end, memory_order_relaxed,
                                              memory_order_relaxed))
      return taken;
  }
}

/* Runs `taken` and then whatever else it can get. Returns how many indices that was. */
static size_t work(loop *self, range taken) {
  size_t done = 0;
  for (; taken.begin < taken.end; taken = take(self)) {
    self->fn(self->arg, taken.begin, taken.end);
    done += taken.end - taken.begin;
  }
  return done;
}

/* Helpers */

static void help(void *runtime);

/* The oldest loop that could use another helper, or NULL. The caller holds the lock. */
static loop *find_loop(gmprt_loops *loops) {
  gmprt_list_each(link, &loops->open) {
    loop *each = gmprt_container_of(link, loop, link);
    if (gmprt_load_relaxed(&each->next) < each->count &&
        gmprt_load_relaxed(&each->helpers) + 1 < each->procs)
      return each;
  }
  return NULL;
}

/* Releases the lock, and starts a helper if one is wanted. If none can be started, the callers do
 * all the work. */
static void unlock_and_recruit(gmprt_runtime *rt) {
  gmprt_loops *loops = rt->loops;
  bool is_wanted = !loops->helper_is_queued && find_loop(loops);
  loops->helper_is_queued |= is_wanted;
  gmprt_lock_release(&loops->lock);
  if (is_wanted && gmprt_go(rt, help, rt) != GMPRT_OK) {
    gmprt_lock_acquire(&loops->lock);
    loops->helper_is_queued = false;
    gmprt_lock_release(&loops->lock);
  }
}

/* Release: a caller that sees no helper left sees all that they wrote. It may then return at once,
 * so this is the last use of the loop. */
static void leave(gmprt_loops *loops, loop *self) {
  gmprt_lock_acquire(&loops->lock);
  gmprt_g *waiter = self->waiter;
  bool was_last = atomic_fetch_sub_explicit(&self->helpers, 1, memory_order_release) == 1;
  gmprt_lock_release(&loops->lock);
  if (was_last && waiter && gmprt_wait_claim(waiter, GMPRT_OK))
    gmprt_wake(NULL, waiter);
}

static void help(void *runtime) {
  gmprt_runtime *rt = runtime;
  gmprt_loops *loops = rt->loops;
  gmprt_lock_acquire(&loops->lock);
  loops->helper_is_queued = false;
  for (loop *joined; (joined = find_loop(loops));) {
    atomic_fetch_add_explicit(&joined->helpers, 1, memory_order_relaxed);
    unlock_and_recruit(rt);
    work(joined, take(joined));
    leave(loops, joined);
    gmprt_lock_acquire(&loops->lock);
  }
  gmprt_lock_release(&loops->lock);
}

/* The caller */

/* Acquire: see `leave`. */
static bool has_helpers(loop *self) {
  return atomic_load_explicit(&self->helpers, memory_order_acquire) > 0;
}

/* The last ranges are small, so a short spin usually sees them out. After that a C goroutine parks.
 * One in a heap keeps its thread: its siblings could otherwise change the loop's data or close the
 * heap, and its wait could be canceled. Either wait has no deadline, and so cannot be refused. */
static void wait_for_helpers(loop *self) {
  gmprt_time until = gmprt_clock() + gmprt_vary(GMPRT_SPIN_TIME, 0);
  while (has_helpers(self) && gmprt_clock() < until)
    gmprt_relax();
  if (!has_helpers(self))
    return;
  gmprt_caller thread;
  gmprt_g *g = gmprt_running_g();
  if (!g || g->kind != GMPRT_G_C) {
    g = &thread.g;
    gmprt_g_init(g, GMPRT_G_THREAD, NULL);
    gmprt_g_set_status(g, GMPRT_G_RUNNING);
  }
  gmprt_status status = GMPRT_OK;
  gmprt_lock_acquire(&self->rt->loops->lock);
  if (has_helpers(self)) {
    self->waiter = g;
    status = gmprt_wait_begin(self->rt, g, "parallel for", GMPRT_NEVER);
  }
  gmprt_lock_release(&self->rt->loops->lock);
  gmprt_await(g, status);
  self->waiter = NULL;
}

/* Whether `total` indices make a short loop, if `done` of them took `elapsed`. */
static bool is_short(gmprt_time elapsed, size_t done, size_t total) {
  return (double)elapsed * (double)total < (double)SHORT_LOOP * (double)done;
}

/* Runs the loop from `begin` on, with help. Returns whether it turned out to be short. */
static bool run_shared(loop *self, size_t begin) {
  gmprt_loops *loops = self->rt->loops;
  atomic_init(&self->next, begin);
  range first = take(self); /* Before any helper can, so that there is something to time. */
  gmprt_lock_acquire(&loops->lock);
  gmprt_list_append(&loops->open, &self->link);
  unlock_and_recruit(self->rt);

  gmprt_time start = gmprt_clock();
  size_t done = work(self, first);
  gmprt_time elapsed = gmprt_clock() - start;

  gmprt_lock_acquire(&loops->lock);
  gmprt_list_remove(&self->link);
  gmprt_lock_release(&loops->lock);
  wait_for_helpers(self);
  return is_short(elapsed, done, self->count);
}

/* The same for a loop that is expected to be short. */
static bool run_sampled(loop *self) {
  range sample = cut(self, 0, SAMPLES_PER_PROC * self->procs);
  gmprt_time start = gmprt_clock();
  self->fn(self->arg, 0, sample.end);
  if (!is_short(gmprt_clock() - start, sample.end, self->count - sample.end))
    return run_shared(self, sample.end);
  self->fn(self->arg, sample.end, self->count);
  return gmprt_clock() - start < SHORT_LOOP;
}

/* Loops count as the same if they have one function and about the same length. */
static atomic_bool *history_of(const loop *self) {
  uint64_t key = (uintptr_t)self->fn ^ (uint64_t)__builtin_clzll(self->count) << 56;
  uint64_t hash = gmprt_hash_word(&gmprt_hash_fixed_seed, key);
  return &self->rt->loops->was_short[hash % GMPRT_LOOP_HISTORY];
}

void gmprt_parallel_for(gmprt_runtime *rt, size_t count, size_t grain,
                        void (*fn)(void *arg, size_t begin, size_t end), void *arg) {
  loop self = {rt, fn, arg, count, grain > 0 ? grain : 1, (size_t)gmprt_load_relaxed(&rt->procs)};
  if (count / 2 < self.grain || self.procs == 1 || gmprt_is_forked(rt)) {
    if (count > 0)
      fn(arg, 0, count);
    return;
  }
  atomic_bool *history = history_of(&self);
  bool was_short = gmprt_load_relaxed(history);
  bool is_short_now = gmprt_vary(was_short, false) ? run_sampled(&self) : run_shared(&self, 0);
  if (is_short_now != was_short) /* Other threads read this cache line. */
    gmprt_store_relaxed(history, is_short_now);
}

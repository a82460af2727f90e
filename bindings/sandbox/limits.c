/* limits.c: bounding a sandbox's CPU time, its C stacks, and the threads that it can get stuck.
 *
 * The preemption timer counts a heap's CPU time. The heap compares that with its deadline whenever
 * it has control: at the end of a slice, and on the slow path of a switch.
 *
 * In a long call of C it has none, but the timer's signal still comes. So the handler is what finds
 * the sandbox stuck. It has the watcher answer the callers, and from then on makes its own thread
 * sleep for most of the time, so that the call takes little from the host's other threads.
 *
 * Each long call holds a thread. Past a few, no run begins. Code that is running already could
 * still add one for each sandbox, so past many more, that code is halted.
 *
 * Invariant: `status` rises only in that handler, and falls only on the same thread, or once the
 * heap has left it.
 */
#include "inspect/inspect.h"
#include "sandbox/sandbox.h"

enum {
  MOST_STUCK = 8,
  MOST_LONG_CALLS_PER_P = 32,
  FREE_STACKS = 128, /* As many as a heap may hold only because that is faster. */
  BYTES_PER_STACK = 512 << 10
};

#define GRACE (40 * GMPRT_MILLISECOND)     /* For a call to return, after a slice. */
#define LEAST_TICK (5 * GMPRT_MILLISECOND) /* The system may fire no shorter timer. */
#define LATEST_TICK (100 * GMPRT_MILLISECOND)
#define CLOSING_NAP (GMPRT_SECOND / 2)

/* The sandboxes that have at least each status. A stuck thread may outlast its runtime, so these
 * are for the whole process. */
static atomic_int counts[GMPRT_SANDBOX_STUCK + 1];

bool gmprt_lua_sandbox_has_too_many(gmprt_lua_sandbox_status status) {
  return atomic_load(&counts[status]) >= MOST_STUCK;
}

bool gmprt_lua_sandbox_must_halt_all(const gmprt_lua_sandbox *box) {
  return atomic_load(&counts[GMPRT_SANDBOX_IN_LONG_CALL]) >= MOST_LONG_CALLS_PER_P * box->procs;
}

static gmprt_time cpu_used(const gmprt_lua_sandbox *box) {
  return gmprt_load_relaxed(&box->heap->base.charged);
}

static void publish_cpu(gmprt_lua_sandbox *box) {
  gmprt_store_relaxed(&box->stats.cpu, gmprt_load_relaxed(&box->heap->base.cpu));
}

static bool is_overdue(const gmprt_lua_sandbox *box) {
  return cpu_used(box) > gmprt_load_relaxed(&box->deadline);
}

/* Budgets */

/* A tick may fall in the first instant, so one more is allowed. */
static gmprt_time deadline_after(const gmprt_lua_sandbox *box, gmprt_time budget) {
  gmprt_heap_excuse_lateness(&box->heap->base);
  return gmprt_time_add(cpu_used(box) + gmprt_slice(box->object.rt) / GMPRT_TICKS_PER_SLICE,
                        budget);
}

/* Runs share the heap, so each pays for all that it does meanwhile, and the oldest is due first. */
void gmprt_lua_sandbox_begin_budget(gmprt_lua_sandbox *box, gmprt_lua_sandbox_run *run) {
  run->deadline = deadline_after(box, run->is_first ? GMPRT_NEVER : box->cpu_limit);
  if (!gmprt_list_is_empty(&box->running))
    return;
  gmprt_time left = gmprt_load_relaxed(&box->deadline) - cpu_used(box);
  box->saved_budget = gmprt_earlier(left, deadline_after(box, box->cpu_limit) - cpu_used(box));
  gmprt_store_relaxed(&box->deadline, run->deadline);
}

void gmprt_lua_sandbox_end_budget(gmprt_lua_sandbox *box) {
  gmprt_time deadline =
      gmprt_list_is_empty(&box->running)
          ? gmprt_time_add(cpu_used(box), box->saved_budget)
          : gmprt_container_of(box->running.next, gmprt_lua_sandbox_run, link)->deadline;
  gmprt_store_relaxed(&box->deadline, deadline);
}

/* A halt has work of its own to do, which a small budget must not make look stuck. */
void gmprt_lua_sandbox_renew_budget(gmprt_lua_sandbox *box) {
  gmprt_time budget = gmprt_lua_sandbox_is_halting(box) ? GMPRT_SECOND : box->cpu_limit;
  if (gmprt_list_is_empty(&box->running))
    gmprt_store_relaxed(&box->deadline, deadline_after(box, budget));
}

/* Long calls */

void gmprt_lua_sandbox_note_control(gmprt_lua_sandbox *box) {
  gmprt_lua_heap *heap = box->heap;
  gmprt_store_relaxed(&box->seen_at, cpu_used(box));
  gmprt_store_relaxed(&box->silent_ticks, 0);
  atomic_signal_fence(memory_order_seq_cst); /* From here on, the handler leaves `status` alone. */
  if (gmprt_unlikely(gmprt_load_relaxed(&box->status) != GMPRT_SANDBOX_RESPONSIVE))
    for (int status = atomic_exchange(&box->status, GMPRT_SANDBOX_RESPONSIVE); status > 0; status--)
      atomic_fetch_sub(&counts[status], 1);
  int kilobytes = heap->L && !heap->closing ? gmprt_lua_state_kilobytes(heap) : -1;
  if (kilobytes >= 0)
    gmprt_store_relaxed(&box->stats.state_bytes, (size_t)kilobytes * 1024);
  publish_cpu(box);
}

static bool raise_status(gmprt_lua_sandbox *box, gmprt_lua_sandbox_status status) {
  bool rises = gmprt_load_relaxed(&box->status) == status - 1;
  if (rises) {
    atomic_fetch_add(&counts[status], 1);
    atomic_store(&box->status, status);
  }
  return rises;
}

/* Leaves a stuck thread a tenth of a CPU, and all of them together at most half. It has run for
 * `used` since its last tick, which is more than a period if ticks are late. A runtime that closes
 * waits for threads that are awake, so this one sleeps through that. It must wake in the end
 * regardless, as it may hold a lock of malloc's. */
static void nap(gmprt_lua_rt *lua_rt, gmprt_time used) {
  enum { LEAST_FACTOR = 9, MOST_CLOSING_NAPS = 10 };
  int factor = 2 * atomic_load(&counts[GMPRT_SANDBOX_STUCK]);
  used = used > LEAST_TICK ? gmprt_earlier(used, LATEST_TICK) : LEAST_TICK;
  gmprt_thread_sleep(used * (factor > LEAST_FACTOR ? factor : LEAST_FACTOR));
  for (int naps = 0; naps < MOST_CLOSING_NAPS && atomic_load(&lua_rt->is_ending) &&
                     !atomic_load(&lua_rt->has_stopped);
       naps++)
    gmprt_thread_sleep(CLOSING_NAP);
}

/* Runs in the signal handler. A call is long a little before sysmon gives its P to another thread,
 * which might begin a run. One late tick can bring much time, so silence also takes enough ticks
 * that one of them has asked the heap to end its slice. */
static void on_tick(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of(heap);
  gmprt_time silence = cpu_used(box) - gmprt_load_relaxed(&box->seen_at);
  int ticks = gmprt_load_relaxed(&box->silent_ticks);
  gmprt_store_relaxed(&box->silent_ticks, ticks + (ticks <= GMPRT_TICKS_PER_SLICE));
  gmprt_time slice = gmprt_slice(base->rt);
  gmprt_time used = gmprt_load_relaxed(&base->cpu) - gmprt_load_relaxed(&box->stats.cpu);
  bool must_halt =
      is_overdue(box) || (atomic_load(&box->is_closed) && !gmprt_lua_sandbox_is_halting(box));
  box->usual->heap_ops.interrupt(base);
  publish_cpu(box);
  if (ticks >= GMPRT_TICKS_PER_SLICE && silence >= 2 * slice &&
      raise_status(box, GMPRT_SANDBOX_IN_LONG_CALL) && gmprt_lua_sandbox_must_halt_all(box))
    gmprt_lua_ask_watcher(heap->lua_rt, gmprt_lua_sandbox_watch);
  if (must_halt && ticks > GMPRT_TICKS_PER_SLICE && silence >= slice + GRACE &&
      raise_status(box, GMPRT_SANDBOX_STUCK)) {
    atomic_store(&box->is_newly_stuck, true);
    gmprt_lua_ask_watcher(heap->lua_rt, gmprt_lua_sandbox_watch);
  }
  if (gmprt_load_relaxed(&box->status) == GMPRT_SANDBOX_STUCK)
    nap(heap->lua_rt, used);
}

/* Where the heap has control */

static void enforce(gmprt_lua_sandbox *box) {
  gmprt_lua_sandbox_note_control(box);
  if (is_overdue(box))
    gmprt_lua_sandbox_halt(box, GMPRT_SANDBOX_CPU);
}

/* No goroutine of a sandbox is private, so no sibling gets in unless the settings say so. */
static bool end_slice(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of(heap);
  enforce(box);
  return box->usual->end_slice(L, heap) && gmprt_load_relaxed(&heap->lua_rt->preempt_all);
}

static void pause_heap(gmprt_heap *base) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of((gmprt_lua_heap *)base);
  box->usual->heap_ops.pause(base);
  enforce(box);
  if (!gmprt_heap_has_runnable(base))
    gmprt_lua_sandbox_renew_budget(box);
}

/* A goroutine that waits under a C function keeps a stack, and the system has only so many. */
static gmprt_status may_block(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of(heap);
  if (gmprt_lua_current(heap) != box->keeper) {
    if (gmprt_lua_sandbox_is_halting(box))
      return GMPRT_CANCELED;
    if (base->stacks_held > FREE_STACKS + heap->origin.byte_limit / BYTES_PER_STACK)
      return GMPRT_NOMEM;
  }
  return box->usual->heap_ops.may_block(base);
}

/* The child of a fork has none of those threads. */
static void forget_counts(void) {
  for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
    gmprt_store_relaxed(&counts[i], 0);
}

static void handle_forks(void) { gmprt_at_fork(NULL, NULL, forget_counts); }

void gmprt_lua_sandbox_limit(gmprt_lua_upcalls *up) {
  static gmprt_once once = GMPRT_ONCE_INIT;
  gmprt_call_once(&once, handle_forks);
  up->heap_ops.interrupt = on_tick;
  up->heap_ops.pause = pause_heap;
  up->heap_ops.may_block = may_block;
  up->end_slice = end_slice;
}

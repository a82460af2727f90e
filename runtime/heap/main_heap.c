/* main_heap.c: the main heap, on whichever thread the host calls in from.
 *
 * It needs no P and no M. With nothing to run it sleeps in a poller of its own, on the stack of the
 * goroutine that parked last. It is also where a deadlock comes to light.
 *
 * Goroutines that a step has put off are held for the next, even if the host's callback blocks
 * meanwhile. But it may be waiting for one of them, which cannot be known. So they are let go once
 * nothing else could wake it, or the heap has slept and run for a second with no step.
 */
#include "heap/internal.h"

#define SHORT_SLEEP (100 * GMPRT_MILLISECOND)
#define LONGEST_HOLD GMPRT_SECOND

gmprt_status gmprt_heap_init_main(gmprt_heap *heap, gmprt_runtime *rt, const gmprt_heap_ops *ops,
                                  gmprt_g *main) {
  if (!(rt->host_poller = gmprt_poller_new()))
    return GMPRT_EXHAUSTED;
  rt->main_heap = heap;
  gmprt_heap_init(heap, rt, ops);
  heap->job.is_main = true;
  heap->host = &rt->heaps->host;
  gmprt_g_init(main, GMPRT_G_IN_HEAP, heap);
  gmprt_g_set_status(main, GMPRT_G_RUNNING);
  heap->main = heap->current = main;
  heap->stack = &heap->host->stack;
  heap->job.stacks = &heap->host->lua_stacks;
  gmprt_store_relaxed(&heap->goroutines, 1);
  gmprt_frames *frames = &rt->heaps->frames;
  gmprt_object_init(&frames->object, heap->root.clock.object.type, rt);
  frames->object.shared = true; /* As part of the runtime, it must hold no reference to that. */
  gmprt_list_init(&frames->waiters);
  return GMPRT_OK;
}

gmprt_heap *gmprt_main_heap(gmprt_runtime *rt) { return rt->main_heap; }

gmprt_status gmprt_heap_call(gmprt_heap *heap, gmprt_status (*call)(void *), void *argument) {
  if (heap->current != heap->main)
    return call(argument);
  gmprt_thread_context *thread = gmprt_this_thread(); /* The main goroutine never changes thread. */
  gmprt_heap *outer = thread->heap;
  thread->heap = heap;
  gmprt_status status = call(argument);
  thread->heap = outer;
  return status;
}

static bool ask_to_report(void *owner) {
  gmprt_heap *heap = owner;
  return heap->ops->hook_return && heap->ops->hook_return(heap);
}

/* Threads are told apart by a serial number, as the system reuses its own names for them. */
static GMPRT_NOINLINE void move_preempt_timer(gmprt_heap *heap, gmprt_thread_context *thread) {
  static _Atomic uint64_t serials;
  gmprt_runtime *rt = heap->rt;
  gmprt_host *host = heap->host;
  if (gmprt_is_forked(rt) || gmprt_is_closing(rt))
    return;
  if (thread->serial == 0)
    thread->serial = atomic_fetch_add(&serials, 1) + 1;
  if (host->thread != 0 && host->thread != thread->serial)
    gmprt_store_relaxed(&host->changed_thread, true);
  if (host->thread == 0) /* No tick has counted the time so far. */
    gmprt_store_relaxed(&heap->cpu, gmprt_cpu_clock());
  gmprt_time slice = gmprt_load_relaxed(&rt->slice);
  if (host->preempt_timer && host->thread == thread->serial) {
    gmprt_preempt_timer_set_period(host->preempt_timer, slice / GMPRT_TICKS_PER_SLICE);
  } else {
    gmprt_preempt_timer_stop(host->preempt_timer);
    host->preempt_timer =
        gmprt_preempt_timer_start(slice / GMPRT_TICKS_PER_SLICE, gmprt_heap_tick, heap);
    if (host->preempt_timer)
      gmprt_preempt_timer_on_idle(host->preempt_timer, ask_to_report);
  }
  host->thread = thread->serial;
  host->slice = host->preempt_timer ? slice : 0; /* So that the next entry tries again. */
  heap->has_preempt_timer = host->preempt_timer != NULL;
}

gmprt_thread_context *gmprt_host_enter(gmprt_heap *heap) {
  gmprt_thread_context *thread = gmprt_this_thread();
  if (gmprt_unlikely(heap->host->thread != thread->serial ||
                     heap->host->slice != gmprt_load_relaxed(&heap->rt->slice)))
    move_preempt_timer(heap, thread);
  gmprt_preempt_timer_rest(false); /* It may have been asleep in the host. */
  return thread;
}

GMPRT_NOINLINE bool gmprt_heap_watch_thread(gmprt_heap *heap) {
  if (heap->main && (heap->current == heap->main || !heap->has_preempt_timer))
    gmprt_host_enter(heap);
  return heap->has_preempt_timer || gmprt_is_closing(heap->rt);
}

bool gmprt_heap_has_changed_thread(const gmprt_heap *heap) {
  return gmprt_load_relaxed(&heap->rt->heaps->host.changed_thread);
}

void gmprt_heap_remind(gmprt_heap *heap, gmprt_time when) { heap->host->reminder = when; }

static void give_reminder(gmprt_heap *heap) {
  if (heap->host->reminder && gmprt_clock() >= heap->host->reminder) {
    heap->host->reminder = 0;
    gmprt_heap_notify(heap);
  }
}

void gmprt_host_poll(gmprt_heap *heap) {
  if (gmprt_is_forked(heap->rt))
    return;
  give_reminder(heap);
  gmprt_poller *poller = heap->rt->host_poller;
  if (gmprt_poller_has_waiters(poller) || heap->host->has_pollfd) {
    gmprt_batch ready = {0};
    gmprt_poller_poll(poller, GMPRT_NOWAIT, &ready);
    gmprt_wake_all(heap, &ready);
  }
}

void gmprt_host_poll_if_due(gmprt_heap *heap) {
  if (gmprt_heap_renew_slice(heap) || heap->switches % GMPRT_POLL_INTERVAL == 0)
    gmprt_host_poll(heap);
}

void gmprt_host_begin_holding(gmprt_heap *heap) {
  heap->host->slept = 0;
  heap->host->cpu_at_step = gmprt_load_relaxed(&heap->cpu);
}

static gmprt_time left_to_hold(const gmprt_heap *heap) {
  const gmprt_host *host = heap->host;
  return LONGEST_HOLD - host->slept - (gmprt_load_relaxed(&heap->cpu) - host->cpu_at_step);
}

/* Whoever canceled one may be waiting for its end. Returns whether there was any. */
static bool release_canceled(gmprt_heap *heap) {
  gmprt_batch held = heap->root.next_step;
  heap->root.next_step = (gmprt_batch){0};
  for (gmprt_g *g; (g = gmprt_batch_take(&held));)
    gmprt_batch_add(gmprt_is_canceled(heap->rt, g) ? &heap->job.ready : &heap->root.next_step, g);
  return heap->job.ready.head != NULL;
}

/* An answer from another heap often comes sooner than this thread could sleep and wake. */
static bool spin(gmprt_heap *heap, gmprt_time since) {
  gmprt_spin_backoff *backoff = &heap->host->spin_backoff;
  if (gmprt_load_relaxed(&heap->rt->sched.computing_ps) >= heap->rt->cpus)
    return false; /* Whoever is to answer needs this CPU, and a yield would go to another. */
  gmprt_time until = since + gmprt_spin_backoff_begin(backoff, heap->rt->cpus, since);
  for (gmprt_time now = since; now < until;) {
    now = gmprt_spin_backoff_pause(backoff, now);
    if (gmprt_load_relaxed(&heap->job.inbox))
      return true;
  }
  return false;
}

/* Another thread may send or take a signal, such as Ctrl-C, just after the heap has looked for its
 * effect. So with other threads about, a long sleep comes only after a short, undisturbed one. */
static gmprt_time end_of_sleep(const gmprt_heap *heap, gmprt_time since, gmprt_time deadline) {
  if (gmprt_heap_has_runnable(heap))
    return GMPRT_NOWAIT;
  return since == 0 || heap->host->has_rested ? deadline
                                              : gmprt_earlier(deadline, since + SHORT_SLEEP);
}

/* The inbox is read last, as an M may fill it before it sleeps. */
static bool only_timers_can_wake(gmprt_heap *heap) {
  return !gmprt_poller_has_waiters(heap->rt->host_poller) && gmprt_is_quiet(heap->rt) &&
         !gmprt_load_relaxed(&heap->job.inbox);
}

/* If nothing that the runtime knows of can wake a goroutine, moves a test's clock or reports the
 * deadlock, and returns true. */
static bool break_deadlock(gmprt_heap *heap, gmprt_time next_timer) {
  gmprt_runtime *rt = heap->rt;
  if (!gmprt_is_forked(rt)) {
    if (next_timer != GMPRT_NEVER || !only_timers_can_wake(heap))
      return false;
    if (gmprt_clock_jump(rt))
      return true;
    if (atomic_load(&rt->sched.listeners) > 0)
      return false;
  }
  heap->ops->deadlock(heap);
  return true;
}

/* Returns once the heap may have work, or at the real time `latest`. */
static void wait_for_work(gmprt_heap *heap, gmprt_time latest) {
  gmprt_host *host = heap->host;
  /* With no other thread, there is nobody to spin for, and nobody else to take a signal. */
  gmprt_time since = gmprt_load_relaxed(&heap->rt->started) ? gmprt_clock() : 0;
  gmprt_time deadline = gmprt_timers_next(&heap->job.timers, heap->rt);
  if (since != 0 && spin(heap, since)) {
    gmprt_spin_backoff_succeed(&host->spin_backoff);
    return;
  }
  deadline = gmprt_earlier(deadline, latest);
  if (break_deadlock(heap, deadline) || !gmprt_heap_try_idle(heap))
    return;
  deadline = gmprt_host_until_reminder(host, deadline);
  gmprt_batch ready = {0};
  gmprt_race_point();
  gmprt_pollset_prepare(gmprt_poller_set(heap->rt->host_poller),
                        end_of_sleep(heap, since, deadline));
  heap->ops->around_sleep(heap, true);
  gmprt_poller_poll(heap->rt->host_poller, end_of_sleep(heap, since, deadline), &ready);
  bool was_posted = !gmprt_heap_try_wake(heap);
  gmprt_spin_backoff_learn(&host->spin_backoff, since, was_posted);
  host->has_rested = since != 0 && !host->has_rested && !was_posted && !ready.head &&
                     deadline > since + SHORT_SLEEP && gmprt_clock() > since + SHORT_SLEEP / 2;
  heap->ops->around_sleep(heap, false);
  gmprt_store_relaxed(&heap->ticks, 0);
  gmprt_wake_all(heap, &ready);
  give_reminder(heap);
}

/* Whether the main goroutine waits for nothing but a time that will come. */
static bool main_sleeps(const gmprt_heap *heap) {
  const gmprt_g *g = heap->main;
  return g->reason && g->waiter_count == 0 &&
         (g->timers[GMPRT_REAL_TIMERS] ||
          (gmprt_has_timers(g) && !gmprt_clock_is_stopped(heap->rt)));
}

/* wait_for_work, while goroutines are held for the next step. One sleep, however long, is waiting
 * for none of them. Many may be a loop that polls. */
static GMPRT_NOINLINE void wait_while_holding(gmprt_heap *heap) {
  gmprt_runtime *rt = heap->rt;
  bool sleeps = main_sleeps(heap);
  gmprt_time since = gmprt_clock(), latest = sleeps ? GMPRT_NEVER : since + left_to_hold(heap);
  bool is_stuck = gmprt_timers_next(&heap->job.timers, rt) > latest &&
                  (gmprt_is_forked(rt) || only_timers_can_wake(heap));
  if (release_canceled(heap) || (is_stuck && !gmprt_is_forked(rt) && gmprt_clock_jump(rt)))
    return;
  if (is_stuck || latest <= since) {
    gmprt_heap_catch_up(heap);
    return;
  }
  wait_for_work(heap, latest);
  heap->host->slept += gmprt_earlier(gmprt_clock() - since, sleeps ? SHORT_SLEEP : GMPRT_NEVER);
}

gmprt_g *gmprt_host_find(gmprt_heap *heap) {
  gmprt_host_poll_if_due(heap);
  if (gmprt_unlikely(heap->root.next_step.head) && left_to_hold(heap) <= 0)
    gmprt_heap_catch_up(heap);
  gmprt_g *g;
  while (!(g = gmprt_heap_take(heap)))
    if (gmprt_unlikely(heap->root.next_step.head))
      wait_while_holding(heap);
    else if (!gmprt_heap_await_batch(heap, &heap->host->spin_backoff))
      wait_for_work(heap, GMPRT_NEVER);
  return g;
}

void gmprt_stop(gmprt_runtime *rt) {
  gmprt_host *host = &rt->heaps->host;
  if (gmprt_is_closing(rt))
    return;
  host->has_pollfd = false;
  gmprt_preempt_timer_stop(host->preempt_timer);
  gmprt_sched_stop(rt);
  gmprt_spawned_close_all(rt);
}

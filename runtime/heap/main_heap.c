/* main_heap.c: the main heap, on whichever thread the host calls in from.
 *
 * It needs no P and no M. With nothing to run it sleeps in a poller of its own, on the stack of the
 * goroutine that parked last. It is also where a deadlock comes to light.
 */
#include "platform/cpu.h"
#include "sched/scheduler.h"

#define SECOND_LOOK (100 * GMPRT_MILLISECOND)

gmprt_status gmprt_heap_init_main(gmprt_heap *heap, gmprt_runtime *rt, const gmprt_heap_ops *ops,
                                  gmprt_g *main) {
  gmprt_host *host = &rt->host;
  if (!(host->poller = gmprt_poller_new()))
    return GMPRT_EXHAUSTED;
  host->heap = heap;
  gmprt_heap_init(heap, rt, ops);
  gmprt_g_init(main, heap);
  heap->main = heap->current = main;
  heap->stack = &host->stack;
  heap->cache = &host->lua_stacks;
  gmprt_store_relaxed(&heap->goroutines, 1);
  return GMPRT_OK;
}

gmprt_heap *gmprt_main_heap(gmprt_runtime *rt) { return rt->host.heap; }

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

/* Threads are told apart by a serial number, as the system reuses its own names for them. */
static GMPRT_NOINLINE void move_preempt_timer(gmprt_runtime *rt, gmprt_thread_context *thread) {
  static _Atomic uint64_t serials;
  gmprt_host *host = &rt->host;
  if (gmprt_is_forked(rt) || gmprt_load_relaxed(&rt->closing))
    return;
  if (thread->serial == 0)
    thread->serial = atomic_fetch_add(&serials, 1) + 1;
  if (host->thread != 0 && host->thread != thread->serial)
    gmprt_store_relaxed(&host->changed_thread, true);
  if (host->thread == 0) /* No tick has counted the time so far. */
    gmprt_store_relaxed(&host->heap->cpu, gmprt_cpu_time(CLOCK_THREAD_CPUTIME_ID));
  gmprt_time slice = gmprt_load_relaxed(&rt->slice);
  if (host->preempt_timer && host->thread == thread->serial) {
    gmprt_preempt_timer_set_period(host->preempt_timer, slice / 2);
  } else {
    gmprt_preempt_timer_stop(host->preempt_timer);
    host->preempt_timer = gmprt_preempt_timer_start(slice / 2, gmprt_heap_tick, host->heap);
  }
  host->thread = thread->serial;
  host->slice = host->preempt_timer ? slice : 0; /* So that the next entry tries again. */
  host->heap->has_preempt_timer = host->preempt_timer != NULL;
}

gmprt_thread_context *gmprt_host_enter(gmprt_heap *heap) {
  gmprt_runtime *rt = heap->rt;
  gmprt_thread_context *thread = gmprt_this_thread();
  if (gmprt_unlikely(rt->host.thread != thread->serial ||
                     rt->host.slice != gmprt_load_relaxed(&rt->slice)))
    move_preempt_timer(rt, thread);
  return thread;
}

GMPRT_NOINLINE bool gmprt_heap_watch_thread(gmprt_heap *heap) {
  if (heap->main && (heap->current == heap->main || !heap->has_preempt_timer))
    gmprt_host_enter(heap);
  return heap->has_preempt_timer || gmprt_load_relaxed(&heap->rt->closing);
}

bool gmprt_heap_has_changed_thread(const gmprt_heap *heap) {
  return gmprt_load_relaxed(&heap->rt->host.changed_thread);
}

void gmprt_host_poll(gmprt_heap *heap) {
  if (gmprt_is_forked(heap->rt))
    return;
  gmprt_poller *poller = heap->rt->host.poller;
  if (gmprt_poller_has_waiters(poller) || heap->rt->host.has_descriptor) {
    gmprt_batch ready = {0};
    gmprt_poller_poll(poller, GMPRT_NOWAIT, &ready);
    gmprt_wake_all(heap, &ready);
  }
}

/* An answer from another heap often comes sooner than this thread could sleep and wake. */
static bool spin(gmprt_heap *heap, gmprt_time since) {
  gmprt_runtime *rt = heap->rt;
  gmprt_time until = since + gmprt_spin_backoff_begin(&rt->host.spin_backoff, rt->cpus);
  while (until > since && gmprt_clock() < until) {
    for (int i = 0; i < 8; i++) {
      if (gmprt_load_relaxed(&heap->inbox))
        return true;
      gmprt_relax();
    }
  }
  return false;
}

/* A signal wakes this thread, but another may take it first and still be in the handler when `doze`
 * looks for its effect. So a sleep that has ended for no clear reason is followed by a short one.
 */
static gmprt_time end_of_sleep(const gmprt_heap *heap, gmprt_time deadline) {
  if (gmprt_heap_has_runnable(heap))
    return GMPRT_NOWAIT;
  return heap->rt->host.may_be_signalled ? gmprt_earlier(deadline, gmprt_clock() + SECOND_LOOK)
                                         : deadline;
}

void gmprt_host_idle(gmprt_heap *heap) {
  gmprt_host *host = &heap->rt->host;
  gmprt_time since = gmprt_load_relaxed(&heap->rt->started) ? gmprt_clock() : 0;
  gmprt_time deadline = gmprt_timers_next(&heap->timers, heap->rt);
  if (since != 0 && spin(heap, since)) {
    gmprt_spin_backoff_reward(&host->spin_backoff);
    return;
  }
  if (gmprt_is_forked(heap->rt) ||
      (deadline == GMPRT_NEVER && !gmprt_poller_has_waiters(host->poller) &&
       gmprt_events_are_over(heap->rt) && !gmprt_load_relaxed(&heap->inbox))) {
    if (!gmprt_is_forked(heap->rt) && gmprt_clock_jump(heap->rt))
      return;
    if (gmprt_is_forked(heap->rt) || atomic_load(&heap->rt->listeners) == 0) {
      heap->ops->deadlock(heap);
      return;
    }
  }
  if (!gmprt_heap_try_idle(heap))
    return;
  gmprt_batch ready = {0};
  gmprt_race_point();
  heap->ops->doze(heap, true);
  gmprt_poller_poll(host->poller, end_of_sleep(heap, deadline), &ready);
  bool was_posted = !gmprt_heap_try_rouse(heap);
  gmprt_spin_backoff_learn(&host->spin_backoff, since, was_posted);
  host->may_be_signalled = since != 0 && !host->may_be_signalled && !was_posted && !ready.head &&
                           gmprt_clock() < deadline;
  heap->ops->doze(heap, false);
  gmprt_store_relaxed(&heap->turn_ticks, 0);
  gmprt_wake_all(heap, &ready);
}

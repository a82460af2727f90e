/* fork.c: what becomes of a runtime in the child of a fork.
 *
 * The child has none of the parent's other threads or CPU timers, and shares its pollers. A main
 * heap that has used none of those can go on there, with a new poller. Any other runtime refuses
 * all work with GMPRT_FORKED, and never waits for a lock, since the holder may be one of the lost
 * threads.
 *
 * Invariant: the fork handler starts nothing, because most children go straight on to exec. The new
 * poller is made at first use, by gmprt_is_forked.
 */
#include "open.h"

/* Held across a fork; guards the next. */
static gmprt_thread_mutex mutex = GMPRT_THREAD_MUTEX_INIT;
static gmprt_link runtimes = {&runtimes, &runtimes};

static void lock(void) { gmprt_thread_lock(&mutex); }
static void unlock(void) { gmprt_thread_unlock(&mutex); }

/* Starting a goroutine, blocking and recording all give the main heap a thread to tick on. */
static bool is_unused(gmprt_runtime *rt) {
  return rt->main_heap && rt->heaps->host.thread == 0 && !rt->heaps->host.loop_fd && !rt->poller &&
         gmprt_load_relaxed(&rt->sched.listeners) == 0 && !gmprt_is_closing(rt);
}

static void forbid_blocking(gmprt_heap *heap) {
  static const unsigned char always = 1;
  heap->job.must_check = &always;
  heap->is_forked = true;
  heap->has_preempt_timer = false;
  if (heap->ops->forked)
    heap->ops->forked(heap);
}

/* Making an object or asking to block takes these locks before anything can refuse. */
static void abandon(gmprt_runtime *rt) {
  gmprt_store_relaxed(&rt->objects.lock.held, false);
  gmprt_list_init(&rt->objects.list);
  gmprt_store_relaxed(&rt->stacks.lua.lock.held, false);
  if (rt->main_heap)
    forbid_blocking(rt->main_heap);
}

/* The poller is closed now, as a daemon may next close every descriptor and reuse the numbers. */
static void inherit(gmprt_runtime *rt) {
  gmprt_poller_free(rt->host_poller);
  rt->host_poller = NULL;
}

static void enter_child(void) {
  gmprt_list_each(link, &runtimes) {
    gmprt_runtime *rt = &gmprt_container_of(link, gmprt_layers, fork_link)->rt;
    bool may_go_on = is_unused(rt) && gmprt_load_relaxed(&rt->fork_state) != GMPRT_ABANDONED;
    gmprt_store_relaxed(&rt->fork_state, may_go_on ? GMPRT_INHERITED : GMPRT_ABANDONED);
    (may_go_on ? inherit : abandon)(rt);
  }
  gmprt_heap *forker = gmprt_this_thread()->heap;
  if (forker)
    forbid_blocking(forker);
  unlock();
}

static void add_handlers(void) { gmprt_at_fork(lock, unlock, enter_child); }

void gmprt_fork_watch(gmprt_layers *layers) {
  static gmprt_once added = GMPRT_ONCE_INIT;
  gmprt_call_once(&added, add_handlers);
  lock();
  gmprt_list_append(&runtimes, &layers->fork_link);
  unlock();
}

void gmprt_fork_unwatch(gmprt_layers *layers) {
  lock();
  gmprt_list_remove(&layers->fork_link);
  unlock();
}

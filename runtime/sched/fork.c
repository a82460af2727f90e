/* fork.c: what becomes of a runtime in the child of a fork.
 *
 * The child has none of the parent's other threads or CPU timers, and shares its pollers. A main
 * heap that has used none of those can go on there, with a new poller. Any other runtime refuses
 * all work with GMPRT_FORKED, and never waits for a lock, since the holder may be one of the lost
 * threads.
 *
 * Invariant: the fork handler starts nothing, because most children go straight on to exec.
 */
#include "sched/scheduler.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* Held across a fork; guards the next. */
static gmprt_link runtimes = {&runtimes, &runtimes};

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

/* Starting a goroutine, blocking and recording all give the main heap a thread to tick on. */
static bool is_unused(gmprt_runtime *rt) {
  return rt->host.heap && rt->host.thread == 0 && !rt->host.has_descriptor && !rt->poller &&
         gmprt_load_relaxed(&rt->listeners) == 0 && !gmprt_load_relaxed(&rt->closing);
}

static void forbid_blocking(gmprt_heap *heap) {
  static const unsigned char always = 1;
  heap->must_check = &always;
  heap->is_forked = true;
  heap->has_preempt_timer = false;
  if (heap->ops->forked)
    heap->ops->forked(heap);
}

/* Making an object or asking to block takes these locks before anything can refuse. */
static void abandon(gmprt_runtime *rt) {
  gmprt_store_relaxed(&rt->objects_lock.held, false);
  gmprt_list_init(&rt->objects);
  gmprt_store_relaxed(&rt->lua_stacks.lock.held, false);
  if (rt->host.heap)
    forbid_blocking(rt->host.heap);
}

/* The poller is closed now, as a daemon may next close every descriptor and reuse the numbers. */
static void inherit(gmprt_runtime *rt) {
  gmprt_poller_free(rt->host.poller);
  rt->host.poller = NULL;
}

static void enter_child(void) {
  gmprt_list_each(link, &runtimes) {
    gmprt_runtime *rt = gmprt_container_of(link, gmprt_runtime, fork_link);
    bool may_go_on = is_unused(rt) && gmprt_load_relaxed(&rt->fork_state) != GMPRT_ABANDONED;
    gmprt_store_relaxed(&rt->fork_state, may_go_on ? GMPRT_INHERITED : GMPRT_ABANDONED);
    (may_go_on ? inherit : abandon)(rt);
  }
  gmprt_heap *forker = gmprt_this_thread()->heap;
  if (forker)
    forbid_blocking(forker);
  unlock();
}

static void add_handlers(void) { pthread_atfork(lock, unlock, enter_child); }

void gmprt_fork_watch(gmprt_runtime *rt) {
  static pthread_once_t added = PTHREAD_ONCE_INIT;
  pthread_once(&added, add_handlers);
  lock();
  gmprt_list_append(&runtimes, &rt->fork_link);
  unlock();
}

void gmprt_fork_unwatch(gmprt_runtime *rt) {
  lock();
  gmprt_list_remove(&rt->fork_link);
  unlock();
}

/* If no poller can be had, the next call tries again. */
static GMPRT_NOINLINE bool adopt(gmprt_runtime *rt) {
  pthread_mutex_lock(&rt->start_mutex);
  gmprt_poller *poller =
      gmprt_load_relaxed(&rt->fork_state) == GMPRT_INHERITED ? gmprt_poller_new() : NULL;
  if (poller) {
    rt->host.poller = poller;
    atomic_store(&rt->fork_state, GMPRT_OWN);
  }
  pthread_mutex_unlock(&rt->start_mutex);
  return atomic_load(&rt->fork_state) == GMPRT_OWN;
}

/* Acquire: a thread that finds the runtime adopted sees its new poller. */
bool gmprt_is_forked(gmprt_runtime *rt) {
  gmprt_fork_state state = atomic_load_explicit(&rt->fork_state, memory_order_acquire);
  return gmprt_unlikely(state != GMPRT_OWN) && (state == GMPRT_ABANDONED || !adopt(rt));
}

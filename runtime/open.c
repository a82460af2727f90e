/* open.c: a runtime's life: wiring its layers together, measuring it, forking and closing.
 *
 * The child of a fork has none of the parent's other threads or CPU timers, and shares its pollers.
 * A main heap that has used none of those can go on there, with a new poller. Any other runtime
 * refuses all work with GMPRT_FORKED, and never waits for a lock, since the holder may be one of
 * the lost threads.
 *
 * Invariant: the fork handler starts nothing, because most children go straight on to exec. The new
 * poller is made at first use, by gmprt_is_forked.
 */
#include "blocking/blocking.h"
#include "heap/internal.h"
#include "net/conn.h"
#include "sync/parallel_for.h"
#include "trace/trace.h"

#define DEFAULT_STACK_SIZE ((size_t)256 << 10)
#define LARGEST_STACK_SIZE ((size_t)1 << 30)

/* A runtime's one allocation. */
typedef struct layers {
  gmprt_runtime rt; /* First, so that each can be cast to the other. It points to the next three. */
  gmprt_heaps heaps;
  gmprt_blocking_pool blocking_pool;
  gmprt_loops loops;
  gmprt_link link; /* In `runtimes`. */
} layers;

/* Held across a fork; guards the list of all runtimes. */
static gmprt_thread_mutex mutex = GMPRT_THREAD_MUTEX_INIT;
static gmprt_link runtimes = {&runtimes, &runtimes};

static void lock(void) { gmprt_thread_lock(&mutex); }
static void unlock(void) { gmprt_thread_unlock(&mutex); }

/* Starting a goroutine, blocking and recording all give the main heap a thread to tick on. */
static bool is_unused(gmprt_runtime *rt) {
  return rt->main_heap && rt->heaps->host.thread == 0 && !rt->heaps->host.has_pollfd &&
         gmprt_load_relaxed(&rt->poller_count) == 0 &&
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
  gmprt_objects_abandon(rt);
  gmprt_store_relaxed(&rt->stacks.lua.lock.held, false);
  if (rt->main_heap)
    forbid_blocking(rt->main_heap);
}

static void enter_child(void) {
  gmprt_list_each(link, &runtimes) {
    gmprt_runtime *rt = &gmprt_container_of(link, layers, link)->rt;
    bool may_go_on = is_unused(rt) && gmprt_load_relaxed(&rt->fork_state) != GMPRT_ABANDONED;
    gmprt_store_relaxed(&rt->fork_state, may_go_on ? GMPRT_INHERITED : GMPRT_ABANDONED);
    if (may_go_on) { /* Closed now, as a daemon may next close every descriptor and reuse them. */
      gmprt_poller_free(rt->host_poller);
      rt->host_poller = NULL;
    } else {
      abandon(rt);
    }
  }
  gmprt_heap *forker = gmprt_this_thread()->heap;
  if (forker)
    forbid_blocking(forker);
  unlock();
}

/* Returns false if there is no memory for the fork handlers. The next call then tries again. */
static bool add_to_list(layers *all) {
  static bool handles_fork; /* mutex */
  lock();
  gmprt_list_append(&runtimes, &all->link);
  handles_fork = handles_fork || gmprt_at_fork(lock, unlock, enter_child);
  bool ok = handles_fork;
  unlock();
  return ok;
}

static void destroy_heap(gmprt_heap *heap) {
  gmprt_timers_free(&heap->job.timers);
  heap->ops->destroy(heap);
}

static void destroy(gmprt_runtime *rt) {
  lock();
  gmprt_list_remove(&((layers *)rt)->link);
  unlock();
  while (!gmprt_list_is_empty(&rt->heaps->list)) {
    gmprt_heap *heap = gmprt_heap_at(rt->heaps->list.next);
    gmprt_list_remove(&heap->spawned.link);
    destroy_heap(heap);
  }
  if (rt->main_heap)
    destroy_heap(rt->main_heap);
  gmprt_poller_free(rt->host_poller);
  for (int i = gmprt_load_relaxed(&rt->poller_count); i-- > 0;)
    gmprt_poller_free(rt->pollers[i].poller);
  gmprt_free_aligned(rt->tracer);
  gmprt_sched_destroy(rt);
  gmprt_free_aligned(rt);
}

static const gmprt_netpoll_ops netpoll_hooks = {.open = gmprt_poller_new,
                                                .poll = gmprt_poller_poll,
                                                .interrupt = gmprt_poller_interrupt,
                                                .has_waiters = gmprt_poller_has_waiters};

static const gmprt_hooks hooks = {&gmprt_heap_hooks, &netpoll_hooks, &gmprt_trace_hooks, destroy};

gmprt_status gmprt_open(const gmprt_config *config, gmprt_runtime **out) {
  gmprt_config settings = config ? *config : (gmprt_config){0};
  if (settings.stack_size > LARGEST_STACK_SIZE)
    return GMPRT_INVALID;
  layers *all = gmprt_alloc_aligned(sizeof *all);
  if (!all)
    return GMPRT_NOMEM;
  gmprt_runtime *rt = memset(all, 0, sizeof *all);
  gmprt_sched_init(rt, &hooks, settings.stack_size ? settings.stack_size : DEFAULT_STACK_SIZE);
  rt->heaps = &all->heaps;
  rt->heaps->host.lua_stacks.pool = &rt->stacks.lua;
  gmprt_lock_set_rank(&rt->heaps->lock, HEAPS);
  gmprt_list_init(&rt->heaps->list);
  rt->blocking_pool = &all->blocking_pool;
  gmprt_list_init(&rt->blocking_pool->queue);
  rt->loops = &all->loops;
  gmprt_list_init(&rt->loops->open);
  if (!add_to_list(all)) {
    gmprt_objects_release(rt);
    return GMPRT_NOMEM;
  }
  if (gmprt_configure(rt, &settings) != GMPRT_OK || settings.procs == 0) {
    gmprt_objects_release(rt);
    return GMPRT_INVALID;
  }
  *out = rt;
  return GMPRT_OK;
}

/* Each P, M and heap counts for itself, so that busy threads share no counter. */
void gmprt_read_stats(gmprt_runtime *rt, gmprt_stats *out) {
  *out = (gmprt_stats){.procs = gmprt_load_relaxed(&rt->procs),
                       .handoffs = gmprt_load_relaxed(&rt->counts.handoffs),
                       .preemptions = gmprt_load_relaxed(&rt->counts.preemptions),
                       .global_queue = (int64_t)gmprt_load_relaxed(&rt->sched.global_length)};
  for (int i = atomic_load(&rt->p_count); i-- > 0;) {
    out->steals += gmprt_load_relaxed(&rt->ps[i]->steals);
    out->overflows += gmprt_load_relaxed(&rt->ps[i]->overflows);
    out->local_queues += gmprt_runq_length(&rt->ps[i]->queue);
  }
  gmprt_lock_acquire(&rt->sched.lock);
  out->threads = rt->sched.m_count;
  out->goroutines = gmprt_load_relaxed(&rt->counts.goroutines);
  gmprt_list_each(link, &rt->sched.ms) {
    out->goroutines += gmprt_load_relaxed(&gmprt_container_of(link, gmprt_m, link)->goroutines);
  }
  gmprt_lock_release(&rt->sched.lock);
  if (rt->main_heap)
    out->goroutines += (int64_t)gmprt_load_relaxed(&rt->main_heap->goroutines);
  gmprt_lock_acquire(&rt->heaps->lock);
  out->heaps = rt->main_heap != NULL;
  gmprt_list_each(link, &rt->heaps->list) {
    out->heaps++;
    out->goroutines += (int64_t)gmprt_load_relaxed(&gmprt_heap_at(link)->goroutines);
  }
  gmprt_lock_release(&rt->heaps->lock);
}

void gmprt_close(gmprt_runtime *rt) {
  if (gmprt_is_forked(rt)) /* The threads are gone, and may have died holding any lock. */
    return;
  gmprt_stop(rt);
  gmprt_objects_shut(rt);
  gmprt_linger_wait(rt);
  gmprt_objects_release(rt);
}

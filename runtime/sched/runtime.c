/* runtime.c: opening, configuring, measuring and closing a runtime.
 *
 * Closing stops all activity. The memory goes with the last reference, which may be held by a
 * host's channel or by a thread that was stuck in a foreign call.
 */
#include <string.h>

#include "net/conn.h"
#include "platform/cpu.h"
#include "sched/scheduler.h"

/* At Lua's own limit on nested C calls, lpeg needs over 2 MiB. */
#define LUA_STACK_SIZE ((size_t)8 << 20)
#define DEFAULT_STACK_SIZE ((size_t)256 << 10)
#define LARGEST_STACK_SIZE ((size_t)1 << 30)

/* Every C goroutine has a stack from its start, so a thread may need many at once. */
enum { CACHED_LUA_STACKS = 64, CACHED_STACKS = 1024 };

/* Returns 0 if GMPMAXPROCS is not a whole number in range. */
static int default_procs(int cpus) {
  const char *text = getenv("GMPMAXPROCS");
  if (!text || text[strspn(text, " \t\r\n")] == '\0')
    return cpus < GMPRT_MAX_PROCS ? cpus : GMPRT_MAX_PROCS;
  char *rest;
  long procs = strtol(text, &rest, 10);
  bool is_whole = rest[strspn(rest, " \t\r\n")] == '\0';
  return is_whole && procs >= 1 && procs <= GMPRT_MAX_PROCS ? (int)procs : 0;
}

gmprt_status gmprt_configure(gmprt_runtime *rt, gmprt_config *config) {
  if (config->procs < 0 || config->procs > GMPRT_MAX_PROCS || config->max_threads < 0 ||
      config->max_threads > GMPRT_MAX_THREADS ||
      (config->slice != 0 && (config->slice < GMPRT_MIN_SLICE || config->slice > GMPRT_MAX_SLICE)))
    return GMPRT_INVALID;
  if (config->procs)
    atomic_store(&rt->procs, config->procs);
  if (config->max_threads)
    gmprt_store_relaxed(&rt->max_threads, config->max_threads);
  if (config->slice)
    gmprt_store_relaxed(&rt->slice, config->slice);
  if (atomic_load(&rt->started) && !gmprt_is_forked(rt) && gmprt_sched_has_jobs(rt))
    gmprt_sched_wake_m(rt);
  *config = (gmprt_config){.procs = gmprt_load_relaxed(&rt->procs),
                           .max_threads = gmprt_load_relaxed(&rt->max_threads),
                           .slice = gmprt_load_relaxed(&rt->slice),
                           .stack_size = rt->stacks.size};
  return GMPRT_OK;
}

static void init(gmprt_runtime *rt, size_t stack_size) {
  memset(rt, 0, sizeof *rt);
  rt->cpus = gmprt_usable_cpus();
  atomic_init(&rt->procs, default_procs(rt->cpus));
  atomic_init(&rt->max_threads, GMPRT_MAX_THREADS);
  atomic_init(&rt->slice, 10 * GMPRT_MILLISECOND);
  atomic_init(&rt->clock.offset, GMPRT_PROGRAM_EPOCH);
  atomic_init(&rt->first_timers[GMPRT_REAL_TIMERS], GMPRT_NEVER);
  atomic_init(&rt->first_timers[GMPRT_PROGRAM_TIMERS], GMPRT_NEVER);
  atomic_init(&rt->references, 1);
  gmprt_lock_set_rank(&rt->lock, SCHEDULER);
  gmprt_lock_set_rank(&rt->timers_lock, TIMERS);
  gmprt_lock_set_rank(&rt->visitors_lock, VISITORS);
  gmprt_list_init(&rt->ms);
  gmprt_list_init(&rt->idle_ms);
  gmprt_list_init(&rt->heaps);
  gmprt_list_init(&rt->objects);
  gmprt_list_init(&rt->blocking_calls);
  gmprt_list_init(&rt->spawns);
  gmprt_stack_pool_init(&rt->lua_stacks, LUA_STACK_SIZE, CACHED_LUA_STACKS,
                        gmprt_heap_lua_stack_entry);
  gmprt_stack_pool_init(&rt->stacks, stack_size, CACHED_STACKS, gmprt_c_goroutine_entry);
  rt->host.lua_stacks.pool = &rt->lua_stacks;
  rt->visitors.pool = &rt->stacks;
  pthread_mutex_init(&rt->start_mutex, NULL);
  gmprt_note_init(&rt->monitor_note);
  gmprt_note_init(&rt->close_note);
}

gmprt_status gmprt_open(const gmprt_config *config, gmprt_runtime **out) {
  gmprt_config settings = config ? *config : (gmprt_config){0};
  if (settings.stack_size > LARGEST_STACK_SIZE)
    return GMPRT_INVALID;
  gmprt_runtime *rt = aligned_alloc(GMPRT_CACHE_LINE, sizeof *rt);
  if (!rt)
    return GMPRT_NOMEM;
  init(rt, settings.stack_size ? settings.stack_size : DEFAULT_STACK_SIZE);
  gmprt_fork_watch(rt);
  if (gmprt_configure(rt, &settings) != GMPRT_OK || settings.procs == 0) {
    gmprt_runtime_release(rt);
    return GMPRT_INVALID;
  }
  *out = rt;
  return GMPRT_OK;
}

/* The monitor runs no user code and starts no child, so it takes none of the host's signals. */
static bool start_monitor(gmprt_runtime *rt) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &rt->signal_mask);
  sigset_t own = rt->signal_mask;
  sigdelset(&rt->signal_mask, GMPRT_PREEMPT_SIGNAL);
  rt->has_monitor = pthread_create(&rt->monitor, NULL, gmprt_monitor_main, rt) == 0;
  pthread_sigmask(SIG_SETMASK, &own, NULL);
  return rt->has_monitor;
}

static bool make_first_p(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->lock);
  gmprt_p *p = gmprt_p_take(rt);
  if (p)
    gmprt_p_put(rt, p);
  gmprt_lock_release(&rt->lock);
  return p != NULL;
}

static GMPRT_NOINLINE bool start_threads(gmprt_runtime *rt) {
  pthread_mutex_lock(&rt->start_mutex);
  bool started = atomic_load(&rt->started) ||
                 ((rt->poller || (rt->poller = gmprt_poller_new())) && make_first_p(rt) &&
                  (rt->has_monitor || start_monitor(rt)) && gmprt_m_add_idle(rt));
  atomic_store(&rt->started, started);
  pthread_mutex_unlock(&rt->start_mutex);
  return started;
}

gmprt_status gmprt_runtime_start(gmprt_runtime *rt) {
  if (gmprt_unlikely(gmprt_is_forked(rt)))
    return GMPRT_FORKED;
  if (gmprt_unlikely(gmprt_load_relaxed(&rt->closing)))
    return GMPRT_CLOSED;
  return gmprt_likely(atomic_load(&rt->started)) || start_threads(rt) ? GMPRT_OK : GMPRT_EXHAUSTED;
}

void gmprt_read_stats(gmprt_runtime *rt, gmprt_stats *out) {
  *out = (gmprt_stats){.procs = gmprt_load_relaxed(&rt->procs),
                       .handoffs = gmprt_load_relaxed(&rt->handoffs),
                       .preemptions = gmprt_load_relaxed(&rt->preemptions),
                       .global_queue = (int64_t)gmprt_load_relaxed(&rt->global_length)};
  for (int i = atomic_load(&rt->p_count); i-- > 0;) {
    out->steals += gmprt_load_relaxed(&rt->ps[i]->steals);
    out->overflows += gmprt_load_relaxed(&rt->ps[i]->overflows);
    out->local_queues += gmprt_runq_length(&rt->ps[i]->queue);
  }
  size_t in_heaps = rt->host.heap ? gmprt_load_relaxed(&rt->host.heap->goroutines) : 0;
  gmprt_lock_acquire(&rt->timers_lock);
  out->heaps = (int64_t)rt->heap_count + (rt->host.heap != NULL);
  gmprt_list_each(link, &rt->heaps) {
    in_heaps += gmprt_load_relaxed(&gmprt_container_of(link, gmprt_heap, link)->goroutines);
  }
  gmprt_lock_release(&rt->timers_lock);
  gmprt_lock_acquire(&rt->lock);
  out->threads = rt->m_count;
  out->goroutines = (int64_t)in_heaps + gmprt_load_relaxed(&rt->goroutines);
  gmprt_list_each(link, &rt->ms) {
    out->goroutines += gmprt_load_relaxed(&gmprt_container_of(link, gmprt_m, link)->goroutines);
  }
  gmprt_lock_release(&rt->lock);
}

void gmprt_stop(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->lock);
  bool was_closing = atomic_exchange(&rt->closing, true);
  gmprt_lock_release(&rt->lock);
  if (was_closing)
    return;
  gmprt_host_close(rt);
  if (rt->has_monitor) {
    gmprt_note_post(&rt->monitor_note);
    pthread_join(rt->monitor, NULL);
    gmprt_poller_interrupt(rt->poller);
  }
  gmprt_m_stop_all(rt);
  gmprt_worker_close_all(rt);
}

void gmprt_close(gmprt_runtime *rt) {
  if (gmprt_is_forked(rt)) /* The threads are gone, and may have died holding any lock. */
    return;
  gmprt_stop(rt);
  gmprt_objects_shut(rt);
  gmprt_linger_wait(rt);
  gmprt_runtime_release(rt);
}

static void destroy_heap(gmprt_heap *heap) {
  gmprt_timers_free(&heap->timers);
  heap->ops->destroy(heap);
}

static void destroy(gmprt_runtime *rt) {
  gmprt_fork_unwatch(rt);
  while (!gmprt_list_is_empty(&rt->heaps)) {
    gmprt_heap *heap = gmprt_container_of(rt->heaps.next, gmprt_heap, link);
    gmprt_list_remove(&heap->link);
    destroy_heap(heap);
  }
  if (rt->host.heap) {
    destroy_heap(rt->host.heap);
    gmprt_poller_free(rt->host.poller);
  }
  if (rt->poller)
    gmprt_poller_free(rt->poller);
  for (int i = gmprt_load_relaxed(&rt->p_count); i-- > 0;)
    free(rt->ps[i]);
  free(rt->tracer);
  gmprt_timers_free(&rt->timers);
  gmprt_stack_pool_destroy(&rt->lua_stacks);
  gmprt_stack_pool_destroy(&rt->stacks);
  gmprt_note_destroy(&rt->monitor_note);
  gmprt_note_destroy(&rt->close_note);
  pthread_mutex_destroy(&rt->start_mutex);
  free(rt);
}

/* Ordered as for an object's references. */
void gmprt_runtime_retain(gmprt_runtime *rt) {
  atomic_fetch_add_explicit(&rt->references, 1, memory_order_relaxed);
}

void gmprt_runtime_release(gmprt_runtime *rt) {
  if (atomic_fetch_sub_explicit(&rt->references, 1, memory_order_acq_rel) == 1)
    destroy(rt);
}

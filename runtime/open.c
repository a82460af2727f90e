/* open.c: wiring the layers into a runtime, and the public functions that need all of them. */
#include "open.h"

#include <string.h>

#include "net/conn.h"
#include "trace/trace.h"

#define DEFAULT_STACK_SIZE ((size_t)256 << 10)
#define LARGEST_STACK_SIZE ((size_t)1 << 30)

static void destroy_heap(gmprt_heap *heap) {
  gmprt_timers_free(&heap->job.timers);
  heap->ops->destroy(heap);
}

static void destroy(gmprt_runtime *rt) {
  gmprt_fork_unwatch((gmprt_layers *)rt);
  while (!gmprt_list_is_empty(&rt->heaps->list)) {
    gmprt_heap *heap = gmprt_heap_at(rt->heaps->list.next);
    gmprt_list_remove(&heap->spawned.link);
    destroy_heap(heap);
  }
  if (rt->main_heap)
    destroy_heap(rt->main_heap);
  gmprt_poller_free(rt->host_poller);
  gmprt_poller_free(rt->poller);
  free(rt->tracer);
  gmprt_sched_destroy(rt);
  free(rt);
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
  gmprt_layers *layers = aligned_alloc(GMPRT_CACHE_LINE, sizeof *layers);
  if (!layers)
    return GMPRT_NOMEM;
  memset(layers, 0, sizeof *layers);
  gmprt_runtime *rt = &layers->rt;
  gmprt_sched_init(rt, &hooks, settings.stack_size ? settings.stack_size : DEFAULT_STACK_SIZE);
  rt->heaps = &layers->heaps;
  rt->heaps->host.lua_stacks.pool = &rt->stacks.lua;
  gmprt_list_init(&rt->heaps->list);
  rt->blocking_pool = &layers->blocking_pool;
  gmprt_list_init(&rt->blocking_pool->queue);
  gmprt_fork_watch(layers);
  if (gmprt_configure(rt, &settings) != GMPRT_OK || settings.procs == 0) {
    gmprt_runtime_release(rt);
    return GMPRT_INVALID;
  }
  *out = rt;
  return GMPRT_OK;
}

void gmprt_read_stats(gmprt_runtime *rt, gmprt_stats *out) {
  gmprt_sched_read_stats(rt, out);
  size_t in_heaps = rt->main_heap ? gmprt_load_relaxed(&rt->main_heap->goroutines) : 0;
  gmprt_lock_acquire(&rt->timers.lock);
  out->heaps = (int64_t)rt->timers.heap_count + (rt->main_heap != NULL);
  gmprt_list_each(link, &rt->heaps->list) {
    in_heaps += gmprt_load_relaxed(&gmprt_heap_at(link)->goroutines);
  }
  gmprt_lock_release(&rt->timers.lock);
  out->goroutines += (int64_t)in_heaps;
}

void gmprt_close(gmprt_runtime *rt) {
  if (gmprt_is_forked(rt)) /* The threads are gone, and may have died holding any lock. */
    return;
  gmprt_stop(rt);
  gmprt_objects_shut(rt);
  gmprt_linger_wait(rt);
  gmprt_runtime_release(rt);
}

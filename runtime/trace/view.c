/* view.c: the list of heaps, views and snapshots. See view.h. */
#include "trace/view.h"

#include "heap/internal.h"

void gmprt_heaps_lock(gmprt_runtime *rt) { gmprt_lock_acquire(&rt->heaps->lock); }
void gmprt_heaps_unlock(gmprt_runtime *rt) { gmprt_lock_release(&rt->heaps->lock); }

gmprt_heap *gmprt_heap_next(gmprt_runtime *rt, const gmprt_heap *heap) {
  if (!heap)
    return rt->main_heap;
  gmprt_link *link = heap->main ? rt->heaps->list.next : heap->spawned.link.next;
  return link == &rt->heaps->list ? NULL : gmprt_heap_at(link);
}

gmprt_p_stats gmprt_read_p_stats(gmprt_runtime *rt, int index) {
  if (index >= atomic_load(&rt->p_count))
    return (gmprt_p_stats){0};
  gmprt_p *p = rt->ps[index];
  return (gmprt_p_stats){.queue = gmprt_runq_length(&p->queue),
                         .steals = gmprt_load_relaxed(&p->steals),
                         .overflows = gmprt_load_relaxed(&p->overflows),
                         .running = gmprt_load_relaxed(&p->job_m) != NULL};
}

static bool has_events(const gmprt_heap *seen) {
  if (seen->main)
    return gmprt_poller_has_events(seen->rt->host_poller);
  gmprt_runtime *rt = seen->rt;
  int index = seen->job.events.poller_index;
  return seen->job.events.descriptor_waits > 0 && index < atomic_load(&rt->poller_count) &&
         gmprt_pollset_has_events(gmprt_poller_set(rt->pollers[index].poller));
}

gmprt_heap_view gmprt_view_heap(gmprt_heap *heap) {
  gmprt_heap seen;
  gmprt_time next = GMPRT_NEVER;
  if (gmprt_heap_is_idle(heap) || !(heap->main || gmprt_load_relaxed(&heap->entered)) ||
      !gmprt_copy_racy(&seen, heap, sizeof seen))
    return (gmprt_heap_view){0};
  for (int kind = 0; kind < 2; kind++) {
    gmprt_timer first;
    if (seen.job.timers.queues[kind].count > 0 &&
        gmprt_copy_racy(&first, seen.job.timers.queues[kind].entries, sizeof first))
      next = gmprt_earlier(next, gmprt_real_deadline(heap->rt, first.when));
  }
  const gmprt_g_link *arrived = gmprt_load_relaxed(&seen.job.inbox);
  if (arrived == &heap->job.notice)
    arrived = seen.job.notice.next;
  return (gmprt_heap_view){.switches = seen.switches,
                           .running = seen.current,
                           .is_main = seen.current == heap->main,
                           .has_runnable = seen.job.ready.head ||
                                           seen.queue.fresh.next != &heap->queue.fresh || arrived,
                           .has_events = has_events(&seen),
                           .until_timer = next == GMPRT_NEVER ? next : next - gmprt_clock()};
}

bool gmprt_heap_is_blocked(gmprt_runtime *rt, const gmprt_heap *heap) {
  gmprt_thread_probe probe = {0};
  bool is_inside = false;
  gmprt_lock_acquire(&rt->sched.lock); /* An M cannot end while we hold it. */
  gmprt_list_each(link, &rt->sched.ms) {
    gmprt_m *m = gmprt_container_of(link, gmprt_m, link);
    if (gmprt_load_relaxed(&m->heap) == heap) {
      probe = m->thread.probe;
      is_inside = true;
    }
  }
  gmprt_lock_release(&rt->sched.lock);
  return is_inside && !gmprt_probe_is_runnable(probe);
}

void gmprt_heap_request_pause(gmprt_heap *heap) {
  gmprt_store_relaxed(&heap->ticks, GMPRT_TICKS_PER_SLICE);
}

bool gmprt_snapshot(gmprt_runtime *rt, void (*look)(void *context), void *context) {
  return gmprt_run_in_snapshot(&rt->heaps->lock, look, context);
}

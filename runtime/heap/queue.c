/* queue.c: the order in which a heap runs its goroutines. It needs no lock.
 *
 * Woken goroutines run oldest first, and before those that have not started: finishing work frees
 * memory, and starting it takes more. Of those not started, the children of the goroutine that ran
 * last come first, in the order in which it started them, so a tree is walked depth first.
 *
 * Invariant: one goroutine's children start in order. So only the children of its first run with
 * any go in front, and none is taken from `fresh` while another has yet to start among the woken.
 *
 * Fairness:
 *   - Every 8th pick prefers a goroutine that has not started, so busy ones cannot keep it out.
 *   - Each time that 1,024 new goroutines have been put in front of others, one from the back joins
 *     the woken, so a tree that never ends cannot keep it out either.
 */
#include "heap/internal.h"

enum { OVERTAKING_LIMIT = 1024 };

/* A new goroutine waits on nothing yet, so its waiter holds its link and its parent's address. */
void gmprt_heap_start(gmprt_heap *heap, gmprt_g *g) {
  gmprt_heap_queue *queue = &heap->queue;
  gmprt_g *parent = g->waiter.g = heap->current;
  gmprt_g_init(g, GMPRT_G_IN_HEAP, heap);
  if (queue->youngest == &queue->fresh && parent) {
    queue->youngest = parent->has_children ? queue->fresh.prev : &queue->fresh;
    parent->has_children = true;
  }
  queue->overtakings += queue->youngest->next != &queue->fresh;
  gmprt_list_insert_after(queue->youngest, &g->waiter.link);
  queue->youngest = &g->waiter.link;
  gmprt_counter_add(&heap->goroutines, 1);
  if (gmprt_unlikely(heap->job.must_announce))
    gmprt_host_announce(heap);
}

void gmprt_heap_start_next(gmprt_heap *heap, gmprt_g *g) {
  gmprt_batch first = {0};
  gmprt_g_init(g, GMPRT_G_IN_HEAP, heap);
  gmprt_batch_add(&first, g);
  gmprt_batch_join(&first, &heap->job.ready);
  heap->job.ready = first;
  heap->queue.last_promoted = heap->queue.last_promoted ? heap->queue.last_promoted : g;
}

static gmprt_g *take_fresh(gmprt_link *link) {
  gmprt_list_remove(link);
  return gmprt_container_of(link, gmprt_g, waiter.link);
}

static void promote(gmprt_heap *heap, gmprt_link *link) {
  heap->queue.last_promoted = take_fresh(link);
  gmprt_batch_add(&heap->job.ready, heap->queue.last_promoted);
}

/* Promotes the eldest sibling of the last in line. A long search puts off the next. */
static GMPRT_NOINLINE void promote_oldest(gmprt_heap *heap) {
  gmprt_heap_queue *queue = &heap->queue;
  const gmprt_g *parent = gmprt_container_of(queue->fresh.prev, gmprt_waiter, link)->g;
  gmprt_link *link = queue->fresh.next;
  for (queue->overtakings = 0; gmprt_container_of(link, gmprt_waiter, link)->g != parent;
       link = link->next)
    queue->overtakings--;
  if (link != queue->fresh.next)
    promote(heap, link);
}

gmprt_g *gmprt_heap_take_in_order(gmprt_heap *heap) {
  gmprt_heap_queue *queue = &heap->queue;
  queue->youngest = &queue->fresh; /* The children of the next goroutine go in front. */
  if (gmprt_list_is_empty(&queue->fresh) ||
      (heap->job.ready.head &&
       (heap->switches % GMPRT_FRESH_INTERVAL != 0 || queue->last_promoted)))
    return gmprt_batch_take(&heap->job.ready);
  if (gmprt_unlikely(queue->overtakings >= OVERTAKING_LIMIT))
    promote_oldest(heap);
  return take_fresh(queue->fresh.next);
}

/* gmprt_inbox_read, for a heap whose arrivals may be of any world. */
static GMPRT_NOINLINE bool read_inbox_for_worlds(gmprt_heap *heap) {
  gmprt_batch ready = heap->job.ready;
  heap->job.ready = (gmprt_batch){0};
  bool notified = gmprt_inbox_read(heap);
  gmprt_batch arrived = heap->job.ready;
  heap->job.ready = ready;
  for (gmprt_g *g; (g = gmprt_batch_take(&arrived));)
    gmprt_heap_make_ready(heap, g);
  return notified;
}

void gmprt_heap_collect(gmprt_heap *heap) {
  gmprt_heap_job *job = &heap->job;
  if (gmprt_load_relaxed(&job->inbox) &&
      (heap->worlds.count > 0 ? read_inbox_for_worlds(heap) : gmprt_inbox_read(heap)))
    heap->ops->notified(heap);
  if (gmprt_timers_count(&job->timers) == 0)
    return;
  gmprt_time now = gmprt_clock();
  for (gmprt_g *g; (g = gmprt_timers_take_due(&job->timers, heap->rt, now));)
    if (gmprt_wait_claim(g, GMPRT_TIMEOUT))
      gmprt_heap_make_ready(heap, g);
}

gmprt_g *gmprt_heap_take(gmprt_heap *heap) {
  gmprt_heap_collect(heap);
  return heap->world->take(heap);
}

/* A heap that keeps up with a stream would sleep and be woken for every value. That costs its peer
 * several cache misses each time, which slows the stream, so that the heap keeps up for ever. It is
 * cured by not looking for a moment, while the peer works on the buffer undisturbed. */
bool gmprt_heap_await_batch(gmprt_heap *heap, const gmprt_spin_backoff *backoff) {
  gmprt_time duration = heap->job.batch_time;
  heap->job.batch_time = 0;
  if (duration == 0 || heap->rt->cpus == 1 || backoff->shares_cpu)
    return false;
  for (gmprt_time until = gmprt_clock() + duration; gmprt_clock() < until;)
    gmprt_relax();
  return true;
}

void gmprt_heap_ready_fresh(gmprt_heap *heap) {
  gmprt_heap_queue *queue = &heap->queue;
  while (!gmprt_list_is_empty(&queue->fresh))
    promote(heap, queue->fresh.next);
  queue->youngest = &queue->fresh;
}

/* Puts the running goroutine at the back of `queue`, and so behind all that are runnable. */
static void yield_to(gmprt_heap *heap, gmprt_batch *queue) {
  gmprt_heap_collect(heap);
  gmprt_heap_ready_fresh(heap);
  /* With no sibling to make way for, it makes way for other heaps. */
  if (!heap->job.ready.head)
    gmprt_store_relaxed(&heap->ticks, GMPRT_TICKS_PER_SLICE);
  gmprt_g_set_status(heap->current, GMPRT_G_YIELDED);
  gmprt_batch_add(queue, heap->current);
}

void gmprt_heap_catch_up(gmprt_heap *heap) {
  if (!gmprt_heap_is_stepping(heap))
    gmprt_batch_join(&heap->job.ready, &heap->root.next_step);
}

/* The main goroutine yields to all, or a loop around that might never end. */
GMPRT_NOINLINE void gmprt_heap_requeue(gmprt_heap *heap) {
  if (heap->current == heap->main)
    gmprt_heap_catch_up(heap);
  yield_to(heap, gmprt_heap_is_stepping(heap) ? &heap->world->next_step : &heap->job.ready);
}

void gmprt_heap_give_way(gmprt_heap *heap) { yield_to(heap, &heap->job.ready); }

void gmprt_heap_preempt(gmprt_heap *heap) {
  gmprt_heap_count_preemption(heap);
  bool ends_step = gmprt_heap_budget_is_spent(heap);
  heap->world->step.has_preempted = ends_step;
  gmprt_store_relaxed(&heap->unwatched_picks, 0);
  yield_to(heap, ends_step ? &heap->world->next_step : &heap->job.ready);
}

/* The goroutine may have yet to end its wait, and its status must then keep the outcome. */
void gmprt_heap_set_aside(gmprt_heap *heap) {
  gmprt_g *g = heap->current;
  if (gmprt_load_relaxed(&g->status) == GMPRT_G_RUNNING)
    gmprt_g_set_status(g, GMPRT_G_YIELDED);
  gmprt_heap_catch_up(heap); /* It may be waiting for one of those. */
  heap->queue.is_setting_aside = true;
  heap->slow_path |= GMPRT_SLOW_ONCE;
  gmprt_batch_add(&heap->queue.set_aside, g);
  gmprt_heap_park(heap, g);
}

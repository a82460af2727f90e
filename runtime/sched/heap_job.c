/* heap_job.c: a heap's inbox. heap_job.h has the invariants.
 *
 * The inbox also hands the heap itself from thread to thread. The thread that leaves releases all
 * that it wrote inside when it makes the inbox idle, and whoever ends the idleness acquires that.
 */
#include "sched/scheduler.h"

gmprt_g_link gmprt_idle_inbox;

bool gmprt_heap_try_idle(gmprt_heap *heap) {
  gmprt_race_point();
  gmprt_g_link *empty = NULL;
  return atomic_compare_exchange_strong_explicit(&gmprt_job_of(heap)->inbox, &empty,
                                                 &gmprt_idle_inbox, memory_order_release,
                                                 memory_order_relaxed);
}

bool gmprt_heap_try_wake(gmprt_heap *heap) {
  gmprt_race_point();
  gmprt_g_link *idle = &gmprt_idle_inbox;
  return atomic_compare_exchange_strong_explicit(&gmprt_job_of(heap)->inbox, &idle, NULL,
                                                 memory_order_acquire, memory_order_relaxed);
}

/* Release: the heap sees what the waker wrote. Acquire: this may end the idleness. */
static inline bool put_all(gmprt_heap *heap, gmprt_g_link *newest, gmprt_g_link *oldest) {
  gmprt_heap_job *job = gmprt_job_of(heap);
  gmprt_race_point();
  gmprt_g_link *first = gmprt_load_relaxed(&job->inbox);
  do
    oldest->next = first == &gmprt_idle_inbox ? NULL : first;
  while (!atomic_compare_exchange_weak_explicit(&job->inbox, &first, newest, memory_order_acq_rel,
                                                memory_order_relaxed));
  return first == &gmprt_idle_inbox;
}

bool gmprt_inbox_put(gmprt_heap *heap, gmprt_g_link *link) { return put_all(heap, link, link); }

static inline void get_run(gmprt_heap *heap) {
  gmprt_heap_job *job = gmprt_job_of(heap);
  gmprt_race_point();
  if (job->is_main)
    gmprt_interrupt_host(job->rt);
  else
    gmprt_ready(job->rt, &job->heap_g);
}

void gmprt_heap_post(gmprt_heap *heap, gmprt_g_link *link) {
  if (put_all(heap, link, link))
    get_run(heap);
}

void gmprt_heap_post_all(gmprt_heap *heap, gmprt_g_link *newest, gmprt_g_link *oldest) {
  if (put_all(heap, newest, oldest))
    get_run(heap);
}

/* A link can be in the inbox only once, so notices that come together are merged. */
void gmprt_heap_notify(gmprt_heap *heap) {
  gmprt_heap_job *job = gmprt_job_of(heap);
  if (!atomic_exchange(&job->notified, true))
    gmprt_heap_post(heap, &job->notice);
}

/* Reverses the stack, so that goroutines run in the order in which they were woken. */
bool gmprt_inbox_read(gmprt_heap *heap) {
  gmprt_heap_job *job = gmprt_job_of(heap);
  gmprt_batch arrived = {0};
  bool notified = false;
  /* Acquire: pairs with gmprt_inbox_put. */
  gmprt_g_link *link = atomic_exchange_explicit(&job->inbox, NULL, memory_order_acquire);
  for (gmprt_g_link *older; link && link != &gmprt_idle_inbox; link = older) {
    older = link->next;
    if (link == &job->notice) {
      notified = true;
      continue;
    }
    arrived.tail = arrived.head ? arrived.tail : link;
    link->next = arrived.head;
    arrived.head = link;
  }
  gmprt_batch_join(&job->ready, &arrived);
  if (notified) /* An exchange, to see what the senders of merged notices had written. */
    atomic_exchange(&job->notified, false);
  return notified;
}

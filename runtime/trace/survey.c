/* survey.c: the list of heaps, glances and snapshots. See survey.h. */
#include "trace/survey.h"

#include <errno.h>
#include <sched.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sched/scheduler.h"

void gmprt_heaps_lock(gmprt_runtime *rt) { gmprt_lock_acquire(&rt->timers_lock); }
void gmprt_heaps_unlock(gmprt_runtime *rt) { gmprt_lock_release(&rt->timers_lock); }

gmprt_heap *gmprt_heap_next(gmprt_runtime *rt, const gmprt_heap *heap) {
  if (!heap)
    return rt->host.heap;
  gmprt_link *link = heap->main ? rt->heaps.next : heap->link.next;
  return link == &rt->heaps ? NULL : gmprt_container_of(link, gmprt_heap, link);
}

gmprt_p_stats gmprt_read_p_stats(gmprt_runtime *rt, int index) {
  if (index >= atomic_load(&rt->p_count))
    return (gmprt_p_stats){0};
  gmprt_p *p = rt->ps[index];
  return (gmprt_p_stats){.queue = gmprt_runq_length(&p->queue),
                         .steals = gmprt_load_relaxed(&p->steals),
                         .overflows = gmprt_load_relaxed(&p->overflows),
                         .running = gmprt_load_relaxed(&p->lent_to) != NULL};
}

/* Glances */

/* The kernel makes the copy. */
bool gmprt_copy_racy(void *to, const void *from, size_t size) {
  struct iovec local = {to, size}, remote = {(void *)from, size};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == (ssize_t)size;
}

gmprt_glance gmprt_heap_glance(gmprt_heap *heap) {
  gmprt_heap seen;
  gmprt_time next = GMPRT_NEVER;
  if (gmprt_heap_is_idle(heap) || !(heap->main || gmprt_load_relaxed(&heap->entered)) ||
      !gmprt_copy_racy(&seen, heap, sizeof seen))
    return (gmprt_glance){0};
  for (int kind = 0; kind < 2; kind++) {
    gmprt_timer first;
    if (seen.timers.queues[kind].count > 0 &&
        gmprt_copy_racy(&first, seen.timers.queues[kind].entries, sizeof first))
      next = gmprt_earlier(next, gmprt_real_deadline(heap->rt, first.when));
  }
  const gmprt_job *arrived = gmprt_load_relaxed(&seen.inbox);
  if (arrived == &heap->nudge)
    arrived = seen.nudge.next;
  return (gmprt_glance){.switches = seen.switches,
                        .running = seen.current,
                        .is_main = seen.current == heap->main,
                        .has_runnable =
                            seen.ready.head || seen.fresh.next != &heap->fresh || arrived,
                        .has_events = heap->main && gmprt_poller_has_events(heap->rt->host.poller),
                        .until_timer = next == GMPRT_NEVER ? next : next - gmprt_clock()};
}

void gmprt_heap_request_pause(gmprt_heap *heap) { gmprt_store_relaxed(&heap->turn_ticks, 2); }

/* Snapshots */

enum { SNAPSHOT_STACK = 64 << 10, SNAPSHOT_SECONDS = 10 };

typedef struct blocking_call {
  void (*look)(void *context);
  void *context;
} blocking_call;

/* It starts with every signal blocked, so none of the host's handlers runs here. A fault ends it
 * quietly, with no core dump, and so does a loop in a list that was being changed. */
static int run_in_copy(void *argument) {
  static const int endings[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGALRM};
  const blocking_call *job = argument;
  sigset_t allowed;
  sigemptyset(&allowed);
  for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
    sigaction(endings[i], &(struct sigaction){.sa_handler = _exit}, NULL);
    sigaddset(&allowed, endings[i]);
  }
  pthread_sigmask(SIG_UNBLOCK, &allowed, NULL);
  alarm(SNAPSHOT_SECONDS);
  job->look(job->context);
  return 0;
}

/* The table of descriptors is shared, or the copy would keep open those that the host closes. */
bool gmprt_snapshot(gmprt_runtime *rt, void (*look)(void *context), void *context) {
  _Alignas(GMPRT_CACHE_LINE) char stack[SNAPSHOT_STACK];
  sigset_t all, earlier;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &earlier);
  gmprt_heaps_lock(rt);
  pid_t child =
      clone(run_in_copy, stack + sizeof stack, CLONE_FILES, &(blocking_call){look, context});
  gmprt_heaps_unlock(rt);
  pthread_sigmask(SIG_SETMASK, &earlier, NULL);
  int status = -1;
  while (child > 0 && waitpid(child, &status, __WALL) < 0 && errno == EINTR)
    continue;
  return status == 0;
}

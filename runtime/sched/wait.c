/* wait.c: beginning, claiming and ending a wait. wait.h has the protocol.
 *
 * The protocol is the same for every kind of G, but its timer and its way to park are not:
 *
 *     kind      its timer is                  it parks by               it is woken through
 *     IN_HEAP   in its heap's set             asking its heap           the heap's queue or inbox
 *     C         in a P's set                  switching stacks          a P's queue
 *     THREAD    the deadline of its sleep     sleeping on a note        that note
 *
 * A goroutine in a heap holds a reference to each object that it waits on, because its language may
 * drop the handle meanwhile: lua_close does. A C caller holds one by contract.
 */
#include "base/hash.h"
#include "sched/scheduler.h"

enum { NO_WINNER = UINT16_MAX };

/* Acquire: the claimer sees how the wait was set up. Waking publishes what the claimer writes. */
bool gmprt_wait_claim(gmprt_g *g, gmprt_status outcome) {
  signed char status = gmprt_load_relaxed(&g->status);
  gmprt_race_point();
  return status >= GMPRT_G_WAITING &&
         atomic_compare_exchange_strong_explicit(&g->status, &status, (signed char)outcome,
                                                 memory_order_acquire, memory_order_relaxed);
}

/* Beginning */

/* From here on a canceler or a timer may claim the wait, even before it is in any queue. */
static inline void open_to_claims(gmprt_g *g, const char *reason) {
  gmprt_check(!g->reason && !gmprt_is_waiting(g));
  g->reason = reason;
  g->waiters = &g->waiter;
  g->waiter_count = 0;
  g->winner = NO_WINNER;
  /* Release: see gmprt_wait_claim. */
  atomic_store_explicit(&g->status, g->shielded ? GMPRT_G_WAITING_SHIELDED : GMPRT_G_WAITING,
                        memory_order_release);
}

/* Takes back a wait that has not reached any queue. If it has been claimed already, a wake-up is on
 * its way, and the goroutine must park to receive it. */
static GMPRT_NOINLINE gmprt_status refuse(gmprt_g *g, gmprt_status status) {
  if (!gmprt_wait_claim(g, status))
    return GMPRT_PENDING;
  return gmprt_wait_end(g);
}

/* A deadline and a `cancel_at` may be on different clocks (clock.h), and then each has a timer. */
static GMPRT_NOINLINE bool set_timers(gmprt_timers *timers, gmprt_g *g, gmprt_time deadline) {
  if (deadline >= 0 && g->cancel_at == GMPRT_NEVER)
    return gmprt_timers_try_add(timers, g, deadline);
  gmprt_deadlines all = GMPRT_NO_DEADLINES;
  gmprt_deadlines_add(&all, deadline);
  if (g->cancel_at != GMPRT_NEVER)
    gmprt_deadlines_add(&all, g->cancel_at);
  return gmprt_timers_add_all(timers, g, &all);
}

/* Everything that can fail comes first, so that parking itself never does. */
static inline gmprt_status begin_in_heap(gmprt_g *g, const char *reason, gmprt_time deadline) {
  gmprt_status status = gmprt_may_park_in(g->heap, g);
  if (gmprt_unlikely(status != GMPRT_PENDING))
    return status;
  if ((deadline != GMPRT_NEVER || g->cancel_at != GMPRT_NEVER) &&
      !set_timers(&gmprt_job_of(g->heap)->timers, g, deadline))
    return GMPRT_NOMEM;
  open_to_claims(g, reason);
  gmprt_race_point();
  /* Sequentially consistent, with gmprt_cancel: it sees this wait, or we see its flag. That costs
   * an atomic operation, so it is done only if the canceler may be on another thread. */
  if (g->remote_cancel)
    atomic_fetch_or(&g->status, 0);
  if (gmprt_unlikely(atomic_load(&g->canceled)) && !g->shielded)
    return refuse(g, GMPRT_CANCELED);
  return GMPRT_PENDING;
}

static GMPRT_NOINLINE gmprt_status begin_on_thread(gmprt_runtime *rt, gmprt_caller *caller,
                                                   const char *reason, gmprt_time deadline) {
  if (gmprt_is_forked(rt))
    return GMPRT_FORKED;
  gmprt_note_init(&caller->note);
  caller->rt = rt;
  caller->deadline = gmprt_as_real(rt, deadline);
  open_to_claims(&caller->g, reason);
  return GMPRT_PENDING;
}

gmprt_status gmprt_wait_begin(gmprt_runtime *rt, gmprt_g *g, const char *reason,
                              gmprt_time deadline) {
  if (deadline <= GMPRT_NOWAIT)
    return GMPRT_TIMEOUT;
  if (g->kind == GMPRT_G_IN_HEAP)
    return begin_in_heap(g, reason, deadline);
  if (g->kind == GMPRT_G_THREAD)
    return begin_on_thread(rt, (gmprt_caller *)g, reason, deadline);
  open_to_claims(g, reason); /* First, since the timer may fire at once on another M. */
  if (deadline != GMPRT_NEVER && !gmprt_set_timer((gmprt_c_goroutine *)g, deadline, GMPRT_NEVER))
    return refuse(g, GMPRT_NOMEM);
  return GMPRT_PENDING;
}

/* Only a goroutine in a heap has a world. */
GMPRT_NOINLINE gmprt_status gmprt_wait_begin_until(gmprt_runtime *rt, gmprt_g *g,
                                                   const char *reason,
                                                   const gmprt_deadlines *deadlines) {
  gmprt_time real = deadlines->on[GMPRT_REAL_TIMERS], program = deadlines->on[GMPRT_PROGRAM_TIMERS];
  if (g->kind == GMPRT_G_IN_HEAP)
    return begin_in_heap(g, reason, gmprt_deadlines_pack(deadlines));
  if (g->kind == GMPRT_G_THREAD || real == GMPRT_NEVER)
    return gmprt_wait_begin(rt, g, reason,
                            real == GMPRT_NEVER ? program
                                                : gmprt_earlier(real, gmprt_as_real(rt, program)));
  open_to_claims(g, reason);
  return gmprt_set_timer((gmprt_c_goroutine *)g, real, program) ? GMPRT_PENDING
                                                                : refuse(g, GMPRT_NOMEM);
}

void gmprt_wait_enqueue(gmprt_g *g, gmprt_waiter *waiter, gmprt_waitq *queue) {
  waiter->g = g;
  gmprt_list_append(queue, &waiter->link);
  if (g->kind == GMPRT_G_IN_HEAP)
    gmprt_retain(waiter->object);
}

gmprt_status gmprt_wait_on(gmprt_g *g, gmprt_object *object, gmprt_waitq *queue, const char *reason,
                           gmprt_time deadline) {
  gmprt_status status = gmprt_wait_begin(object->rt, g, reason, deadline);
  if (status == GMPRT_PENDING) {
    g->waiter.object = object;
    g->waiter.value.kind = GMPRT_NONE;
    g->waiter.sending = false;
    g->waiter_count = 1;
    gmprt_wait_enqueue(g, &g->waiter, queue);
  }
  return status;
}

/* Parking and ending */

/* If the timeout loses its claim, the winner is about to post the note, which must still exist. */
static GMPRT_NOINLINE void park_thread(gmprt_caller *caller) {
  gmprt_watch_events(caller->rt); /* It may be waiting for a descriptor. */
  if (!gmprt_note_sleep(&caller->note, caller->deadline) &&
      !gmprt_wait_claim(&caller->g, GMPRT_TIMEOUT))
    gmprt_note_sleep(&caller->note, GMPRT_NEVER);
  gmprt_note_destroy(&caller->note);
}

void gmprt_park(gmprt_g *g) {
  if (g->kind == GMPRT_G_IN_HEAP)
    gmprt_job_of(g->heap)->park(g->heap);
  else if (g->kind == GMPRT_G_C)
    gmprt_c_goroutine_park(g);
  else
    park_thread((gmprt_caller *)g);
}

/* A claimer that lost may have removed the waiter already. */
static void dequeue(gmprt_waiter *waiter) {
  if (waiter->object->shared && gmprt_is_forked(waiter->object->rt))
    return;
  gmprt_object_lock(waiter->object);
  if (gmprt_is_linked(&waiter->link))
    gmprt_list_remove(&waiter->link);
  gmprt_object_unlock(waiter->object);
}

/* The winner has removed its own waiter, so the usual wait ends without taking a lock. */
gmprt_status gmprt_wait_end(gmprt_g *g) {
  gmprt_check(g->reason && !gmprt_is_waiting(g));
  gmprt_heap *heap = g->heap;
  for (size_t i = 0; i < g->waiter_count; i++) {
    gmprt_waiter *waiter = &g->waiters[i];
    if (!waiter->object)
      continue;
    if (i != g->winner)
      dequeue(waiter);
    if (heap)
      gmprt_release(waiter->object);
  }
  if (heap && (gmprt_has_timers(g) || g->in_world))
    gmprt_timers_remove(&gmprt_job_of(heap)->timers, g);
  else if (!heap && g->kind == GMPRT_G_C && ((gmprt_c_goroutine *)g)->timer_p)
    gmprt_stop_timer((gmprt_c_goroutine *)g);
  g->reason = NULL;
  gmprt_status status = gmprt_load_relaxed(&g->status);
  gmprt_g_set_status(g, GMPRT_G_RUNNING);
  /* Cancellation by deadline is only a timer, so it arrives as a timeout. */
  if (status == GMPRT_TIMEOUT && heap && gmprt_is_canceled(gmprt_job_of(heap)->rt, g))
    return GMPRT_CANCELED;
  return status;
}

void gmprt_wait_abandon(gmprt_g *g) {
  if (!g->reason)
    return;
  gmprt_wait_claim(g, GMPRT_CLOSED);
  /* Passing through every lock waits out a claimer that is still handing a value over. */
  for (size_t i = 0; i < g->waiter_count; i++)
    if (g->waiters[i].object)
      dequeue(&g->waiters[i]);
  /* The goroutine owns the value of a send that did not happen, and of a receive that did. */
  for (size_t i = 0; i < g->waiter_count; i++) {
    bool happened = i == g->winner && gmprt_load_relaxed(&g->status) == GMPRT_OK;
    if (g->waiters[i].object && g->waiters[i].sending != happened)
      gmprt_value_drop(g->waiters[i].value);
  }
  gmprt_wait_end(g);
}

gmprt_status gmprt_await(gmprt_g *g, gmprt_status begun) {
  if (begun != GMPRT_PENDING)
    return begun;
  gmprt_park(g);
  return gmprt_wait_end(g);
}

/* Claiming */

/* Whether a claimer that holds the lock of `object` may have a rival. If not, it can do without the
 * compare-and-swap. A select has rivals at its other objects. For a local object, every rival is in
 * the same heap, except one that cancels from outside. A C goroutine cannot be canceled, so its
 * only rival is its timer. */
static inline bool is_contested(const gmprt_object *object, const gmprt_g *g) {
  if (g->waiter_count > 1)
    return true;
  if (!object->shared)
    return g->remote_cancel;
  return g->kind != GMPRT_G_C || ((const gmprt_c_goroutine *)g)->timer_p;
}

static inline bool claim_waiter(const gmprt_object *object, gmprt_g *g, gmprt_status status) {
  if (is_contested(object, g))
    return gmprt_wait_claim(g, status);
  if (!gmprt_is_waiting(g))
    return false;
  gmprt_store_relaxed(&g->status, (signed char)status);
  return true;
}

bool gmprt_waiter_claim(gmprt_object *object, gmprt_waiter *waiter, gmprt_status status) {
  gmprt_g *g = waiter->g;
  gmprt_list_remove(&waiter->link);
  if (!claim_waiter(object, g, status))
    return false;
  g->winner = (uint16_t)(waiter - g->waiters);
  return true;
}

/* A waiter that was claimed elsewhere stays queued until its G runs, so some are skipped. */
gmprt_waiter *gmprt_waitq_claim(gmprt_object *object, gmprt_waitq *queue, gmprt_status status) {
  while (!gmprt_list_is_empty(queue)) {
    gmprt_waiter *waiter = gmprt_container_of(queue->next, gmprt_waiter, link);
    if (gmprt_waiter_claim(object, waiter, status))
      return waiter;
  }
  return NULL;
}

void gmprt_waitq_claim_all(gmprt_object *object, gmprt_waitq *queue, gmprt_status status,
                           gmprt_batch *batch) {
  for (gmprt_waiter *waiter; (waiter = gmprt_waitq_claim(object, queue, status));)
    gmprt_batch_add(batch, waiter->g);
}

/* Waking */

static GMPRT_NOINLINE void wake_unscheduled(gmprt_heap *from, gmprt_g *g) {
  if (g->kind == GMPRT_G_THREAD)
    gmprt_note_post(&((gmprt_caller *)g)->note);
  else
    ((gmprt_callback *)g)->run(from, (gmprt_callback *)g);
}

/* A member that went through the inbox would take its place in line whenever that was read. */
static GMPRT_HOT GMPRT_NOINLINE void wake_slowly(gmprt_heap *from, gmprt_g *g) {
  if (g->kind >= GMPRT_G_THREAD) {
    wake_unscheduled(from, g);
    return;
  }
  bool is_c = g->kind == GMPRT_G_C;
  gmprt_runtime *rt = is_c ? ((gmprt_c_goroutine *)g)->rt : gmprt_job_of(g->heap)->rt;
  if (gmprt_is_tracing(rt))
    rt->hooks.trace->wake(rt, g);
  if (is_c)
    gmprt_ready(rt, g);
  else if (g->heap == from || (g->heap == gmprt_this_thread()->heap && g->in_world))
    rt->hooks.heap->make_ready(g->heap, g);
  else
    gmprt_heap_post(g->heap, &g->link);
}

/* Waking a sibling only adds it to a list. One comparison finds both that it is a sibling and that
 * no trace is on, nor any world made, since `untraced` then equals no goroutine's heap. */
void gmprt_wake(gmprt_heap *from, gmprt_g *g) {
  gmprt_heap_job *job = gmprt_job_of(from);
  gmprt_check(!gmprt_is_waiting(g));
  if (from && g->heap == job->untraced)
    gmprt_batch_add(&job->ready, g);
  else
    wake_slowly(from, g);
  if (from && gmprt_unlikely(job->must_announce))
    job->rt->hooks.heap->announce(from);
}

void gmprt_wake_all(gmprt_heap *from, gmprt_batch *batch) {
  for (gmprt_g *g; (g = gmprt_batch_take(batch));)
    gmprt_wake(from, g);
}

/* The goroutines of one heap, linked newest first, as its inbox has them. */
typedef struct chain {
  gmprt_heap *heap;
  gmprt_g_link *newest, *oldest;
} chain;

enum { CHAINS = 64, CHAIN_PROBES = 4 };

/* Returns NULL if the heap's places in this hash table are all taken. */
static chain *chain_of(chain chains[CHAINS], const gmprt_heap *heap) {
  size_t hash = gmprt_hash_address(heap);
  for (size_t i = 0; i < CHAIN_PROBES; i++) {
    chain *found = &chains[(hash + i) % CHAINS];
    if (found->heap == heap || !found->heap)
      return found;
  }
  return NULL;
}

void gmprt_wake_by_heap(gmprt_heap *from, gmprt_batch *batch) {
  if (!batch->head || batch->head == batch->tail) {
    gmprt_wake_all(from, batch);
    return;
  }
  chain chains[CHAINS] = {0};
  for (gmprt_g *g; (g = gmprt_batch_take(batch));) {
    bool is_posted = g->kind == GMPRT_G_IN_HEAP && g->heap != from;
    chain *same_heap = is_posted ? chain_of(chains, g->heap) : NULL;
    /* A trace records each wake-up, so while one is on no chain is begun. */
    if (!same_heap || (!same_heap->heap && gmprt_is_tracing(gmprt_job_of(g->heap)->rt))) {
      gmprt_wake(from, g);
      continue;
    }
    g->link.next = same_heap->newest;
    *same_heap = (chain){g->heap, &g->link, same_heap->oldest ? same_heap->oldest : &g->link};
  }
  for (const chain *each = chains; each < chains + CHAINS; each++)
    if (each->heap)
      gmprt_heap_post_all(each->heap, each->newest, each->oldest);
}

/* A shielded wait has another status, so the compare-and-swap leaves it alone. If `g` is in no
 * wait, its next one sees the flag. */
void gmprt_cancel(gmprt_heap *from, gmprt_g *g) {
  signed char waiting = GMPRT_G_WAITING;
  atomic_store(&g->canceled, true); /* Both sequentially consistent: see begin_in_heap. */
  gmprt_race_point();
  if (atomic_compare_exchange_strong(&g->status, &waiting, GMPRT_CANCELED))
    gmprt_wake(from, g);
}

/* The calling goroutine */

gmprt_heap *gmprt_running_heap(void) { return gmprt_this_thread()->heap; }

gmprt_g *gmprt_running_g(void) {
  const gmprt_thread_context *thread = gmprt_this_thread();
  if (thread->heap)
    return gmprt_job_of(thread->heap)->rt->hooks.heap->running_g(thread->heap);
  return thread->m ? (gmprt_g *)thread->m->c_goroutine : NULL;
}

gmprt_g *gmprt_self(gmprt_caller *room) {
  gmprt_g *g = gmprt_running_g();
  if (g)
    return g;
  gmprt_g_init(&room->g, GMPRT_G_THREAD, NULL);
  gmprt_g_set_status(&room->g, GMPRT_G_RUNNING);
  return &room->g;
}

/* A sleep is a wait in no queue. */
gmprt_status gmprt_sleep_until(gmprt_runtime *rt, gmprt_time deadline) {
  gmprt_caller room;
  gmprt_g *g = gmprt_self(&room);
  gmprt_status status = gmprt_await(g, gmprt_wait_begin(rt, g, "sleep", deadline));
  return status == GMPRT_TIMEOUT ? GMPRT_OK : status;
}

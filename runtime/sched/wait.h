/* wait.h: the one way in which a goroutine waits, for a channel, a lock, a time or a descriptor.
 *
 * Go has gopark, which both queues and parks. A Lua goroutine may park by lua_yieldk, which unwinds
 * the C stack. So here each blocking operation has two halves, and its caller parks in between:
 *
 *     status = thing_begin(g, thing, deadline);     lock; succeed at once, or gmprt_wait_on; unlock
 *     if (status == GMPRT_PENDING) {
 *       gmprt_park(g);                              or lua_yieldk
 *       status = gmprt_wait_end(g);
 *     }
 *
 * The other side locks, takes a waiter with gmprt_waitq_claim, completes the operation on its
 * behalf, unlocks, and calls gmprt_wake.
 *
 * Invariants:
 *   - Peers, the deadline and cancellation compete to claim a wait, and exactly one wins. Only the
 *     winner touches the waiter's value or wakes the goroutine. So a wait that timed out or was
 *     canceled has had no effect.
 *   - After PENDING the goroutine parks exactly once, even if it has been claimed already: the
 *     claimer will queue it, and that must make it run exactly once.
 *   - An object's lock guards the links of the waiters in its queues.
 */
#ifndef GMPRT_WAIT_H
#define GMPRT_WAIT_H

#include "sched/clock.h"
#include "sched/g.h"

/* Waiters, oldest first. Start it with gmprt_list_init. */
typedef gmprt_link gmprt_waitq;

/* Beginning and ending a wait */

/* Whether a deadline of `g`, on any clock or packed, has come. */
bool gmprt_has_passed(gmprt_runtime *rt, const gmprt_g *g, gmprt_time deadline);

/* Whether cancellation is due. Every blocking operation asks first, even if it need not wait. */
static inline bool gmprt_is_canceled(gmprt_runtime *rt, const gmprt_g *g) {
  return (gmprt_load_relaxed(&g->canceled) && !g->shielded) ||
         (g->cancel_at != GMPRT_NEVER && gmprt_has_passed(rt, g, g->cancel_at));
}

/* Holds cancellation off, by request and by deadline, for a wait that must be seen through.
 * Pass the result to gmprt_unshield afterwards. */
typedef struct gmprt_cancel_state {
  gmprt_time cancel_at;
  bool shielded;
} gmprt_cancel_state;

static inline gmprt_cancel_state gmprt_shield(gmprt_g *g) {
  gmprt_cancel_state before = {g->cancel_at, g->shielded};
  g->cancel_at = GMPRT_NEVER;
  g->shielded = true;
  return before;
}

static inline void gmprt_unshield(gmprt_g *g, gmprt_cancel_state before) {
  g->cancel_at = before.cancel_at;
  g->shielded = before.shielded;
}

/* Begins a wait that is in no queue yet. Returns PENDING, or refuses with TIMEOUT (at once for
 * GMPRT_NOWAIT, leaving `g` untouched), CANCELED, NOMEM, or a status from the goroutine's heap.
 * `reason` is a string literal. The caller holds the locks of the objects that it will wait on. */
gmprt_status gmprt_wait_begin(gmprt_runtime *rt, gmprt_g *g, const char *reason,
                              gmprt_time deadline);

/* The same, with deadlines on several clocks. None is GMPRT_NOWAIT. */
gmprt_status gmprt_wait_begin_until(gmprt_runtime *rt, gmprt_g *g, const char *reason,
                                    const gmprt_deadlines *deadlines);

/* Begins a wait at the back of one of `object`'s queues, with `g->waiter`. Results as above.
 * The caller holds the object's lock, and after PENDING may fill in `g->waiter.value`. */
gmprt_status gmprt_wait_on(gmprt_g *g, gmprt_object *object, gmprt_waitq *queue, const char *reason,
                           gmprt_time deadline);

/* Puts `waiter`, whose `object` is set, at the back of one of that object's queues. */
void gmprt_wait_enqueue(gmprt_g *g, gmprt_waiter *waiter, gmprt_waitq *queue);

/* Holds the running goroutine on its C stack until it is woken. The caller holds no lock. */
void gmprt_park(gmprt_g *g);

/* Leaves the queues and stops the timer. Returns the claimer's status, TIMEOUT, CANCELED or
 * INTERRUPTED. A claimer passes PENDING to say "look again". The caller holds no lock. */
gmprt_status gmprt_wait_end(gmprt_g *g);

/* Takes a goroutine that will never run again out of whatever it waits on, and drops the values
 * that it had yet to send or had just received. */
void gmprt_wait_abandon(gmprt_g *g);

/* For C callers: parks and ends the wait if `begun` is PENDING, and otherwise returns `begun`. */
gmprt_status gmprt_await(gmprt_g *g, gmprt_status begun);

/* Waking */

/* Claims the present wait of `g`, whatever it is for. On success the caller must wake `g`. */
bool gmprt_wait_claim(gmprt_g *g, gmprt_status status);

/* Removes and claims the oldest waiter that is still unclaimed, giving its wait `status`. Returns
 * NULL if none remains. The caller holds the object's lock, and must wake `waiter->g`. */
gmprt_waiter *gmprt_waitq_claim(gmprt_object *object, gmprt_waitq *queue, gmprt_status status);

/* The same for one given waiter, which is in a queue. Removes it even if the claim fails. */
bool gmprt_waiter_claim(gmprt_object *object, gmprt_waiter *waiter, gmprt_status status);

/* Makes a claimed goroutine runnable; afterwards it and its waiter may be gone. `from` is the heap
 * that the caller is inside, which makes waking a sibling cheap; NULL is always correct. */
void gmprt_wake(gmprt_heap *from, gmprt_g *g);

/* The same two for every waiter in a queue. */
void gmprt_waitq_claim_all(gmprt_object *object, gmprt_waitq *queue, gmprt_status status,
                           gmprt_batch *batch);
void gmprt_wake_all(gmprt_heap *from, gmprt_batch *batch);

/* gmprt_wake_all, for a large batch: each other heap gets all its goroutines at once. */
void gmprt_wake_by_heap(gmprt_heap *from, gmprt_batch *batch);

/* Stands in for a goroutine to wake, where work must wait until the waker has unlocked. Waking it
 * calls `run`. It never waits and is in no list, so any number may wake it at once. */
typedef struct gmprt_callback {
  gmprt_g g;
  void (*run)(gmprt_heap *from, struct gmprt_callback *callback);
} gmprt_callback;

/* Cancels `g` for good, and ends its present wait unless it is shielded. The caller keeps `g` alive
 * meanwhile, by a lock if need be, and is inside its heap unless `g->remote_cancel` is set. */
void gmprt_cancel(gmprt_heap *from, gmprt_g *g);

/* The calling goroutine */

/* A G of the kind GMPRT_G_THREAD, on the stack of a public function that may block. */
typedef struct gmprt_caller {
  gmprt_g g;
  gmprt_runtime *rt; /* These three are valid during a wait. */
  gmprt_note note;
  gmprt_time deadline;
} gmprt_caller;

/* NULL on a plain thread, and for a main goroutine. */
gmprt_g *gmprt_running_g(void);

/* The heap whose goroutines this thread is running, or NULL. */
gmprt_heap *gmprt_running_heap(void);

/* Returns the running goroutine or, on a plain thread, a G that lives in `room`. */
gmprt_g *gmprt_self(gmprt_caller *room);

/* Deadlocks and forks */

/* Counts a reason why a goroutine may yet be woken from outside, such as a host's handle or a
 * running child. While any is held, being blocked is no deadlock. Running threads, timers and
 * descriptors count by themselves. */
void gmprt_hold(gmprt_runtime *rt);
void gmprt_unhold(gmprt_runtime *rt);

/* The same for something that may never come, such as a signal, and so does not keep a test's clock
 * from jumping. A `change` of 0 only has the main heap look for a deadlock again. */
void gmprt_count_listeners(gmprt_runtime *rt, int change);

/* Whether this process is the child of a fork, and cannot use `rt`: see runtime/open.c. Ask before
 * using its threads or pollers. */
bool gmprt_is_forked(gmprt_runtime *rt);

#endif

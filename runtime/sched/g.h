/* g.h: the goroutine, its kind and its status, and lists of goroutines. Start reading here.
 *
 * A G is only the record that the scheduler needs of a goroutine. Each kind embeds it in a larger
 * struct, with whatever else that kind needs, such as the function to run.
 *
 * Invariants:
 *   - A G is in at most one run queue, batch or inbox at a time, so one link serves them all.
 *   - Only the goroutine, or the thread that is about to run it, writes its status, with one
 *     exception: anyone may try to claim it out of WAITING. See wait.h.
 */
#ifndef GMPRT_G_H
#define GMPRT_G_H

#include "sched/object.h"

typedef struct gmprt_g gmprt_g;
typedef struct gmprt_heap gmprt_heap;

/* The kind says who runs a G, and so how it parks and how it is woken. */
typedef enum gmprt_g_kind {
  GMPRT_G_IN_HEAP, /* Its heap runs it, and the Ps never see it. Every Lua goroutine is one. */
  GMPRT_G_C,       /* A C function on its own stack. The Ps run it, as Go's run a goroutine. */
  GMPRT_G_HEAP,    /* A whole heap, as the Ps' queues and timers see it. It never waits. */
  GMPRT_G_THREAD,  /* A plain thread, for the length of one blocking call. Nobody runs it. */
  GMPRT_G_CALLBACK /* No goroutine, but a function that its waker calls: see gmprt_callback. */
} gmprt_g_kind;

/*                          gmprt_wait_begin              a claim
 *     NEW ----> RUNNING ---------------------> WAITING -----------> an outcome
 *                ^ |  ^                                                 |
 *                | v  +---------------- gmprt_wait_end -----------------+
 *              YIELDED
 *
 * NEW, YIELDED and the outcomes are all Go's _Grunnable. An outcome is the gmprt_status that the
 * wait will return. It is stored in the status itself, so that one compare-and-swap both picks the
 * winner and says what happened. There is no _Gdead, as a G that ends is freed or reused. */
typedef enum gmprt_g_status {
  GMPRT_G_NEW = INT8_MIN, /* It has not run yet. */
  GMPRT_G_YIELDED,        /* It gave way without waiting for anything. */
  GMPRT_G_RUNNING,
  /* The outcomes lie here, up to GMPRT_PENDING. */
  GMPRT_G_WAITING = GMPRT_PENDING + 1, /* Its wait is open to claims. It may not have parked yet. */
  GMPRT_G_WAITING_SHIELDED             /* The same, but cancellation cannot claim it. */
} gmprt_g_status;

/* A goroutine's place in one wait queue, like Go's sudog. A select has one for each case. */
typedef struct gmprt_waiter {
  gmprt_link link; /* object's lock */
  gmprt_g *g;
  gmprt_object *object;
  gmprt_value value;               /* Handed over; the operation says in which direction. */
  uint16_t poll_order, lock_order; /* Scratch for select. */
  bool sending;
} gmprt_waiter;

/* The link of a singly linked queue, like Go's schedlink. It belongs to the queue that holds it. */
typedef struct gmprt_g_link {
  struct gmprt_g_link *next;
} gmprt_g_link;

/* Fields without a note belong to the goroutine itself. A million of these may exist, so there is
 * no padding to spare. */
struct gmprt_g {
  gmprt_g_link link;         /* First, so that a link can be cast to its G. */
  gmprt_heap *heap;          /* Constant. The heap that it is in or stands for, or NULL. */
  struct gmprt_stack *stack; /* Its C stack. A G in a heap has one here only while it is parked. */
  const char *reason;        /* What it waits for, such as "chan receive". NULL between waits. */
  gmprt_waiter *waiters;     /* The present wait's: `&waiter`, or a select's array. */
  gmprt_time cancel_at;      /* Cancellation by deadline, or GMPRT_NEVER. It may be packed. */
  gmprt_waiter waiter;       /* Built in, so that an ordinary wait allocates nothing. */
  uint32_t timers[2];        /* Its places in a set of timers, whose owner guards them. */
  uint16_t waiter_count;
  uint16_t winner;        /* Written by the claimer: the index of the waiter that it took. */
  atomic_schar status;    /* A gmprt_g_status, or an outcome. */
  uint8_t kind;           /* Constant. A gmprt_g_kind. */
  atomic_bool canceled;   /* Set by anyone, for good. */
  bool shielded : 1;      /* `canceled` is held off. */
  bool has_children : 1;  /* It has started a sibling. */
  bool must_check : 1;    /* Its heap may refuse to let it wait. */
  bool remote_cancel : 1; /* Another thread may cancel it. Set before that thread learns of it. */
  bool in_world : 1;      /* It is a member of a world: see world_clock.h. */
};

_Static_assert(sizeof(gmprt_g) <= 120, "every goroutine pays for a larger G");

static inline void gmprt_g_init(gmprt_g *g, gmprt_g_kind kind, gmprt_heap *heap) {
  g->heap = heap;
  g->stack = NULL;
  g->reason = NULL;
  g->cancel_at = GMPRT_NEVER;
  g->timers[0] = g->timers[1] = 0;
  g->kind = (uint8_t)kind;
  g->shielded = g->has_children = g->must_check = g->remote_cancel = g->in_world = false;
  atomic_init(&g->status, GMPRT_G_NEW);
  atomic_init(&g->canceled, false);
}

/* Whether it is in a wait that nobody has claimed. Such a goroutine must not be run. */
static inline bool gmprt_is_waiting(const gmprt_g *g) {
  return gmprt_load_relaxed(&g->status) >= GMPRT_G_WAITING;
}

/* For a G that is not waiting. Relaxed, because a claimer's compare-and-swap fails either way. */
static inline void gmprt_g_set_status(gmprt_g *g, gmprt_g_status status) {
  gmprt_check(!gmprt_is_waiting(g));
  gmprt_store_relaxed(&g->status, (signed char)status);
}

/* A list of runnable goroutines, oldest first, like Go's gQueue. Zero is empty. Wakers collect one
 * under a lock, and wake it after they have unlocked. */
typedef struct gmprt_batch {
  gmprt_g_link *head, *tail;
} gmprt_batch;

static inline void gmprt_batch_add(gmprt_batch *batch, gmprt_g *g) {
  g->link.next = NULL;
  if (batch->head)
    batch->tail->next = &g->link;
  else
    batch->head = &g->link;
  batch->tail = &g->link;
}

/* Moves all of `more` to the end, and leaves it empty. */
static inline void gmprt_batch_join(gmprt_batch *batch, gmprt_batch *more) {
  if (!more->head)
    return;
  if (batch->head)
    batch->tail->next = more->head;
  else
    batch->head = more->head;
  batch->tail = more->tail;
  more->head = NULL;
}

/* Returns NULL when the batch is empty. */
static inline gmprt_g *gmprt_batch_take(gmprt_batch *batch) {
  gmprt_g_link *link = batch->head;
  if (link)
    batch->head = link->next;
  return (gmprt_g *)link;
}

#endif

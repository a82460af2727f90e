/* descriptor.c: a descriptor's life, and the loop that attempts an operation and waits.
 *
 * Invariants:
 *   - An operation waits only if no event has come since just before its last attempt, so an edge
 *     is never missed.
 *   - While it waits for readiness, its waiter's value points to the poller that counts it; during
 *     any other wait that pointer is NULL.
 *   - In the child of a fork no lock is taken and no poller is touched: they are the parent's.
 */
#include "netpoll/descriptor.h"
#include "sched/scheduler.h"

static const gmprt_descriptor_type *type_of(const gmprt_descriptor *descriptor) {
  return (const gmprt_descriptor_type *)descriptor->object.type;
}

void *gmprt_descriptor_new(gmprt_runtime *rt, const gmprt_descriptor_type *type, size_t size,
                           gmprt_fd fd) {
  gmprt_descriptor *descriptor = calloc(1, size);
  if (!descriptor) {
    gmprt_fd_close(fd);
    return NULL;
  }
  gmprt_object_init(&descriptor->object, &type->base, rt);
  descriptor->fd = fd;
  for (int direction = GMPRT_READ; direction <= GMPRT_WRITE; direction++) {
    gmprt_list_init(&descriptor->mutex_queue[direction]);
    gmprt_list_init(&descriptor->ready_queue[direction]);
    atomic_init(&descriptor->timeout[direction], GMPRT_NEVER);
  }
  gmprt_object_share(&descriptor->object);
  return descriptor;
}

static void close_fd(gmprt_descriptor *descriptor) {
  /* No pinned call blocks, so this is brief. Acquire: pairs with drop_pin. */
  unsigned rounds = 0;
  while (atomic_load_explicit(&descriptor->pins, memory_order_acquire) > 0)
    gmprt_back_off(&rounds);
  for (int i = 0; i < 2; i++) {
    if (descriptor->watches[i])
      gmprt_watch_retire(descriptor->watches[i]);
    descriptor->watches[i] = NULL;
  }
  if (type_of(descriptor)->closing)
    type_of(descriptor)->closing(descriptor);
  if (!descriptor->borrowed)
    gmprt_fd_close(descriptor->fd);
}

void gmprt_descriptor_close(gmprt_heap *from, gmprt_descriptor *descriptor) {
  gmprt_object *object = &descriptor->object;
  if (gmprt_is_forked(object->rt)) {
    if (!descriptor->closed && !descriptor->borrowed)
      gmprt_fd_close(descriptor->fd);
    descriptor->closed = true;
    return;
  }
  gmprt_batch woken = {0};
  gmprt_object_lock(object);
  bool was_open = !descriptor->closed;
  descriptor->closed = true;
  for (int direction = GMPRT_READ; direction <= GMPRT_WRITE; direction++) {
    gmprt_waitq_claim_all(object, &descriptor->ready_queue[direction], GMPRT_CLOSED, &woken);
    gmprt_waitq_claim_all(object, &descriptor->mutex_queue[direction], GMPRT_CLOSED, &woken);
  }
  gmprt_object_unlock(object);
  if (was_open)
    close_fd(descriptor);
  gmprt_wake_all(from, &woken);
}

void gmprt_descriptor_shut(gmprt_object *object) {
  gmprt_descriptor_close(NULL, (gmprt_descriptor *)object);
}

void gmprt_descriptor_destroy(gmprt_object *object) {
  gmprt_descriptor *descriptor = (gmprt_descriptor *)object;
  gmprt_descriptor_close(NULL, descriptor);
  if (type_of(descriptor)->clean)
    type_of(descriptor)->clean(descriptor);
  free(descriptor);
}

/* Keeping the fd open. The caller of the first two holds the lock. */

static void add_pin(gmprt_descriptor *descriptor) { gmprt_counter_add(&descriptor->pins, 1); }

static void drop_pin(gmprt_descriptor *descriptor) {
  /* Release: the closer sees all that the pinned call did. */
  atomic_store_explicit(&descriptor->pins, gmprt_load_relaxed(&descriptor->pins) - 1,
                        memory_order_release);
}

gmprt_status gmprt_descriptor_pin(gmprt_descriptor *descriptor) {
  if (gmprt_is_forked(descriptor->object.rt))
    return GMPRT_FORKED;
  gmprt_object_lock(&descriptor->object);
  bool is_open = !descriptor->closed;
  if (is_open)
    add_pin(descriptor);
  gmprt_object_unlock(&descriptor->object);
  return is_open ? GMPRT_OK : GMPRT_CLOSED;
}

void gmprt_descriptor_unpin(gmprt_descriptor *descriptor) {
  gmprt_object_lock(&descriptor->object);
  drop_pin(descriptor);
  gmprt_object_unlock(&descriptor->object);
}

void gmprt_descriptor_notify(gmprt_descriptor *descriptor, const gmprt_event *event,
                             gmprt_batch *ready) {
  gmprt_object *object = &descriptor->object;
  gmprt_object_lock(object);
  descriptor->exceptional |= event->exceptional;
  for (int direction = GMPRT_READ; direction <= GMPRT_WRITE; direction++) {
    if (!event->ready[direction])
      continue;
    descriptor->events[direction]++;
    if (!gmprt_list_is_empty(&descriptor->ready_queue[direction]))
      gmprt_waitq_claim_all(object, &descriptor->ready_queue[direction], GMPRT_PENDING, ready);
  }
  gmprt_object_unlock(object);
}

void gmprt_descriptor_signal(gmprt_descriptor *descriptor, gmprt_direction direction) {
  gmprt_event event = {0};
  gmprt_batch ready = {0};
  event.ready[direction] = true;
  gmprt_descriptor_notify(descriptor, &event, &ready);
  gmprt_wake_all(NULL, &ready);
}

/* Operations. The static functions below are called, and return, with the lock held. */

gmprt_time gmprt_io_deadline(gmprt_time timeout) {
  if (timeout == GMPRT_NOWAIT || timeout == GMPRT_NEVER)
    return timeout;
  return gmprt_time_add(gmprt_clock(), timeout);
}

/* Begins a wait. `poller` counts it, unless that is NULL. */
static gmprt_status wait_in(gmprt_io *io, gmprt_waitq *queue, gmprt_time deadline,
                            gmprt_poller *poller) {
  gmprt_status status = gmprt_wait_on(io->g, &io->descriptor->object, queue, io->reason, deadline);
  if (status == GMPRT_PENDING) {
    io->g->waiter.value = gmprt_pointer(poller);
    if (poller)
      gmprt_poller_count_waiter(poller, io->g, 1);
  }
  return status;
}

static gmprt_status take_mutex(gmprt_io *io) {
  gmprt_descriptor *descriptor = io->descriptor;
  if (descriptor->mutex_held[io->direction])
    return wait_in(io, &descriptor->mutex_queue[io->direction], io->deadline, NULL);
  descriptor->mutex_held[io->direction] = true;
  io->flags |= GMPRT_IO_HOLDS_MUTEX;
  return GMPRT_OK;
}

/* The Ms have one watch between them, in the poller of the first who waited. Moving it to that of
 * each later one would cost two system calls. */
static gmprt_watch **watch_for(gmprt_descriptor *descriptor, const gmprt_g *g) {
  return &descriptor->watches[!g->heap || !gmprt_job_of(g->heap)->is_main];
}

/* Releases the lock meanwhile, because the poller's lock comes before it in the lock order.
 * Returns AGAIN or NOMEM. */
static gmprt_status add_watch(gmprt_descriptor *descriptor, gmprt_poller *poller,
                              gmprt_watch **place) {
  add_pin(descriptor);
  gmprt_object_unlock(&descriptor->object);
  gmprt_watch *watch = gmprt_watch_new(poller, descriptor);
  gmprt_object_lock(&descriptor->object);
  if (*place)
    free(watch);
  else
    *place = watch;
  drop_pin(descriptor);
  return watch ? GMPRT_AGAIN : GMPRT_NOMEM;
}

/* Begins a wait for `io->blocked_on`, or returns AGAIN if an event has come meanwhile. */
static gmprt_status wait_for_event(gmprt_io *io, gmprt_poller *poller) {
  gmprt_descriptor *descriptor = io->descriptor;
  gmprt_watch **watch = watch_for(descriptor, io->g);
  if (!descriptor->closed && !*watch && add_watch(descriptor, poller, watch) == GMPRT_NOMEM)
    return GMPRT_NOMEM;
  if (descriptor->closed || descriptor->events[io->blocked_on] != io->events[io->blocked_on])
    return GMPRT_AGAIN;
  gmprt_status status = gmprt_watch_arm(*watch, io->blocked_on);
  if (status != GMPRT_OK)
    return status;
  status = wait_in(io, &descriptor->ready_queue[io->blocked_on], io->deadline, (*watch)->poller);
  if (status != GMPRT_TIMEOUT)
    return status;
  io->flags |= GMPRT_IO_EXPIRED;
  return GMPRT_AGAIN;
}

/* Begins a wait for a time. Closing the descriptor still ends it. */
static gmprt_status pause_until(gmprt_io *io, gmprt_time when) {
  if (io->descriptor->closed)
    return GMPRT_CLOSED;
  gmprt_status status = wait_in(io, &io->descriptor->ready_queue[io->direction],
                                gmprt_earlier(when, io->deadline), NULL);
  if (when >= io->deadline)
    return status;
  if (status == GMPRT_PENDING)
    io->flags |= GMPRT_IO_PAUSED;
  return status == GMPRT_TIMEOUT ? GMPRT_AGAIN : status;
}

static gmprt_status attempt_once(gmprt_io *io) {
  gmprt_descriptor *descriptor = io->descriptor;
  bool expired = io->deadline == GMPRT_NOWAIT || (io->flags & GMPRT_IO_EXPIRED);
  io->blocked_on = io->direction;
  io->pause_until = 0;
  io->events[GMPRT_READ] = descriptor->events[GMPRT_READ];
  io->events[GMPRT_WRITE] = descriptor->events[GMPRT_WRITE];
  /* A last attempt asks the kernel, since the poller may not have run for a while. */
  io->events_are_complete = !expired && !descriptor->exceptional;

  add_pin(descriptor);
  gmprt_object_unlock(&descriptor->object);
  gmprt_status status = io->attempt(io);
  bool must_wait = status == GMPRT_PENDING && !expired;
  gmprt_poller *poller = must_wait ? gmprt_poller_for(descriptor->object.rt, io->g) : NULL;
  if (poller && io->expects_event && descriptor->object.rt->cpus > 1)
    gmprt_poller_expect_event(poller);
  gmprt_object_lock(&descriptor->object);
  drop_pin(descriptor);

  if (must_wait && io->pause_until)
    return pause_until(io, io->pause_until);
  if (must_wait)
    return poller ? wait_for_event(io, poller) : GMPRT_EXHAUSTED;
  return status == GMPRT_PENDING ? GMPRT_TIMEOUT : status;
}

/* A goroutine whose peer keeps up with it never has to wait, and would starve its siblings. So once
 * its slice is over, it yields, by waiting for a time that has already passed. */
static bool yield_if_due(gmprt_io *io) {
  gmprt_heap *heap = io->g->heap;
  return gmprt_unlikely(heap && gmprt_heap_slice_is_over(heap)) &&
         pause_until(io, 1) == GMPRT_PENDING;
}

static gmprt_status advance(gmprt_io *io) {
  gmprt_descriptor *descriptor = io->descriptor;
  gmprt_status status;
  do {
    if (gmprt_is_canceled(descriptor->object.rt, io->g))
      return GMPRT_CANCELED;
    if (descriptor->closed)
      return GMPRT_CLOSED;
    status = io->flags & GMPRT_IO_HOLDS_MUTEX ? GMPRT_OK : take_mutex(io);
    if (status == GMPRT_OK)
      status = yield_if_due(io) ? GMPRT_PENDING : attempt_once(io);
  } while (status == GMPRT_AGAIN);
  return status;
}

gmprt_status gmprt_io_begin(gmprt_io *io) {
  gmprt_object *object = &io->descriptor->object;
  if (gmprt_unlikely(gmprt_is_forked(object->rt)))
    return GMPRT_FORKED;
  gmprt_object_lock(object);
  gmprt_status status = advance(io);
  gmprt_object_unlock(object);
  return status;
}

gmprt_status gmprt_io_continue(gmprt_io *io, gmprt_status woken) {
  gmprt_poller *poller = io->g->waiter.value.as.pointer;
  if (poller)
    gmprt_poller_count_waiter(poller, io->g, -1);
  bool paused = io->flags & GMPRT_IO_PAUSED;
  io->flags &= ~(unsigned)GMPRT_IO_PAUSED;
  if (woken == GMPRT_OK)
    io->flags |= GMPRT_IO_HOLDS_MUTEX;
  else if (woken == GMPRT_TIMEOUT && poller)
    io->flags |= GMPRT_IO_EXPIRED;
  else if (woken != GMPRT_PENDING && !(woken == GMPRT_TIMEOUT && paused))
    return woken;
  return gmprt_io_begin(io);
}

gmprt_status gmprt_io_run(gmprt_io *io) {
  gmprt_status status = gmprt_io_begin(io);
  while (status == GMPRT_PENDING) {
    gmprt_park(io->g);
    status = gmprt_io_continue(io, gmprt_wait_end(io->g));
  }
  return status;
}

void gmprt_io_end(gmprt_io *io) {
  gmprt_descriptor *descriptor = io->descriptor;
  if (!(io->flags & GMPRT_IO_HOLDS_MUTEX) || gmprt_is_forked(descriptor->object.rt))
    return;
  io->flags &= ~(unsigned)GMPRT_IO_HOLDS_MUTEX;
  gmprt_waitq *queue = &descriptor->mutex_queue[io->direction];
  gmprt_object_lock(&descriptor->object);
  gmprt_waiter *next =
      gmprt_list_is_empty(queue) ? NULL : gmprt_waitq_claim(&descriptor->object, queue, GMPRT_OK);
  descriptor->mutex_held[io->direction] = next != NULL;
  gmprt_object_unlock(&descriptor->object);
  if (next)
    gmprt_wake(io->g->heap, next->g);
}

/* Fds that gmp does not own */

static const gmprt_descriptor_type foreign_type = {GMPRT_DESCRIPTOR_BASE("descriptor"), NULL, NULL};

gmprt_status gmprt_foreign_new(gmprt_runtime *rt, gmprt_fd fd, gmprt_descriptor **out) {
  if (gmprt_is_forked(rt))
    return GMPRT_FORKED;
  gmprt_fd copy;
  gmprt_status status = gmprt_fd_duplicate(fd, &copy);
  if (status != GMPRT_OK)
    return status;
  *out = gmprt_descriptor_new(rt, &foreign_type, sizeof **out, copy);
  return *out ? GMPRT_OK : GMPRT_NOMEM;
}

gmprt_descriptor *gmprt_borrowed_new(gmprt_runtime *rt, gmprt_fd fd) {
  /* The fd goes in afterwards, as a failure would close it. */
  gmprt_descriptor *descriptor =
      gmprt_descriptor_new(rt, &foreign_type, sizeof *descriptor, GMPRT_NO_FD);
  if (descriptor) {
    descriptor->fd = fd;
    descriptor->borrowed = true;
  }
  return descriptor;
}

static gmprt_status attempt_check(gmprt_io *io) {
  return gmprt_fd_check(io->descriptor->fd, io->direction);
}

gmprt_io gmprt_readiness_io(gmprt_descriptor *descriptor, gmprt_direction direction) {
  const char *reason = direction == GMPRT_READ ? "wait readable" : "wait writable";
  return gmprt_io_make(descriptor, direction, reason, attempt_check);
}

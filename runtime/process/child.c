/* child.c: children, each with a small thread that waits for its end.
 *
 * That thread is no M. So SIGCHLD stays the host's, running children never use up max_threads, and
 * one that outlives the runtime is still reaped.
 */
#include "process/child.h"

#include "platform/signal.h"
#include "sched/scheduler.h"

#define REAPER_STACK_SIZE ((size_t)256 * 1024)

/* The caller holds the lock, or the last reference. */
static void reap_if_done(gmprt_child *child) {
  if (child->ended && !child->keeps_group && !child->reaped) {
    gmprt_process_reap(&child->process);
    child->reaped = true;
  }
}

static void destroy(gmprt_object *object) {
  gmprt_child *child = (gmprt_child *)object;
  child->keeps_group = false;
  reap_if_done(child);
  gmprt_queue_free(object);
}

static const gmprt_object_type child_type = {"process", destroy, gmprt_queue_shut};

static void *await_end(void *argument) {
  gmprt_child *child = argument;
  gmprt_exit exit = {0};
  gmprt_status waited = gmprt_process_wait(&child->process, &exit);
  gmprt_object_lock(&child->queue.object);
  child->exit = exit;
  child->waited = waited;
  child->ended = true;
  child->reaped = waited != GMPRT_OK;
  reap_if_done(child);
  gmprt_queue_unlock_waking(NULL, &child->queue, GMPRT_OK);
  gmprt_unhold(child->queue.object.rt);
  gmprt_release(child);
  return NULL;
}

/* A child that no thread can wait for is killed here and now. */
static gmprt_status start_reaper(gmprt_child *child) {
  gmprt_retain(child);
  gmprt_hold(child->queue.object.rt);
  if (gmprt_thread_start(NULL, REAPER_STACK_SIZE, await_end, child))
    return GMPRT_OK;
  gmprt_child_signal(child, GMPRT_SIGKILL);
  await_end(child);
  return GMPRT_EAGAIN;
}

gmprt_status gmprt_child_start(gmprt_runtime *rt, const gmprt_command *command, gmprt_child **out,
                               bool *bad_directory) {
  gmprt_child *child = gmprt_queue_shared(gmprt_queue_new(rt, &child_type, sizeof *child));
  if (!child)
    return GMPRT_NOMEM;
  child->keeps_group = command->leads_group;
  gmprt_status status = gmprt_process_start(command, &child->process, bad_directory);
  if (status == GMPRT_OK)
    status = start_reaper(child);
  if (status == GMPRT_OK)
    *out = child;
  else
    gmprt_release(child);
  return status;
}

gmprt_status gmprt_child_wait_begin(gmprt_g *g, gmprt_child *child, gmprt_time deadline) {
  gmprt_object *object = &child->queue.object;
  if (gmprt_is_forked(object->rt))
    return GMPRT_FORKED;
  gmprt_object_lock(object);
  gmprt_status status = child->ended
                            ? GMPRT_OK
                            : gmprt_wait_on(g, object, &child->queue.waiters, "process", deadline);
  gmprt_object_unlock(object);
  return status;
}

gmprt_status gmprt_child_signal(gmprt_child *child, int signal) {
  gmprt_object *object = &child->queue.object;
  if (gmprt_is_forked(object->rt))
    return GMPRT_FORKED;
  gmprt_object_lock(object);
  gmprt_status status =
      child->reaped ? GMPRT_CLOSED : gmprt_process_signal(&child->process, signal);
  gmprt_object_unlock(object);
  return status;
}

gmprt_status gmprt_child_kill(gmprt_child *child) {
  gmprt_status status = gmprt_child_signal(child, GMPRT_SIGKILL);
  if (status == GMPRT_FORKED)
    return status;
  gmprt_object_lock(&child->queue.object);
  child->keeps_group = false;
  reap_if_done(child);
  gmprt_object_unlock(&child->queue.object);
  return status;
}

/* child.c: children, each with a small thread that waits for its end, and their pipes.
 *
 * That thread is no M. So SIGCHLD stays the host's, running children never use up max_threads, and
 * one that outlives the runtime is still reaped.
 */
#include "process/child.h"

#include "net/socket.h"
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

/* Reading ahead: a goroutine empties a pipe into its connection's buffer, and takes nothing out.
 * It holds the pipe's read lock only while there is input, so it never keeps a reader waiting. It
 * waits under the write lock, for which the reading end of a pipe has no other use. */

/* The goroutine's reference to the pipe. It is an object so that it is given up when the runtime
 * closes, which drops the goroutine where it stands. */
typedef struct reader {
  gmprt_object object;
  gmprt_conn *pipe;
  atomic_bool stopped;
} reader;

static void destroy_reader(gmprt_object *object) {
  gmprt_release(((reader *)object)->pipe);
  free(object);
}

static void stop_reader(gmprt_object *object) {
  if (!atomic_exchange(&((reader *)object)->stopped, true))
    gmprt_release(object);
}

static const gmprt_object_type reader_type = {"pipe", destroy_reader, stop_reader};

static gmprt_status check_input(gmprt_io *io) {
  io->blocked_on = GMPRT_READ;
  return gmprt_fd_check(io->descriptor->fd, GMPRT_READ);
}

static gmprt_status await_input(gmprt_conn *pipe) {
  gmprt_io io = gmprt_io_make(&pipe->descriptor, GMPRT_WRITE, "read ahead", check_input);
  io.g = gmprt_running_g();
  io.deadline = GMPRT_NEVER;
  gmprt_status status = gmprt_io_run(&io);
  gmprt_io_end(&io);
  return status;
}

/* Returns whether more may come, and there is room for it. */
static bool take_input(gmprt_conn *pipe) {
  gmprt_read read = {
      .io = gmprt_read_io(pipe), .mode = GMPRT_READ_ALL, .limit = gmprt_load_relaxed(&pipe->limit)};
  read.io.g = gmprt_running_g();
  read.io.deadline = GMPRT_NEVER;
  read.io.flags = GMPRT_IO_EXPIRED;
  gmprt_status status = gmprt_io_run(&read.io);
  gmprt_read_end(&read, status == GMPRT_OK ? GMPRT_EOF : status);
  return status == GMPRT_TIMEOUT;
}

static void run_reader(void *argument) {
  reader *self = argument;
  while (await_input(self->pipe) == GMPRT_OK && take_input(self->pipe))
    gmprt_yield();
  stop_reader(&self->object);
}

gmprt_status gmprt_pipe_read_ahead(gmprt_conn *pipe) {
  gmprt_runtime *rt = pipe->descriptor.object.rt;
  reader *self = calloc(1, sizeof *self);
  if (!self)
    return GMPRT_NOMEM;
  self->pipe = pipe;
  gmprt_retain(pipe);
  gmprt_object_init(&self->object, &reader_type, rt);
  gmprt_object_share(&self->object);
  gmprt_status status = gmprt_go(rt, run_reader, self);
  if (status != GMPRT_OK)
    stop_reader(&self->object);
  return status;
}

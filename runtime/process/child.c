/* child.c: posix_spawn, and a small thread for each child that waits for its end.
 *
 * That thread is no M. So SIGCHLD stays the host's, running children never use up max_threads, and
 * one that outlives the runtime is still reaped.
 */
#include "process/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sched/scheduler.h"

#define REAPER_STACK_SIZE ((size_t)256 * 1024)

#define BUSY_SPIN_BACKOFF GMPRT_SECOND

/* The caller holds the lock, or the last reference. */
static void reap_if_done(gmprt_child *child) {
  if (child->ended && !child->keeps_group && !child->reaped) {
    waitpid(child->pid, NULL, WNOHANG);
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

/* Spawns under way. Until it loads its program, a new process has a copy of each of our
 * descriptors, and the system refuses to run a file that any descriptor has open for writing. */

typedef struct spawn_record {
  gmprt_link link;
  uint64_t serial;
} spawn_record;

static gmprt_thread_mutex spawns_lock = GMPRT_THREAD_MUTEX_INIT;
static gmprt_thread_cond spawn_ended = GMPRT_THREAD_COND_INIT;
static gmprt_link spawns = {&spawns, &spawns}; /* spawns_lock. Oldest first. */
static uint64_t spawns_begun;                  /* spawns_lock */

/* The child of a fork has none of the threads that were spawning or waiting. */
static void forget_spawns(void) {
  spawns_lock = (gmprt_thread_mutex)GMPRT_THREAD_MUTEX_INIT;
  spawn_ended = (gmprt_thread_cond)GMPRT_THREAD_COND_INIT;
  gmprt_list_init(&spawns);
}

static void watch_forks(void) { gmprt_at_fork(NULL, NULL, forget_spawns); }

static void lock_spawns(void) {
  static gmprt_once once = GMPRT_ONCE_INIT;
  gmprt_call_once(&once, watch_forks);
  gmprt_thread_lock(&spawns_lock);
}

static void begin_spawn(spawn_record *record) {
  lock_spawns();
  record->serial = ++spawns_begun;
  gmprt_list_append(&spawns, &record->link);
  gmprt_thread_unlock(&spawns_lock);
}

static void end_spawn(spawn_record *record) {
  lock_spawns();
  gmprt_list_remove(&record->link);
  gmprt_thread_broadcast(&spawn_ended);
  gmprt_thread_unlock(&spawns_lock);
}

void gmprt_await_spawns(void) {
  lock_spawns();
  uint64_t last = spawns_begun;
  while (!gmprt_list_is_empty(&spawns) &&
         gmprt_container_of(spawns.next, spawn_record, link)->serial <= last)
    gmprt_thread_wait(&spawn_ended, &spawns_lock, GMPRT_NEVER);
  gmprt_thread_unlock(&spawns_lock);
}

/* Starting. These return 0 or an errno. */

static int add_stream(posix_spawn_file_actions_t *actions, int source, int target) {
  switch (source) {
  case GMPRT_STREAM_INHERIT:
    return 0;
  case GMPRT_STREAM_NULL:
    return posix_spawn_file_actions_addopen(actions, target, "/dev/null", O_RDWR, 0);
  case GMPRT_STREAM_STDOUT:
    return posix_spawn_file_actions_adddup2(actions, STDOUT_FILENO, target);
  default:
    return posix_spawn_file_actions_adddup2(actions, source, target);
  }
}

/* Other libraries open descriptors without FD_CLOEXEC, so all but the three are closed. */
static int add_actions(posix_spawn_file_actions_t *actions, const gmprt_command *command) {
  int error = command->directory < 0
                  ? 0
                  : posix_spawn_file_actions_addfchdir_np(actions, command->directory);
  for (int target = 0; target < 3 && !error; target++)
    error = add_stream(actions, command->streams[target], target);
  return error ? error : posix_spawn_file_actions_addclosefrom_np(actions, 3);
}

/* No signal is blocked in the child, or ignored: LuaSocket, for one, ignores SIGPIPE. */
static void set_attributes(posix_spawnattr_t *attributes, const gmprt_command *command) {
  sigset_t none;
  sigset_t all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_setsigmask(attributes, &none);
  posix_spawnattr_setsigdefault(attributes, &all);
  posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                           (command->leads_group ? POSIX_SPAWN_SETPGROUP : 0));
}

static int spawn(const gmprt_command *command, pid_t *pid) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  set_attributes(&attributes, command);
  int error = add_actions(&actions, command);
  if (!error)
    error = posix_spawnp(pid, command->arguments[0], &actions, &attributes, command->arguments,
                         command->environment);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

/* Nothing tells of the spawns that other code makes, such as os.execute, or of the files that it
 * closes. So a program that is busy is tried again for a while. */
static int spawn_patiently(const gmprt_command *command, pid_t *pid) {
  for (gmprt_time pause = GMPRT_MILLISECOND;; pause *= 2) {
    spawn_record record;
    begin_spawn(&record);
    int error = spawn(command, pid);
    end_spawn(&record);
    if (error != ETXTBSY || pause >= BUSY_SPIN_BACKOFF)
      return error;
    struct timespec span = gmprt_timespec(pause);
    nanosleep(&span, NULL);
  }
}

/* Reaping */

/* Leaves the child a zombie until it has the lock, which keeps the number from being reused. */
static void *reap(void *argument) {
  gmprt_child *child = argument;
  siginfo_t info;
  int error;
  do
    error = waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOWAIT) == 0 ? 0 : errno;
  while (error == EINTR);
  gmprt_object_lock(&child->queue.object);
  if (!error)
    *(info.si_code == CLD_EXITED ? &child->exit_status : &child->signal) = info.si_status;
  child->error = error;
  child->ended = true;
  child->reaped = error != 0;
  reap_if_done(child);
  gmprt_queue_unlock_waking(NULL, &child->queue, GMPRT_OK);
  gmprt_unhold(child->queue.object.rt);
  gmprt_release(child);
  return NULL;
}

static int start_reaper(gmprt_child *child) {
  pthread_attr_t attributes;
  pthread_t thread;
  sigset_t all;
  sigfillset(&all);
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, REAPER_STACK_SIZE);
  int error = pthread_attr_setsigmask_np(&attributes, &all);
  if (!error)
    error = pthread_create(&thread, &attributes, reap, child);
  pthread_attr_destroy(&attributes);
  return error;
}

/* A child that cannot be watched is ended here and now. */
static int watch(gmprt_child *child) {
  gmprt_retain(child);
  gmprt_hold(child->queue.object.rt);
  int error = start_reaper(child);
  if (error) {
    gmprt_child_signal(child, SIGKILL);
    reap(child);
  }
  return error;
}

gmprt_status gmprt_child_start(gmprt_runtime *rt, const gmprt_command *command, gmprt_child **out) {
  gmprt_child *child = gmprt_queue_shared(gmprt_queue_new(rt, &child_type, sizeof *child));
  if (!child)
    return GMPRT_NOMEM;
  child->leads_group = child->keeps_group = command->leads_group;
  int error = spawn_patiently(command, &child->pid);
  if (!error)
    error = watch(child);
  if (error) {
    gmprt_release(child);
    return gmprt_system_status(error);
  }
  *out = child;
  return GMPRT_OK;
}

/* Waiting and signalling */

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

/* The host may have reaped it, with a wait for any child. */
static bool has_number(const gmprt_child *child) {
  siginfo_t info;
  return !child->reaped && waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

gmprt_status gmprt_child_signal(gmprt_child *child, int signal) {
  gmprt_object *object = &child->queue.object;
  if (gmprt_is_forked(object->rt))
    return GMPRT_FORKED;
  gmprt_object_lock(object);
  gmprt_status status = has_number(child) ? GMPRT_OK : GMPRT_CLOSED;
  if (status == GMPRT_OK && kill(child->leads_group ? -child->pid : child->pid, signal) != 0)
    status = gmprt_system_status(errno);
  gmprt_object_unlock(object);
  return status;
}

gmprt_status gmprt_child_end(gmprt_child *child) {
  gmprt_status status = gmprt_child_signal(child, SIGKILL);
  if (status == GMPRT_FORKED)
    return status;
  gmprt_object_lock(&child->queue.object);
  child->keeps_group = false;
  reap_if_done(child);
  gmprt_object_unlock(&child->queue.object);
  return status;
}

/* process.c: platform/process.h on POSIX. It sets no handler, so SIGCHLD stays the host's. */
#include "platform/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/list.h"
#include "platform/posix/native.h"
#include "platform/posix/open.h"
#include "platform/posix/program.h"
#include "platform/thread.h"

#define LONGEST_BUSY_PAUSE GMPRT_SECOND
#define STOPPED_PAUSE (20 * GMPRT_MILLISECOND)

/* Commands */

gmprt_status gmprt_command_pipe(gmprt_command *command, int stream, gmprt_fd *ours) {
  int ends[2];
  if (gmprt_open_pipe(ends, false) != 0)
    return gmprt_last_error();
  int theirs = ends[stream != GMPRT_STDIN];
  *ours = ends[stream == GMPRT_STDIN];
  gmprt_status status = gmprt_command_redirect(command, stream, theirs);
  close(theirs);
  if (status == GMPRT_OK)
    fcntl(*ours, F_SETFL, O_NONBLOCK);
  else
    close(*ours);
  return status;
}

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

/* Takes the lock, unless there is no memory for the fork handler; then nothing has been spawned.
 * The handler must come first, and no harm is done if two threads each add it. */
static bool lock_spawns(void) {
  static atomic_bool handles_fork;
  if (!atomic_load(&handles_fork) && gmprt_at_fork(NULL, NULL, forget_spawns))
    atomic_store(&handles_fork, true);
  if (!atomic_load(&handles_fork))
    return false;
  gmprt_thread_lock(&spawns_lock);
  return true;
}

void gmprt_await_spawns(void) {
  if (!lock_spawns())
    return;
  uint64_t last = spawns_begun;
  while (!gmprt_list_is_empty(&spawns) &&
         gmprt_container_of(spawns.next, spawn_record, link)->serial <= last)
    gmprt_thread_wait(&spawn_ended, &spawns_lock, GMPRT_NEVER);
  gmprt_thread_unlock(&spawns_lock);
}

/* Starting */

static gmprt_status spawn(const gmprt_command *command, int directory, pid_t *pid) {
  gmprt_spawn_request request = {command, directory, gmprt_split_strings(&command->arguments),
                                 gmprt_split_strings(&command->environment)};
  gmprt_status status = GMPRT_NOMEM;
  if (request.arguments && request.environment) {
    int error = gmprt_spawn_program(&request, pid);
    status = error ? gmprt_system_status(error) : GMPRT_OK;
  }
  free((void *)request.arguments);
  free((void *)request.environment);
  return status;
}

/* Nothing tells of the spawns that other code makes, such as os.execute, or of the files that it
 * closes. So a program that is busy is tried again for a while. */
static gmprt_status spawn_with_retries(const gmprt_command *command, int directory, pid_t *pid) {
  for (gmprt_time pause = GMPRT_MILLISECOND;; pause *= 2) {
    spawn_record record;
    if (!lock_spawns())
      return GMPRT_NOMEM;
    record.serial = ++spawns_begun;
    gmprt_list_append(&spawns, &record.link);
    gmprt_thread_unlock(&spawns_lock);
    gmprt_status status = spawn(command, directory, pid);
    gmprt_thread_lock(&spawns_lock);
    gmprt_list_remove(&record.link);
    gmprt_thread_broadcast(&spawn_ended);
    gmprt_thread_unlock(&spawns_lock);
    if (gmprt_errno(status) != ETXTBSY || pause >= LONGEST_BUSY_PAUSE)
      return status;
    nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
  }
}

/* The directory is opened here, because posix_spawn would not say which thing was missing. */
gmprt_status gmprt_process_start(const gmprt_command *command, gmprt_process *out,
                                 bool *bad_directory) {
  const char *path = command->directory.bytes;
  int directory = path ? open(path, GMPRT_O_SEARCH | O_CLOEXEC) : -1;
  *bad_directory = path && directory < 0;
  if (*bad_directory)
    return gmprt_last_error();
  out->leads_group = command->leads_group;
  gmprt_status status = spawn_with_retries(command, directory, &out->id);
  if (path)
    close(directory);
  return status;
}

/* Ending. WNOWAIT leaves the child a zombie, which is what reserves its number. */

gmprt_status gmprt_process_wait(const gmprt_process *process, gmprt_exit *out) {
  siginfo_t info;
  for (;;) {
    if (waitid(P_PID, (id_t)process->id, &info, WEXITED | WNOWAIT) != 0) {
      if (errno != EINTR)
        return gmprt_last_error();
    } else if (info.si_code == CLD_STOPPED || info.si_code == CLD_CONTINUED) {
      gmprt_thread_sleep(STOPPED_PAUSE); /* macOS reports these unasked. */
    } else {
      break;
    }
  }
  *out = info.si_code == CLD_EXITED ? (gmprt_exit){.code = info.si_status}
                                    : (gmprt_exit){.signal = info.si_status};
  return GMPRT_OK;
}

/* Returns 1 if it has ended, 0 if not, and -1 if other code has reaped it. */
static int peek(const gmprt_process *process) {
  siginfo_t info = {0};
  if (waitid(P_PID, (id_t)process->id, &info, WEXITED | WNOHANG | WNOWAIT) != 0)
    return -1;
  return info.si_code == CLD_EXITED || info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED;
}

/* macOS and FreeBSD refuse to signal a group in which there are only zombies. */
gmprt_status gmprt_process_signal(const gmprt_process *process, int signal) {
  if (peek(process) < 0)
    return GMPRT_CLOSED;
  if (kill(process->leads_group ? -process->id : process->id, signal) == 0)
    return GMPRT_OK;
  gmprt_status status = gmprt_last_error();
  return errno != EINVAL && peek(process) > 0 ? GMPRT_OK : status;
}

void gmprt_process_reap(const gmprt_process *process) { waitpid(process->id, NULL, WNOHANG); }

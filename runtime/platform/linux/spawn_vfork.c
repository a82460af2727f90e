/* spawn_vfork.c: posix/program.h for musl, and for glibc before 2.34, whose posix_spawn cannot
 * close the descriptors that it was not told of.
 *
 * Invariant: the child runs in our memory, on a stack of its own, while this thread is suspended.
 * So it allocates nothing, takes no lock, and runs none of the host's signal handlers.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform/posix/program.h"

#ifndef SYS_close_range
#define SYS_close_range 436 /* Linux 5.9 */
#endif

enum { CHILD_STACK = 32 << 10, NOT_STARTED = 127 };

typedef struct child {
  const gmprt_spawn_request *request;
  const char *search_path;
  int error; /* Written by the child, if it cannot load the program. */
} child;

static bool redirect(const gmprt_command *command, int stream) {
  gmprt_redirection how = command->redirections[stream];
  if (how == GMPRT_INHERIT)
    return true;
  int fd = how == GMPRT_TO_STDOUT ? STDOUT_FILENO : command->fds[stream];
  if (how == GMPRT_TO_NULL)
    fd = open("/dev/null", O_RDWR);
  bool is_done = fd >= 0 && dup2(fd, stream) >= 0;
  if (is_done && how == GMPRT_TO_NULL && fd != stream)
    close(fd);
  return is_done;
}

static void close_the_rest(void) {
  struct rlimit limit;
  if (syscall(SYS_close_range, 3, UINT_MAX, 0) == 0 || getrlimit(RLIMIT_NOFILE, &limit) != 0)
    return;
  for (rlim_t fd = 3; fd < limit.rlim_cur; fd++)
    close((int)fd);
}

/* The C library's sigaction refuses the signals that it keeps for itself, which differ from one
 * library to the next. However the kernel lays an action out, zeroes are the default one. */
static void reset_signals(void) {
  static const long default_action[8];
  sigset_t none;
  sigemptyset(&none);
  for (int signal = 1; signal < NSIG; signal++)
    syscall(SYS_rt_sigaction, signal, default_action, NULL, NSIG / CHAR_BIT);
  pthread_sigmask(SIG_SETMASK, &none, NULL);
}

/* Returns only with an errno code. Unlike execvp, it does not give an unknown format to a shell. */
static int search_and_load(const gmprt_spawn_request *request, const char *folders) {
  const char *name = request->command->arguments.bytes;
  size_t name_size = strlen(name) + 1;
  int error = ENOENT;
  for (const char *folder = folders, *end; folder; folder = *end ? end + 1 : NULL) {
    char path[PATH_MAX];
    end = strchrnul(folder, ':');
    size_t length = (size_t)(end - folder);
    if (length + 1 + name_size > sizeof path) {
      error = ENAMETOOLONG;
      continue;
    }
    memcpy(path, folder, length);
    path[length] = '/';
    memcpy(path + length + (length > 0), name, name_size);
    execve(path, request->arguments, request->environment);
    if (errno != ENOENT && errno != ENOTDIR && errno != EACCES)
      return errno;
    error = error == EACCES ? error : errno;
  }
  return error;
}

static int run_child(void *argument) {
  child *self = argument;
  const gmprt_spawn_request *request = self->request;
  const gmprt_command *command = request->command;
  if ((command->leads_group && setpgid(0, 0) != 0) ||
      (request->directory >= 0 && fchdir(request->directory) != 0) ||
      !redirect(command, GMPRT_STDIN) || !redirect(command, STDOUT_FILENO) ||
      !redirect(command, STDERR_FILENO)) {
    self->error = errno;
    return NOT_STARTED;
  }
  close_the_rest();
  reset_signals();
  self->error = search_and_load(request, self->search_path);
  return NOT_STARTED;
}

/* A name that is empty or has a slash is tried only as it is. */
static const char *search_path_for(const char *name) {
  const char *path = getenv("PATH");
  if (!*name || strchr(name, '/'))
    return "";
  return path ? path : "/bin:/usr/bin";
}

int gmprt_spawn_program(const gmprt_spawn_request *request, pid_t *pid) {
  _Alignas(GMPRT_CACHE_LINE) char stack[CHILD_STACK];
  child self = {request, search_path_for(request->command->arguments.bytes)};
  sigset_t all, earlier;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &earlier);
  *pid = clone(run_child, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, &self);
  int error = *pid < 0 ? errno : self.error;
  if (*pid > 0 && error)
    waitpid(*pid, NULL, 0);
  pthread_sigmask(SIG_SETMASK, &earlier, NULL);
  return error;
}

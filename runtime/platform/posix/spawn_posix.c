/* spawn_posix.c: program.h on posix_spawn. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <unistd.h>

#include "platform/posix/program.h"

#ifdef __APPLE__
/* Only macOS 26 has the standard name for addfchdir_np. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

/* macOS closes whatever no action names. */
enum { CLOSING_FLAG = POSIX_SPAWN_CLOEXEC_DEFAULT };

static int keep(posix_spawn_file_actions_t *actions, int fd) {
  return fcntl(fd, F_GETFD) == 0 ? posix_spawn_file_actions_addinherit_np(actions, fd) : 0;
}
#define close_the_rest(actions) 0

/* Given a directory and a relative path, some releases start the program and yet report ENOENT. */
static const char *program_path(const gmprt_spawn_request *request, char path[2 * PATH_MAX]) {
  const char *name = request->arguments[0];
  if (request->directory < 0 || name[0] == '/' || !strchr(name, '/') || strlen(name) >= PATH_MAX ||
      fcntl(request->directory, F_GETPATH, path) != 0)
    return name;
  (void)snprintf(strchr(path, '\0'), PATH_MAX + 1, "/%s", name);
  return path;
}
#else
enum { CLOSING_FLAG = 0 };

#define keep(actions, fd) 0
#define close_the_rest(actions) posix_spawn_file_actions_addclosefrom_np(actions, 3)
#define program_path(request, path) (request)->command->arguments.bytes
#endif

static int add_actions(posix_spawn_file_actions_t *actions, const gmprt_command *command,
                       int directory) {
  int error = directory < 0 ? 0 : posix_spawn_file_actions_addfchdir_np(actions, directory);
  for (int stream = 0; stream < 3 && !error; stream++) {
    if (command->redirections[stream] == GMPRT_TO_NULL)
      error = posix_spawn_file_actions_addopen(actions, stream, "/dev/null", O_RDWR, 0);
    else if (command->redirections[stream] == GMPRT_TO_STDOUT)
      error = posix_spawn_file_actions_adddup2(actions, STDOUT_FILENO, stream);
    else if (command->redirections[stream] == GMPRT_TO_FD)
      error = posix_spawn_file_actions_adddup2(actions, command->fds[stream], stream);
    else
      error = keep(actions, stream);
  }
  return error ? error : close_the_rest(actions);
}

static void set_attributes(posix_spawnattr_t *attributes, bool leads_group) {
  sigset_t none, all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_setsigmask(attributes, &none);
  posix_spawnattr_setsigdefault(attributes, &all);
  posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                           CLOSING_FLAG |
                                           (leads_group ? POSIX_SPAWN_SETPGROUP : 0));
}

int gmprt_spawn_program(const gmprt_spawn_request *request, pid_t *pid) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  int error = posix_spawnattr_init(&attributes);
  if (error)
    return error;
  set_attributes(&attributes, request->command->leads_group);
  error = posix_spawn_file_actions_init(&actions) ? ENOMEM : 0; /* FreeBSD returns -1. */
  if (!error) {
    error = add_actions(&actions, request->command, request->directory);
    if (!error)
      error = posix_spawnp(pid, program_path(request, (char[2 * PATH_MAX]){0}), &actions,
                           &attributes, request->arguments, request->environment);
    posix_spawn_file_actions_destroy(&actions);
  }
  posix_spawnattr_destroy(&attributes);
  return error;
}

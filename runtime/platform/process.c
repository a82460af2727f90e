/* process.c: the part of platform/process.h that is the same on every system. */
#include "platform/process.h"

/* The copy is no standard stream, so it stays while the child's three are being put in place. */
gmprt_status gmprt_command_redirect(gmprt_command *command, int stream, gmprt_fd fd) {
  gmprt_status status = gmprt_fd_duplicate(fd, &command->fds[stream]);
  if (status == GMPRT_OK)
    command->redirections[stream] = GMPRT_TO_FD;
  return status;
}

void gmprt_command_clear(gmprt_command *command) {
  for (int stream = 0; stream < 3; stream++)
    if (command->redirections[stream] == GMPRT_TO_FD)
      gmprt_fd_close(command->fds[stream]);
  free(command->arguments.bytes);
  free(command->environment.bytes);
  free(command->directory.bytes);
  *command = (gmprt_command){0};
}

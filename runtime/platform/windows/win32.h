/* win32.h: the system's headers, and what the files of this folder share. */
#ifndef GMPRT_PLATFORM_WINDOWS_WIN32_H
#define GMPRT_PLATFORM_WINDOWS_WIN32_H

#undef _WIN32_WINNT
#undef NTDDI_VERSION
#define _WIN32_WINNT 0x0A00
#define NTDDI_VERSION 0x0A000005 /* Windows 10 1803 */
#define WIN32_LEAN_AND_MEAN
#include <errno.h>
#include <windows.h>

#include "base/buffer.h"
#include "platform/poller.h"

/* Errors (error.c) */

/* Errno codes of our own, above those of the C library. */
enum { GMPRT_EHOSTDOWN = 200, GMPRT_EUNSAFE_FOR_CMD, GMPRT_EUNSAFE_PERMISSIONS };
enum { GMPRT_ECANNOT_LINK = 210, GMPRT_ECANNOT_SIGNAL };

/* The errno code for a Win32 or Winsock error. One that has no equal keeps its own message. */
int gmprt_win32_errno(DWORD error);

static inline gmprt_status gmprt_win32_status(DWORD error) {
  gmprt_status status = gmprt_system_status(gmprt_win32_errno(error));
  gmprt_assert(status != GMPRT_OK);
  return status;
}

/* The status of a call that has just returned `succeeded`. */
static inline gmprt_status gmprt_win32_result(bool succeeded) {
  return succeeded ? GMPRT_OK : gmprt_win32_status(GetLastError());
}

/* Text (text.c). The rest of gmp has UTF-8, and the system has UTF-16. */

/* Converts `size` bytes, or all up to and with a terminator if that is -1. The caller frees `*out`.
 * Bytes that are not UTF-8 give EILSEQ. */
gmprt_status gmprt_widen(const char *text, int size, wchar_t **out);

/* The same for a path, which may be of any length. */
gmprt_status gmprt_widen_path(const char *path, wchar_t **out);

/* The same for a program or its folder. The result is absolute, and one that is too long to be a
 * current folder gives ENAMETOOLONG. */
gmprt_status gmprt_widen_short_path(const char *path, wchar_t **out);

/* Adds `length` characters, and a terminator. */
gmprt_status gmprt_add_narrowed(gmprt_buffer *out, const wchar_t *text, size_t length);

/* Time (clock.c). The system's waits end only at a tick of its timer, which comes every 15.6 ms
 * unless a program changes that for everyone. A high-resolution timer does not depend on the tick.
 */

/* A wait that is shorter needs such a timer. */
#define GMPRT_PRECISE_WAIT (20 * GMPRT_MILLISECOND)

/* Returns NULL if the system refuses. The timer resets itself when it ends a wait. */
HANDLE gmprt_precise_timer_new(void);
void gmprt_precise_timer_set(HANDLE timer, gmprt_time delay);

/* The timeout for an ordinary wait. A long one ends early, in time for a precise one. */
DWORD gmprt_coarse_timeout(gmprt_time timeout);

/* Handles (handle.c). Each is a multiple of four, as is the address of a pipe. */

typedef enum gmprt_fd_kind { GMPRT_FD_SOCKET, GMPRT_FD_HANDLE, GMPRT_FD_PIPE } gmprt_fd_kind;

static inline gmprt_fd_kind gmprt_fd_kind_of(gmprt_fd fd) { return (gmprt_fd_kind)(fd & 3); }

static inline gmprt_fd gmprt_fd_of_handle(HANDLE handle) {
  return handle && handle != INVALID_HANDLE_VALUE ? (gmprt_fd)handle | GMPRT_FD_HANDLE
                                                  : GMPRT_NO_FD;
}

/* As on POSIX, others can read, write, rename and remove a file that we have open. */
#define GMPRT_SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)

/* Of any kind. For GMPRT_NO_FD it is NULL, which every call refuses. */
HANDLE gmprt_fd_handle(gmprt_fd fd);

/* For all but a socket. After the result is signaled, or `*timeout` has passed, gmprt_fd_check is
 * worth asking again. */
HANDLE gmprt_fd_begin_wait(gmprt_fd fd, DWORD *timeout);

/* Pipes to children (pipe.c). The poller can wait for our end. The child's is an ordinary one. */

gmprt_status gmprt_pipe_open(gmprt_direction direction, gmprt_fd *ours, HANDLE *theirs);
void gmprt_pipe_close(gmprt_fd fd);
HANDLE gmprt_pipe_handle(gmprt_fd fd);
bool gmprt_pipe_is_ready(gmprt_fd fd);
HANDLE gmprt_pipe_begin_wait(gmprt_fd fd);

/* Whether a read of any pipe would return at once: with bytes, the end, or an error. */
static inline bool gmprt_pipe_has_input(HANDLE pipe) {
  DWORD count;
  return !PeekNamedPipe(pipe, NULL, 0, NULL, &count, NULL) || count > 0;
}

/* Ctrl-C (signal.c, poller.c) */

/* From now on, each pollset is woken after the host has handled a console's event. */
void gmprt_console_watch(void);
void gmprt_wake_pollsets(void);

/* The exit code of a process that we end. Its low byte is what a shell shows for that signal. */
#define GMPRT_SIGNAL_EXIT_CODE(signal) (0xE0670080U + (unsigned)(signal))
enum { GMPRT_SIGHUP = 1, GMPRT_SIGINT = 2, GMPRT_SIGQUIT = 3, GMPRT_SIGTERM = 15 };

#endif

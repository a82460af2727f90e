/* handle.c: what any gmprt_fd can do, and whether one is ready.
 *
 * Sockets and our own pipes can be waited for. A console is signaled when it has any event. Nothing
 * announces input on another program's pipe without holding up every other call on it, so whoever
 * waits for one looks again every few milliseconds. Any other handle is always ready, as is any
 * but ours for writing.
 */
#include "platform/sockets/native.h"
#include "platform/thread.h"

enum { PIPE_LOOK_INTERVAL = 10 /* Milliseconds. */ };

HANDLE gmprt_fd_handle(gmprt_fd fd) {
  if (gmprt_fd_kind_of(fd) == GMPRT_FD_PIPE)
    return gmprt_pipe_handle(fd);
  return fd == GMPRT_NO_FD ? NULL : (HANDLE)(fd & ~(gmprt_fd)3);
}

int64_t gmprt_fd_number(gmprt_fd fd) {
  return fd == GMPRT_NO_FD ? -1 : (int64_t)(intptr_t)gmprt_fd_handle(fd);
}

gmprt_fd gmprt_fd_from_number(int64_t number) {
  int type, size = sizeof type;
  if (number <= 0 || number > INT32_MAX || number % 4 != 0)
    return GMPRT_NO_FD;
  gmprt_native_start_sockets();
  if (getsockopt((SOCKET)number, SOL_SOCKET, SO_TYPE, (char *)&type, &size) == 0)
    return (gmprt_fd)number;
  HANDLE handle = (HANDLE)(intptr_t)number;
  return GetFileType(handle) == FILE_TYPE_UNKNOWN ? GMPRT_NO_FD : gmprt_fd_of_handle(handle);
}

static gmprt_status duplicate_socket(SOCKET socket, gmprt_fd *out) {
  WSAPROTOCOL_INFOW info;
  *out = WSADuplicateSocketW(socket, GetCurrentProcessId(), &info) != 0
             ? GMPRT_NO_FD
             : (gmprt_fd)WSASocketW(FROM_PROTOCOL_INFO, FROM_PROTOCOL_INFO, FROM_PROTOCOL_INFO,
                                    &info, 0, WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT);
  return gmprt_win32_result(*out != GMPRT_NO_FD);
}

gmprt_status gmprt_fd_duplicate(gmprt_fd fd, gmprt_fd *out) {
  if (gmprt_fd_kind_of(fd) == GMPRT_FD_SOCKET)
    return duplicate_socket((SOCKET)fd, out);
  HANDLE self = GetCurrentProcess(), copy = NULL;
  bool is_made =
      DuplicateHandle(self, gmprt_fd_handle(fd), self, &copy, 0, FALSE, DUPLICATE_SAME_ACCESS);
  *out = gmprt_fd_of_handle(copy);
  return gmprt_win32_result(is_made);
}

void gmprt_fd_close(gmprt_fd fd) {
  if (gmprt_fd_kind_of(fd) == GMPRT_FD_SOCKET)
    closesocket((SOCKET)fd);
  else if (gmprt_fd_kind_of(fd) == GMPRT_FD_PIPE)
    gmprt_pipe_close(fd);
  else if (fd != GMPRT_NO_FD)
    CloseHandle(gmprt_fd_handle(fd));
}

/* Readiness */

/* Unlike WSAPoll, select reports a connect that has failed. */
static gmprt_status check_socket(SOCKET socket, gmprt_direction direction) {
  fd_set sets[2] = {0}, failed = {direction == GMPRT_WRITE, {socket}};
  sets[direction] = (fd_set){1, {socket}};
  int count = select(0, &sets[GMPRT_READ], &sets[GMPRT_WRITE], &failed, &(TIMEVAL){0});
  return count == 0 ? GMPRT_PENDING : gmprt_win32_result(count > 0);
}

static bool is_console(HANDLE handle) {
  DWORD count;
  return GetNumberOfConsoleInputEvents(handle, &count);
}

/* Drops the events that a read would drop, since they keep the console signaled. */
static bool has_typed_character(HANDLE console) {
  INPUT_RECORD event;
  DWORD count;
  while (PeekConsoleInputW(console, &event, 1, &count) && count > 0) {
    const KEY_EVENT_RECORD *key = &event.Event.KeyEvent;
    if (event.EventType == KEY_EVENT && key->bKeyDown && key->uChar.UnicodeChar != 0)
      return true;
    ReadConsoleInputW(console, &event, 1, &count);
  }
  return false;
}

static bool has_input(HANDLE handle) {
  if (GetFileType(handle) == FILE_TYPE_PIPE)
    return gmprt_pipe_has_input(handle);
  return !is_console(handle) || has_typed_character(handle);
}

gmprt_status gmprt_fd_check(gmprt_fd fd, gmprt_direction direction) {
  switch (gmprt_fd_kind_of(fd)) {
  case GMPRT_FD_SOCKET:
    return check_socket((SOCKET)fd, direction);
  case GMPRT_FD_PIPE:
    return gmprt_pipe_is_ready(fd) ? GMPRT_OK : GMPRT_PENDING;
  case GMPRT_FD_HANDLE:
    return direction == GMPRT_WRITE || has_input(gmprt_fd_handle(fd)) ? GMPRT_OK : GMPRT_PENDING;
  default:
    return GMPRT_EBADF;
  }
}

static HANDLE never_signaled; /* Constant once it is made. */

static void make_never_signaled(void) { never_signaled = CreateEventW(NULL, TRUE, FALSE, NULL); }

HANDLE gmprt_fd_begin_wait(gmprt_fd fd, DWORD *timeout) {
  static gmprt_once once = GMPRT_ONCE_INIT;
  *timeout = INFINITE;
  if (gmprt_fd_kind_of(fd) == GMPRT_FD_PIPE)
    return gmprt_pipe_begin_wait(fd);
  if (is_console(gmprt_fd_handle(fd)))
    return gmprt_fd_handle(fd);
  *timeout = PIPE_LOOK_INTERVAL;
  gmprt_call_once(&once, make_never_signaled);
  return never_signaled;
}

/* socket.c: the functions of sockets/native.h, on Winsock. */
#include "platform/sockets/native.h"
#include "platform/thread.h"

#include <mstcpip.h>
#include <mswsock.h>

enum { MOST_PIECES = 32 };

/* Never undone, as the module is never unloaded. If it fails, each later call says so. */
static void start(void) {
  WSADATA about;
  WSAStartup(MAKEWORD(2, 2), &about);
}

void gmprt_native_start_sockets(void) {
  static gmprt_once once = GMPRT_ONCE_INIT;
  gmprt_call_once(&once, start);
}

static bool control(SOCKET socket, DWORD code, void *input, DWORD size) {
  DWORD returned;
  return WSAIoctl(socket, code, input, size, NULL, 0, &returned, NULL, NULL) == 0;
}

gmprt_fd gmprt_open_socket(int family, int type) {
  gmprt_native_start_sockets();
  SOCKET socket =
      WSASocketW(family, type, 0, NULL, 0, WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT);
  if (socket == INVALID_SOCKET)
    return GMPRT_NO_FD;
  ioctlsocket(socket, FIONBIO, &(u_long){1});
  /* Or one datagram to a closed port would fail the next receive, whoever that is from. */
  if (type == SOCK_DGRAM)
    control(socket, SIO_UDP_CONNRESET, &(BOOL){FALSE}, sizeof(BOOL));
  return (gmprt_fd)socket;
}

/* It has the listener's modes. */
gmprt_fd gmprt_open_accepted(gmprt_fd listener, struct sockaddr *peer, socklen_t *size) {
  SOCKET socket = accept(gmprt_native_socket(listener), peer, size);
  if (socket != INVALID_SOCKET)
    SetHandleInformation((HANDLE)socket, HANDLE_FLAG_INHERIT, 0);
  return (gmprt_fd)socket;
}

bool gmprt_native_keep_alive(gmprt_fd fd, int seconds) {
  struct tcp_keepalive times = {1, (u_long)seconds * 1000, (u_long)seconds * 1000};
  return control(gmprt_native_socket(fd), SIO_KEEPALIVE_VALS, &times, sizeof times);
}

/* Windows always allows it. Its SO_REUSEADDR would let another program take the port over. */
bool gmprt_native_reuse_address(gmprt_fd fd) {
  (void)fd;
  return true;
}

bool gmprt_native_reuse_port(gmprt_fd fd) {
  (void)fd;
  WSASetLastError(ERROR_NOT_SUPPORTED);
  return false;
}

static int pending_error(SOCKET socket) {
  int error = 0, size = sizeof error;
  getsockopt(socket, SOL_SOCKET, SO_ERROR, (char *)&error, &size);
  return error;
}

/* After a failure, a further connect would begin again. So only a socket that has no port yet is
 * connected, and one that has is asked how that went. */
bool gmprt_native_connect(gmprt_fd fd, const struct sockaddr *address, socklen_t size) {
  SOCKET socket = gmprt_native_socket(fd);
  struct sockaddr_storage own;
  int error = 0;
  if (getsockname(socket, (struct sockaddr *)&own, &(int){sizeof own}) != 0)
    error = connect(socket, address, size) == 0 ? 0 : WSAGetLastError();
  else
    error = gmprt_fd_check(fd, GMPRT_WRITE) == GMPRT_PENDING ? WSAEALREADY : pending_error(socket);
  WSASetLastError(error == WSAEWOULDBLOCK ? WSAEINPROGRESS : error);
  return error == 0;
}

gmprt_status gmprt_socket_connect_failure(gmprt_fd fd) {
  int error = pending_error(gmprt_native_socket(fd));
  return error ? gmprt_win32_status((DWORD)error) : GMPRT_OK;
}

int64_t gmprt_native_send_pieces(gmprt_fd fd, const gmprt_piece *pieces, int count) {
  WSABUF buffers[MOST_PIECES];
  DWORD used = 0, sent;
  for (size_t room = GMPRT_LARGEST_TRANSFER; room > 0 && (int)used < count && used < MOST_PIECES;
       used++) {
    size_t size = pieces[used].size < room ? pieces[used].size : room;
    buffers[used] = (WSABUF){(ULONG)size, (char *)pieces[used].bytes};
    room -= size;
  }
  return WSASend(gmprt_native_socket(fd), buffers, used, &sent, 0, NULL, NULL) == 0 ? (int64_t)sent
                                                                                    : -1;
}

void gmprt_socket_never_block_writes(gmprt_fd fd) {
  gmprt_socket_set(fd, SOL_SOCKET, SO_SNDTIMEO, 1); /* A millisecond. */
}

/* Windows counts only what has left. More may be waiting behind a window that is closed. */
int gmprt_socket_unacknowledged(gmprt_fd fd) {
  TCP_INFO_v0 info;
  DWORD version = 0, returned;
  if (WSAIoctl(gmprt_native_socket(fd), SIO_TCP_INFO, &version, sizeof version, &info, sizeof info,
               &returned, NULL, NULL) != 0)
    return WSAGetLastError() == WSAEOPNOTSUPP ? -1 : 0; /* Wine does not have it. */
  return (int)info.BytesInFlight + (info.SndWnd == 0 ? 2 : 0);
}

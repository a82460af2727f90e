/* native.h: where Winsock and POSIX's sockets differ. The rest of this folder serves both.
 *
 * The system_sockets.h of posix/ or windows/ includes the system's headers, and defines:
 *
 *   gmprt_native_socket(fd)       What the system's calls take for a gmprt_fd.
 *   gmprt_socket_errno()          Why this thread's last such call failed, as an errno code.
 *   gmprt_native_start_sockets()  To be called before any that takes no socket.
 *   gmprt_native_getaddrinfo(host, hints, list), gmprt_native_freeaddrinfo(list)  For UTF-8 names.
 *   gmprt_native_find_host, GMPRT_ABSTRACT_SOCKETS, GMPRT_SOCKADDR_HAS_SIZE  See posix/native.h.
 *   GMPRT_LARGEST_TRANSFER        The most to ask one read or write for: a gmprt_transfer_size.
 *
 * The socket.c beside it defines the functions below, and the rest of platform/socket.h. Like the
 * system's own calls, those below say only whether they failed: with false, -1 or GMPRT_NO_FD.
 */
#ifndef GMPRT_PLATFORM_SOCKETS_NATIVE_H
#define GMPRT_PLATFORM_SOCKETS_NATIVE_H

#include <errno.h>

#include "platform/socket.h"
#include "system_sockets.h"

/* Neither socket blocks, or is inherited by other programs. */
gmprt_fd gmprt_open_socket(int family, int type);
gmprt_fd gmprt_open_accepted(gmprt_fd listener, struct sockaddr *peer, socklen_t *size);

static inline bool gmprt_socket_set(gmprt_fd fd, int level, int name, int value) {
  return setsockopt(gmprt_native_socket(fd), level, name, (const char *)&value, sizeof value) == 0;
}

/* Probes the peer after so much silence, and as often from then on. */
bool gmprt_native_keep_alive(gmprt_fd fd, int seconds);

/* Lets a bind succeed while closed connections linger on the address, or others listen there. */
bool gmprt_native_reuse_address(gmprt_fd fd);
bool gmprt_native_reuse_port(gmprt_fd fd);

/* As connect on POSIX, where a further call reports how the first went. */
bool gmprt_native_connect(gmprt_fd fd, const struct sockaddr *address, socklen_t size);

/* Returns how many bytes were sent. */
int64_t gmprt_native_send_pieces(gmprt_fd fd, const gmprt_piece *pieces, int count);

/* The status of a call that has moved `result` bytes, or has failed. */
static inline gmprt_status gmprt_transfer_status(int64_t result, size_t *count) {
  if (result < 0)
    return gmprt_attempt_status(gmprt_socket_errno());
  *count = (size_t)result;
  return GMPRT_OK;
}

#endif

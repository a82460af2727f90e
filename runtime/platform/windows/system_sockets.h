/* system_sockets.h: sockets/native.h on Winsock. */
#ifndef GMPRT_PLATFORM_SYSTEM_SOCKETS_H
#define GMPRT_PLATFORM_SYSTEM_SOCKETS_H

#include "platform/windows/win32.h"

#include <winsock2.h>

#include <afunix.h>
#include <ws2tcpip.h>

#define GMPRT_ABSTRACT_SOCKETS false
#define GMPRT_SOCKADDR_HAS_SIZE false

/* A socket with any room takes the whole of a write, so large ones would defeat back-pressure. */
typedef int gmprt_transfer_size;
#define GMPRT_LARGEST_TRANSFER (256 * 1024)

#define EHOSTDOWN GMPRT_EHOSTDOWN
#define EAI_SYSTEM WSASYSCALLFAILURE
#define MSG_NOSIGNAL 0
#define SHUT_WR SD_SEND

static inline SOCKET gmprt_native_socket(gmprt_fd fd) {
  return gmprt_fd_kind_of(fd) == GMPRT_FD_SOCKET ? (SOCKET)fd : INVALID_SOCKET;
}

static inline int gmprt_socket_errno(void) { return gmprt_win32_errno((DWORD)WSAGetLastError()); }

void gmprt_native_start_sockets(void);

/* The two forms of the list differ only in their canonical name, which we do not ask for. */
static inline int gmprt_native_getaddrinfo(const char *host, const struct addrinfo *hints,
                                           struct addrinfo **list) {
  wchar_t *wide;
  gmprt_status status = gmprt_widen(host, -1, &wide);
  if (status != GMPRT_OK)
    return status == GMPRT_NOMEM ? EAI_MEMORY : EAI_NONAME;
  int code = GetAddrInfoW(wide, NULL, (const ADDRINFOW *)hints, (ADDRINFOW **)list);
  free(wide);
  return code;
}

static inline void gmprt_native_freeaddrinfo(struct addrinfo *list) {
  FreeAddrInfoW((ADDRINFOW *)list);
}

/* These keep their result for each thread. */
static inline struct hostent *gmprt_native_find_host(const char *name, const struct in_addr *ip,
                                                     struct hostent *entry, char *scratch,
                                                     size_t size, int *error) {
  (void)entry, (void)scratch, (void)size;
  struct hostent *found =
      ip ? gethostbyaddr((const char *)ip, sizeof *ip, AF_INET) : gethostbyname(name);
  *error = WSAGetLastError();
  return found;
}

static inline bool inet_aton(const char *text, struct in_addr *ip) {
  return inet_pton(AF_INET, text, ip) == 1;
}

static inline const char *hstrerror(int error) {
  return error == TRY_AGAIN ? "Host name lookup failure" : "No address associated with name";
}

#endif

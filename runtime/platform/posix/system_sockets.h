/* system_sockets.h: sockets/native.h on POSIX. */
#ifndef GMPRT_PLATFORM_SYSTEM_SOCKETS_H
#define GMPRT_PLATFORM_SYSTEM_SOCKETS_H

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "platform/posix/native.h"

typedef size_t gmprt_transfer_size;
#define GMPRT_LARGEST_TRANSFER SIZE_MAX

#define gmprt_native_socket(fd) (fd)
#define gmprt_socket_errno() errno
#define gmprt_native_start_sockets() ((void)0)
#define gmprt_native_getaddrinfo(host, hints, list) getaddrinfo(host, NULL, hints, list)
#define gmprt_native_freeaddrinfo freeaddrinfo

#endif

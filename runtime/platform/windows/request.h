/* request.h: asking for one packet on a completion port when a descriptor is ready.
 *
 * Invariant: each request that has been started gives exactly one packet, even if it is canceled.
 * The packet's OVERLAPPED pointer is the request, which must last until then.
 */
#ifndef GMPRT_PLATFORM_WINDOWS_REQUEST_H
#define GMPRT_PLATFORM_WINDOWS_REQUEST_H

#include "base/list.h"
#include "platform/windows/win32.h"

#include <winternl.h>

/* What the socket driver takes and gives, for one socket. */
typedef struct gmprt_afd_poll {
  LARGE_INTEGER timeout;
  ULONG count, is_exclusive;
  HANDLE socket;
  ULONG events;
  NTSTATUS status;
} gmprt_afd_poll;

/* A port, and its handles to that driver. All start as NULL but the port. */
typedef struct gmprt_port {
  HANDLE port, drivers[2];
} gmprt_port;

typedef struct gmprt_request {
  IO_STATUS_BLOCK result;
  gmprt_afd_poll poll;
  gmprt_port *port;
  HANDLE wait;     /* For all but a socket: the wait that the system's pool makes for us. */
  gmprt_link link; /* Under request.c's lock; linked until that wait's packet is posted. */

  /* The pollset's. */
  gmprt_registration *registration; /* NULL once nobody wants the result. */
  unsigned directions;              /* A bit for each that is asked for; 0 if it is not started. */
} gmprt_request;

/* Calls for one port come one at a time. A request starts as zero, and may be started again for
 * the same descriptor once it has finished. */
gmprt_status gmprt_request_start(gmprt_request *request, gmprt_port *port, gmprt_fd fd,
                                 unsigned directions);
void gmprt_request_cancel(gmprt_request *request);

/* Called when its packet has come. */
void gmprt_request_finish(gmprt_request *request);

void gmprt_port_close(gmprt_port *port);

#endif

/* request.c: see request.h.
 *
 * Winsock's own select is a poll request to the socket driver, AFD. Made on a handle to that driver
 * which belongs to our port, the same request completes there, and leaves the socket as it is.
 */
#include "platform/windows/request.h"

#include "platform/sockets/native.h"
#include "platform/thread.h"

#include <mswsock.h>

#define IOCTL_AFD_POLL 0x00012024

enum {
  AFD_RECEIVE = 0x1,
  AFD_SEND = 0x4,
  AFD_DISCONNECT = 0x8,
  AFD_ABORT = 0x10,
  AFD_LOCAL_CLOSE = 0x20,
  AFD_ACCEPT = 0x80,
  AFD_CONNECT_FAIL = 0x100
};

static gmprt_status status_of(NTSTATUS status) {
  return NT_SUCCESS(status) ? GMPRT_OK : gmprt_win32_status(RtlNtStatusToDosError(status));
}

/* Sockets */

static gmprt_status open_driver(HANDLE port, HANDLE *out) {
  UNICODE_STRING name;
  RtlInitUnicodeString(&name, L"\\Device\\Afd\\gmp");
  OBJECT_ATTRIBUTES attributes = {.Length = sizeof attributes, .ObjectName = &name};
  IO_STATUS_BLOCK result;
  HANDLE driver;
  gmprt_status status = status_of(NtOpenFile(&driver, SYNCHRONIZE, &attributes, &result,
                                             FILE_SHARE_READ | FILE_SHARE_WRITE, 0));
  if (status != GMPRT_OK)
    return status;
  status = gmprt_win32_result(CreateIoCompletionPort(driver, port, 0, 0));
  if (status == GMPRT_OK)
    *out = driver;
  else
    CloseHandle(driver);
  return status;
}

/* The driver confuses two polls for one socket's different events, if they come by one handle. A
 * socket and its duplicate could cause that, so those that ask about writing have another. */
static HANDLE *driver_for(gmprt_port *port, unsigned directions) {
  return &port->drivers[directions >> GMPRT_WRITE];
}

/* The driver's own socket, beneath any that a layered provider has wrapped around it. */
static HANDLE base_socket(SOCKET socket) {
  DWORD returned;
  SOCKET base = socket;
  WSAIoctl(socket, SIO_BASE_HANDLE, NULL, 0, &base, sizeof base, &returned, NULL, NULL);
  return (HANDLE)base;
}

static gmprt_status start_poll(gmprt_request *request, SOCKET socket, unsigned directions) {
  HANDLE *driver = driver_for(request->port, directions);
  gmprt_status status = *driver ? GMPRT_OK : open_driver(request->port->port, driver);
  if (status != GMPRT_OK)
    return status;
  gmprt_afd_poll *poll = &request->poll;
  *poll = (gmprt_afd_poll){
      .timeout.QuadPart = INT64_MAX,
      .count = 1,
      .socket = poll->socket ? poll->socket : base_socket(socket),
      .events = AFD_ABORT | AFD_LOCAL_CLOSE | AFD_CONNECT_FAIL |
                (directions & 1 << GMPRT_READ ? AFD_RECEIVE | AFD_ACCEPT | AFD_DISCONNECT : 0) |
                (directions & 1 << GMPRT_WRITE ? AFD_SEND : 0)};
  return status_of(NtDeviceIoControlFile(*driver, NULL, NULL, request, &request->result,
                                         IOCTL_AFD_POLL, poll, sizeof *poll, poll, sizeof *poll));
}

/* Other handles */

static gmprt_thread_mutex waits_lock = GMPRT_THREAD_MUTEX_INIT; /* A leaf. */
static gmprt_link waits = {&waits, &waits}; /* The requests whose packets are yet to be posted. */

/* Wine may call this after the wait has been ended, so the request may have gone. If another has
 * its address, that one is reported early, which costs only a second wait. */
static void CALLBACK post(void *argument, BOOLEAN has_timed_out) {
  (void)has_timed_out;
  gmprt_thread_lock(&waits_lock);
  gmprt_list_each(link, &waits) {
    gmprt_request *request = gmprt_container_of(link, gmprt_request, link);
    if (request == argument) {
      gmprt_list_remove(link);
      PostQueuedCompletionStatus(request->port->port, 0, 0, (OVERLAPPED *)request);
      break;
    }
  }
  gmprt_thread_unlock(&waits_lock);
}

/* `post` does not run on the pool's waiting thread. Wine 8 can crash if such a wait is ended just
 * as it fires, which is common when a pipe closes. */
static gmprt_status start_wait(gmprt_request *request, gmprt_fd fd) {
  DWORD timeout;
  HANDLE signal = gmprt_fd_begin_wait(fd, &timeout);
  gmprt_thread_lock(&waits_lock);
  gmprt_status status = gmprt_win32_result(RegisterWaitForSingleObject(
      &request->wait, signal, post, request, timeout, WT_EXECUTEONLYONCE));
  if (status == GMPRT_OK)
    gmprt_list_append(&waits, &request->link);
  gmprt_thread_unlock(&waits_lock);
  return status;
}

/* Both kinds */

gmprt_status gmprt_request_start(gmprt_request *request, gmprt_port *port, gmprt_fd fd,
                                 unsigned directions) {
  request->port = port;
  gmprt_status status = gmprt_fd_kind_of(fd) == GMPRT_FD_SOCKET
                            ? start_poll(request, (SOCKET)fd, directions)
                            : start_wait(request, fd);
  request->directions = status == GMPRT_OK ? directions : 0;
  return status;
}

static void end_wait(gmprt_request *request) {
  if (request->wait)
    UnregisterWaitEx(request->wait, INVALID_HANDLE_VALUE);
  request->wait = NULL;
}

void gmprt_request_cancel(gmprt_request *request) {
  if (request->wait) {
    end_wait(request);
    post(request, FALSE);
  } else {
    CancelIoEx(*driver_for(request->port, request->directions), (OVERLAPPED *)&request->result);
  }
}

void gmprt_request_finish(gmprt_request *request) {
  end_wait(request);
  request->directions = 0;
}

void gmprt_port_close(gmprt_port *port) {
  HANDLE handles[] = {port->drivers[0], port->drivers[1], port->port};
  for (size_t i = 0; i < sizeof handles / sizeof *handles; i++)
    if (handles[i])
      CloseHandle(handles[i]);
}

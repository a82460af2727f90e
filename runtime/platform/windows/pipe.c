/* pipe.c: pipes to children, which behave as non-blocking ones do.
 *
 * Our end is overlapped, and has at most one operation in progress. For a reading end that is a
 * read of no bytes, which ends when input comes. For a writing end it is a write from our own copy
 * of the bytes, which counts as done at once; the pipe is full until it really is.
 *
 * Invariants:
 *   - One thread at a time reads or writes a pipe. Waits and the completion may run beside it.
 *   - A pipe is freed once it is closed and has no operation in progress.
 *   - The handle belongs to a completion port, or the end of a thread would cancel its operation.
 */
#include <stdio.h>

#include "platform/socket.h"
#include "platform/thread.h"
#include "platform/windows/win32.h"

#define EXIT_TIMEOUT (5 * GMPRT_SECOND) /* For children to take what has been written to them. */

/* Wine ends a thread whose write of 64 KiB is interrupted on its way to Wine's server. */
enum { CAPACITY = 64 * 1024, LARGEST_WRITE = CAPACITY / 2 };

typedef struct pipe_end {
  OVERLAPPED operation;    /* First, so that a completion leads to the pipe. */
  HANDLE handle;           /* Constant while it is open, as are the next three. */
  HANDLE idle;             /* An event that is set while no operation is in progress. */
  HANDLE has_read;         /* For a reading end: an event for its real reads. */
  char *output;            /* For a writing end. */
  bool is_busy, is_closed; /* mutex, as is the next. */
  DWORD error;             /* That a write has met. */
} pipe_end;

static gmprt_thread_mutex mutex = GMPRT_THREAD_MUTEX_INIT;
static gmprt_thread_cond write_ended = GMPRT_THREAD_COND_INIT;
static size_t writes_in_progress; /* mutex */

static pipe_end *pipe_of(gmprt_fd fd) { return (pipe_end *)(fd - GMPRT_FD_PIPE); }

HANDLE gmprt_pipe_handle(gmprt_fd fd) { return pipe_of(fd)->handle; }

static void destroy(pipe_end *self) {
  HANDLE handles[] = {self->handle, self->idle, self->has_read};
  for (size_t i = 0; i < sizeof handles / sizeof *handles; i++)
    if (handles[i] && handles[i] != INVALID_HANDLE_VALUE)
      CloseHandle(handles[i]);
  free(self->output);
  free(self);
}

/* Operations */

/* Returns false if there is one already. */
static bool begin_operation(pipe_end *self) {
  gmprt_thread_lock(&mutex);
  bool was_idle = !self->is_busy;
  if (was_idle) {
    ResetEvent(self->idle);
    self->is_busy = true;
    writes_in_progress += self->output != NULL;
  }
  gmprt_thread_unlock(&mutex);
  return was_idle;
}

/* Returns whether the pipe has been closed meanwhile, which takes an operation that was pending. */
static bool end_operation(pipe_end *self, DWORD error) {
  gmprt_thread_lock(&mutex);
  self->is_busy = false;
  self->error = self->output ? error : 0;
  SetEvent(self->idle);
  if (self->output && --writes_in_progress == 0)
    gmprt_thread_broadcast(&write_ended);
  bool is_closed = self->is_closed;
  gmprt_thread_unlock(&mutex);
  return is_closed;
}

static void CALLBACK on_completion(DWORD error, DWORD count, OVERLAPPED *operation) {
  (void)count;
  pipe_end *self = (pipe_end *)operation;
  if (end_operation(self, error ? ERROR_BROKEN_PIPE : 0))
    destroy(self);
}

/* One that succeeds or fails at once has no completion. */
static DWORD end_unless_pending(pipe_end *self, bool has_succeeded) {
  DWORD error = has_succeeded ? 0 : GetLastError();
  if (error == ERROR_IO_PENDING)
    return 0;
  end_operation(self, error);
  return error;
}

static void wait_at_exit(void) {
  gmprt_time deadline = gmprt_clock() + EXIT_TIMEOUT;
  gmprt_thread_lock(&mutex);
  while (writes_in_progress > 0 && gmprt_thread_wait(&write_ended, &mutex, deadline))
    continue;
  gmprt_thread_unlock(&mutex);
}

static void watch_exit(void) { gmprt_at_exit(wait_at_exit); }

/* Opening and closing */

/* Only a named pipe can be overlapped. It takes one client, and nobody can guess its name. */
static gmprt_status connect_ends(pipe_end *self, gmprt_direction direction, HANDLE *theirs) {
  char name[64];
  unsigned long long random[2];
  gmprt_status status = gmprt_entropy(random, sizeof random);
  if (status != GMPRT_OK)
    return status;
  (void)snprintf(name, sizeof name, "\\\\.\\pipe\\gmp-%llx-%llx", random[0], random[1]);
  bool reads = direction == GMPRT_READ;
  DWORD mode = (reads ? PIPE_ACCESS_INBOUND : PIPE_ACCESS_OUTBOUND) | FILE_FLAG_OVERLAPPED |
               FILE_FLAG_FIRST_PIPE_INSTANCE;
  self->handle =
      CreateNamedPipeA(name, mode, PIPE_REJECT_REMOTE_CLIENTS, 1, CAPACITY, CAPACITY, 0, NULL);
  if (self->handle == INVALID_HANDLE_VALUE ||
      !BindIoCompletionCallback(self->handle, on_completion, 0) ||
      !SetFileCompletionNotificationModes(self->handle, FILE_SKIP_COMPLETION_PORT_ON_SUCCESS))
    return gmprt_win32_result(false);
  DWORD access =
      reads ? GENERIC_WRITE | FILE_READ_ATTRIBUTES : GENERIC_READ | FILE_WRITE_ATTRIBUTES;
  *theirs = CreateFileA(name, access, 0, NULL, OPEN_EXISTING, 0, NULL);
  return gmprt_win32_result(*theirs != INVALID_HANDLE_VALUE);
}

gmprt_status gmprt_pipe_open(gmprt_direction direction, gmprt_fd *ours, HANDLE *theirs) {
  static gmprt_once once = GMPRT_ONCE_INIT;
  gmprt_call_once(&once, watch_exit);
  pipe_end *self = calloc(1, sizeof *self);
  if (!self)
    return GMPRT_NOMEM;
  self->idle = CreateEventW(NULL, TRUE, TRUE, NULL);
  if (direction == GMPRT_READ)
    self->has_read = CreateEventW(NULL, TRUE, FALSE, NULL);
  else
    self->output = malloc(LARGEST_WRITE);
  gmprt_status status = self->idle && (self->has_read || self->output)
                            ? connect_ends(self, direction, theirs)
                            : GMPRT_NOMEM;
  if (status == GMPRT_OK)
    *ours = (gmprt_fd)self + GMPRT_FD_PIPE;
  else
    destroy(self);
  return status;
}

/* A write goes on, as its bytes have been counted. A reading end's handle closes now, and not when
 * its read completes, so that the child's next write fails. */
void gmprt_pipe_close(gmprt_fd fd) {
  pipe_end *self = pipe_of(fd);
  gmprt_thread_lock(&mutex);
  bool is_busy = self->is_busy;
  self->is_closed = true;
  if (is_busy && !self->output) {
    CancelIoEx(self->handle, &self->operation);
    CloseHandle(self->handle);
    self->handle = NULL;
  }
  gmprt_thread_unlock(&mutex);
  if (!is_busy)
    destroy(self);
}

/* Waiting */

bool gmprt_pipe_is_ready(gmprt_fd fd) {
  pipe_end *self = pipe_of(fd);
  return self->output ? WaitForSingleObject(self->idle, 0) == WAIT_OBJECT_0
                      : gmprt_pipe_has_input(self->handle);
}

HANDLE gmprt_pipe_begin_wait(gmprt_fd fd) {
  pipe_end *self = pipe_of(fd);
  if (!self->output && begin_operation(self))
    end_unless_pending(self, ReadFile(self->handle, &(char){0}, 0, NULL, &self->operation));
  return self->idle;
}

/* Reading and writing */

/* It asks only for bytes that are there. The event's low bit keeps the read from the port. */
gmprt_status gmprt_pipe_read(gmprt_fd fd, void *buffer, size_t size, size_t *count) {
  pipe_end *self = pipe_of(fd);
  OVERLAPPED read = {.hEvent = (HANDLE)((uintptr_t)self->has_read | 1)};
  DWORD available, got;
  if (self->output)
    return GMPRT_EBADF;
  if (!PeekNamedPipe(self->handle, NULL, 0, NULL, &available, NULL))
    return GetLastError() == ERROR_BROKEN_PIPE ? GMPRT_EOF : gmprt_win32_result(false);
  if (available == 0)
    return GMPRT_PENDING;
  bool has_begun =
      ReadFile(self->handle, buffer, size < available ? (DWORD)size : available, NULL, &read) ||
      GetLastError() == ERROR_IO_PENDING;
  if (!has_begun || !GetOverlappedResult(self->handle, &read, &got, TRUE))
    return gmprt_win32_result(false);
  *count = got;
  return got > 0 ? GMPRT_OK : GMPRT_PENDING;
}

gmprt_status gmprt_pipe_write(gmprt_fd fd, const gmprt_piece *pieces, int piece_count,
                              size_t *count) {
  pipe_end *self = pipe_of(fd);
  if (!self->output)
    return GMPRT_EBADF;
  if (!begin_operation(self))
    return GMPRT_PENDING;
  DWORD error = self->error;
  size_t size = 0;
  for (int i = 0; i < piece_count && size < LARGEST_WRITE; i++) {
    size_t taken = pieces[i].size < LARGEST_WRITE - size ? pieces[i].size : LARGEST_WRITE - size;
    memcpy(self->output + size, pieces[i].bytes, taken);
    size += taken;
  }
  if (error)
    end_operation(self, error);
  else
    error = end_unless_pending(
        self, WriteFile(self->handle, self->output, (DWORD)size, NULL, &self->operation));
  *count = error ? 0 : size;
  return error ? gmprt_win32_status(error) : GMPRT_OK;
}

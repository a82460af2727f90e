/* file.c: opening files, and file_calls.h, on Windows. */
#include <fcntl.h>
#include <io.h>

#include "platform/file_calls.h"
#include "platform/windows/file_access.h"

#define LARGEST_TRANSFER ((size_t)1 << 30)

enum { LARGEST_STREAM_WRITE = 4096 };

/* Opening */

static gmprt_file *new_file(HANDLE handle, int flags, bool is_standard) {
  gmprt_file *file = malloc(sizeof *file);
  if (!file)
    return NULL;
  DWORD type = GetFileType(handle);
  LARGE_INTEGER size = {0};
  if (type == FILE_TYPE_DISK)
    GetFileSizeEx(handle, &size);
  *file = (gmprt_file){
      .references = 1,
      .fd = gmprt_fd_of_handle(handle),
      .flags = flags,
      .is_standard = is_standard,
      .is_stream = type == FILE_TYPE_PIPE || type == FILE_TYPE_CHAR,
      .size_at_open = (size_t)size.QuadPart,
      .largest_write = LARGEST_STREAM_WRITE,
  };
  return file;
}

/* The C runtime's handle, which is the one that `io` and `print` use. It is -2 without a console.
 */
gmprt_file *gmprt_file_standard(int stream) {
  intptr_t handle = _get_osfhandle(stream);
  return new_file(handle < 0 ? NULL : (HANDLE)handle,
                  stream == GMPRT_STDIN ? GMPRT_FILE_READ : GMPRT_FILE_WRITE, true);
}

/* Without the right to write anywhere, each write goes to the end. */
static DWORD access_for(int flags) {
  DWORD writing =
      flags & GMPRT_FILE_APPEND ? FILE_GENERIC_WRITE & ~FILE_WRITE_DATA : FILE_GENERIC_WRITE;
  return (flags & GMPRT_FILE_READ ? FILE_GENERIC_READ : FILE_READ_ATTRIBUTES) |
         (flags & GMPRT_FILE_WRITE ? writing : 0);
}

/* CREATE_ALWAYS would refuse a hidden file, so a file is emptied after it is opened. */
static DWORD disposition_for(int flags) {
  return flags & GMPRT_FILE_EXCLUSIVE ? CREATE_NEW
         : flags & GMPRT_FILE_CREATE  ? OPEN_ALWAYS
                                      : OPEN_EXISTING;
}

static gmprt_status open_failure(const wchar_t *path) {
  DWORD error = GetLastError(), attributes = GetFileAttributesW(path);
  bool is_folder = attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY;
  return error == ERROR_ACCESS_DENIED && is_folder ? gmprt_system_status(EISDIR)
                                                   : gmprt_win32_status(error);
}

/* A new file gets `security`, which may be NULL. Sets `*existed`. */
static gmprt_status open_path(const char *path, int flags, SECURITY_DESCRIPTOR *security,
                              bool *existed, gmprt_file **out) {
  wchar_t *wide;
  gmprt_status status = gmprt_widen_path(path, &wide);
  if (status != GMPRT_OK)
    return status;
  HANDLE handle = CreateFileW(wide, access_for(flags), GMPRT_SHARE_ALL,
                              &(SECURITY_ATTRIBUTES){sizeof(SECURITY_ATTRIBUTES), security},
                              disposition_for(flags), FILE_ATTRIBUTE_NORMAL, NULL);
  *existed = GetLastError() == ERROR_ALREADY_EXISTS;
  if (handle == INVALID_HANDLE_VALUE) {
    status = open_failure(wide);
  } else if (!(*out = new_file(handle, flags, false))) {
    CloseHandle(handle);
    status = GMPRT_NOMEM;
  }
  free(wide);
  return status;
}

static gmprt_status empty(gmprt_file *file) {
  file->size_at_open = 0;
  return gmprt_win32_result(file->is_stream || SetEndOfFile(gmprt_fd_handle(file->fd)));
}

gmprt_status gmprt_file_open(const char *path, int flags, gmprt_file **out) {
  bool existed;
  gmprt_status status = open_path(path, flags, NULL, &existed, out);
  if (status == GMPRT_OK && existed && flags & GMPRT_FILE_TRUNCATE &&
      (status = empty(*out)) != GMPRT_OK)
    gmprt_file_release(out);
  return status;
}

gmprt_status gmprt_file_open_copy(const char *path, gmprt_fd source, gmprt_file **out) {
  gmprt_access access;
  gmprt_status status = gmprt_access_for_copy(gmprt_fd_handle(source), &access);
  bool existed;
  if (status == GMPRT_OK)
    status = open_path(path, GMPRT_FILE_WRITE | GMPRT_FILE_CREATE,
                       access.list ? &access.descriptor : NULL, &existed, out);
  if (status == GMPRT_OK && existed && !(*out)->is_stream) {
    status = gmprt_access_restrict(gmprt_fd_handle((*out)->fd), &access);
    if (status != GMPRT_OK || (status = empty(*out)) != GMPRT_OK)
      gmprt_file_release(out);
  }
  gmprt_access_clear(&access);
  return status;
}

/* One call each */

gmprt_status gmprt_native_close(gmprt_fd fd) {
  return gmprt_win32_result(CloseHandle(gmprt_fd_handle(fd)));
}

/* The stream gets a duplicate, since a failure half way closes it. */
FILE *gmprt_native_open_output(gmprt_fd fd) {
  gmprt_fd copy;
  errno = EMFILE;
  if (gmprt_fd_duplicate(fd, &copy) != GMPRT_OK)
    return NULL;
  int number =
      _open_osfhandle((intptr_t)gmprt_fd_handle(copy), _O_WRONLY | _O_BINARY | _O_NOINHERIT);
  FILE *stream = number < 0 ? NULL : _fdopen(number, "wb");
  if (number < 0)
    gmprt_fd_close(copy);
  else if (!stream)
    _close(number);
  errno = EMFILE;
  return stream;
}

gmprt_status gmprt_native_close_output(gmprt_file *file) {
  gmprt_status status = fclose(file->output) == 0 ? GMPRT_OK : gmprt_last_error();
  gmprt_fd_close(file->fd);
  return status;
}

gmprt_status gmprt_native_sync_file(gmprt_fd fd) {
  return gmprt_win32_result(FlushFileBuffers(gmprt_fd_handle(fd)));
}

static DWORD bounded(size_t size) {
  return (DWORD)(size < LARGEST_TRANSFER ? size : LARGEST_TRANSFER);
}

/* A pipe gives no bytes for a write of none, and a console for Ctrl-C. Neither is the end. */
gmprt_status gmprt_native_read(gmprt_fd fd, char *bytes, size_t size, size_t *count) {
  HANDLE handle = gmprt_fd_handle(fd);
  DWORD got;
  SetLastError(0);
  bool has_read = ReadFile(handle, bytes, bounded(size), &got, NULL);
  DWORD error = GetLastError();
  if (error == ERROR_OPERATION_ABORTED)
    return GMPRT_PENDING;
  if (!has_read && error != ERROR_MORE_DATA) /* The rest of a pipe's message comes next time. */
    return error == ERROR_BROKEN_PIPE ? GMPRT_EOF : gmprt_win32_status(error);
  *count = got;
  return got > 0 ? GMPRT_OK : GetFileType(handle) == FILE_TYPE_PIPE ? GMPRT_PENDING : GMPRT_EOF;
}

gmprt_status gmprt_native_write(const gmprt_file *file, const char *bytes, size_t size,
                                size_t *count) {
  DWORD written = 0;
  bool has_written = WriteFile(gmprt_fd_handle(file->fd), bytes, bounded(size), &written, NULL);
  *count = written;
  return gmprt_win32_result(has_written);
}

/* The three origins have the same numbers as in ISO C's library here. */
gmprt_status gmprt_native_seek(gmprt_fd fd, int origin, int64_t *offset) {
  LARGE_INTEGER position = {.QuadPart = *offset};
  if (GetFileType(gmprt_fd_handle(fd)) == FILE_TYPE_PIPE)
    return gmprt_system_status(ESPIPE);
  if (!SetFilePointerEx(gmprt_fd_handle(fd), position, &position, (DWORD)origin))
    return gmprt_win32_result(false);
  *offset = position.QuadPart;
  return GMPRT_OK;
}

/* Streams of stdio */

gmprt_status gmprt_stream_create(const char *path, FILE **out) {
  gmprt_file *file;
  gmprt_status status =
      gmprt_file_open(path, GMPRT_FILE_WRITE | GMPRT_FILE_CREATE | GMPRT_FILE_TRUNCATE, &file);
  if (status != GMPRT_OK)
    return status;
  *out = gmprt_native_open_output(file->fd);
  status = *out ? GMPRT_OK : gmprt_last_error();
  gmprt_file_release(&file);
  return status;
}

gmprt_fd gmprt_stream_fd(FILE *stream) {
  intptr_t handle = _fileno(stream) < 0 ? -1 : _get_osfhandle(_fileno(stream));
  return handle < 0 ? GMPRT_NO_FD : gmprt_fd_of_handle((HANDLE)handle);
}

/* error.c: Win32's and Winsock's errors as errno codes, and the words for those.
 *
 * Scripts compare messages, so they are the ones that POSIX systems give. The C runtimes of Windows
 * have others for the network's codes, or none.
 */
#include <stdio.h>

#include "platform/windows/win32.h"

/* A code with no equal is kept, with this added. gmprt_errno has room for this many. */
enum { KEPT = 256, MOST_KEPT = -GMPRT_SYSTEM / 2 - KEPT };

static const struct {
  DWORD native;
  int error;
  const char *message; /* Or NULL for strerror's. */
} errors[] = {
    {ERROR_FILE_NOT_FOUND, ENOENT},
    {ERROR_PATH_NOT_FOUND, ENOENT},
    {ERROR_INVALID_DRIVE, ENOENT},
    {ERROR_BAD_PATHNAME, ENOENT},
    {ERROR_DELETE_PENDING, ENOENT},
    {ERROR_DIRECTORY, ENOTDIR},
    {ERROR_DIR_NOT_EMPTY, ENOTEMPTY},
    {ERROR_FILE_EXISTS, EEXIST},
    {ERROR_ALREADY_EXISTS, EEXIST},
    {ERROR_ACCESS_DENIED, EACCES},
    {WSAEACCES, EACCES},
    {ERROR_WRITE_PROTECT, EROFS},
    {ERROR_NOT_SAME_DEVICE, EXDEV, "Invalid cross-device link"},
    {ERROR_FILENAME_EXCED_RANGE, ENAMETOOLONG, "File name too long"},
    {ERROR_CANT_RESOLVE_FILENAME, ELOOP, "Too many levels of symbolic links"},
    {ERROR_NO_UNICODE_TRANSLATION, EILSEQ, "Invalid UTF-8"},
    {ERROR_DISK_FULL, ENOSPC},
    {ERROR_HANDLE_DISK_FULL, ENOSPC},
    {ERROR_BAD_EXE_FORMAT, ENOEXEC},
    {ERROR_EXE_MACHINE_TYPE_MISMATCH, ENOEXEC},
    {ERROR_INVALID_HANDLE, EBADF},
    {WSAEBADF, EBADF},
    {ERROR_INVALID_PARAMETER, EINVAL},
    {ERROR_NEGATIVE_SEEK, EINVAL},
    {ERROR_NOT_A_REPARSE_POINT, EINVAL},
    {WSAEINVAL, EINVAL},
    {ERROR_NOT_ENOUGH_MEMORY, ENOMEM, "Cannot allocate memory"},
    {ERROR_OUTOFMEMORY, ENOMEM},
    {ERROR_COMMITMENT_LIMIT, ENOMEM},
    {ERROR_NO_SYSTEM_RESOURCES, ENOMEM},
    {ERROR_TOO_MANY_OPEN_FILES, EMFILE},
    {WSAEMFILE, EMFILE},
    {ERROR_BROKEN_PIPE, EPIPE},
    {ERROR_NO_DATA, EPIPE},
    {ERROR_PIPE_NOT_CONNECTED, EPIPE},
    {WSAESHUTDOWN, EPIPE},
    {ERROR_OPERATION_ABORTED, ECANCELED, "Operation canceled"},
    {ERROR_NOT_SUPPORTED, ENOTSUP, "Not supported on Windows"},
    {WSAEINTR, EINTR},
    {WSAEWOULDBLOCK, EAGAIN},
    {WSAEINPROGRESS, EINPROGRESS, "Operation now in progress"},
    {WSAEALREADY, EALREADY, "Operation already in progress"},
    {WSAENOTSOCK, ENOTSOCK, "Socket operation on non-socket"},
    {WSAEMSGSIZE, EMSGSIZE, "Message too long"},
    {WSAENOPROTOOPT, ENOPROTOOPT, "Protocol not available"},
    {WSAEOPNOTSUPP, EOPNOTSUPP, "Operation not supported"},
    {WSAEAFNOSUPPORT, EAFNOSUPPORT, "Address family not supported by protocol"},
    {WSAEADDRINUSE, EADDRINUSE, "Address already in use"},
    {WSAEADDRNOTAVAIL, EADDRNOTAVAIL, "Cannot assign requested address"},
    {WSAENETDOWN, ENETDOWN, "Network is down"},
    {WSAENETUNREACH, ENETUNREACH, "Network is unreachable"},
    {WSAECONNRESET, ECONNRESET, "Connection reset by peer"},
    {WSAECONNABORTED, ECONNRESET}, /* For a peer that answered a write with a reset. */
    {WSAENETRESET, ETIMEDOUT},     /* For one that did not answer the keep-alive probes. */
    {WSAETIMEDOUT, ETIMEDOUT, "Connection timed out"},
    {WSAENOBUFS, ENOBUFS, "No buffer space available"},
    {WSAEISCONN, EISCONN, "Transport endpoint is already connected"},
    {WSAENOTCONN, ENOTCONN, "Transport endpoint is not connected"},
    {WSAECONNREFUSED, ECONNREFUSED, "Connection refused"},
    {WSAEHOSTDOWN, GMPRT_EHOSTDOWN, "Host is down"},
    {WSAEHOSTUNREACH, EHOSTUNREACH, "No route to host"},
    {0, GMPRT_EUNSAFE_FOR_CMD,
     "cmd.exe would not take an argument as text: it has one of \"%! or a line break"},
    {0, GMPRT_EUNSAFE_PERMISSIONS,
     "Not supported on Windows: all may read, and only a file can be read-only"},
    {0, GMPRT_ECANNOT_LINK,
     "Cannot make a symbolic link: that needs NTFS, and Developer Mode or an administrator"},
    {0, GMPRT_ECANNOT_SIGNAL,
     "Not supported on Windows: send KILL or TERM, or QUIT to a group on our console"},
};

enum { ERROR_COUNT = sizeof errors / sizeof *errors };

int gmprt_win32_errno(DWORD error) {
  for (int i = 0; error != 0 && i < ERROR_COUNT; i++)
    if (errors[i].native == error)
      return errors[i].error;
  return error != 0 && error < MOST_KEPT ? KEPT + (int)error : EIO;
}

/* In English if the system has it. The result lasts until this thread's next call. */
static const char *native_message(DWORD error) {
  static _Thread_local char message[256];
  DWORD flags =
      FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  DWORD length = FormatMessageA(flags, NULL, error, MAKELANGID(LANG_ENGLISH, SUBLANG_ENGLISH_US),
                                message, sizeof message, NULL);
  while (length > 0 && strchr(". ", message[length - 1]))
    message[--length] = '\0';
  if (length == 0)
    (void)snprintf(message, sizeof message, "Windows error %lu", error);
  return message;
}

const char *gmprt_system_message(gmprt_status status) {
  int error = gmprt_errno(status);
  for (int i = 0; i < ERROR_COUNT; i++)
    if (errors[i].error == error && errors[i].message)
      return errors[i].message;
  return error > KEPT ? native_message((DWORD)(error - KEPT)) : strerror(error);
}

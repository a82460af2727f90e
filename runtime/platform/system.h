/* system.h: the two things that differ between systems in every call: handles and errors.
 *
 * Invariants:
 *   - Outside platform/, a gmprt_fd is only stored, compared and passed on. It need not be an int.
 *   - A function of platform/ that can fail returns a gmprt_status, and leaves nothing in errno. A
 *     system's own error travels inside the status, where gmprt_errno and gmprt_strerror find it.
 *   - That error is always one of the C library's errno codes. A system that has other codes
 *     translates them.
 */
#ifndef GMPRT_PLATFORM_SYSTEM_H
#define GMPRT_PLATFORM_SYSTEM_H

#include "base/base.h"
#include "system_types.h"

/* A gmprt_fd is an open socket, pipe or file. */
#define GMPRT_NO_FD ((gmprt_fd)-1)

/* A handle as the integer that scripts and other libraries know it by, and back. Any number is
 * safe: one that names nothing gives a handle on which every call fails. */
int64_t gmprt_fd_number(gmprt_fd fd);
gmprt_fd gmprt_fd_from_number(int64_t number);

/* Makes another handle to the same thing, which other programs do not inherit. */
gmprt_status gmprt_fd_duplicate(gmprt_fd fd, gmprt_fd *out);

void gmprt_fd_close(gmprt_fd fd);

/* The status for an errno code: the inverse of gmprt_errno. */
static inline gmprt_status gmprt_system_status(int error) {
  return (gmprt_status)(GMPRT_SYSTEM + error);
}

/* The status for the error that this thread's last call of the C library reported. */
gmprt_status gmprt_last_error(void);

/* The system's words for the error that `status` carries. */
const char *gmprt_system_message(gmprt_status status);

/* The system errors that portable code tests for, or reports itself. */
extern const gmprt_status GMPRT_EAGAIN, GMPRT_EBADF, GMPRT_ECANCELED, GMPRT_EEXIST, GMPRT_EIO,
    GMPRT_ENOENT, GMPRT_ENOMEM, GMPRT_ENOTDIR, GMPRT_ENOTSOCK, GMPRT_EPIPE;

/* Whether `status` says that descriptors or the kernel's memory have run out, which may pass. */
bool gmprt_is_shortage(gmprt_status status);

/* The result of a call that must not block, if it got somewhere or was interrupted, and should be
 * made again at once. One that would block returns GMPRT_PENDING. */
#define GMPRT_AGAIN ((gmprt_status)2)

/* What such a call returns for an errno code: PENDING, AGAIN or the error's status. */
gmprt_status gmprt_attempt_status(int error);

#endif

/* system.h: the two things that differ between systems in every call: handles and errors.
 *
 * Invariants:
 *   - Outside platform/, a gmprt_fd is only stored, compared and passed on. It need not be an int.
 *   - A function of platform/ that can fail returns a gmprt_status, and leaves nothing in errno. A
 *     system's own error travels inside the status, where gmprt_errno and gmprt_strerror find it.
 */
#ifndef GMPRT_PLATFORM_SYSTEM_H
#define GMPRT_PLATFORM_SYSTEM_H

#include "base/base.h"

/* An open socket, pipe or file. */
typedef int gmprt_fd;
#define GMPRT_NO_FD (-1)

#endif

/* open.h: making descriptors that other programs do not inherit. The build picks open_atomic.c or,
 * where the system cannot do that in one call, open_fcntl.c. Results are as the system's own. */
#ifndef GMPRT_PLATFORM_POSIX_OPEN_H
#define GMPRT_PLATFORM_POSIX_OPEN_H

#include "platform/sockets/native.h" /* It declares the two for sockets. */

int gmprt_open_pipe(int ends[2], bool never_blocks);

#endif

/* bytes_in_use.h: the bytes that malloc has given out. Only glibc's own allocator tells, from 2.33;
 * with any other, such as a sanitizer's, they read as 0. */
#ifndef TESTS_BYTES_IN_USE_H
#define TESTS_BYTES_IN_USE_H

#include <stdlib.h>

#if defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 233
#include <malloc.h>
static inline long count_bytes_in_use(void) { return (long)mallinfo2().uordblks; }
#else
static inline long count_bytes_in_use(void) { return 0; }
#endif

#endif

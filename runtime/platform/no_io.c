/* no_io.c: what a build with GMP_IO off has in place of snapshot.c. */
#include "platform/memory.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

bool gmprt_copy_racy(void *to, const void *from, size_t size) { return false; }

bool gmprt_run_in_snapshot(gmprt_lock *lock, void (*look)(void *context), void *context) {
  return false;
}

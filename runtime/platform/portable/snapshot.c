/* snapshot.c: memory.h's copies, with no more than POSIX. */
#include <unistd.h>

#include "platform/memory.h"
#include "platform/posix/open.h"

#ifdef GMPRT_TSAN /* The race is intended. */
void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);
#else
#define AnnotateIgnoreReadsBegin(file, line) ((void)0)
#define AnnotateIgnoreReadsEnd(file, line) ((void)0)
#endif

/* The kernel copies the bytes into a pipe, so a bad address is an error and not a fault. */
bool gmprt_copy_racy(void *to, const void *from, size_t size) {
  int ends[2];
  if (gmprt_open_pipe(ends, true) != 0)
    return false;
  size_t done = 0;
  while (done < size) {
    AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
    ssize_t count = write(ends[1], (const char *)from + done, size - done);
    AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
    if (count <= 0 || read(ends[0], (char *)to + done, (size_t)count) != count)
      break;
    done += (size_t)count;
  }
  close(ends[0]);
  close(ends[1]);
  return done == size;
}

/* fork would run the host's handlers, and send it SIGCHLD. */
bool gmprt_run_in_snapshot(gmprt_lock *lock, void (*look)(void *context), void *context) {
  (void)lock, (void)look, (void)context;
  return false;
}

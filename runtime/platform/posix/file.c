/* file.c: platform/file.h on POSIX. */
#include "platform/file.h"

void gmprt_stream_lock(FILE *stream) { flockfile(stream); }
void gmprt_stream_unlock(FILE *stream) { funlockfile(stream); }

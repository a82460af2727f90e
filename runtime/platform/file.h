/* file.h: files and directories. */
#ifndef GMPRT_PLATFORM_FILE_H
#define GMPRT_PLATFORM_FILE_H

#include <stdio.h>

#include "platform/system.h"

/* Keeps other threads' output off a stdio stream, so that several writes stay together. */
void gmprt_stream_lock(FILE *stream);
void gmprt_stream_unlock(FILE *stream);

#endif

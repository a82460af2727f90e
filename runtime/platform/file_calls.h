/* file_calls.h: the calls from which file.c builds an open file. Each system's file.c has them. */
#ifndef GMPRT_PLATFORM_FILE_CALLS_H
#define GMPRT_PLATFORM_FILE_CALLS_H

#include "platform/file.h"

gmprt_status gmprt_native_close(gmprt_fd fd);

/* A stream of stdio that writes to `fd`, or NULL with errno set. The second closes both. */
FILE *gmprt_native_open_output(gmprt_fd fd);
gmprt_status gmprt_native_close_output(gmprt_file *file);

/* Returns OK with at least one byte, EOF, PENDING or an error. */
gmprt_status gmprt_native_read(gmprt_fd fd, char *bytes, size_t size, size_t *count);

/* As gmprt_file_write, gmprt_file_seek and gmprt_file_sync, with nothing to flush. */
gmprt_status gmprt_native_write(const gmprt_file *file, const char *bytes, size_t size,
                                size_t *count);
gmprt_status gmprt_native_seek(gmprt_fd fd, int origin, int64_t *offset);
gmprt_status gmprt_native_sync_file(gmprt_fd fd);

#endif

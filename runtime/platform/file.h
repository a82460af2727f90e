/* file.h: open files, the operations on paths, and stdio streams.
 *
 * Invariants:
 *   - Paths are UTF-8 on a system that cares.
 *   - A function here may block its thread on the disk, unless it says otherwise. None waits for
 *     the other end of a FIFO, since that wait could not be canceled.
 */
#ifndef GMPRT_PLATFORM_FILE_H
#define GMPRT_PLATFORM_FILE_H

#include <stdio.h>

#include "base/buffer.h"
#include "base/refcount.h"
#include "platform/system.h"

/* Open files */

enum { GMPRT_STDIN, GMPRT_STDOUT, GMPRT_STDERR };

enum {
  GMPRT_FILE_READ = 1,
  GMPRT_FILE_WRITE = 2,
  GMPRT_FILE_CREATE = 4,
  GMPRT_FILE_EXCLUSIVE = 8,
  GMPRT_FILE_TRUNCATE = 16,
  GMPRT_FILE_APPEND = 32
};

#define GMPRT_FILE_BUFFER ((size_t)64 * 1024)

/* Counted, since a blocking call that uses it may outlive its caller. */
typedef struct gmprt_file {
  gmprt_refcount references;
  gmprt_fd fd; /* Constant, as are the next five. */
  int flags;
  bool is_standard; /* It stays in blocking mode, and is never closed. */
  bool is_stream;   /* A pipe, a terminal: anything that may keep a call waiting without end. */
  size_t size_at_open;
  size_t largest_write; /* The most that a stream takes without waiting, once it is ready. */
  /* Buffers writes, from the first on. It is stdio's, so that `exit` flushes it. Calls on a file
   * that has it come one at a time. */
  FILE *output;
  char *output_room;
} gmprt_file;

/* Returns AGAIN, after a pause, if a FIFO has no reader yet or another process has a lease. */
gmprt_status gmprt_file_open(const char *path, int flags, gmprt_file **out);

/* The same for a file that is to be a copy of `source`. It is empty, and at no moment lets a user
 * read what the source would not. */
gmprt_status gmprt_file_open_copy(const char *path, gmprt_fd source, gmprt_file **out);

/* For GMPRT_STDIN, GMPRT_STDOUT or GMPRT_STDERR. Returns NULL when out of memory. */
gmprt_file *gmprt_file_standard(int stream);

/* Sets `*place`, which may be NULL, to NULL. The last release flushes and closes the file, and
 * returns how that went. */
gmprt_status gmprt_file_release(gmprt_file **place);

/* Copies bytes into the buffer, which the caller knows to have room. Never blocks. */
gmprt_status gmprt_file_buffer(gmprt_file *file, const char *bytes, size_t size);

/* Each of the rest flushes that buffer first. A stream that is not ready gives PENDING. */
gmprt_status gmprt_file_flush(gmprt_file *file);
gmprt_status gmprt_file_sync(gmprt_file *file);

/* Adds `wanted` bytes to `data`: fewer at the end of the file, or if a stream has no more yet. */
gmprt_status gmprt_file_read(gmprt_file *file, gmprt_buffer *data, size_t wanted, bool *at_end);

/* Writes some of the bytes, perhaps none. Only a standard file raises SIGPIPE, as `print` does, so
 * that `script | head` ends. Windows cannot tell whether a stream has room, so there this waits
 * until it has taken them all. */
gmprt_status gmprt_file_write(gmprt_file *file, const char *bytes, size_t size, size_t *count);

/* Moves `*offset` bytes from SEEK_SET, SEEK_CUR or SEEK_END, and gives the new position there. */
gmprt_status gmprt_file_seek(gmprt_file *file, int origin, int64_t *offset);

/* Paths */

typedef struct gmprt_path_info {
  const char *type;     /* "file", "directory", "link", "fifo", "socket" or "device" */
  unsigned permissions; /* As chmod takes them. */
  int64_t size, uid, gid, links, device, inode;
  double accessed, modified, changed; /* In seconds since 1970. */
} gmprt_path_info;

gmprt_status gmprt_path_stat(const char *path, bool follows_link, gmprt_path_info *out);

/* Each of these four adds its result to `out`: strings, each with its terminator. */
gmprt_status gmprt_path_list(const char *path, gmprt_buffer *out); /* Sorted by byte. */
gmprt_status gmprt_path_readlink(const char *path, gmprt_buffer *out);
gmprt_status gmprt_path_resolve(const char *path, gmprt_buffer *out);
/* The pattern ends in XXXXXX. On Windows, a bare name goes in the folder for temporary files. */
gmprt_status gmprt_path_mkdtemp(const char *pattern, gmprt_buffer *out);

gmprt_status gmprt_path_mkdir(const char *path);
gmprt_status gmprt_path_remove(const char *path); /* A file, a link or an empty directory. */
gmprt_status gmprt_path_rename(const char *from, const char *to);
gmprt_status gmprt_path_symlink(const char *target, const char *path);
gmprt_status gmprt_path_chmod(const char *path, unsigned permissions);

/* Streams of stdio */

/* Opens an empty file for writing, which child processes do not inherit. */
gmprt_status gmprt_stream_create(const char *path, FILE **out);

/* Closes the stream, and fails if any write to it has. */
gmprt_status gmprt_stream_close(FILE *stream);

gmprt_fd gmprt_stream_fd(FILE *stream);

/* Keeps other threads' output off the stream, so that several writes stay together. */
void gmprt_stream_lock(FILE *stream);
void gmprt_stream_unlock(FILE *stream);

#endif

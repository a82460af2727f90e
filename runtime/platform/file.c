/* file.c: an open file and its write buffer, on the calls of file_calls.h. */
#include <errno.h>

#include "platform/file_calls.h"

gmprt_status gmprt_file_release(gmprt_file **place) {
  gmprt_file *file = *place;
  *place = NULL;
  if (!file || !gmprt_refcount_release(&file->references))
    return GMPRT_OK;
  gmprt_status status = GMPRT_OK;
  if (file->output)
    status = gmprt_native_close_output(file);
  else if (!file->is_standard)
    status = gmprt_native_close(file->fd);
  free(file->output_room);
  free(file);
  return status;
}

static gmprt_status open_output(gmprt_file *file) {
  if (!file->output_room && !(file->output_room = malloc(GMPRT_FILE_BUFFER)))
    return GMPRT_NOMEM;
  if (!(file->output = gmprt_native_open_output(file->fd)))
    return errno == EMFILE ? gmprt_last_error() : GMPRT_NOMEM;
  return setvbuf(file->output, file->output_room, _IOFBF, GMPRT_FILE_BUFFER) == 0 ? GMPRT_OK
                                                                                  : GMPRT_NOMEM;
}

gmprt_status gmprt_file_buffer(gmprt_file *file, const char *bytes, size_t size) {
  gmprt_status status = file->output ? GMPRT_OK : open_output(file);
  if (status != GMPRT_OK)
    return status;
  return fwrite(bytes, 1, size, file->output) == size ? GMPRT_OK : gmprt_last_error();
}

gmprt_status gmprt_file_flush(gmprt_file *file) {
  return !file->output || fflush(file->output) == 0 ? GMPRT_OK : gmprt_last_error();
}

gmprt_status gmprt_file_sync(gmprt_file *file) {
  gmprt_status status = gmprt_file_flush(file);
  return status == GMPRT_OK ? gmprt_native_sync_file(file->fd) : status;
}

gmprt_status gmprt_file_read(gmprt_file *file, gmprt_buffer *data, size_t wanted, bool *at_end) {
  gmprt_status status = gmprt_file_flush(file);
  if (status == GMPRT_OK && !gmprt_buffer_reserve(data, wanted, SIZE_MAX))
    status = GMPRT_NOMEM;
  while (status == GMPRT_OK && wanted > 0) {
    size_t count = 0;
    status = gmprt_native_read(file->fd, data->bytes + data->end, wanted, &count);
    data->end += count;
    wanted = file->is_stream ? 0 : wanted - count;
  }
  *at_end = status == GMPRT_EOF;
  return *at_end ? GMPRT_OK : status;
}

gmprt_status gmprt_file_write(gmprt_file *file, const char *bytes, size_t size, size_t *count) {
  gmprt_status status = gmprt_file_flush(file);
  return status == GMPRT_OK ? gmprt_native_write(file, bytes, size, count) : status;
}

gmprt_status gmprt_file_seek(gmprt_file *file, int origin, int64_t *offset) {
  gmprt_status status = gmprt_file_flush(file);
  return status == GMPRT_OK ? gmprt_native_seek(file->fd, origin, offset) : status;
}

gmprt_status gmprt_stream_close(FILE *stream) {
  gmprt_status status = GMPRT_OK;
  if (fflush(stream) != 0 || ferror(stream))
    status = errno ? gmprt_last_error() : GMPRT_EIO;
  return fclose(stream) != 0 && status == GMPRT_OK ? gmprt_last_error() : status;
}

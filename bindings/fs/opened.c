/* opened.c: the descriptor beneath a file, which must outlast any request that is using it. */
#include <errno.h>
#include <unistd.h>

#include "fs/fs.h"

gmprt_status gmprt_lua_opened_new(int fd, bool is_standard, struct stat *about,
                                  gmprt_lua_opened **out) {
  gmprt_lua_opened *opened = malloc(sizeof *opened);
  if (!opened) {
    if (!is_standard)
      close(fd);
    return GMPRT_NOMEM;
  }
  *out = opened;
  *opened = (gmprt_lua_opened){.references = 1, .fd = fd, .is_standard = is_standard};
  if (fstat(fd, about) != 0) /* The first call on it will say why. */
    *about = (struct stat){0};
  opened->is_stream =
      S_ISFIFO(about->st_mode) || S_ISCHR(about->st_mode) || S_ISSOCK(about->st_mode);
  return GMPRT_OK;
}

gmprt_status gmprt_lua_opened_release(gmprt_lua_opened **place) {
  gmprt_lua_opened *opened = *place;
  *place = NULL;
  /* Acquire and release: the closer sees what every other holder did. */
  if (!opened || atomic_fetch_sub_explicit(&opened->references, 1, memory_order_acq_rel) != 1)
    return GMPRT_OK;
  gmprt_status status = GMPRT_OK;
  if (!opened->is_standard)
    status = gmprt_lua_call_status(opened->output ? fclose(opened->output) : close(opened->fd));
  free(opened->output_room);
  free(opened);
  return status;
}

static bool open_output(gmprt_lua_opened *opened) {
  if (!opened->output_room)
    opened->output_room = malloc(GMPRT_LUA_FILE_BUFFER);
  opened->output = opened->output_room ? fdopen(opened->fd, "w") : NULL;
  return opened->output &&
         setvbuf(opened->output, opened->output_room, _IOFBF, GMPRT_LUA_FILE_BUFFER) == 0;
}

gmprt_status gmprt_lua_opened_buffer(gmprt_lua_opened *opened, const char *bytes, size_t size) {
  if (!opened->output && !open_output(opened))
    return GMPRT_NOMEM;
  return fwrite(bytes, 1, size, opened->output) == size ? GMPRT_OK : gmprt_system_status(errno);
}

gmprt_status gmprt_lua_opened_flush(gmprt_lua_opened *opened) {
  return opened->output ? gmprt_lua_call_status(fflush(opened->output)) : GMPRT_OK;
}

/* file_open.c: fs.open, fs.write, fs.append and the standard files.
 *
 * Invariant: no request waits for the other end of a FIFO, as it could not be canceled.
 */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "fs/file.h"

#define RETRY_PAUSE (5 * GMPRT_MILLISECOND)

/* Nothing announces a FIFO's first reader, or the end of a lease, so the caller tries again. */
static bool is_too_early(gmprt_lua_request *request, int error) {
  return error == EAGAIN || error == EINTR ||
         (error == ENXIO && stat(request->path, &request->about) == 0 &&
          S_ISFIFO(request->about.st_mode));
}

/* Opens `path` with `flags`, as `opened` and `about`. Gives AGAIN, after a pause, if too early. */
static gmprt_status open_path(gmprt_lua_request *request, mode_t mode) {
  int fd = open(request->path, request->flags | O_NONBLOCK | O_CLOEXEC | O_NOCTTY, mode);
  int error = errno;
  if (fd < 0 && !is_too_early(request, error))
    return gmprt_system_status(error);
  if (fd < 0) {
    nanosleep(&(struct timespec){.tv_nsec = RETRY_PAUSE}, NULL);
    return GMPRT_AGAIN;
  }
  gmprt_status status = gmprt_lua_opened_new(fd, false, &request->about, &request->opened);
  if (status == GMPRT_OK && !request->opened->is_stream)
    fcntl(fd, F_SETFL, request->flags & O_APPEND);
  return status;
}

static gmprt_status call_open(gmprt_lua_request *request) { return open_path(request, 0666); }

/* The most that a copy of `source` may permit, if it belongs to `group`. With another group, users
 * change class, so both classes get only what both had. */
static mode_t copy_permissions(const struct stat *source, gid_t group) {
  mode_t mode = (source->st_mode & 0777) | S_IRUSR | S_IWUSR;
  mode_t common = mode >> 3 & mode & S_IRWXO;
  return group == source->st_gid ? mode : (mode & S_IRWXU) | common << 3 | common;
}

static gid_t group_of_new_file(const char *path) {
  char copy[PATH_MAX];
  struct stat folder;
  (void)snprintf(copy, sizeof copy, "%s", path);
  return stat(dirname(copy), &folder) == 0 && folder.st_mode & S_ISGID ? folder.st_gid : getegid();
}

/* Opens and empties `path`, to take a copy of the descriptor `number`. Permissions are checked only
 * by open, so a new file has its own from the start. One that exists is emptied only once it has
 * lost the readers that the source does not have. */
static gmprt_status call_open_copy(gmprt_lua_request *request) {
  struct stat source;
  if (fstat((int)request->number, &source) != 0)
    return gmprt_system_status(errno);
  gmprt_status status =
      open_path(request, copy_permissions(&source, group_of_new_file(request->path)));
  const struct stat *target = &request->about;
  if (status != GMPRT_OK || request->opened->is_stream || S_ISBLK(target->st_mode))
    return status;
  int fd = request->opened->fd;
  if (!S_ISREG(target->st_mode)) /* Its fstat failed. */
    return gmprt_system_status(EIO);
  mode_t excess = target->st_mode & ~copy_permissions(&source, target->st_gid) & 0044;
  if (excess && fchmod(fd, target->st_mode & 07777 & ~excess) != 0)
    return gmprt_system_status(errno);
  return gmprt_lua_call_status(ftruncate(fd, 0));
}

enum { NO_SOURCE = -1 };

/* The handle on top of the stack is to own the file. `source` is a descriptor to be copied. */
static gmprt_status try_open(lua_State *L, gmprt_lua_heap *heap, const char *path, int flags,
                             int source) {
  gmprt_lua_handle *handle = lua_touserdata(L, -1);
  gmprt_lua_request *request =
      gmprt_lua_request_push(L, heap, source == NO_SOURCE ? call_open : call_open_copy, path, "");
  request->flags = flags;
  request->number = source;
  gmprt_status status = gmprt_lua_blocking_call_run(
      L, heap, &request->blocking_call, flags & O_CREAT ? GMPRT_LUA_ACTS : GMPRT_LUA_LOOKS);
  if (status == GMPRT_OK) {
    gmprt_lua_handle_set(handle, gmprt_lua_file_new(heap->base.rt, &request->opened, flags,
                                                    (size_t)request->about.st_size));
    status = handle->object ? GMPRT_OK : GMPRT_NOMEM;
  }
  gmprt_lua_release_at(L, -1);
  lua_pop(L, 1);
  return status;
}

static gmprt_status push_file(lua_State *L, gmprt_lua_heap *heap, const char *path, int flags,
                              int source) {
  gmprt_lua_handle_new(L, heap, &gmprt_lua_file_class);
  for (bool has_collected = false;;) {
    gmprt_status status = try_open(L, heap, path, flags, source);
    if (gmprt_is_shortage(status) && !has_collected) {
      lua_gc(L, LUA_GCCOLLECT); /* Closes the files that nobody holds. */
      has_collected = true;
    } else if (status != GMPRT_AGAIN) {
      return status;
    }
  }
}

static int check_mode(lua_State *L, int index) {
  size_t length;
  const char *mode = luaL_optlstring(L, index, "r", &length);
  bool is_valid = mode[0] && strchr("rwa", mode[0]) && strspn(mode + 1, "+bx") == length - 1 &&
                  (mode[0] == 'w' || !strchr(mode, 'x'));
  luaL_argcheck(L, is_valid, index,
                "invalid mode: use \"r\", \"w\", \"a\" or \"wx\", and perhaps +");
  int flags = mode[0] == 'r' ? 0 : O_CREAT | (mode[0] == 'w' ? O_TRUNC : O_APPEND);
  if (strchr(mode, 'x'))
    flags |= O_EXCL;
  return flags | (strchr(mode, '+') ? O_RDWR : flags ? O_WRONLY : O_RDONLY);
}

int gmprt_lua_fs_open(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  const char *path = gmprt_lua_check_text(L, 1);
  gmprt_status status = push_file(L, heap, path, check_mode(L, 2), NO_SOURCE);
  return status == GMPRT_OK ? 1 : gmprt_lua_io_fail(L, heap, status, path);
}

int gmprt_lua_fs_open_copy(lua_State *L) {
  const char *path = gmprt_lua_check_text(L, 1);
  gmprt_lua_visit source = gmprt_lua_visit_of(L, 2, GMPRT_READ);
  gmprt_status status = push_file(L, source.heap, path, O_WRONLY | O_CREAT, source.file->fd);
  return status == GMPRT_OK ? 1 : gmprt_lua_io_fail(L, source.heap, status, path);
}

/* Cancellation must not come between emptying a file and filling it. */
static gmprt_status write_and_close(lua_State *L, gmprt_lua_heap *heap, int data, int file) {
  gmprt_g *g = heap->base.current;
  gmprt_cancel_state before = gmprt_shield(g);
  if (gmprt_lua_visit_of(L, file, GMPRT_WRITE).file->watcher)
    gmprt_unshield(g, before);
  gmprt_status written = gmprt_lua_file_write_strings(L, file, data, data);
  gmprt_unshield(g, before);
  gmprt_status closed = gmprt_lua_file_close(L, file);
  return written == GMPRT_OK ? closed : written;
}

static int write_whole(lua_State *L, int flags) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  const char *path = gmprt_lua_check_text(L, 1);
  luaL_checkstring(L, 2);
  gmprt_status status = push_file(L, heap, path, O_WRONLY | O_CREAT | flags, NO_SOURCE);
  if (status == GMPRT_OK)
    status = write_and_close(L, heap, 2, lua_gettop(L));
  return status == GMPRT_OK ? gmprt_lua_io_result(L, heap, status)
                            : gmprt_lua_io_fail(L, heap, status, path);
}

int gmprt_lua_fs_write(lua_State *L) { return write_whole(L, O_TRUNC); }

int gmprt_lua_fs_append(lua_State *L) { return write_whole(L, O_APPEND); }

/* The standard files. The Lua runtime lists each without a reference, and an object holds that
 * until the runtime closes: what one heap has read ahead must be there for the next. */

typedef struct keeper {
  gmprt_object object;
  gmprt_object *file;
} keeper;

static void free_keeper(gmprt_object *object) {
  gmprt_release(((keeper *)object)->file);
  free(object);
}

static void release_keeper(gmprt_object *object) { gmprt_release(object); }

static const gmprt_object_type keeper_type = {"standard file", free_keeper, release_keeper};

static gmprt_object *new_standard_file(gmprt_runtime *rt, int fd) {
  struct stat about;
  gmprt_lua_opened *opened = NULL;
  if (gmprt_lua_opened_new(fd, true, &about, &opened) != GMPRT_OK)
    return NULL;
  gmprt_lua_file *file = gmprt_lua_file_new(rt, &opened, fd == STDIN_FILENO ? O_RDONLY : O_WRONLY,
                                            (size_t)about.st_size);
  gmprt_lua_opened_release(&opened);
  return (gmprt_object *)file;
}

/* Returns false when out of memory. */
static bool add_standard_file(gmprt_lua_rt *lua_rt, int fd) {
  keeper *self = malloc(sizeof *self);
  if (!self || !(self->file = new_standard_file(lua_rt->rt, fd))) {
    free(self);
    return false;
  }
  gmprt_object_init(&self->object, &keeper_type, lua_rt->rt);
  gmprt_object *none = NULL;
  if (atomic_compare_exchange_strong(&lua_rt->standard_files[fd], &none, self->file))
    gmprt_object_share(&self->object);
  else
    gmprt_release(self);
  return true;
}

void gmprt_lua_push_standard_file(lua_State *L, gmprt_lua_heap *heap, int fd) {
  gmprt_lua_rt *lua_rt = heap->lua_rt;
  if (!atomic_load(&lua_rt->standard_files[fd]) && !add_standard_file(lua_rt, fd))
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  gmprt_lua_handle_push(L, heap, &gmprt_lua_file_class, atomic_load(&lua_rt->standard_files[fd]));
}

/* file_open.c: fs.open, fs.write, fs.append and the standard files. */
#include "fs/file.h"

enum { WRITE_CREATING = GMPRT_FILE_WRITE | GMPRT_FILE_CREATE };

static gmprt_status call_open(gmprt_lua_request *request) {
  return gmprt_file_open(request->path, request->flags, &request->file);
}

static gmprt_status call_open_copy(gmprt_lua_request *request) {
  return gmprt_file_open_copy(request->path, (gmprt_fd)request->number, &request->file);
}

/* The handle on top of the stack is to own the file. `source` is one that it will be a copy of. */
static gmprt_status try_open(lua_State *L, gmprt_lua_heap *heap, const char *path, int flags,
                             gmprt_fd source) {
  gmprt_lua_handle *handle = lua_touserdata(L, -1);
  gmprt_lua_request *request =
      gmprt_lua_request_push(L, heap, source == GMPRT_NO_FD ? call_open : call_open_copy, path, "");
  request->flags = flags;
  request->number = (int64_t)source;
  gmprt_status status =
      gmprt_lua_blocking_call_run(L, heap, &request->blocking_call,
                                  flags & GMPRT_FILE_CREATE ? GMPRT_LUA_MODIFIES : GMPRT_LUA_LOOKS);
  if (status == GMPRT_OK) {
    gmprt_lua_handle_set(handle, gmprt_lua_file_new(heap->base.rt, &request->file));
    status = handle->object ? GMPRT_OK : GMPRT_NOMEM;
  }
  gmprt_lua_release_at(L, -1);
  lua_pop(L, 1);
  return status;
}

static gmprt_status push_file(lua_State *L, gmprt_lua_heap *heap, const char *path, int flags,
                              gmprt_fd source) {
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
  if (mode[0] == 'r')
    return GMPRT_FILE_READ | (strchr(mode, '+') ? GMPRT_FILE_WRITE : 0);
  return WRITE_CREATING | (mode[0] == 'w' ? GMPRT_FILE_TRUNCATE : GMPRT_FILE_APPEND) |
         (strchr(mode, 'x') ? GMPRT_FILE_EXCLUSIVE : 0) | (strchr(mode, '+') ? GMPRT_FILE_READ : 0);
}

int gmprt_lua_fs_open(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  const char *path = gmprt_lua_check_path(L, 1);
  gmprt_status status = push_file(L, heap, path, check_mode(L, 2), GMPRT_NO_FD);
  return status == GMPRT_OK ? 1 : gmprt_lua_io_fail(L, heap, status, path);
}

int gmprt_lua_fs_open_copy(lua_State *L) {
  const char *path = gmprt_lua_check_path(L, 1);
  gmprt_lua_file_op source = gmprt_lua_file_op_at(L, 2, GMPRT_READ);
  gmprt_status status = push_file(L, source.heap, path, WRITE_CREATING, source.file->fd);
  return status == GMPRT_OK ? 1 : gmprt_lua_io_fail(L, source.heap, status, path);
}

/* Cancellation must not come between emptying a file and filling it. */
static gmprt_status write_and_close(lua_State *L, gmprt_lua_heap *heap, int data, int file) {
  gmprt_g *g = heap->base.current;
  gmprt_cancel_state before = gmprt_shield(g);
  if (gmprt_lua_file_op_at(L, file, GMPRT_WRITE).file->stream)
    gmprt_unshield(g, before);
  gmprt_status written = gmprt_lua_file_write_strings(L, file, data, data);
  gmprt_unshield(g, before);
  gmprt_status closed = gmprt_lua_file_close(L, file);
  return written == GMPRT_OK ? closed : written;
}

static int write_whole(lua_State *L, int flags) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  const char *path = gmprt_lua_check_path(L, 1);
  luaL_checkstring(L, 2);
  gmprt_status status = push_file(L, heap, path, WRITE_CREATING | flags, GMPRT_NO_FD);
  if (status == GMPRT_OK)
    status = write_and_close(L, heap, 2, lua_gettop(L));
  return status == GMPRT_OK ? gmprt_lua_io_result(L, heap, status)
                            : gmprt_lua_io_fail(L, heap, status, path);
}

int gmprt_lua_fs_write(lua_State *L) { return write_whole(L, GMPRT_FILE_TRUNCATE); }

int gmprt_lua_fs_append(lua_State *L) { return write_whole(L, GMPRT_FILE_APPEND); }

/* The standard files. What one heap has read ahead must be there for the next, so each has an
 * owner: an object that keeps a reference until the runtime closes. `lua_rt` lists them without. */

typedef struct owner {
  gmprt_object object;
  gmprt_object *file;
} owner;

static void free_owner(gmprt_object *object) {
  gmprt_release(((owner *)object)->file);
  free(object);
}

static void release_owner(gmprt_object *object) { gmprt_release(object); }

static const gmprt_object_type owner_type = {"standard file", free_owner, release_owner};

static gmprt_object *new_standard_file(gmprt_runtime *rt, int stream) {
  gmprt_file *system = gmprt_file_standard(stream);
  gmprt_lua_file *file = system ? gmprt_lua_file_new(rt, &system) : NULL;
  gmprt_file_release(&system);
  return (gmprt_object *)file;
}

/* Returns false when out of memory. */
static bool add_standard_file(gmprt_lua_rt *lua_rt, int stream) {
  owner *self = malloc(sizeof *self);
  if (!self || !(self->file = new_standard_file(lua_rt->rt, stream))) {
    free(self);
    return false;
  }
  gmprt_object_init(&self->object, &owner_type, lua_rt->rt);
  gmprt_object *none = NULL;
  if (atomic_compare_exchange_strong(&lua_rt->standard_files[stream], &none, self->file))
    gmprt_object_share(&self->object);
  else
    gmprt_release(self);
  return true;
}

void gmprt_lua_push_standard_file(lua_State *L, gmprt_lua_heap *heap, int stream) {
  gmprt_lua_rt *lua_rt = heap->lua_rt;
  if (!atomic_load(&lua_rt->standard_files[stream]) && !add_standard_file(lua_rt, stream))
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  gmprt_lua_handle_push(L, heap, &gmprt_lua_file_class,
                        atomic_load(&lua_rt->standard_files[stream]));
}

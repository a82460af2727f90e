/* fs.c: gmp.fs.native: opening files, and the functions on paths that are one request each.
 * fs.lua adds the rest. */
#include "fs/file.h"
#include "platform/process.h"

const char *gmprt_lua_check_path(lua_State *L, int index) {
  size_t length;
  const char *path = luaL_checklstring(L, index, &length);
  luaL_argcheck(L, strlen(path) == length, index, "contains a zero byte");
  return path;
}

/* Paths */

/* Those from MKDIR on change something, and those from RENAME on take two paths. */
typedef enum path_call {
  STAT,
  LSTAT,
  LIST,
  READLINK,
  REALPATH,
  MKDIR,
  MKDTEMP,
  REMOVE,
  CHMOD,
  RENAME,
  SYMLINK
} path_call;

/* `flags` is the path_call, and `number` the permissions for CHMOD. */
static gmprt_status call_on_path(gmprt_lua_request *request) {
  const char *path = request->path;
  switch ((path_call)request->flags) {
  case STAT:
  case LSTAT:
    return gmprt_path_stat(path, request->flags == STAT, &request->info);
  case LIST:
    return gmprt_path_list(path, &request->data);
  case READLINK:
    return gmprt_path_readlink(path, &request->data);
  case REALPATH:
    return gmprt_path_resolve(path, &request->data);
  case MKDIR:
    return gmprt_path_mkdir(path);
  case MKDTEMP:
    return gmprt_path_mkdtemp(path, &request->data);
  case REMOVE:
    return gmprt_path_remove(path);
  case CHMOD:
    return gmprt_path_chmod(path, (unsigned)request->number);
  case RENAME:
    return gmprt_path_rename(path, request->other);
  default:
    return gmprt_path_symlink(path, request->other);
  }
}

static void set_time(lua_State *L, const char *key, double seconds) {
  lua_pushnumber(L, seconds);
  lua_setfield(L, -2, key);
}

static void push_info(lua_State *L, const gmprt_path_info *info) {
  char permissions[8];
  (void)snprintf(permissions, sizeof permissions, "%03o", info->permissions);
  lua_newtable(L);
  gmprt_lua_set_string(L, "type", info->type);
  gmprt_lua_set_string(L, "permissions", permissions);
  gmprt_lua_set_integer(L, "size", info->size);
  gmprt_lua_set_integer(L, "uid", info->uid);
  gmprt_lua_set_integer(L, "gid", info->gid);
  gmprt_lua_set_integer(L, "links", info->links);
  gmprt_lua_set_integer(L, "device", info->device);
  gmprt_lua_set_integer(L, "inode", info->inode);
  set_time(L, "accessed", info->accessed);
  set_time(L, "modified", info->modified);
  set_time(L, "changed", info->changed);
}

static int run_on_path(lua_State *L, path_call call, int64_t number) {
  const char *path = gmprt_lua_check_path(L, 1);
  const char *other = call >= RENAME ? gmprt_lua_check_path(L, 2) : "";
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_request *request = gmprt_lua_request_push(L, heap, call_on_path, path, other);
  request->flags = (int)call;
  request->number = number;
  gmprt_status status = gmprt_lua_blocking_call_run(
      L, heap, &request->blocking_call, call >= MKDIR ? GMPRT_LUA_MODIFIES : GMPRT_LUA_LOOKS);
  if (status != GMPRT_OK)
    lua_pushfstring(L, other[0] ? "%s -> %s" : "%s", path, other);
  else if (call == STAT || call == LSTAT)
    push_info(L, &request->info);
  else if (call == LIST)
    gmprt_lua_request_push_list(L, request);
  else if (request->data.bytes)
    lua_pushstring(L, request->data.bytes);
  else
    lua_pushboolean(L, true);
  gmprt_lua_release_at(L, -2);
  return status == GMPRT_OK ? 1 : gmprt_lua_io_fail(L, heap, status, lua_tostring(L, -1));
}

static int fs_stat(lua_State *L) { return run_on_path(L, STAT, 0); }
static int fs_lstat(lua_State *L) { return run_on_path(L, LSTAT, 0); }
static int fs_list(lua_State *L) { return run_on_path(L, LIST, 0); }
static int fs_readlink(lua_State *L) { return run_on_path(L, READLINK, 0); }
static int fs_realpath(lua_State *L) { return run_on_path(L, REALPATH, 0); }
static int fs_mkdir(lua_State *L) { return run_on_path(L, MKDIR, 0); }
static int fs_mkdtemp(lua_State *L) { return run_on_path(L, MKDTEMP, 0); }
static int fs_remove(lua_State *L) { return run_on_path(L, REMOVE, 0); }
static int fs_rename(lua_State *L) { return run_on_path(L, RENAME, 0); }
static int fs_symlink(lua_State *L) { return run_on_path(L, SYMLINK, 0); }

/* Lua has no octal numerals, so the number 644 could mean either of two things. */
static int fs_chmod(lua_State *L) {
  size_t length = 0;
  const char *text = lua_type(L, 2) == LUA_TSTRING ? lua_tolstring(L, 2, &length) : "";
  long permissions = strtol(text, NULL, 8);
  luaL_argcheck(L, length > 0 && strspn(text, "01234567") == length && permissions <= 07777, 2,
                "permissions are a string of octal digits, such as \"644\"");
  return run_on_path(L, CHMOD, permissions);
}

/* Opening */

enum { WRITE_CREATING = GMPRT_FILE_WRITE | GMPRT_FILE_CREATE };

/* `number` is the descriptor of the file that this will be a copy of, or GMPRT_NO_FD. */
static gmprt_status call_open(gmprt_lua_request *request) {
  gmprt_fd source = (gmprt_fd)request->number;
  return source == GMPRT_NO_FD ? gmprt_file_open(request->path, request->flags, &request->file)
                               : gmprt_file_open_copy(request->path, source, &request->file);
}

/* The handle on top of the stack is to own the file. */
static gmprt_status try_open(lua_State *L, gmprt_lua_heap *heap, const char *path, int flags,
                             gmprt_fd source) {
  gmprt_lua_handle *handle = lua_touserdata(L, -1);
  gmprt_lua_request *request = gmprt_lua_request_push(L, heap, call_open, path, "");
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

static int fs_open(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  const char *path = gmprt_lua_check_path(L, 1);
  gmprt_status status = push_file(L, heap, path, check_mode(L, 2), GMPRT_NO_FD);
  return status == GMPRT_OK ? 1 : gmprt_lua_io_fail(L, heap, status, path);
}

static int fs_open_copy(lua_State *L) {
  const char *path = gmprt_lua_check_path(L, 1);
  gmprt_lua_file_op source = gmprt_lua_file_op_at(L, 2, GMPRT_READ);
  gmprt_status status = push_file(L, source.heap, path, WRITE_CREATING, source.file->fd);
  return status == GMPRT_OK ? 1 : gmprt_lua_io_fail(L, source.heap, status, path);
}

/* Cancellation must not come between emptying a file and filling it. */
static int write_whole(lua_State *L, int flags) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  const char *path = gmprt_lua_check_path(L, 1);
  size_t size;
  gmprt_lua_check_bytes(L, 2, &size);
  gmprt_status status = push_file(L, heap, path, WRITE_CREATING | flags, GMPRT_NO_FD);
  if (status != GMPRT_OK)
    return gmprt_lua_io_fail(L, heap, status, path);
  int file = lua_gettop(L);
  gmprt_g *g = heap->base.current;
  bool is_stream = gmprt_lua_file_op_at(L, file, GMPRT_WRITE).file->stream;
  gmprt_cancel_state before = gmprt_lua_shield_if(g, !is_stream);
  status = gmprt_lua_file_write_strings(L, file, 2, &(size_t){0});
  gmprt_unshield(g, before);
  gmprt_status closed = gmprt_lua_file_close(L, file);
  status = status == GMPRT_OK ? closed : status;
  return status == GMPRT_OK ? gmprt_lua_io_result(L, heap, status)
                            : gmprt_lua_io_fail(L, heap, status, path);
}

static int fs_write(lua_State *L) { return write_whole(L, GMPRT_FILE_TRUNCATE); }
static int fs_append(lua_State *L) { return write_whole(L, GMPRT_FILE_APPEND); }

/* The module */

/* What one heap has read ahead must be there for the next, so a runtime has one file for each
 * stream. If two heaps make it at once, the second one lies unused until the runtime closes. */
static void push_standard_file(lua_State *L, gmprt_lua_heap *heap, int stream) {
  gmprt_object *_Atomic *place = &heap->lua_rt->standard_files[stream];
  if (!atomic_load(place)) {
    gmprt_file *system = gmprt_file_standard(stream);
    gmprt_lua_file *file = system ? gmprt_lua_file_new(heap->base.rt, &system) : NULL;
    gmprt_file_release(&system);
    if (!file)
      gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    gmprt_object *none = NULL;
    atomic_compare_exchange_strong(place, &none, (gmprt_object *)file);
  }
  gmprt_lua_handle_push(L, heap, &gmprt_lua_file_class, atomic_load(place));
}

int gmprt_lua_open_fs_native(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"open", fs_open},
      {"write", fs_write},
      {"append", fs_append},
      {"stat", fs_stat},
      {"lstat", fs_lstat},
      {"list", fs_list},
      {"readlink", fs_readlink},
      {"realpath", fs_realpath},
      {"mkdir", fs_mkdir},
      {"mkdtemp", fs_mkdtemp},
      {"remove", fs_remove},
      {"rename", fs_rename},
      {"symlink", fs_symlink},
      {"chmod", fs_chmod},
      {"open_copy", fs_open_copy},
      {"lines", gmprt_lua_file_lines_and_close},
      {NULL, NULL},
  };
  static const char *const standard_names[] = {"stdin", "stdout", "stderr"};
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  luaL_newlib(L, functions);
  for (int stream = 0; stream < 3; stream++) {
    push_standard_file(L, heap, stream);
    lua_setfield(L, -2, standard_names[stream]);
  }
  gmprt_lua_set_integer(L, "ENOENT", gmprt_errno(GMPRT_ENOENT));
  gmprt_lua_set_integer(L, "ENOTDIR", gmprt_errno(GMPRT_ENOTDIR));
  gmprt_lua_set_integer(L, "EEXIST", gmprt_errno(GMPRT_EEXIST));
  lua_pushboolean(L, GMPRT_IS_WINDOWS);
  lua_setfield(L, -2, "IS_WINDOWS");
  return 1;
}

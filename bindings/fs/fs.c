/* fs.c: gmp.fs.native, whose functions on paths are each one request. lua/gmp/fs.lua adds the rest.
 */
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "fs/file.h"

/* Pushes the result of a request that has succeeded. */
typedef void (*result_pusher)(lua_State *L, gmprt_lua_request *request);

static gmprt_lua_request *push_request(lua_State *L, gmprt_lua_request_call call, int path_count) {
  const char *path = gmprt_lua_check_text(L, 1);
  const char *other = path_count > 1 ? gmprt_lua_check_text(L, 2) : "";
  return gmprt_lua_request_push(L, gmprt_lua_heap_of(L), call, path, other);
}

/* Runs the request on top of the stack. */
static int perform(lua_State *L, gmprt_lua_effect effect, result_pusher push_result) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  int index = lua_gettop(L);
  gmprt_lua_request *request = gmprt_lua_object_at(L, index);
  gmprt_status status = gmprt_lua_blocking_call_run(L, heap, &request->blocking_call, effect);
  if (status == GMPRT_OK)
    push_result(L, request);
  else
    lua_pushfstring(L, request->other[0] ? "%s -> %s" : "%s", lua_tostring(L, 1), request->other);
  gmprt_lua_release_at(L, index);
  return status == GMPRT_OK ? 1 : gmprt_lua_io_fail(L, heap, status, lua_tostring(L, -1));
}

static void push_true(lua_State *L, gmprt_lua_request *request) {
  (void)request;
  lua_pushboolean(L, true);
}

static void push_text(lua_State *L, gmprt_lua_request *request) {
  lua_pushstring(L, request->data.bytes);
}

/* Looking */

static const char *type_name(mode_t mode) {
  switch (mode & S_IFMT) {
  case S_IFREG:
    return "file";
  case S_IFDIR:
    return "directory";
  case S_IFLNK:
    return "link";
  case S_IFIFO:
    return "fifo";
  case S_IFSOCK:
    return "socket";
  default:
    return "device";
  }
}

static void set_integer(lua_State *L, const char *key, lua_Integer value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, key);
}

static void set_time(lua_State *L, const char *key, struct timespec time) {
  lua_pushnumber(L, (lua_Number)time.tv_sec + (lua_Number)time.tv_nsec / GMPRT_SECOND);
  lua_setfield(L, -2, key);
}

static void push_about(lua_State *L, gmprt_lua_request *request) {
  const struct stat *about = &request->about;
  char permissions[8];
  (void)snprintf(permissions, sizeof permissions, "%03o", about->st_mode & 07777);
  lua_newtable(L);
  lua_pushstring(L, type_name(about->st_mode));
  lua_setfield(L, -2, "type");
  lua_pushstring(L, permissions);
  lua_setfield(L, -2, "permissions");
  set_integer(L, "size", about->st_size);
  set_integer(L, "uid", about->st_uid);
  set_integer(L, "gid", about->st_gid);
  set_integer(L, "links", (lua_Integer)about->st_nlink);
  set_integer(L, "device", (lua_Integer)about->st_dev);
  set_integer(L, "inode", (lua_Integer)about->st_ino);
  set_time(L, "accessed", about->st_atim);
  set_time(L, "modified", about->st_mtim);
  set_time(L, "changed", about->st_ctim);
}

static gmprt_status call_stat(gmprt_lua_request *request) {
  return gmprt_lua_call_status(stat(request->path, &request->about));
}

static int fs_stat(lua_State *L) {
  push_request(L, call_stat, 1);
  return perform(L, GMPRT_LUA_LOOKS, push_about);
}

static gmprt_status call_lstat(gmprt_lua_request *request) {
  return gmprt_lua_call_status(lstat(request->path, &request->about));
}

static int fs_lstat(lua_State *L) {
  push_request(L, call_lstat, 1);
  return perform(L, GMPRT_LUA_LOOKS, push_about);
}

static int is_real_entry(const struct dirent *entry) {
  return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int compare_entries(const struct dirent **a, const struct dirent **b) {
  return strcmp((*a)->d_name, (*b)->d_name);
}

static gmprt_status call_list(gmprt_lua_request *request) {
  struct dirent **entries = NULL;
  int count = scandir(request->path, &entries, is_real_entry, compare_entries);
  gmprt_status status = gmprt_lua_call_status(count);
  for (int i = 0; i < count; i++) {
    if (status == GMPRT_OK)
      status = gmprt_lua_request_add(request, entries[i]->d_name);
    free(entries[i]);
  }
  free((void *)entries);
  return status;
}

static int fs_list(lua_State *L) {
  push_request(L, call_list, 1);
  return perform(L, GMPRT_LUA_LOOKS, gmprt_lua_request_push_list);
}

static gmprt_status call_readlink(gmprt_lua_request *request) {
  char target[PATH_MAX + 1] = {0};
  gmprt_status status = gmprt_lua_call_status(readlink(request->path, target, PATH_MAX));
  return status == GMPRT_OK ? gmprt_lua_request_add(request, target) : status;
}

static int fs_readlink(lua_State *L) {
  push_request(L, call_readlink, 1);
  return perform(L, GMPRT_LUA_LOOKS, push_text);
}

static gmprt_status call_realpath(gmprt_lua_request *request) {
  request->data.bytes = realpath(request->path, NULL);
  return request->data.bytes ? GMPRT_OK : gmprt_system_status(errno);
}

static int fs_realpath(lua_State *L) {
  push_request(L, call_realpath, 1);
  return perform(L, GMPRT_LUA_LOOKS, push_text);
}

/* Changing */

static gmprt_status call_mkdir(gmprt_lua_request *request) {
  return gmprt_lua_call_status(mkdir(request->path, 0777));
}

static int fs_mkdir(lua_State *L) {
  push_request(L, call_mkdir, 1);
  return perform(L, GMPRT_LUA_ACTS, push_true);
}

static gmprt_status call_mkdtemp(gmprt_lua_request *request) {
  return mkdtemp(request->path) ? GMPRT_OK : gmprt_system_status(errno);
}

static void push_path(lua_State *L, gmprt_lua_request *request) {
  lua_pushstring(L, request->path);
}

static int fs_mkdtemp(lua_State *L) {
  push_request(L, call_mkdtemp, 1);
  return perform(L, GMPRT_LUA_ACTS, push_path);
}

static gmprt_status call_remove(gmprt_lua_request *request) {
  return gmprt_lua_call_status(remove(request->path));
}

static int fs_remove(lua_State *L) {
  push_request(L, call_remove, 1);
  return perform(L, GMPRT_LUA_ACTS, push_true);
}

static gmprt_status call_rename(gmprt_lua_request *request) {
  return gmprt_lua_call_status(rename(request->path, request->other));
}

static int fs_rename(lua_State *L) {
  push_request(L, call_rename, 2);
  return perform(L, GMPRT_LUA_ACTS, push_true);
}

static gmprt_status call_symlink(gmprt_lua_request *request) {
  return gmprt_lua_call_status(symlink(request->path, request->other));
}

static int fs_symlink(lua_State *L) {
  push_request(L, call_symlink, 2);
  return perform(L, GMPRT_LUA_ACTS, push_true);
}

static gmprt_status call_chmod(gmprt_lua_request *request) {
  return gmprt_lua_call_status(chmod(request->path, (mode_t)request->flags));
}

/* Lua has no octal numerals, so the number 644 could mean either of two things. */
static int fs_chmod(lua_State *L) {
  size_t length = 0;
  const char *text = lua_type(L, 2) == LUA_TSTRING ? lua_tolstring(L, 2, &length) : "";
  long permissions = strtol(text, NULL, 8);
  luaL_argcheck(L, length > 0 && strspn(text, "01234567") == length && permissions <= 07777, 2,
                "permissions are a string of octal digits, such as \"644\"");
  push_request(L, call_chmod, 1)->flags = (int)permissions;
  return perform(L, GMPRT_LUA_ACTS, push_true);
}

int gmprt_lua_open_fs_native(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"open", gmprt_lua_fs_open},
      {"write", gmprt_lua_fs_write},
      {"append", gmprt_lua_fs_append},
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
      {"open_copy", gmprt_lua_fs_open_copy},
      {NULL, NULL},
  };
  static const char *const standard_names[] = {"stdin", "stdout", "stderr"};
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  luaL_newlib(L, functions);
  for (int fd = 0; fd < 3; fd++) {
    gmprt_lua_push_standard_file(L, heap, fd);
    lua_setfield(L, -2, standard_names[fd]);
  }
  set_integer(L, "ENOENT", ENOENT);
  set_integer(L, "ENOTDIR", ENOTDIR);
  set_integer(L, "EEXIST", EEXIST);
  return 1;
}

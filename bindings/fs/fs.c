/* fs.c: gmp.fs.native, whose functions on paths are one request each. fs.lua adds the rest. */
#include "fs/file.h"

/* Pushes the result of a request that has succeeded. */
typedef void (*result_pusher)(lua_State *L, gmprt_lua_request *request);

const char *gmprt_lua_check_path(lua_State *L, int index) {
  size_t length;
  const char *path = luaL_checklstring(L, index, &length);
  luaL_argcheck(L, strlen(path) == length, index, "contains a zero byte");
  return path;
}

static gmprt_lua_request *push_request(lua_State *L, gmprt_lua_request_call call, int path_count) {
  const char *path = gmprt_lua_check_path(L, 1);
  const char *other = path_count > 1 ? gmprt_lua_check_path(L, 2) : "";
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

static void set_time(lua_State *L, const char *key, double seconds) {
  lua_pushnumber(L, seconds);
  lua_setfield(L, -2, key);
}

static void push_info(lua_State *L, gmprt_lua_request *request) {
  const gmprt_path_info *info = &request->info;
  char permissions[8];
  (void)snprintf(permissions, sizeof permissions, "%03o", info->permissions);
  lua_newtable(L);
  lua_pushstring(L, info->type);
  lua_setfield(L, -2, "type");
  lua_pushstring(L, permissions);
  lua_setfield(L, -2, "permissions");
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

/* `flags` says whether to follow a link. */
static gmprt_status call_stat(gmprt_lua_request *request) {
  return gmprt_path_stat(request->path, request->flags, &request->info);
}

static int fs_stat(lua_State *L) {
  push_request(L, call_stat, 1)->flags = true;
  return perform(L, GMPRT_LUA_LOOKS, push_info);
}

static int fs_lstat(lua_State *L) {
  push_request(L, call_stat, 1);
  return perform(L, GMPRT_LUA_LOOKS, push_info);
}

static gmprt_status call_list(gmprt_lua_request *request) {
  return gmprt_path_list(request->path, &request->data);
}

static int fs_list(lua_State *L) {
  push_request(L, call_list, 1);
  return perform(L, GMPRT_LUA_LOOKS, gmprt_lua_request_push_list);
}

static gmprt_status call_readlink(gmprt_lua_request *request) {
  return gmprt_path_readlink(request->path, &request->data);
}

static int fs_readlink(lua_State *L) {
  push_request(L, call_readlink, 1);
  return perform(L, GMPRT_LUA_LOOKS, push_text);
}

static gmprt_status call_realpath(gmprt_lua_request *request) {
  return gmprt_path_resolve(request->path, &request->data);
}

static int fs_realpath(lua_State *L) {
  push_request(L, call_realpath, 1);
  return perform(L, GMPRT_LUA_LOOKS, push_text);
}

/* Changing */

static gmprt_status call_mkdir(gmprt_lua_request *request) {
  return gmprt_path_mkdir(request->path);
}

static int fs_mkdir(lua_State *L) {
  push_request(L, call_mkdir, 1);
  return perform(L, GMPRT_LUA_MODIFIES, push_true);
}

static gmprt_status call_mkdtemp(gmprt_lua_request *request) {
  return gmprt_path_mkdtemp(request->path, &request->data);
}

static int fs_mkdtemp(lua_State *L) {
  push_request(L, call_mkdtemp, 1);
  return perform(L, GMPRT_LUA_MODIFIES, push_text);
}

static gmprt_status call_remove(gmprt_lua_request *request) {
  return gmprt_path_remove(request->path);
}

static int fs_remove(lua_State *L) {
  push_request(L, call_remove, 1);
  return perform(L, GMPRT_LUA_MODIFIES, push_true);
}

static gmprt_status call_rename(gmprt_lua_request *request) {
  return gmprt_path_rename(request->path, request->other);
}

static int fs_rename(lua_State *L) {
  push_request(L, call_rename, 2);
  return perform(L, GMPRT_LUA_MODIFIES, push_true);
}

static gmprt_status call_symlink(gmprt_lua_request *request) {
  return gmprt_path_symlink(request->path, request->other);
}

static int fs_symlink(lua_State *L) {
  push_request(L, call_symlink, 2);
  return perform(L, GMPRT_LUA_MODIFIES, push_true);
}

static gmprt_status call_chmod(gmprt_lua_request *request) {
  return gmprt_path_chmod(request->path, (unsigned)request->flags);
}

/* Lua has no octal numerals, so the number 644 could mean either of two things. */
static int fs_chmod(lua_State *L) {
  size_t length = 0;
  const char *text = lua_type(L, 2) == LUA_TSTRING ? lua_tolstring(L, 2, &length) : "";
  long permissions = strtol(text, NULL, 8);
  luaL_argcheck(L, length > 0 && strspn(text, "01234567") == length && permissions <= 07777, 2,
                "permissions are a string of octal digits, such as \"644\"");
  push_request(L, call_chmod, 1)->flags = (int)permissions;
  return perform(L, GMPRT_LUA_MODIFIES, push_true);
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
  for (int stream = 0; stream < 3; stream++) {
    gmprt_lua_push_standard_file(L, heap, stream);
    lua_setfield(L, -2, standard_names[stream]);
  }
  gmprt_lua_set_integer(L, "ENOENT", gmprt_errno(GMPRT_ENOENT));
  gmprt_lua_set_integer(L, "ENOTDIR", gmprt_errno(GMPRT_ENOTDIR));
  gmprt_lua_set_integer(L, "EEXIST", gmprt_errno(GMPRT_EEXIST));
  return 1;
}

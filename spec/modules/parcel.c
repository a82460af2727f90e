/* parcel.c: a userdata type that crosses heaps, and an opener, as a host would write them. */
#include <gmprt_lua.h>
#include <stdatomic.h>
#include <stdlib.h>

static atomic_int payloads; /* Packed and not yet released. */

static void push_parcel(lua_State *L, lua_Integer content) {
  *(lua_Integer *)lua_newuserdatauv(L, sizeof content, 0) = content;
  luaL_setmetatable(L, "parcel");
}

/* A parcel that holds -1 cannot be packed, and one that holds -2 cannot be unpacked. */
static void *pack(lua_State *L, int index) {
  lua_Integer content = *(lua_Integer *)lua_touserdata(L, index);
  if (content == -1)
    luaL_error(L, "too heavy");
  lua_Integer *payload = malloc(sizeof content);
  if (payload) {
    *payload = content;
    payloads++;
  }
  return payload;
}

static void unpack(lua_State *L, void *payload) {
  if (*(lua_Integer *)payload == -2)
    luaL_error(L, "damaged");
  push_parcel(L, *(lua_Integer *)payload);
}

static void release(void *payload) {
  free(payload);
  payloads--;
}

static const gmprt_lua_type parcel_type = {"parcel", "parcel", pack, unpack, release};

static int new_parcel(lua_State *L) {
  push_parcel(L, luaL_checkinteger(L, 1));
  return 1;
}

static int open_parcel(lua_State *L) {
  lua_pushinteger(L, *(lua_Integer *)luaL_checkudata(L, 1, "parcel"));
  return 1;
}

static int count_payloads(lua_State *L) {
  lua_pushinteger(L, payloads);
  return 1;
}

static int answer(lua_State *L) {
  lua_pushinteger(L, 42);
  return 1;
}

static int opener(lua_State *L) {
  lua_register(L, "host_answer", answer);
  return 0;
}

/* parcel.register_global(): gives this heap a global C function, host_answer. */
static int register_global(lua_State *L) { return opener(L); }

/* parcel.set_opener(): gives it to new heaps too. */
static int set_opener(lua_State *L) {
  gmprt_lua_set_opener(L, opener);
  return 0;
}

int luaopen_parcel(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"new", new_parcel},          {"open", open_parcel},
      {"payloads", count_payloads}, {"register_global", register_global},
      {"set_opener", set_opener},   {NULL, NULL}};
  gmprt_lua_open(L);
  luaL_newmetatable(L, "parcel");
  gmprt_lua_register_type(L, &parcel_type);
  luaL_newlib(L, functions);
  return 1;
}

/* methods.c: gmp.world, and the methods of a world but for stepping and closing. */
#include "task/tasks.h"
#include "world/bindings.h"

gmprt_lua_world *gmprt_lua_check_world(lua_State *L, int index) {
  gmprt_object *object = gmprt_lua_check(L, index, &gmprt_lua_world_class)->object;
  return gmprt_container_of(object, gmprt_lua_world, handle_object);
}

/* Calls gmp.go or gmp.task, as `start`, so that its goroutine joins the world. */
static int start_in_world(lua_State *L, lua_CFunction start) {
  gmprt_lua_world *world = gmprt_lua_check_world(L, 1);
  gmprt_lua_heap *heap = (gmprt_lua_heap *)world->base.heap;
  gmprt_lua_check_callable(L, 2);
  if (world->base.is_closed)
    return luaL_error(L, "the world is closed");
  luaL_checkstack(L, 1, NULL);
  lua_getiuservalue(L, 1, GMPRT_LUA_HANDLE_EXTRA);
  lua_rawsetp(L, LUA_REGISTRYINDEX, world);
  lua_pushcfunction(L, start);
  lua_insert(L, 2);
  gmprt_lua_starting before = heap->starting;
  heap->starting = (gmprt_lua_starting){&world->base, lua_gc(L, LUA_GCISRUNNING) < 0};
  bool ok = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 0) == LUA_OK;
  heap->starting = before;
  if (!gmprt_world_has_members(&world->base)) {
    lua_pushnil(L);
    lua_rawsetp(L, LUA_REGISTRYINDEX, world);
  }
  return ok ? lua_gettop(L) - 1 : lua_error(L);
}

static int start_goroutine(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_go(L, heap, lua_gettop(L) - 1, gmprt_lua_here(L, heap));
  return 0;
}

static int world_go(lua_State *L) { return start_in_world(L, start_goroutine); }

static int world_task(lua_State *L) { return start_in_world(L, gmprt_lua_task); }

static int world_now(lua_State *L) {
  const gmprt_world *world = &gmprt_lua_check_world(L, 1)->base;
  lua_pushnumber(L, gmprt_world_seconds(world, world->clock.now));
  return 1;
}

static int world_overruns(lua_State *L) {
  lua_pushinteger(L, gmprt_lua_check_world(L, 1)->base.overruns);
  return 1;
}

static uint64_t draw(gmprt_lua_world *world) {
  uint64_t high = gmprt_random(&world->random, UINT32_MAX);
  return high << 32 | gmprt_random(&world->random, UINT32_MAX);
}

/* A draw that is cut to the fewest bits that can hold the range is in it half of the time. */
static int world_random(lua_State *L) {
  gmprt_lua_world *world = gmprt_lua_check_world(L, 1);
  int count = lua_gettop(L);
  if (count == 1) {
    lua_pushnumber(L, (lua_Number)(draw(world) >> 11) * 0x1p-53);
    return 1;
  }
  if (count == 2 && luaL_checkinteger(L, 2) == 0) {
    lua_pushinteger(L, (lua_Integer)draw(world));
    return 1;
  }
  luaL_argcheck(L, count <= 3, 4, "too many arguments");
  lua_Integer low = count == 2 ? 1 : luaL_checkinteger(L, 2), high = luaL_checkinteger(L, count);
  luaL_argcheck(L, low <= high, count, "interval is empty");
  uint64_t range = (uint64_t)high - (uint64_t)low, offset;
  do
    offset = draw(world) >> __builtin_clzll(range | 1);
  while (offset > range);
  lua_pushinteger(L, (lua_Integer)((lua_Unsigned)low + offset));
  return 1;
}

static const luaL_Reg methods[] = {{"go", world_go},
                                   {"task", world_task},
                                   {"advance", gmprt_lua_world_advance},
                                   {"now", world_now},
                                   {"step", gmprt_lua_world_step},
                                   {"overruns", world_overruns},
                                   {"random", world_random},
                                   {"close", gmprt_lua_world_close},
                                   {"__close", gmprt_lua_world_close_scope},
                                   {NULL, NULL}};

const gmprt_lua_class gmprt_lua_world_class = {
    .name = "gmp.world", .methods = methods, .stays = true, .is_mutable = true};

int gmprt_lua_world_function(lua_State *L) {
  enum { OPTIONS = 1, TABLE };
  static const char *const names[] = {"seed", "on_error", NULL};
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  lua_settop(L, OPTIONS);
  bool has_options = gmprt_lua_check_options(L, OPTIONS, names);
  lua_createtable(L, GMPRT_LUA_WORLD_SHARES, 0);
  lua_newtable(L);
  lua_pushliteral(L, "k");
  gmprt_lua_set_metafield(L, "__mode");
  lua_rawseti(L, TABLE, GMPRT_LUA_WORLD_SHARES);
  if (has_options && gmprt_lua_push_option_function(L, OPTIONS, "on_error"))
    lua_rawseti(L, TABLE, GMPRT_LUA_WORLD_ON_ERROR);
  lua_Integer seed = 0;
  bool is_seeded = has_options && gmprt_lua_option_seed(L, OPTIONS, &seed);

  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_world_class);
  gmprt_lua_world *world = gmprt_lua_world_new(heap);
  if (!world)
    return gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  gmprt_lua_handle_fill(L, handle, &world->handle_object);
  lua_pushvalue(L, TABLE);
  lua_setiuservalue(L, -2, GMPRT_LUA_HANDLE_EXTRA);
  if (is_seeded)
    gmprt_world_seed(&world->base, (uint64_t)seed);
  world->random = ~world->base.saved.random;
  return 1;
}

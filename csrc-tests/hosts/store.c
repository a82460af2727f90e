/* store.c: a host that shares a store with Lua, from its own threads and past lua_close. */
#include <string.h>

#include "gmprt_lua.h"
#include "host.h"

enum { THREADS = 3, ROUNDS = 2000, MAX_BYTES = 1 << 16 };

static gmprt_lua_store *store;

static gmprt_lua_key key(const char *text) { return (gmprt_lua_key){text, strlen(text), 0}; }

static gmprt_value string(const char *text, size_t size) {
  gmprt_value value;
  expect(gmprt_lua_make_string(text, size, &value) == GMPRT_OK);
  return value;
}

static gmprt_value get(gmprt_lua_key wanted) {
  gmprt_value value;
  expect(gmprt_lua_store_get(store, wanted, &value) == GMPRT_OK);
  return value;
}

static gmprt_status set(const char *name, gmprt_value value) {
  return gmprt_lua_store_set(store, key(name), value, GMPRT_NEVER, GMPRT_NOWAIT);
}

static void read_port(gmprt_value table, void *port) {
  expect(gmprt_lua_get_field(table, "port", port) == GMPRT_OK);
}

/* Lua 5.5 keeps a text of this length apart from its message and its entry. */
static void check_long_string(lua_State *L) {
  static char bytes[1 << 15];
  expect(set("long", string(memset(bytes, 'x', sizeof bytes), sizeof bytes)) == GMPRT_OK);
  run(L, "assert(store:get 'long' == ('x'):rep(1 << 15))");
  gmprt_value value = get(key("long"));
  expect(set("long", (gmprt_value){.kind = GMPRT_NONE}) == GMPRT_OK);
  size_t size;
  const char *text = gmprt_lua_as_string(value, &size);
  expect(size == sizeof bytes && memcmp(text, bytes, size) == 0);
  gmprt_lua_discard(value);
}

static void check_values(lua_State *L) {
  run(L, "store:set(7, 0.5); store:set('name', 'gmp'); store:set('config', { port = 80 })");
  expect(get((gmprt_lua_key){.integer = 7}).as.number == 0.5 && get(key("7")).kind == GMPRT_NONE);
  gmprt_value name = get(key("name")), port;
  size_t size;
  const char *text = gmprt_lua_as_string(name, &size);
  expect(size == 3 && memcmp(text, "gmp", 3) == 0);
  expect(gmprt_lua_store_visit(store, key("config"), read_port, &port) == GMPRT_OK);
  expect(port.kind == GMPRT_INTEGER && port.as.integer == 80);

  bool added;
  expect(set("copy", get(key("config"))) == GMPRT_OK);
  expect(set("config", (gmprt_value){.kind = GMPRT_NONE}) == GMPRT_OK);
  expect(gmprt_lua_store_add(store, key("new"), name, 3600 * GMPRT_SECOND, GMPRT_NOWAIT, &added) ==
             GMPRT_OK &&
         added);
  expect(gmprt_lua_store_add(store, key("new"), get(key("copy")), GMPRT_NEVER, GMPRT_NOWAIT,
                             &added) == GMPRT_OK &&
         !added);
  expect(gmprt_lua_store_len(store) == 4);
  run(L, "assert(store:get('copy').port == 80 and store:get('new') == 'gmp')"
         "assert(store:ttl('new') <= 3600)");
}

static int set_busy_key(lua_State *L) {
  (void)L;
  expect(set("busy", gmprt_integer(1)) == GMPRT_TIMEOUT);
  return 0;
}

static void check_refusals(lua_State *L) {
  static const char zeros[MAX_BYTES];
  gmprt_value big = string(zeros, sizeof zeros), one = gmprt_integer(1);
  expect(set("name", big) == GMPRT_TOO_LONG);
  gmprt_lua_discard(big);
  gmprt_box foreign = {0};
  expect(set("name", (gmprt_value){.as.box = &foreign, .kind = GMPRT_BOX}) == GMPRT_INVALID);
  expect(gmprt_lua_store_incr(store, key("name"), &one, GMPRT_NEVER, GMPRT_NEVER) == GMPRT_INVALID);
  lua_register(L, "set_busy_key", set_busy_key);
  run(L, "store:update('busy', set_busy_key); assert(store:get('name') == 'gmp')");
}

static void *count(void *unused) {
  for (int i = 0; i < ROUNDS; i++) {
    gmprt_value number = gmprt_integer(1);
    expect(gmprt_lua_store_incr(store, key("count"), &number, GMPRT_NEVER, GMPRT_NEVER) ==
           GMPRT_OK);
    expect(number.as.integer > i);
  }
  return unused;
}

static void check_race(lua_State *L) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    threads[i] = start_thread(count, NULL);
  run(L, "for _ = 1, 500 do store:update('count', function(n) return (n or 0) + 1 end) end");
  for (int i = 0; i < THREADS; i++)
    pthread_join(threads[i], NULL);
  expect(get(key("count")).as.integer == THREADS * ROUNDS + 500);
}

int main(void) {
  lua_State *L = with_gmp(luaL_newstate());
  gmprt_lua_open(L);
  store = gmprt_lua_new_store(L, MAX_BYTES);
  gmprt_retain(store);
  lua_setglobal(L, "store");
  gmprt_lua_push_store(L, store);
  expect(gmprt_lua_check_store(L, -1) == store);
  lua_setglobal(L, "again");
  run(L, "assert(again == store)");

  check_long_string(L);
  check_values(L);
  check_refusals(L);
  check_race(L);

  run(L, "store:set('self', { store })");
  gmprt_value kept = get(key("self"));
  lua_close(L);
  expect(get(key("count")).kind == GMPRT_NONE && set("late", gmprt_integer(1)) == GMPRT_CLOSED);
  gmprt_lua_discard(kept);
  gmprt_release(store);
  return EXIT_SUCCESS;
}

/* guard.c: keeping gmp's modules from giving a script what its host took from the standard library.
 *
 * Invariants:
 *   - Every way to load one of these modules, or a part of one, passes gmprt_lua_check_guard.
 *   - A module is judged once in a heap. A host that loads it and then removes its counterparts has
 *     chosen it, for new heaps too.
 */
#include "spawn/spawn.h"
#include "transfer/standard.h"

enum { MOST_PARTS = 3, MOST_COUNTERPARTS = 5 };

typedef struct counterpart {
  const char *library, *name;
} counterpart;

typedef struct guard {
  const char *parts[MOST_PARTS + 1]; /* Each with all that is under it. Hosts allow the first. */
  counterpart counterparts[MOST_COUNTERPARTS + 1];
  bool needs_one; /* Of its counterparts, rather than all. */
} guard;

/* The first that matches a name decides. TLS, NATS and HTTP read the files that a script names. */
/* clang-format off */
static const guard guards[] = {
  {{"gmp.fs"}, {{"io", "open"}, {"io", "lines"}, {"os", "remove"}, {"os", "rename"}}, false},
  {{"gmp.process"}, {{"os", "execute"}, {"io", "popen"}}, false},
  {{"gmp.signal", "gmp.dump_on"}, {{"os", "execute"}}, false},
  {{"gmp.tls", "gmp.openssl", "gmp.net.layer"}, {{"io", "open"}}, false},
  {{"gmp.nats"}, {{"io", "open"}}, false},
  {{"gmp.http", "gmp.websocket"}, {{"io", "open"}}, false},
  {{"gmp.net", "gmp.socket"},
   {{"io", "open"}, {"io", "lines"}, {"io", "input"}, {"io", "output"}, {"io", "popen"}}, true},
  {{"gmp.trace"}, {{"io", "open"}}, false},
  {{"gmp.profile"}, {{"io", "open"}}, false},
};
/* clang-format on */

enum { GUARDS = sizeof guards / sizeof *guards };

static bool is_under(const char *name, const char *part) {
  size_t length = strlen(part);
  return strncmp(name, part, length) == 0 && (name[length] == '\0' || name[length] == '.');
}

/* The index of the guard of `name`, or GUARDS. */
static int find_guard(const char *name) {
  /* These reach nothing by themselves, and gmp.tls and gmprt_lua_wait_fd need them. */
  static const char *const harmless[] = {"gmp.net.address", "gmp.net.handler", "gmp.net.server"};
  for (size_t i = 0; i < sizeof harmless / sizeof *harmless; i++)
    if (strcmp(name, harmless[i]) == 0)
      return GUARDS;
  for (int i = 0; i < GUARDS; i++)
    for (const char *const *part = guards[i].parts; *part; part++)
      if (is_under(name, *part))
        return i;
  return GUARDS;
}

/* A counterpart whose loss closes the guard, or NULL if it is open. */
static const counterpart *find_loss(lua_State *L, const guard *subject) {
  for (const counterpart *next = subject->counterparts; next->name; next++) {
    bool has = gmprt_lua_has_original(L, next->library, next->name);
    if (has == subject->needs_one)
      return has ? NULL : next;
  }
  return subject->needs_one ? subject->counterparts : NULL;
}

static void refuse(lua_State *L, const char *name, const guard *subject, const counterpart *loss) {
  lua_Debug frame;
  luaL_where(L, gmprt_lua_find_user_frame(L, &frame));
  lua_pushfstring(L,
                  "%s is not available: the host has removed or replaced %s%s%s, and has not "
                  "called gmprt_lua_allow(L, \"%s\")",
                  name, loss->library, subject->needs_one ? "" : ".",
                  subject->needs_one ? "" : loss->name, subject->parts[0]);
  lua_concat(L, 2);
  lua_error(L);
}

void gmprt_lua_check_guard(lua_State *L, const char *name) {
  int i = find_guard(name);
  if (i == GUARDS)
    return;
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if ((heap->origin.allowed | heap->origin.passed) & 1U << i)
    return;
  const counterpart *loss = find_loss(L, &guards[i]);
  if (loss)
    refuse(L, name, &guards[i], loss);
  heap->origin.passed |= 1U << i;
}

/* While this heap still has a module's counterparts, a child judges for itself: its opener, or a
 * pool's `init`, may take them away. */
unsigned gmprt_lua_allowed_in_child(lua_State *L, const gmprt_lua_heap *heap) {
  unsigned allowed = heap->origin.allowed;
  luaL_checkstack(L, 4, NULL);
  for (int i = 0; i < GUARDS; i++)
    if ((heap->origin.passed & ~allowed & 1U << i) && find_loss(L, &guards[i]))
      allowed |= 1U << i;
  return allowed;
}

void gmprt_lua_allow(lua_State *L, const char *name) {
  int i = name ? find_guard(name) : GUARDS;
  if (i < GUARDS && strcmp(name, guards[i].parts[0]) == 0)
    gmprt_lua_heap_of(L)->origin.allowed |= 1U << i;
  else
    luaL_error(L,
               "cannot allow '%s': use gmp.fs, gmp.process, gmp.signal, gmp.net, gmp.tls, "
               "gmp.nats, gmp.http, gmp.trace or gmp.profile",
               name);
}

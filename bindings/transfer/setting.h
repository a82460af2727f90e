/* setting.h: the entries of a heap's inherited settings, for the files that make and use them. */
#ifndef GMPRT_LUA_SETTING_H
#define GMPRT_LUA_SETTING_H

#include "transfer/modules.h"

/* An entry of package.preload, which has a name; a replacement for a standard function, which has a
 * slot; or an added searcher, which has a place in the list. It holds one of a C function, a
 * message, or why it could not be sent. */
typedef struct gmprt_lua_setting {
  char *name, *refusal;
  int slot;
  lua_Integer place;
  const gmprt_lua_version *bundle; /* Of a PRELOADED one. It is in the settings' catalog. */
  bool is_preload;                 /* Of a USED one. */
  lua_CFunction function;
  gmprt_box *message;
  const struct gmprt_lua_setting *inherited; /* Or an ancestor's entry, which has one. */
} entry;

/* In place of a slot. USED is the loader that a module came from, under the module's name. */
enum { PRELOADED = -1, USED = -2, SEARCHER = -3 };

/* inherited_settings.c. The first two run inside gmprt_lua_transfer_try. */

entry *gmprt_lua_add_entry(lua_State *L, gmprt_lua_inherited_settings *settings, int slot);

/* Gives `item` the function on top of the stack, or the reason why it cannot cross. */
void gmprt_lua_fill_entry(lua_State *L, gmprt_lua_heap *heap, entry *item);

/* `name` is NULL for a replacement. */
const entry *gmprt_lua_find_entry(const gmprt_lua_inherited_settings *settings, const char *name,
                                  int slot);

/* searchers.c: adds the searchers that are not Lua's, or with no `settings` only counts them. */
int gmprt_lua_take_searchers(lua_State *L, gmprt_lua_heap *heap,
                             gmprt_lua_inherited_settings *settings);

/* replacements.c: adds what is in `slot`, unless this heap inherited it. */
void gmprt_lua_take_replacement(lua_State *L, gmprt_lua_heap *heap,
                                gmprt_lua_inherited_settings *settings, int slot);

/* A copy from malloc of the string at `index`, or NULL if it is none. May raise. */
static inline char *copy_text(lua_State *L, int index) {
  return lua_type(L, index) == LUA_TSTRING ? gmprt_lua_allocated(L, strdup(lua_tostring(L, index)))
                                           : NULL;
}

#endif

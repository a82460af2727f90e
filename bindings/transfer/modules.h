/* modules.h: what a heap remembers of each module: its code, and an image of all that it held when
 * it finished loading. A value in that image is the module's own, and the path to it is its name.
 *
 * Lua's and gmp's modules have no image; see names.c. What the host's opener puts in a global is
 * treated as a module, whose name is the global's after a dot.
 */
#ifndef GMPRT_LUA_MODULES_H
#define GMPRT_LUA_MODULES_H

#include "transfer/catalog.h"
#include "transfer/image.h"
#include "transfer/state.h"

typedef struct gmprt_lua_module {
  gmprt_lua_version *version; /* One reference, until the heap closes. */
  enum {
    GMPRT_MODULE_VOID, /* Its image was never finished, or another has taken its place. */
    GMPRT_MODULE_CURRENT,
    GMPRT_MODULE_REPLACED /* It was unloaded. Other modules may still hold its values. */
  } state;
  GMPRT_ARRAY(uint32_t) imports; /* The modules that it required while it loaded. */
  uint64_t imported_at;          /* By the transfer's `clock`. */
  bool was_seen;    /* gmp saw it load. Otherwise the image may be later than its loading. */
  bool is_doubtful; /* Another heap that loads the same code may get other values. */
  bool is_reloaded; /* The heap had it before, or was asked to load it anew. */
  bool had_changed; /* When it was replaced. */
  bool is_local;    /* It came from a loader that this heap alone has in package.preload. */
} gmprt_lua_module;

/* `number` is from 1. */
static inline gmprt_lua_module *gmprt_lua_module_at(const gmprt_lua_transfer *transfer,
                                                    uint32_t number) {
  return &transfer->modules.items[number - 1];
}

static inline bool gmprt_lua_is_global_module(const char *name) { return name[0] == '.'; }

/* modules.c. All of these run inside gmprt_lua_transfer_try. */

/* Pushes the image of a current module, and returns its index. */
int gmprt_lua_push_module_image(lua_State *L, uint32_t number);

/* Whether the module is still the one that `require` gives. If not, it is marked as replaced. */
bool gmprt_lua_module_is_current(lua_State *L, gmprt_lua_transfer *transfer, uint32_t number);

/* The number of the current module of that name, or 0. */
uint32_t gmprt_lua_find_module(lua_State *L, gmprt_lua_transfer *transfer, const char *name);

/* Pushes the loader that a current module came from, or nil if that was its chunk or is unknown. */
void gmprt_lua_push_used_loader(lua_State *L, uint32_t number);

/* The name of a module, not a preloaded one, that holds a function from the same file as the Lua
 * function at `index`; or "". */
const char *gmprt_lua_module_of_file(lua_State *L, gmprt_lua_transfer *transfer, int index);

/* Learns of the modules that were loaded unseen. With `thorough`, also looks again at gmp's own,
 * and at the globals. Returns whether it learnt anything. */
bool gmprt_lua_scan_modules(lua_State *L, gmprt_lua_transfer *transfer, bool thorough);

/* Whether the value at `index` is a userdata, or a table that holds one or a C function. */
bool gmprt_lua_looks_foreign(lua_State *L, gmprt_lua_transfer *transfer, int index);

/* What this heap has loaded, and then what it was offered. The heap keeps the reference. */
gmprt_lua_catalog *gmprt_lua_own_catalog(lua_State *L, gmprt_lua_transfer *transfer);

/* For loading.c */

/* The number of the last module of that name, whatever has become of it; or 0. */
uint32_t gmprt_lua_find_last_module(lua_State *L, const char *name);

/* Runs a body on the `count` values at the top of the stack. If it raises, so does this, and the
 * modules that it has added are void. */
void gmprt_lua_try_adding(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_transfer_body body,
                          void *context, int count);

/* In such a body. The first adds a module whose value is at `index`, with only that in its image.
 */
uint32_t gmprt_lua_add_module(lua_State *L, gmprt_lua_transfer *transfer, const char *name,
                              int index, gmprt_lua_module module);
void gmprt_lua_add_unseen_but(lua_State *L, gmprt_lua_heap *heap, const char *name);
void gmprt_lua_set_used_loader(lua_State *L, uint32_t number, int index);

/* A module may have kept values from one that it required, which another heap would not get. */
void gmprt_lua_inherit_doubt(const gmprt_lua_transfer *transfer, gmprt_lua_module *module);

/* module_image.c */

/* Whether package.preload has a loader of this heap's own for the module. */
bool gmprt_lua_is_preloaded(lua_State *L, const char *name);

/* Adds the root at `index` to the empty image of a module, and may take it from another. */
void gmprt_lua_image_root(lua_State *L, gmprt_lua_transfer *transfer, uint32_t number, int index);

/* Adds what the root holds directly or, with `deep`, all that it reaches and no module has yet.
 * `loader` is the index of the Lua function that loaded it, or 0. */
void gmprt_lua_image_contents(lua_State *L, gmprt_lua_transfer *transfer, uint32_t number,
                              bool deep, int loader);

/* module_names.c. A name is the module's, with its terminator; its version's hash; and the keys of
 * a path, each written as in a message. */

/* Pushes the name of a place as a string. */
void gmprt_lua_push_place_name(lua_State *L, gmprt_lua_transfer *transfer, gmprt_lua_place place);

/* Pushes and returns the path of a place, and then of its entry at `key` if that is not 0. */
const char *gmprt_lua_push_place_path(lua_State *L, gmprt_lua_transfer *transfer,
                                      gmprt_lua_place place, int key);

/* Returns the number of a module, after loading it, from `catalog` if that has its code. Returns 0,
 * with the error on the stack, if it cannot be loaded. May block. */
uint32_t gmprt_lua_need_module(lua_State *L, gmprt_lua_transfer *transfer, const char *name,
                               gmprt_lua_catalog *catalog);

/* Raises unless the module has the code of this hash. Newer code will do unless `is_call`. */
void gmprt_lua_check_version(lua_State *L, gmprt_lua_transfer *transfer, uint32_t number,
                             uint64_t hash, const gmprt_lua_catalog *catalog, bool is_call);

/* Pushes what had that name when the module finished loading here, or nil. Returns whether the path
 * still leads to it. */
bool gmprt_lua_push_at_name(lua_State *L, gmprt_lua_transfer *transfer, uint32_t number,
                            gmprt_lua_text name);

typedef enum gmprt_lua_name_use {
  GMPRT_NAME_OPTIONAL, /* Gives nil if this heap cannot have the value. */
  GMPRT_NAME_IN_DATA,
  GMPRT_NAME_IN_CALL
} gmprt_lua_name_use;

/* All of the above for a name in a message. Pushes this heap's own value. */
void gmprt_lua_push_module_value(lua_State *L, gmprt_lua_transfer *transfer, gmprt_lua_text name,
                                 gmprt_lua_catalog *catalog, gmprt_lua_name_use use);

#endif

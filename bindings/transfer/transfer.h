/* transfer.h: copying values between heaps, and checking what a function takes along.
 *
 * Invariants:
 *   - A message refers to no Lua state, so any thread may hold, decode or destroy it.
 *   - Encoding either succeeds whole, or raises in the sender having shared nothing.
 *   - Nothing here leaks when Lua raises part-way.
 */
#ifndef GMPRT_LUA_TRANSFER_H
#define GMPRT_LUA_TRANSFER_H

#include "core/core.h"

/* Copies `count` values from `first` on; nil is allowed. Shares the gmp objects that they reach.
 * `root` begins the path in an error message: "msg" gives `msg.items[3].handle`. Free the result
 * with its `destroy`. Until then it is charged to `payer`. */
gmprt_box *gmprt_lua_encode_for(lua_State *L, gmprt_lua_heap *heap, gmprt_account *payer, int first,
                                int count, const char *root);

/* The same, charged to the sender. */
static inline gmprt_box *gmprt_lua_encode(lua_State *L, gmprt_lua_heap *heap, int first, int count,
                                          const char *root) {
  return gmprt_lua_encode_for(L, heap, heap->account, first, count, root);
}

/* The same for a value that is sent on a channel. Now and then it calls gmprt_lua_check_tables. */
gmprt_box *gmprt_lua_encode_sent(lua_State *L, gmprt_lua_heap *heap, int index);

/* What a message is for decides how closely it is checked, and which ways out a refusal offers. */
typedef enum gmprt_lua_purpose {
  GMPRT_LUA_FOR_DATA,
  GMPRT_LUA_FOR_TASK,       /* A call, for a heap that may be running already. */
  GMPRT_LUA_FOR_FIXED_TASK, /* The same, where the user cannot add an argument. */
  GMPRT_LUA_FOR_SERVER,     /* A handler or its arguments, on trial before a server starts. */
  GMPRT_LUA_FOR_SPAWN,      /* A call for a new heap, as are those below. */
  GMPRT_LUA_FOR_INIT,
  GMPRT_LUA_FOR_SETTING, /* An entry of package.preload, or a replacement for a standard function.
                          */
  GMPRT_LUA_FOR_FOUND_LOADER, /* These two take copies of the tables that they capture. */
  GMPRT_LUA_FOR_SEARCHER
} gmprt_lua_purpose;

static inline bool gmprt_lua_is_for_new_heap(gmprt_lua_purpose purpose) {
  return purpose >= GMPRT_LUA_FOR_SPAWN;
}

/* The same for a function and its arguments. */
gmprt_box *gmprt_lua_encode_function(lua_State *L, gmprt_lua_heap *heap, int first, int count,
                                     gmprt_lua_purpose purpose);

/* The same for the one value at `index`, which errors call `root`. */
gmprt_box *gmprt_lua_encode_named(lua_State *L, gmprt_lua_heap *heap, int index, const char *root,
                                  gmprt_lua_purpose purpose);

/* The bytes that a message takes up; 0 for any other box. */
size_t gmprt_lua_message_measure(const gmprt_box *box);

/* Whether a message reaches any module. */
bool gmprt_lua_message_has_needs(const gmprt_box *box);

/* Reports the objects that a message refers to. Ignores any other box. */
void gmprt_lua_message_traverse(gmprt_traversal *traversal, const gmprt_box *box);

/* A call that may block anyway can spread a large message over several steps. Any other must not
 * let a sibling run. */
typedef enum gmprt_lua_pacing { GMPRT_LUA_AT_ONCE, GMPRT_LUA_WITHIN_BUDGET } gmprt_lua_pacing;

/* Pushes the values of a message and returns their number. The message is left whole, and may be
 * decoded again, by several heaps at once. May raise, and may block while it requires a module. */
int gmprt_lua_decode_paced(lua_State *L, gmprt_lua_heap *heap, const gmprt_box *box,
                           gmprt_lua_pacing pacing);

/* The same, and destroys the message, even if it raises. Raises on a box that is not a message. */
int gmprt_lua_consume_paced(lua_State *L, gmprt_lua_heap *heap, gmprt_box *box,
                            gmprt_lua_pacing pacing);

static inline int gmprt_lua_decode(lua_State *L, gmprt_lua_heap *heap, const gmprt_box *box) {
  return gmprt_lua_decode_paced(L, heap, box, GMPRT_LUA_AT_ONCE);
}

static inline int gmprt_lua_consume(lua_State *L, gmprt_lua_heap *heap, gmprt_box *box) {
  return gmprt_lua_consume_paced(L, heap, box, GMPRT_LUA_AT_ONCE);
}

/* gmp.const */
int gmprt_lua_const(lua_State *L);

typedef enum gmprt_lua_check_kind {
  GMPRT_LUA_CHECK_IF_DUE, /* Only within 2% of the time. */
  GMPRT_LUA_CHECK_RECENT, /* Also the copies that came last, up to about 1,000 values. */
  GMPRT_LUA_CHECK_ALL     /* All copies, and the const tables that were sent uncompared. */
} gmprt_lua_check_kind;

/* Looks for changes that this heap should not have made to const tables and to copies of classes.
 * Returns false, with the error on the stack, if it finds one. Never raises. */
bool gmprt_lua_check_tables(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_check_kind kind);

/* Whether that could find anything. */
bool gmprt_lua_may_have_changed_tables(const gmprt_lua_heap *heap);

/* Whether the last check left any copy out. */
bool gmprt_lua_has_unchecked_copies(const gmprt_lua_heap *heap);

/* For `require`. All of these may raise. */

typedef struct gmprt_lua_load_note {
  uint64_t changed_imports, began_at;
  uint64_t hash; /* Of the loader, if it was offered. */
  bool is_local;
} gmprt_lua_load_note;

/* Pushes the loader that another heap used for a module, and its argument. Returns false if there
 * is none, or if package.preload has one. Sets `*hash` for the note. */
bool gmprt_lua_push_offered_loader(lua_State *L, gmprt_lua_heap *heap, const char *name,
                                   uint64_t *hash);

/* Call the first before a module loads. Call the second afterwards, with the module, its loader and
 * that one's argument on top of the stack; the last two may be nil. */
gmprt_lua_load_note gmprt_lua_module_loading(lua_State *L, gmprt_lua_heap *heap, const char *name);
void gmprt_lua_module_loaded(lua_State *L, gmprt_lua_heap *heap, const char *name,
                             gmprt_lua_load_note note);

/* Says that a script has asked for a module that was loaded already. */
void gmprt_lua_module_imported(lua_State *L, gmprt_lua_heap *heap, const char *name);

/* Takes the image of what was loaded before gmp was, and of what a host's opener has set. */
void gmprt_lua_learn_modules(lua_State *L, gmprt_lua_heap *heap);

/* Called once in each heap, with the standard libraries open and before any user code that gmp
 * runs. In the main heap, call it before replacing any standard function. May raise. */
void gmprt_lua_transfer_open(lua_State *L, gmprt_lua_heap *heap);

/* Frees `heap->transfer`, if any, and releases `heap->inherited`. Needs no Lua state. */
void gmprt_lua_transfer_close(gmprt_lua_heap *heap);

#endif

/* needs.h: what the code in a message needs of the receiver's modules, if it is to do there what it
 * would in the sender.
 *
 * The sender works that out (reach.c) and keeps it for as long as it stays true (needs.c). The
 * receiver checks it before anything runs.
 *
 * Invariant: once a message has them, needs are constant but for the count.
 */
#ifndef GMPRT_LUA_NEEDS_H
#define GMPRT_LUA_NEEDS_H

#include "transfer/encoder.h"
#include "transfer/modules.h"

typedef enum gmprt_lua_need_kind {
  GMPRT_NEED_CODE,        /* If the module is loaded, it has the code of `hash`. */
  GMPRT_NEED_FORMER_CODE, /* The same, or it once had: another module holds on to that. */
  GMPRT_NEED_ENTRY,       /* An entry has the value of `hash`, or the receiver has changed it. */
  GMPRT_NEED_CONTENTS,    /* The same for a whole table. */
  GMPRT_NEED_GLOBAL       /* A global has the value of `hash`. */
} gmprt_lua_need_kind;

typedef struct gmprt_lua_need {
  gmprt_lua_need_kind kind;
  uint64_t hash;                     /* Of a value, it is 0 if no other can match. */
  int upvalue;                       /* The entry's key, from 1; or 0 if that is `key`. */
  gmprt_lua_text name, key, refusal; /* `name` is a module's, or that of a place in one. */
  uint64_t fingerprint;              /* Of what the sender has changed it to; else 0. */
  char bytes[];
} gmprt_lua_need;

struct gmprt_lua_needs {
  gmprt_refcount references;
  uint64_t serial; /* Unique in the process. */
  gmprt_lua_catalog *catalog;
  GMPRT_ARRAY(gmprt_lua_need *) all;
  bool reloads;   /* The code assigns to package.loaded. */
  gmprt_time due; /* The sender's: of the next whole comparison. */
};

/* needs.c. The functions that take a state run inside gmprt_lua_transfer_try. */

/* Gives a pending message its needs, if it has any. */
void gmprt_lua_attach_needs(gmprt_lua_encoder *encoder, gmprt_lua_pending pending);

/* Copies the texts. */
void gmprt_lua_add_need(lua_State *L, gmprt_lua_needs *needs, gmprt_lua_need need);

/* What stands for the state of the gmp object at `index`, if it has any that heaps can share. */
const void *gmprt_lua_shared_state(lua_State *L, int index);

/* The same in every heap for equal scalars, equal code, and one gmp object. Otherwise it tells the
 * type. */
uint64_t gmprt_lua_hash_value(lua_State *L, int index);
uint64_t gmprt_lua_hash_contents(lua_State *L, int table, bool with_objects);

/* The same, some way down, for an entry of the subject or, if `key` is 0, for all of it. */
uint64_t gmprt_lua_fingerprint(lua_State *L, int subject, int key);

/* Raises unless this heap meets them. May block. */
void gmprt_lua_meet_needs(lua_State *L, gmprt_lua_transfer *transfer, const gmprt_lua_needs *needs,
                          bool is_call);

/* reach.c */

/* Adds the needs of a message. Pushes an image of all that they depend on. */
void gmprt_lua_find_needs(gmprt_lua_encoder *encoder, gmprt_lua_pending pending,
                          gmprt_lua_needs *needs);

#endif

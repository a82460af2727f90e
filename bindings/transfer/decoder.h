/* decoder.h: the decoding of one message or snapshot, as decode.c and import.c see it. */
#ifndef GMPRT_LUA_DECODER_H
#define GMPRT_LUA_DECODER_H

#include "transfer/identity.h"

typedef struct decoder {
  lua_State *L;
  gmprt_lua_heap *heap;
  const gmprt_lua_message *message;
  const char *bytes;
  int base;       /* The nodes lie on the stack from here on, or in a table here. */
  bool has_table; /* Which of the two. */
  bool is_call;
  bool has_names; /* Some TABLE has one. */
  bool may_pause; /* Never for a snapshot, whose tables siblings can see half filled. */
} decoder;

static inline void push_node(const decoder *d, uint32_t number) {
  if (d->has_table)
    lua_rawgeti(d->L, d->base, (lua_Integer)number + 1);
  else
    gmprt_vm_push_value(d->L, d->base + (int)number);
}

/* Pops a node that has been made into its place. */
static inline void keep_node(const decoder *d, uint32_t number) {
  if (d->has_table)
    lua_rawseti(d->L, d->base, (lua_Integer)number + 1);
}

/* Pushes this heap's table of that identity, or returns false. */
static inline bool push_living(lua_State *L, const gmprt_lua_identity *identity) {
  if (lua_rawgetp(L, GMPRT_LIVING, identity) == LUA_TTABLE)
    return true;
  lua_pop(L, 1);
  return false;
}

/* Pushes the table of a node that has an identity, unless this heap lacks that version of it. */
static inline gmprt_lua_record *push_current(const decoder *d, const gmprt_lua_message *message,
                                             const gmprt_lua_node *node) {
  lua_State *L = d->L;
  if (!push_living(L, node->identity))
    return NULL;
  gmprt_lua_record *record = gmprt_lua_recall(L, d->heap->transfer, lua_gettop(L), false).record;
  if (record && (record->is_original || record->version >= gmprt_lua_version_of(message, node)))
    return record;
  lua_pop(L, 1);
  return NULL;
}

/* decode.c */

/* Makes room on the stack for the nodes and the values. */
decoder gmprt_lua_begin_decoding(lua_State *L, gmprt_lua_heap *heap,
                                 const gmprt_lua_message *message, bool is_call);

/* Pushes a node, still empty. Whatever it imports is in this heap already. */
void gmprt_lua_make_node(decoder *d, const gmprt_lua_node *node);

void gmprt_lua_fill_nodes(const decoder *d);

/* import.c: pushes the table of an IMPORT, after bringing it up to date. */
void gmprt_lua_push_import(decoder *d, const gmprt_lua_node *node);

#endif

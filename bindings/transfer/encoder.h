/* encoder.h: one call of gmprt_lua_encode, as the files that share the work see it.
 *
 * The call writes several messages, one after another: the one asked for, one for each value in the
 * channels that it will share, and snapshots. They are pending until all are written.
 *
 * Invariants:
 *   - The encoder owns all that is pending, so Lua may raise at any point before the commit.
 *   - Every node of every message has a step, numbered in order, and its value is anchored.
 *   - Everything declared here runs inside gmprt_lua_transfer_try.
 */
#ifndef GMPRT_LUA_ENCODER_H
#define GMPRT_LUA_ENCODER_H

#include "transfer/state.h"

typedef enum gmprt_lua_edge {
  GMPRT_EDGE_ROOT,      /* `position` among the values to encode. */
  GMPRT_EDGE_ENTRY,     /* A key or a value of the parent. */
  GMPRT_EDGE_METATABLE, /* The parent's. */
  GMPRT_EDGE_UPVALUE,   /* The parent's, as `use` describes. */
  GMPRT_EDGE_GLOBAL,    /* That the parent reads, as `use` describes. */
  GMPRT_EDGE_QUEUED,    /* `position` among the values in the parent, a channel. */
  GMPRT_EDGE_SAME       /* The parent itself, now in a snapshot. */
} gmprt_lua_edge;

/* How a value was reached, which error messages tell. */
typedef struct gmprt_lua_path_step {
  gmprt_lua_edge edge;
  size_t parent;
  union {
    size_t position;
    const gmprt_lua_use *use;
  };
} gmprt_lua_path_step;

typedef struct gmprt_lua_seen_value {
  const void *address;
  uint64_t serial; /* Below `first_serial` if the entry is empty, so none need be cleared. */
} gmprt_lua_seen_value;

/* A table that has been put in a snapshot. */
typedef struct gmprt_lua_export {
  size_t step;
  const gmprt_lua_identity *identity;
  gmprt_lua_snapshot *snapshot;
} gmprt_lua_export;

typedef struct gmprt_lua_encoder {
  gmprt_link link; /* In transfer->encoders. */
  lua_State *L;
  gmprt_lua_heap *heap;
  gmprt_account *payer; /* For all but the snapshots, which this heap keeps. */
  const char *root;
  int value_count;  /* They are at the bottom of the stack. */
  int attempts;     /* Before this one. */
  bool is_outdated; /* The attempt was given up because more names are known now. */
  bool has_checked_names;

  /* The whole attempt */
  GMPRT_ARRAY(gmprt_lua_path_step) steps;
  GMPRT_ARRAY(gmprt_lua_message *) pending; /* Finished, and not snapshots. NULL once given away. */
  GMPRT_ARRAY(size_t) wanted;        /* Steps of the tables that the next snapshot is to hold. */
  gmprt_lua_snapshot *next_snapshot; /* While any are wanted. The nodes that import it own it. */
  GMPRT_ARRAY(gmprt_lua_export) exports;
  GMPRT_ARRAY(size_t) unshared; /* Steps of the handles to objects that are still local. */
  GMPRT_ARRAY(int64_t) slots;   /* Of the channel that is being looked at. */
  gmprt_lua_path_step via;      /* How the next value is reached. */

  /* The message that is being written */
  gmprt_lua_snapshot *snapshot; /* The one that it is for, or NULL. */
  size_t first_step;
  GMPRT_ARRAY(gmprt_lua_node) nodes;
  GMPRT_ARRAY(char) bytes;
  size_t long_string_bytes;
  bool has_strings;
  gmprt_lua_seen_value *seen; /* A hash table of `seen_room` entries, a power of two. */
  size_t seen_room;
  uint64_t first_serial; /* Of its first node. Grows from message to message, from 1. */
} gmprt_lua_encoder;

/* The stack above the values: two tables that are made on demand, then the first anchors. */
enum { GMPRT_SLOT_ANCHORS = 1, GMPRT_SLOT_CHANNELS, GMPRT_SLOT_FIRST_ANCHOR };

/* pending_message.c. No index is relative to the top. */

/* Adds a message of `count` values from `first` on to those pending. `via` leads to the first. */
void gmprt_lua_write_message(gmprt_lua_encoder *encoder, int first, int count);

/* Writes the snapshot of the tables that are wanted. */
void gmprt_lua_write_snapshot(gmprt_lua_encoder *encoder);

void gmprt_lua_put_value(gmprt_lua_encoder *encoder, int index);
void gmprt_lua_put_tag(gmprt_lua_encoder *encoder, gmprt_lua_tag tag);

/* Writes a reference to the table at `index` in its role as an _ENV. Returns whether its `*node` is
 * new, and has yet to be given a kind. */
bool gmprt_lua_put_environment(gmprt_lua_encoder *encoder, int index, size_t *node);

/* What is known of the table at `index`. A class gets an identity if it had none; so does any table
 * if `is_metatable`. */
gmprt_lua_known gmprt_lua_classify(gmprt_lua_encoder *encoder, int index, bool is_metatable);

/* Pushes the value of a step. */
void gmprt_lua_push_step(gmprt_lua_encoder *encoder, size_t step);

/* The index of the table in one of the slots above, which it makes if need be. */
int gmprt_lua_slot_table(gmprt_lua_encoder *encoder, int slot);

/* encode.c */

/* Looks for modules and, if it finds new names, begins the encoding again. */
void gmprt_lua_check_names(gmprt_lua_encoder *encoder, bool thorough);

/* capture.c */

/* Checks and writes the upvalues of the function at `index`, whose step is `step`. */
void gmprt_lua_put_upvalues(gmprt_lua_encoder *encoder, int index, size_t step,
                            const gmprt_lua_code *code);

/* refusal.c. Each is about the value at `index`, which `via` leads to. */

_Noreturn void gmprt_lua_refuse_value(gmprt_lua_encoder *encoder, int index);

/* `access` is what the function may not do to it. */
_Noreturn void gmprt_lua_refuse_capture(gmprt_lua_encoder *encoder, int index,
                                        gmprt_lua_access access);

#endif

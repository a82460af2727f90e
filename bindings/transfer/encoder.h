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
  GMPRT_EDGE_INDEX,     /* The parent's __index. */
  GMPRT_EDGE_UPDATE,    /* Something that the parent reaches, which is newer than its snapshot. */
  GMPRT_EDGE_UPVALUE,   /* The parent's, as `use` describes. */
  GMPRT_EDGE_GLOBAL,    /* That the parent reads, as `use` describes. */
  GMPRT_EDGE_QUEUED,    /* `position` among the values in the parent, a channel. */
  GMPRT_EDGE_SAME       /* The parent itself, now in a snapshot. */
} gmprt_lua_edge;

/* How much the functions under a value may capture. */
typedef enum gmprt_lua_scope {
  GMPRT_SCOPE_STRICT,   /* Only what a copy cannot be mistaken for. */
  GMPRT_SCOPE_SEARCHER, /* Anything that can cross. */
  GMPRT_SCOPE_CLASS,    /* The same, as the receiver's changes will be noticed. */
  GMPRT_SCOPE_METHOD    /* Under a variable there. What cannot cross is refused when it is used. */
} gmprt_lua_scope;

/* How a value was reached, which error messages tell. */
typedef struct gmprt_lua_path_step {
  uint8_t edge, scope;
  size_t parent;
  union {
    size_t position;
    const gmprt_lua_use *use;
  };
} gmprt_lua_path_step;

static inline bool gmprt_lua_is_variable(gmprt_lua_path_step step) {
  return step.edge == GMPRT_EDGE_UPVALUE || step.edge == GMPRT_EDGE_GLOBAL;
}

/* A finished message that is not a snapshot. */
typedef struct gmprt_lua_pending {
  gmprt_lua_message *message; /* NULL once given away. */
  size_t first_step;
} gmprt_lua_pending;

typedef struct gmprt_lua_seen_value {
  const void *address;
  uint64_t serial; /* Below `first_serial` if the entry is empty, so none need be cleared. */
} gmprt_lua_seen_value;

/* A table that has been put in a snapshot. */
typedef struct gmprt_lua_export {
  size_t step;
  const gmprt_lua_identity *identity;
  gmprt_lua_snapshot *snapshot;
  size_t node; /* In that snapshot. */
} gmprt_lua_export;

typedef struct gmprt_lua_encoder {
  gmprt_link link; /* In transfer->encoders. */
  lua_State *L;
  gmprt_lua_heap *heap;
  gmprt_account *payer; /* For all but the snapshots, which this heap keeps. */
  const char *root;     /* NULL for a call. */
  gmprt_lua_purpose purpose;
  int value_count;  /* They are at the bottom of the stack. */
  int attempts;     /* Before this one. */
  bool is_outdated; /* The attempt must be given up, because more is known now. */
  bool has_checked_names, has_checked_all;
  int absent_count;

  /* The whole attempt */
  GMPRT_ARRAY(gmprt_lua_path_step) steps;
  GMPRT_ARRAY(gmprt_lua_pending) pending;
  uint64_t occasion; /* See gmprt_lua_refresh. 0 until needed. */
  bool may_have_needs;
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
  size_t long_string_bytes, shared_text_bytes; /* The second are among the first. */
  bool has_strings, has_module_names;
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

typedef struct gmprt_lua_entry_counts {
  uint32_t sequence, pairs;
  bool may_have_holes; /* Some pair has an integer as its key. */
} gmprt_lua_entry_counts;

/* Writes the sequence of the table at `table`, the top of the stack, and then its other pairs. */
gmprt_lua_entry_counts gmprt_lua_put_entries(gmprt_lua_encoder *encoder, int table);

void gmprt_lua_put_tag(gmprt_lua_encoder *encoder, gmprt_lua_tag tag);

/* Writes a reference to the table at `index` in its role as an _ENV. Returns whether its `*node` is
 * new, and has yet to be given a kind. */
bool gmprt_lua_put_environment(gmprt_lua_encoder *encoder, int index, size_t *node);

/* Writes a reference to another function's upvalue if that shares upvalue `number` of the function
 * at `index`, and returns whether it did. */
bool gmprt_lua_put_shared_cell(gmprt_lua_encoder *encoder, int index, size_t step, int number);

/* Writes a value that raises the refusal on top of the stack when it is used. Pops that. */
void gmprt_lua_put_absent(gmprt_lua_encoder *encoder);

/* The node of the table, function or userdata at `index`, which it adds if need be. */
size_t gmprt_lua_node_of(gmprt_lua_encoder *encoder, int index, int type);

/* Whether the message has a node for the value at `index`. */
bool gmprt_lua_is_in_message(const gmprt_lua_encoder *encoder, int index);

void gmprt_lua_put_bytes(gmprt_lua_encoder *encoder, const void *bytes, size_t size);

/* The way on from the value of `parent`. */
static inline gmprt_lua_path_step gmprt_lua_step_from(const gmprt_lua_encoder *encoder,
                                                      size_t parent, gmprt_lua_edge edge) {
  return (gmprt_lua_path_step){(uint8_t)edge, encoder->steps.items[parent].scope, parent};
}

/* Pushes the value of a step. */
void gmprt_lua_push_step(gmprt_lua_encoder *encoder, size_t step);

/* The index of the table in one of the slots above, which it makes if need be. */
int gmprt_lua_slot_table(gmprt_lua_encoder *encoder, int slot);

/* pending_table.c */

/* Says what kind of node the table at `index` is, and takes what the node must own. */
void gmprt_lua_describe_table(gmprt_lua_encoder *encoder, size_t node, int index);

/* Gives the table at `index` at least this role. */
void gmprt_lua_promote(gmprt_lua_encoder *encoder, int index, int role);

/* Takes the images of the tables in the snapshot that has just been written. */
void gmprt_lua_image_exports(gmprt_lua_encoder *encoder, size_t first_export);

/* Write the contents of a TABLE and of an IMPORT, whose table is on top of the stack. */
void gmprt_lua_put_table(gmprt_lua_encoder *encoder, size_t node);
void gmprt_lua_put_import(gmprt_lua_encoder *encoder, size_t node);

/* encode.c */

/* Gives the attempt up, for another. */
_Noreturn void gmprt_lua_start_again(gmprt_lua_encoder *encoder);

/* Looks for modules and, if it finds new names, begins the encoding again. */
void gmprt_lua_check_names(gmprt_lua_encoder *encoder, bool thorough);

/* capture.c */

/* Checks and writes the upvalues of the function at `index`, whose step is `step`. */
void gmprt_lua_put_upvalues(gmprt_lua_encoder *encoder, int index, size_t step,
                            const gmprt_lua_code *code);

/* refusal.c. Each is about the value at `index`, which `via` leads to. */

/* Raises, or under a method pushes the text. `reason` is NULL if the value's type is the reason. */
void gmprt_lua_refuse_value(gmprt_lua_encoder *encoder, int index, const char *reason);

/* `access` is what the function may not do to it. */
_Noreturn void gmprt_lua_refuse_capture(gmprt_lua_encoder *encoder, gmprt_lua_access access);

_Noreturn void gmprt_lua_refuse_change(gmprt_lua_encoder *encoder, const char *offence);

/* Pushes and returns the path to it. */
const char *gmprt_lua_push_label(gmprt_lua_encoder *encoder, int index);

#endif

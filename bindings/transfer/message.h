/* message.h: the form in which values travel. It never leaves the process.
 *
 * A message is a list of nodes and a run of bytes. A node is anything that can be referred to
 * twice: a table, a function, a long string. The bytes hold the message's own values, and then each
 * node's contents. A receiver makes all the nodes and then fills them, so neither cycles nor depth
 * need care.
 *
 * Const tables, classes and metatables travel apart, in a snapshot: a message that is encoded once,
 * and that other messages refer to.
 *
 * Invariants:
 *   - A finished message is constant, but for `link` and `account`.
 *   - A node owns what it points to.
 *   - A snapshot refers only to older snapshots, so counting references frees them all.
 */
#ifndef GMPRT_LUA_MESSAGE_H
#define GMPRT_LUA_MESSAGE_H

#include "transfer/transfer.h"
#include "vm/bytecode.h"

/* The first byte of a value. What follows is unaligned. */
typedef enum gmprt_lua_tag {
  GMPRT_TAG_NIL,
  GMPRT_TAG_FALSE,
  GMPRT_TAG_TRUE,
  GMPRT_TAG_INTEGER, /* A lua_Integer. */
  GMPRT_TAG_FLOAT,   /* A lua_Number. */
  GMPRT_TAG_POINTER, /* A pointer. */
  GMPRT_TAG_STRING,  /* A byte of length, and the text. */
  GMPRT_TAG_NODE,    /* A uint32_t: the node's number. */
  GMPRT_TAG_PART,    /* The same, of an OBJECT; then the address of a part of it. */
  GMPRT_TAG_ENV      /* A node; then names and values to put in it, up to a nil. Upvalues only. */
} gmprt_lua_tag;

typedef enum gmprt_lua_node_kind {
  GMPRT_NODE_TABLE,    /* Contents: the values of its sequence; then keys and values. */
  GMPRT_NODE_FUNCTION, /* Contents: its upvalues. */
  GMPRT_NODE_STRING,   /* Contents: the text. */
  GMPRT_NODE_NAME,     /* Contents: a name; see `learn` in names.c. */
  GMPRT_NODE_GLOBALS,  /* An _ENV: the receiver's globals. */
  GMPRT_NODE_OVERLAY,  /* An _ENV: some names in front of the receiver's globals. */
  GMPRT_NODE_SANDBOX,  /* An _ENV: some names and nothing else. */
  GMPRT_NODE_IMPORT,   /* A table in a snapshot. */
  GMPRT_NODE_OBJECT,
  GMPRT_NODE_USERDATA,
  GMPRT_NODE_METHOD, /* Of a handle: the same C function in every heap. */
  GMPRT_NODE_CANCELED
} gmprt_lua_node_kind;

/* Stands, by its address, for one table and all its copies in other heaps. */
typedef struct gmprt_lua_identity {
  gmprt_refcount references;
  atomic_bool retired; /* A hint, from the original's heap: the original has been collected. */
} gmprt_lua_identity;

typedef struct gmprt_lua_snapshot {
  gmprt_object object; /* Shared. A const table may hold the channel that it is sent on. */
  struct gmprt_lua_message *_Atomic message; /* Set once, before another heap can see it. */
} gmprt_lua_snapshot;

typedef struct gmprt_lua_node {
  uint8_t kind;
  bool is_const;
  uint32_t metatable; /* A node's number plus one; 0 for none. */
  size_t offset;      /* Of its contents, in the bytes. */
  union {
    struct {
      gmprt_lua_identity *identity; /* IMPORT, and some TABLEs of a snapshot. */
      union {
        struct {
          uint32_t sequence_count, pair_count; /* TABLE */
        };
        gmprt_lua_snapshot *snapshot; /* IMPORT */
      };
    };
    gmprt_lua_code *code; /* FUNCTION */
    lua_CFunction method; /* METHOD */
    size_t length;        /* STRING */
    struct {
      gmprt_object *object; /* OBJECT */
      const gmprt_lua_class *class;
    };
    struct {
      void *payload; /* USERDATA */
      const gmprt_lua_type *type;
    };
  };
} gmprt_lua_node;

typedef struct gmprt_lua_message {
  gmprt_box box;
  gmprt_link link;        /* Its owner's: while it is being consumed or destroyed. */
  size_t size;            /* Of the whole. */
  gmprt_account *account; /* That was charged for it as a sample, or NULL. */
  uint32_t node_count;
  int value_count;
  bool has_strings; /* Among the bytes. With neither these nor nodes, decoding cannot fail. */
  bool is_wrapping; /* It lies in the payload of its one node, and is freed with that. */
  gmprt_lua_node nodes[];
} gmprt_lua_message;

static inline char *gmprt_lua_message_bytes(const gmprt_lua_message *message) {
  return (char *)(message->nodes + message->node_count);
}

static inline size_t gmprt_lua_message_size(size_t node_count, size_t byte_count) {
  return sizeof(gmprt_lua_message) + node_count * sizeof(gmprt_lua_node) + byte_count;
}

/* Returns a snapshot that has no message yet, or NULL when out of memory. */
gmprt_lua_snapshot *gmprt_lua_snapshot_new(gmprt_runtime *rt);

/* Returns a message whose nodes and bytes are yet to be written, or NULL when out of memory. */
gmprt_lua_message *gmprt_lua_message_new(int value_count, size_t node_count, size_t byte_count);

static inline void gmprt_lua_message_refund(gmprt_lua_message *message) {
  if (gmprt_unlikely(message->account)) {
    gmprt_account_refund(message->account, gmprt_lua_sample_size(message->size));
    message->account = NULL;
  }
}

/* The `destroy` of every message, and so what tells one from other boxes. */
void gmprt_lua_message_destroy(gmprt_box *box);

void gmprt_lua_nodes_release(const gmprt_lua_node *nodes, size_t count);

/* Takes NULL. */
void gmprt_lua_identity_release(gmprt_lua_identity *identity);

#endif

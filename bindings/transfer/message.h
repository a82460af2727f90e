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

#include "transfer/catalog.h"
#include "transfer/shared_text.h"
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
  GMPRT_TAG_CELL,    /* A CELL node, which another function has filled. Upvalues only. */
  GMPRT_TAG_ENV      /* A node; then names and values to put in it, up to a nil. Upvalues only. */
} gmprt_lua_tag;

typedef enum gmprt_lua_node_kind {
  GMPRT_NODE_TABLE, /* Contents: its version, or a size and a name; its sequence; keys and values.
                     */
  GMPRT_NODE_FUNCTION,     /* Contents: its upvalues. */
  GMPRT_NODE_STRING,       /* Contents: the text, unless that is shared. */
  GMPRT_NODE_NAME,         /* Contents: a name; see `learn` in names.c. */
  GMPRT_NODE_MODULE_VALUE, /* Contents: a name; see modules.h. */
  GMPRT_NODE_ABSENT,       /* Contents: the refusal that its use raises. */
  GMPRT_NODE_CELL,         /* An upvalue that several functions may share. */
  GMPRT_NODE_GLOBALS,      /* An _ENV: the receiver's globals. */
  GMPRT_NODE_OVERLAY,      /* An _ENV: some names in front of the receiver's globals. */
  GMPRT_NODE_SANDBOX,      /* An _ENV: some names and nothing else. */
  GMPRT_NODE_IMPORT,       /* A table in a snapshot. Contents: its version. */
  GMPRT_NODE_OBJECT,
  GMPRT_NODE_USERDATA,
  GMPRT_NODE_METHOD, /* Of a handle: the same C function in every heap. */
  GMPRT_NODE_CANCELED,
  GMPRT_NODE_MODULES /* No value. It comes last, if the message involves modules. */
} gmprt_lua_node_kind;

/* Stands, by its address, for one table and all its copies in other heaps. */
typedef struct gmprt_lua_identity {
  gmprt_refcount references;
  atomic_bool retired; /* A hint, from the original's heap: the original has been collected. */
  char label[40];      /* What errors call it. Set before it first crosses. */
} gmprt_lua_identity;

typedef struct gmprt_lua_snapshot {
  gmprt_object object; /* Shared. A const table may hold the channel that it is sent on. */
  struct gmprt_lua_message *_Atomic message; /* Set once, before another heap can see it. */
  size_t table_count; /* Of those with identities. Only the heap that wrote it reads this. */
} gmprt_lua_snapshot;

typedef struct gmprt_lua_needs gmprt_lua_needs;

typedef struct gmprt_lua_node {
  uint8_t kind;
  uint8_t role;  /* Of a TABLE with an identity. */
  bool has_name; /* A TABLE of a module's: the receiver takes its own, if that holds the same. */
  bool is_own_index;  /* Of an IMPORT or a MODULE_VALUE that has come as a metatable. */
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
    struct {
      size_t length;           /* STRING, ABSENT, MODULE_VALUE */
      const char *shared_text; /* STRING; or NULL */
    };
    struct {
      gmprt_lua_catalog *catalog; /* MODULES: the sender's. Either may be NULL. */
      gmprt_lua_needs *needs;
    };
    struct {
      uint32_t function, upvalue; /* CELL: who has filled it. */
    };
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
  size_t size;            /* Of the whole, with the text that it shares. */
  gmprt_account *account; /* That was charged for it as a sample, or NULL. */
  uint32_t node_count;
  int value_count;
  bool is_call;
  bool is_searcher; /* Decoding does not insist on its needs. */
  bool has_strings; /* Among the bytes. With neither these nor nodes, decoding cannot fail. */
  bool is_wrapping; /* It lies in the payload of its one node, and is freed with that. */
  gmprt_lua_node nodes[];
} gmprt_lua_message;

static inline char *gmprt_lua_message_bytes(const gmprt_lua_message *message) {
  return (char *)(message->nodes + message->node_count);
}

/* Its MODULES node, or NULL. */
static inline gmprt_lua_node *gmprt_lua_modules_node(const gmprt_lua_message *message) {
  gmprt_lua_node *end = (gmprt_lua_node *)message->nodes + message->node_count;
  return message->node_count > 0 && end[-1].kind == GMPRT_NODE_MODULES ? end - 1 : NULL;
}

/* Of an IMPORT, or of a TABLE that has an identity. */
static inline uint64_t gmprt_lua_version_of(const gmprt_lua_message *message,
                                            const gmprt_lua_node *node) {
  uint64_t version;
  memcpy(&version, gmprt_lua_message_bytes(message) + node->offset, sizeof version);
  return version;
}

/* Of a MODULE_VALUE, or of a TABLE that has one. */
static inline gmprt_lua_text gmprt_lua_name_in(const gmprt_lua_message *message,
                                               const gmprt_lua_node *node) {
  gmprt_lua_text name = {gmprt_lua_message_bytes(message) + node->offset, node->length};
  if (node->kind == GMPRT_NODE_TABLE) {
    memcpy(&name.length, name.bytes, sizeof name.length);
    name.bytes += sizeof name.length;
  }
  return name;
}

/* Of a STRING. */
static inline const char *gmprt_lua_text_in(const gmprt_lua_message *message,
                                            const gmprt_lua_node *node) {
  return gmprt_lua_text_is_shared(node->length) ? node->shared_text
                                                : gmprt_lua_message_bytes(message) + node->offset;
}

/* Where a TABLE's sequence begins. */
static inline const char *gmprt_lua_entries_of(const gmprt_lua_message *message,
                                               const gmprt_lua_node *node) {
  if (gmprt_likely(!node->has_name))
    return gmprt_lua_message_bytes(message) + node->offset +
           (node->identity ? sizeof(uint64_t) : 0);
  gmprt_lua_text name = gmprt_lua_name_in(message, node);
  return name.bytes + name.length;
}

static inline size_t gmprt_lua_message_size(size_t node_count, size_t byte_count) {
  return sizeof(gmprt_lua_message) + node_count * sizeof(gmprt_lua_node) + byte_count;
}

/* Returns a snapshot that has no message yet, or NULL when out of memory. */
gmprt_lua_snapshot *gmprt_lua_snapshot_new(gmprt_runtime *rt);

/* Returns a message whose nodes and bytes are yet to be written, or NULL when out of memory.
 * `cache` may be NULL. */
gmprt_lua_message *gmprt_lua_message_new(gmprt_block_cache *cache, int value_count,
                                         size_t node_count, size_t byte_count);

/* Gives a STRING its text. Unless that is to be shared, the message has room for it at the node's
 * offset. Returns false when out of memory. */
static inline bool gmprt_lua_set_text(gmprt_lua_message *message, gmprt_lua_node *node,
                                      const char *text) {
  if (!gmprt_lua_text_is_shared(node->length)) {
    memcpy(gmprt_lua_message_bytes(message) + node->offset, text, node->length);
    return true;
  }
  node->shared_text = gmprt_lua_shared_text_new(text, node->length);
  return node->shared_text != NULL;
}

static inline void gmprt_lua_message_refund(gmprt_lua_message *message) {
  if (gmprt_unlikely(message->account)) {
    gmprt_account_refund(message->account, gmprt_lua_sample_size(message->size));
    message->account = NULL;
  }
}

/* The `destroy` of every message, and so what tells one from other boxes. */
void gmprt_lua_message_destroy(gmprt_box *box);

/* Has a worker destroy a message. Returns false, having done nothing, when out of memory. */
bool gmprt_lua_message_dispose(gmprt_runtime *rt, gmprt_box *box);

void gmprt_lua_nodes_release(const gmprt_lua_node *nodes, size_t count);

/* These take NULL. */
void gmprt_lua_needs_release(gmprt_lua_needs *needs);
void gmprt_lua_identity_release(gmprt_lua_identity *identity);

#endif

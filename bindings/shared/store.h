/* store.h: gmp.store, a map that all heaps share. store.c has the map, and knows no Lua state;
 * store_methods.c has Lua's calls, and embed/store.c the host's.
 *
 * Readers on different cores must not write to a cache line that the others need. So a reader locks
 * only a slot of its own, and a writer takes the store's lock and then waits until every slot is
 * empty. Those locks are held for moments. An update or a fetch, which runs Lua code and may block,
 * holds a lock on its one key instead, for which goroutines queue.
 *
 * Invariants:
 *   - An entry's key, kind, string and message never change. A write replaces the whole entry, but
 *     for `incr`, which changes a number in place and atomically.
 *   - An entry is released, and its message decoded, only outside the store's locks.
 *   - A key's lock is in the table exactly while it has an owner. It is handed from each owner to
 *     the oldest waiter, whose value says whether it will be exclusive.
 */
#ifndef GMPRT_LUA_STORE_H
#define GMPRT_LUA_STORE_H

#include "core/core.h"
#include "shared/store_table.h"
#include "transfer/shared_text.h"

/* The kind of an entry that holds a string. The others are gmprt_kinds. */
enum { GMPRT_STORE_STRING = GMPRT_LOCAL + 1 };

/* What a read needs comes last, beside the key. A string follows the key. */
typedef struct gmprt_store_entry {
  gmprt_link link;        /* In the store's `order`; once removed, among a writer's garbage. */
  gmprt_account *account; /* Constant. That was charged for it as a sample, or NULL. */
  size_t size;            /* Constant. What it counts for toward `max_bytes`. */
  size_t position;        /* In the store's `expiring`, if it expires. */
  gmprt_time expires;     /* GMPRT_NEVER if it does not. Constant once it is in the store. */
  _Atomic int64_t bits;   /* Of a gmprt_value's payload, or the size of the string. */
  gmprt_refcount references;
  uint8_t kind;
  bool has_objects;     /* Its message refers to gmp objects. */
  atomic_bool was_read; /* A reader has used it without moving it in `order`. */
  gmprt_key_node node;
} gmprt_store_entry;

/* The fields belong to the store's writer. */
typedef struct gmprt_key_lock {
  gmprt_refcount references; /* Of its owner, its waiters and the table. */
  bool is_exclusive;         /* Other writes of the key wait. They need not wait for a fetch. */
  bool is_superseded;        /* Somebody else has written the key since the owner got the lock. */
  const gmprt_g *owner;
  gmprt_waitq waiters;
  gmprt_key_node node;
} gmprt_key_lock;

enum { GMPRT_STORE_SLOTS = 32 };

/* Unless noted, a field is changed only by the writer, and may be read under a slot or under the
 * object's lock. */
struct gmprt_lua_store {
  gmprt_object object;
  size_t bytes;
  size_t object_holders;                     /* Entries that have objects. */
  GMPRT_ARRAY(gmprt_store_entry *) expiring; /* A binary heap, with the first to expire on top. */
  bool is_closed;
  gmprt_lua_store *next_to_sweep; /* Belongs to gmprt_stores_remove_expired. */

  GMPRT_ALONE atomic_bool has_writer; /* Set under the object's lock. */
  atomic_bool has_rival_readers;      /* A hint: two have wanted `order` since the last eviction. */
  atomic_uint slots_in_use;           /* Only grows, and under the object's lock. */
  size_t max_bytes;                   /* Constant. SIZE_MAX for no limit. */
  gmprt_hash_seed seed;               /* Constant. */
  gmprt_key_table entries, key_locks;

  GMPRT_ALONE atomic_bool order_is_taken; /* Lets one who is not the writer use the next. */
  gmprt_link order; /* Least recently used first. With no `max_bytes`, only writes count. */

  struct {
    GMPRT_ALONE atomic_bool is_taken;
  } slots[GMPRT_STORE_SLOTS];
};

/* Makes a shared store. Returns OK, NOMEM, or why the system gave no entropy. */
gmprt_status gmprt_store_new(gmprt_runtime *rt, size_t max_bytes, gmprt_lua_store **out);

/* Removes what has expired from every store. Only the main heap calls it. */
void gmprt_stores_remove_expired(gmprt_runtime *rt);

/* The key refers to `bytes`, which must outlast it. */
static inline gmprt_key gmprt_store_key(const gmprt_lua_store *store, const void *bytes,
                                        size_t size, bool is_integer) {
  return (gmprt_key){bytes, size, (uint32_t)gmprt_hash_bytes(&store->seed, bytes, size),
                     is_integer};
}

/* Entries (store_entry.c). A new one never expires. It is NULL when out of memory. */

/* For a boolean, a number or a pointer. */
gmprt_store_entry *gmprt_store_scalar_entry(const gmprt_key *key, gmprt_value value);
gmprt_store_entry *gmprt_store_string_entry(const gmprt_key *key, const char *text, size_t size);

/* Unless it fails, the entry owns the message, which takes up `size` bytes. */
gmprt_store_entry *gmprt_store_message_entry(const gmprt_key *key, gmprt_box *message, size_t size);

/* The bytes that an entry takes up, apart from any message. */
static inline size_t gmprt_store_entry_size(size_t key_size, size_t string_size) {
  return sizeof(gmprt_store_entry) + key_size + string_size;
}

/* After the key comes the text or, if that is shared, its address. */
static inline const char *gmprt_store_entry_string(const gmprt_store_entry *self) {
  const char *place = gmprt_key_node_bytes(&self->node) + self->node.size, *text = place;
  if (GMPRT_LUA_55 && gmprt_lua_text_is_shared((size_t)gmprt_load_relaxed(&self->bits)))
    memcpy((void *)&text, place, sizeof(const char *));
  return text;
}

/* Sequentially consistent, like gmp.atomic, so that scripts need not think about memory order. */
static inline gmprt_value gmprt_store_entry_value(const gmprt_store_entry *self) {
  return (gmprt_value){.as.integer = atomic_load(&self->bits), .kind = self->kind};
}

/* Accepts NULL. */
void gmprt_store_entry_release(gmprt_store_entry *self);

/* Reading. `slot` is the caller's memory of which slot it last found free. It starts at zero. */

typedef struct gmprt_store_reading {
  gmprt_value value; /* NONE if the key is absent or has a string. A box belongs to `entry`. */
  const char *text;  /* The string, or NULL. */
  size_t size;
  gmprt_time expires;
  gmprt_store_entry *entry; /* A reference, for a message or a long string; otherwise NULL. */
  char room[256];           /* A short string is copied, as a reference would be a shared write. */
} gmprt_store_reading;

void gmprt_store_read(gmprt_lua_store *store, int *slot, const gmprt_key *key,
                      gmprt_store_reading *out);

/* When the key expires, or 0 if it is absent. This does not count as a use. */
gmprt_time gmprt_store_expiry(gmprt_lua_store *store, int *slot, const gmprt_key *key);

/* Adds `*number` to the key's number in place, and leaves the sum there. Returns false, having done
 * nothing, if that takes a write: the key is absent or locked, or its kind would change. */
bool gmprt_store_try_incr(gmprt_lua_store *store, int *slot, const gmprt_key *key,
                          gmprt_value *number);

typedef struct gmprt_store_totals {
  size_t count, bytes;
} gmprt_store_totals;

/* Removes all that has expired, and counts the rest. */
gmprt_store_totals gmprt_store_count(gmprt_lua_store *store);

typedef GMPRT_ARRAY(gmprt_store_entry *) gmprt_store_list;

/* Appends a reference to each live entry, in `order`. Returns false when out of memory. */
bool gmprt_store_list_entries(gmprt_lua_store *store, gmprt_store_list *list);

/* Writing. A `from` argument is as for gmprt_wake. */

typedef enum gmprt_store_operation {
  GMPRT_STORE_SET,
  GMPRT_STORE_ADD,    /* Unless the key is present. With no entry, it only asks. */
  GMPRT_STORE_INCR,   /* The entry holds the amount. */
  GMPRT_STORE_REFRESH /* Unless the writer's key lock has been superseded. */
} gmprt_store_operation;

typedef struct gmprt_store_change {
  gmprt_store_operation operation;
  gmprt_store_entry *entry; /* NULL deletes. A write that returns OK takes it, and leaves NULL. */
  gmprt_time ttl;           /* GMPRT_NEVER leaves the entry's `expires` as it is. */
  bool was_made;            /* Out: the operation's condition held. */
  gmprt_value sum;          /* Out, for INCR. */
} gmprt_store_change;

/* Never blocks. `held` is the key's lock if the caller owns it, and then it is unlocked. Returns
 * OK, or one of these with nothing changed: PENDING if the caller must get the key's lock first;
 * TOO_LONG if the entry exceeds `max_bytes`; INVALID for INCR on what is no number; NOMEM; CLOSED.
 */
gmprt_status gmprt_store_write(gmprt_heap *from, gmprt_lua_store *store, const gmprt_key *key,
                               gmprt_store_change *change, gmprt_key_lock *held);

/* Removes every entry, and supersedes every key's lock. */
void gmprt_store_clear(gmprt_lua_store *store);

/* Locks a key, in the two halves that wait.h describes. Also returns INVALID if `g` owns the lock
 * already. However it ends, release `*out` afterwards, which may be NULL. */
gmprt_status gmprt_store_lock_begin(gmprt_g *g, gmprt_lua_store *store, const gmprt_key *key,
                                    bool is_exclusive, const char *reason, gmprt_time deadline,
                                    gmprt_key_lock **out);

/* Does nothing unless `g` is the owner. */
void gmprt_store_unlock(gmprt_heap *from, gmprt_lua_store *store, gmprt_key_lock *lock,
                        const gmprt_g *g);

static inline void gmprt_key_lock_release(gmprt_key_lock *lock) {
  if (lock && gmprt_refcount_release(&lock->references))
    free(lock);
}

/* store_methods.c */

extern const gmprt_lua_class gmprt_lua_store_class;

/* gmp.store, and the method `fetch`. Errors and dumps name the class of the handle. */
int gmprt_lua_store_function(lua_State *L);
int gmprt_lua_store_fetch(lua_State *L);

#endif

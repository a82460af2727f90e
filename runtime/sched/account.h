/* account.h: counting the bytes that a heap keeps outside its Lua state.
 *
 * Whoever allocates such bytes charges them to an account, and whoever frees them, on any thread,
 * refunds them. A collection is due once an account has grown by a step from its lowest point since
 * the last one. This file only counts; bindings/core/pacer.c collects.
 *
 * Invariants:
 *   - A charge holds a reference to its account, and an account to its parent. So a message may
 *     outlive its heap and its runtime.
 *   - A parent's bytes include those of its children.
 *   - The counters are relaxed. They publish nothing, and a race only moves a collection a little.
 */
#ifndef GMPRT_ACCOUNT_H
#define GMPRT_ACCOUNT_H

#include "base/refcount.h"
#include "platform/lock.h"

/* Fewer bytes than this are not worth a charge of their own. */
#define GMPRT_LEAST_CHARGE ((size_t)4096)

typedef struct gmprt_account {
  atomic_size_t bytes;
  atomic_size_t low;            /* The fewest bytes since the last collection. */
  atomic_size_t step;           /* Written by whoever collects. */
  size_t limit;                 /* Constant. SIZE_MAX for none. */
  struct gmprt_account *parent; /* Constant. May be NULL. */
  gmprt_refcount references;
  gmprt_lock lock;
  struct gmprt_heap *heap; /* lock; the one that collects for it, or NULL */
} gmprt_account;

/* Returns an account with one reference, or NULL when out of memory. A `limit` of 0 is none. */
gmprt_account *gmprt_account_new(gmprt_account *parent, struct gmprt_heap *heap, size_t limit);

gmprt_account *gmprt_account_retain(gmprt_account *account);

/* These two accept NULL. The second also forgets the heap, which is about to end. */
void gmprt_account_release(gmprt_account *account);
void gmprt_account_close(gmprt_account *account);

/* Never fails, and takes no lock. The caller enforces the limit. */
void gmprt_account_charge(gmprt_account *account, size_t bytes);

/* Undoes one charge. Accepts NULL. */
void gmprt_account_refund(gmprt_account *account, size_t bytes);

/* Notifies the account's heap, if it still has one. The caller holds no lock. */
void gmprt_account_notify(gmprt_account *account);

static inline bool gmprt_account_has_room(const gmprt_account *account, size_t bytes) {
  return gmprt_load_relaxed(&account->bytes) + bytes <= account->limit;
}

static inline bool gmprt_account_is_due(const gmprt_account *account) {
  return gmprt_load_relaxed(&account->bytes) >
         gmprt_load_relaxed(&account->low) + gmprt_load_relaxed(&account->step);
}

/* Counts bytes given back to malloc in bulk, as by an ending heap, so that sysmon knows when to
 * trim. */
void gmprt_count_freed(gmprt_runtime *rt, size_t bytes);

#endif

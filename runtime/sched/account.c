/* account.c: the counters that account.h describes. Any thread may call any of this. */
#include "sched/account.h"

#include "sched/heap_job.h"

gmprt_account *gmprt_account_new(gmprt_account *parent, gmprt_heap *heap, size_t limit) {
  gmprt_account *account = malloc(sizeof *account);
  if (!account)
    return NULL;
  *account = (gmprt_account){.limit = limit > 0 ? limit : SIZE_MAX,
                             .parent = parent ? gmprt_account_retain(parent) : NULL,
                             .references = 1,
                             .heap = heap};
  gmprt_lock_set_rank(&account->lock, OBJECT); /* Notifying takes the scheduler's lock. */
  return account;
}

gmprt_account *gmprt_account_retain(gmprt_account *account) {
  gmprt_refcount_retain(&account->references);
  return account;
}

void gmprt_account_release(gmprt_account *account) {
  while (account && gmprt_refcount_release(&account->references)) {
    gmprt_account *parent = account->parent;
    free(account);
    account = parent;
  }
}

void gmprt_account_close(gmprt_account *account) {
  if (!account)
    return;
  gmprt_lock_acquire(&account->lock);
  account->heap = NULL;
  gmprt_lock_release(&account->lock);
  gmprt_account_release(account);
}

void gmprt_account_charge(gmprt_account *account, size_t bytes) {
  for (gmprt_account *each = gmprt_account_retain(account); each; each = each->parent)
    atomic_fetch_add_explicit(&each->bytes, bytes, memory_order_relaxed);
}

void gmprt_account_refund(gmprt_account *account, size_t bytes) {
  for (gmprt_account *each = account; each; each = each->parent) {
    size_t left = atomic_fetch_sub_explicit(&each->bytes, bytes, memory_order_relaxed) - bytes;
    if (left < gmprt_load_relaxed(&each->low))
      gmprt_store_relaxed(&each->low, left);
  }
  gmprt_account_release(account);
}

void gmprt_account_notify(gmprt_account *account) {
  gmprt_lock_acquire(&account->lock);
  if (account->heap)
    gmprt_heap_notify(account->heap);
  gmprt_lock_release(&account->lock);
}

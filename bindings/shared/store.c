/* store.c: the map behind gmp.store: its locks, its order of use, and expiry. See store.h.
 *
 * A store with `max_bytes` keeps its entries in order of use, and a reader moves the one that it
 * reads to the end. Readers on several cores would queue for that. So once two have collided, they
 * only mark what they read, which a hot entry needs but once. Eviction moves a marked entry to the
 * end instead of removing it, as the CLOCK algorithm does, and has readers try the exact way again.
 *
 * Nothing runs in the background. An expired entry is absent to every call, and each write removes
 * a few, which is more than it adds.
 */
#include "shared/store.h"

#include "platform/thread.h"

typedef gmprt_store_entry entry;

/* How many expired entries a write removes, and how many a count does before it lets others in. */
enum { FEW = 4, MANY = 256 };

/* Finding entries and key locks */

static entry *entry_of(const gmprt_link *link) { return gmprt_container_of(link, entry, link); }

static entry *find_entry(const gmprt_lua_store *store, const gmprt_key *key) {
  gmprt_key_node *node = gmprt_key_table_find(&store->entries, key);
  return node ? gmprt_container_of(node, entry, node) : NULL;
}

static gmprt_key_lock *find_lock(const gmprt_lua_store *store, const gmprt_key *key) {
  gmprt_key_node *node = gmprt_unlikely(store->key_locks.count > 0)
                             ? gmprt_key_table_find(&store->key_locks, key)
                             : NULL;
  return node ? gmprt_container_of(node, gmprt_key_lock, node) : NULL;
}

/* Readers and the writer
 *
 * A reader takes its slot and then looks for a writer. A writer announces itself and then looks at
 * the slots. All four steps are sequentially consistent, so at least one of them sees the other.
 * Each leaves with a release, which publishes what it did to whoever comes next. */

static bool try_take(atomic_bool *flag) { return !atomic_exchange(flag, true); }

static void give_back(atomic_bool *flag) {
  atomic_store_explicit(flag, false, memory_order_release);
}

/* The object's lock keeps writers out. A reader whose slot is taken moves to the next, so readers
 * spread over as many slots as they need, and a writer looks at no more. */
static GMPRT_NOINLINE int find_slot(gmprt_lua_store *store, int slot) {
  gmprt_lock_acquire(&store->object.lock);
  int in_use = (int)gmprt_load_relaxed(&store->slots_in_use);
  slot = slot < in_use ? slot : 0;
  for (unsigned rounds = 0; !try_take(&store->slots[slot].is_taken); gmprt_back_off(&rounds))
    slot = (slot + 1) % GMPRT_STORE_SLOTS;
  if (slot >= in_use)
    gmprt_store_relaxed(&store->slots_in_use, (unsigned)slot + 1);
  gmprt_lock_release(&store->object.lock);
  return slot;
}

/* Returns the flag to give back. `slots_in_use` may be read relaxed: a writer that saw a smaller
 * number had finished before the number grew, and `has_writer` orders us after it. */
static inline atomic_bool *begin_read(gmprt_lua_store *store, int *slot) {
  atomic_bool *flag = &store->slots[*slot].is_taken;
  if (gmprt_likely((unsigned)*slot < gmprt_load_relaxed(&store->slots_in_use) && try_take(flag))) {
    gmprt_race_point();
    if (gmprt_likely(!atomic_load(&store->has_writer)))
      return flag;
    give_back(flag);
  }
  *slot = find_slot(store, *slot);
  return &store->slots[*slot].is_taken;
}

/* One turn as the writer, and what it leaves to be done once the store is unlocked. */
typedef struct writer {
  gmprt_lua_store *store;
  gmprt_link garbage;
  gmprt_batch woken;
} writer;

static void begin_write(writer *w, gmprt_lua_store *store) {
  *w = (writer){.store = store};
  gmprt_list_init(&w->garbage);
  gmprt_lock_acquire(&store->object.lock);
  atomic_store(&store->has_writer, true);
  gmprt_race_point();
  for (unsigned slot = 0; slot < gmprt_load_relaxed(&store->slots_in_use); slot++)
    for (unsigned rounds = 0; atomic_load(&store->slots[slot].is_taken);)
      gmprt_back_off(&rounds);
}

static void end_write(writer *w, gmprt_heap *from) {
  give_back(&w->store->has_writer);
  gmprt_lock_release(&w->store->object.lock);
  gmprt_wake_all(from, &w->woken);
  for (gmprt_link *link = w->garbage.next, *next; link != &w->garbage; link = next) {
    next = link->next;
    gmprt_store_entry_release(entry_of(link));
  }
}

/* For a walk of `order`, which takes long. It keeps writers out, and lets readers go on. */
static void begin_walk(gmprt_lua_store *store) {
  gmprt_lock_acquire(&store->object.lock);
  for (unsigned rounds = 0; !try_take(&store->order_is_taken);)
    gmprt_back_off(&rounds);
}

static void end_walk(gmprt_lua_store *store) {
  give_back(&store->order_is_taken);
  gmprt_lock_release(&store->object.lock);
}

/* The heap of the entries that expire */

static void place(gmprt_lua_store *store, entry *moved, size_t position) {
  store->expiring.items[position] = moved;
  moved->position = position;
}

/* Puts `moved` in the hole at `position`, and then up or down to where it belongs. */
static void sift(gmprt_lua_store *store, entry *moved, size_t position) {
  entry **items = store->expiring.items;
  for (; position > 0 && moved->expires < items[(position - 1) / 2]->expires;
       position = (position - 1) / 2)
    place(store, items[(position - 1) / 2], position);
  for (size_t child; (child = 2 * position + 1) < store->expiring.count; position = child) {
    child += child + 1 < store->expiring.count && items[child + 1]->expires < items[child]->expires;
    if (items[child]->expires >= moved->expires)
      break;
    place(store, items[child], position);
  }
  place(store, moved, position);
}

static bool has_expired(const gmprt_lua_store *store, const entry *self) {
  return self->expires != GMPRT_NEVER && self->expires <= gmprt_now(store->object.rt);
}

/* Adding and removing entries */

static void insert_entry(gmprt_lua_store *store, entry *added) {
  gmprt_key_table_insert(&store->entries, &added->node);
  gmprt_list_append(&store->order, &added->link);
  if (added->expires != GMPRT_NEVER)
    sift(store, added, store->expiring.count++);
  store->bytes += added->size;
  store->object_holders += added->has_objects;
}

static void remove_entry(writer *w, entry *removed) {
  gmprt_lua_store *store = w->store;
  gmprt_key_table_remove(&store->entries, &removed->node);
  gmprt_list_remove(&removed->link);
  gmprt_list_append(&w->garbage, &removed->link);
  if (removed->expires != GMPRT_NEVER && removed->position < --store->expiring.count)
    sift(store, store->expiring.items[store->expiring.count], removed->position);
  store->bytes -= removed->size;
  store->object_holders -= removed->has_objects;
}

/* Removes up to `most` entries that expired by `now`, and returns how many. */
static int remove_expired(writer *w, gmprt_time now, int most) {
  gmprt_lua_store *store = w->store;
  int count = 0;
  for (; count < most && store->expiring.count > 0 && store->expiring.items[0]->expires <= now;
       count++)
    remove_entry(w, store->expiring.items[0]);
  return count;
}

/* The order of use. Its marks and its hint publish nothing, so they are relaxed. */

static void move_to_end(gmprt_lua_store *store, entry *used) {
  gmprt_list_remove(&used->link);
  gmprt_list_append(&store->order, &used->link);
  gmprt_store_relaxed(&used->was_read, false);
}

static inline void note_use(gmprt_lua_store *store, entry *used) {
  if (store->max_bytes == SIZE_MAX)
    return;
  if (!gmprt_load_relaxed(&store->has_rival_readers)) {
    if (gmprt_likely(try_take(&store->order_is_taken))) {
      move_to_end(store, used);
      give_back(&store->order_is_taken);
      return;
    }
    gmprt_store_relaxed(&store->has_rival_readers, true);
  }
  if (!gmprt_load_relaxed(&used->was_read))
    gmprt_store_relaxed(&used->was_read, true);
}

/* What has expired goes before anything that is live. `size` is at most `max_bytes`. */
static void make_room(writer *w, size_t size, gmprt_time now) {
  gmprt_lua_store *store = w->store;
  while (size > store->max_bytes - store->bytes) {
    if (remove_expired(w, now, 1) > 0)
      continue;
    entry *oldest = entry_of(store->order.next);
    if (gmprt_load_relaxed(&oldest->was_read))
      move_to_end(store, oldest);
    else
      remove_entry(w, oldest);
    gmprt_store_relaxed(&store->has_rival_readers, false);
  }
}

/* Reading */

/* So that a store which is only read still frees what has expired. */
static GMPRT_NOINLINE void remove_some_expired(gmprt_lua_store *store) {
  writer w;
  gmprt_time now = gmprt_now(store->object.rt);
  begin_write(&w, store);
  remove_expired(&w, now, FEW);
  end_write(&w, NULL);
}

static inline void copy_out(entry *found, gmprt_store_reading *out) {
  gmprt_value value = gmprt_store_entry_value(found);
  bool is_string = found->kind == GMPRT_STORE_STRING;
  out->expires = found->expires;
  if (is_string) {
    out->size = (size_t)value.as.integer;
    out->text = gmprt_store_entry_string(found);
  } else {
    out->value = value;
  }
  if (is_string && out->size <= sizeof out->room) {
    out->text = memcpy(out->room, out->text, out->size);
  } else if (is_string || found->kind == GMPRT_BOX) {
    gmprt_refcount_retain(&found->references);
    out->entry = found;
  }
}

GMPRT_HOT void gmprt_store_read(gmprt_lua_store *store, int *slot, const gmprt_key *key,
                                gmprt_store_reading *out) {
  out->value.kind = GMPRT_NONE;
  out->text = NULL;
  out->entry = NULL;
  out->expires = GMPRT_NEVER;
  atomic_bool *reading = begin_read(store, slot);
  entry *found = find_entry(store, key);
  bool is_stale = found && has_expired(store, found);
  if (found && !is_stale) {
    copy_out(found, out);
    note_use(store, found);
  }
  give_back(reading);
  if (gmprt_unlikely(is_stale))
    remove_some_expired(store);
}

gmprt_time gmprt_store_expiry(gmprt_lua_store *store, int *slot, const gmprt_key *key) {
  atomic_bool *reading = begin_read(store, slot);
  const entry *found = find_entry(store, key);
  gmprt_time expires = found && !has_expired(store, found) ? found->expires : 0;
  give_back(reading);
  return expires;
}

static double as_float(gmprt_value number) {
  return number.kind == GMPRT_FLOAT ? number.as.number : (double)number.as.integer;
}

/* As Lua's `+`: integers wrap, and a float makes the sum a float. */
static inline gmprt_value add_numbers(gmprt_value a, gmprt_value b) {
  if (a.kind == GMPRT_INTEGER && b.kind == GMPRT_INTEGER)
    return gmprt_integer(luaL_intop(+, a.as.integer, b.as.integer));
  return gmprt_float(as_float(a) + as_float(b));
}

GMPRT_HOT bool gmprt_store_try_incr(gmprt_lua_store *store, int *slot, const gmprt_key *key,
                                    gmprt_value *number) {
  atomic_bool *reading = begin_read(store, slot);
  entry *found = find_entry(store, key);
  bool is_possible = found && (found->kind == number->kind || found->kind == GMPRT_FLOAT) &&
                     !has_expired(store, found) && !find_lock(store, key);
  if (gmprt_likely(is_possible)) {
    gmprt_value before = gmprt_store_entry_value(found), amount = *number;
    do
      *number = add_numbers(before, amount);
    while (!atomic_compare_exchange_weak(&found->bits, &before.as.integer, number->as.integer));
    note_use(store, found);
  }
  give_back(reading);
  return is_possible;
}

gmprt_store_totals gmprt_store_count(gmprt_lua_store *store) {
  gmprt_time now = gmprt_now(store->object.rt);
  gmprt_store_totals totals;
  for (int removed = MANY; removed == MANY;) {
    writer w;
    begin_write(&w, store);
    removed = remove_expired(&w, now, MANY);
    totals = (gmprt_store_totals){store->entries.count, store->bytes};
    end_write(&w, NULL);
  }
  return totals;
}

bool gmprt_store_list_entries(gmprt_lua_store *store, gmprt_store_list *list) {
  gmprt_store_count(store);
  begin_walk(store);
  gmprt_time now = gmprt_now(store->object.rt);
  bool has_room = gmprt_array_reserve(list, store->entries.count);
  gmprt_list_each(link, &store->order) {
    if (has_room && entry_of(link)->expires > now) {
      gmprt_refcount_retain(&entry_of(link)->references);
      list->items[list->count++] = entry_of(link);
    }
  }
  end_walk(store);
  return has_room;
}

/* Key locks */

static gmprt_status take_or_wait(gmprt_g *g, gmprt_lua_store *store, gmprt_key_lock *lock,
                                 bool is_exclusive, const char *reason, gmprt_time deadline) {
  if (store->is_closed)
    return GMPRT_CLOSED;
  if (lock->owner) {
    gmprt_status status = gmprt_wait_on(g, &store->object, &lock->waiters, reason, deadline);
    if (status == GMPRT_PENDING)
      g->waiter.value = gmprt_boolean(is_exclusive);
    return status;
  }
  lock->owner = g;
  lock->is_exclusive = is_exclusive;
  gmprt_refcount_retain(&lock->references);
  gmprt_key_table_insert(&store->key_locks, &lock->node);
  return GMPRT_OK;
}

gmprt_status gmprt_store_lock_begin(gmprt_g *g, gmprt_lua_store *store, const gmprt_key *key,
                                    bool is_exclusive, const char *reason, gmprt_time deadline,
                                    gmprt_key_lock **out) {
  gmprt_key_lock *fresh = *out = malloc(sizeof *fresh + key->size);
  if (!fresh)
    return GMPRT_NOMEM;
  *fresh = (gmprt_key_lock){.references = 1};
  gmprt_list_init(&fresh->waiters);
  gmprt_key_node_init(&fresh->node, key);
  writer w;
  begin_write(&w, store);
  gmprt_key_lock *found = find_lock(store, key);
  bool is_own = found && found->owner == g;
  if (found && !is_own) {
    gmprt_refcount_retain(&found->references);
    *out = found;
  }
  gmprt_status status =
      is_own ? GMPRT_INVALID : take_or_wait(g, store, *out, is_exclusive, reason, deadline);
  end_write(&w, NULL);
  if (*out != fresh)
    free(fresh);
  return status;
}

/* The caller has a reference to the lock besides the table's. */
static void pass_lock(writer *w, gmprt_key_lock *lock) {
  gmprt_waiter *next = gmprt_waitq_claim(&w->store->object, &lock->waiters, GMPRT_OK);
  lock->owner = next ? next->g : NULL;
  lock->is_superseded = false;
  if (next) {
    lock->is_exclusive = next->value.as.integer;
    gmprt_batch_add(&w->woken, next->g);
  } else {
    gmprt_key_table_remove(&w->store->key_locks, &lock->node);
    gmprt_refcount_release(&lock->references);
  }
}

void gmprt_store_unlock(gmprt_heap *from, gmprt_lua_store *store, gmprt_key_lock *lock,
                        const gmprt_g *g) {
  writer w;
  begin_write(&w, store);
  if (lock->owner == g)
    pass_lock(&w, lock);
  end_write(&w, from);
}

/* Writing */

/* Works out the new entry's expiry and any sum, and does all that can fail. */
static gmprt_status prepare(gmprt_lua_store *store, const entry *old, gmprt_store_change *change,
                            gmprt_time now) {
  entry *added = change->entry;
  if (change->ttl != GMPRT_NEVER)
    added->expires = gmprt_time_add(now, change->ttl);
  if (change->operation == GMPRT_STORE_INCR) {
    if (old && old->kind != GMPRT_INTEGER && old->kind != GMPRT_FLOAT)
      return GMPRT_INVALID;
    change->sum = add_numbers(old ? gmprt_store_entry_value(old) : gmprt_integer(0),
                              gmprt_store_entry_value(added));
    gmprt_store_relaxed(&added->bits, change->sum.as.integer);
    added->kind = (uint8_t)change->sum.kind;
    added->expires = old ? old->expires : added->expires;
  }
  bool fits = added->expires == GMPRT_NEVER || gmprt_array_reserve(&store->expiring, 1);
  return fits ? GMPRT_OK : GMPRT_NOMEM;
}

static gmprt_status replace(writer *w, entry *old, gmprt_store_change *change, gmprt_time now) {
  gmprt_lua_store *store = w->store;
  entry *added = change->entry;
  gmprt_status status = added ? prepare(store, old, change, now) : GMPRT_OK;
  if (status != GMPRT_OK)
    return status;
  if (old)
    remove_entry(w, old);
  if (added && added->expires > now) {
    make_room(w, added->size, now);
    insert_entry(store, added);
    change->entry = NULL;
  }
  change->was_made = true;
  return GMPRT_OK;
}

static gmprt_status apply(writer *w, const gmprt_key *key, gmprt_store_change *change,
                          const gmprt_key_lock *held) {
  gmprt_lua_store *store = w->store;
  const entry *added = change->entry;
  gmprt_key_lock *rival = held ? NULL : find_lock(store, key);
  if (store->is_closed)
    return GMPRT_CLOSED;
  if (added && added->size > store->max_bytes)
    return GMPRT_TOO_LONG;
  if (rival && rival->is_exclusive)
    return GMPRT_PENDING;
  if (held && held->is_superseded && change->operation == GMPRT_STORE_REFRESH)
    return GMPRT_OK;
  bool needs_clock = store->expiring.count > 0 || change->ttl != GMPRT_NEVER ||
                     (added && added->expires != GMPRT_NEVER);
  gmprt_time now = needs_clock ? gmprt_now(store->object.rt) : 0;
  remove_expired(w, now, FEW);
  entry *old = find_entry(store, key);
  if (old && old->expires <= now) {
    remove_entry(w, old);
    old = NULL;
  }
  if (change->operation == GMPRT_STORE_ADD && (old || !added)) {
    change->was_made = !old;
    return GMPRT_OK;
  }
  gmprt_status status = replace(w, old, change, now);
  if (rival && status == GMPRT_OK)
    rival->is_superseded = true;
  return status;
}

gmprt_status gmprt_store_write(gmprt_heap *from, gmprt_lua_store *store, const gmprt_key *key,
                               gmprt_store_change *change, gmprt_key_lock *held) {
  writer w;
  begin_write(&w, store);
  gmprt_status status = apply(&w, key, change, held);
  if (held)
    pass_lock(&w, held);
  end_write(&w, from);
  if (status == GMPRT_OK) {
    gmprt_store_entry_release(change->entry);
    change->entry = NULL;
  }
  return status;
}

/* Once the store is closed, also ends the waits for its keys. */
static void remove_all(writer *w) {
  gmprt_lua_store *store = w->store;
  while (store->expiring.count > 0) /* From the end, so that nothing is sifted. */
    remove_entry(w, store->expiring.items[store->expiring.count - 1]);
  while (!gmprt_list_is_empty(&store->order))
    remove_entry(w, entry_of(store->order.next));
  for (size_t i = 0; i < store->key_locks.buckets.count; i++) {
    for (gmprt_key_node *node = store->key_locks.buckets.items[i]; node; node = node->next) {
      gmprt_key_lock *lock = gmprt_container_of(node, gmprt_key_lock, node);
      lock->is_superseded = true;
      if (store->is_closed)
        gmprt_waitq_claim_all(&store->object, &lock->waiters, GMPRT_CLOSED, &w->woken);
    }
  }
}

void gmprt_store_clear(gmprt_lua_store *store) {
  writer w;
  begin_write(&w, store);
  remove_all(&w);
  end_write(&w, NULL);
}

/* The store as an object */

static void shut_store(gmprt_object *object) {
  writer w;
  begin_write(&w, (gmprt_lua_store *)object);
  w.store->is_closed = true;
  remove_all(&w);
  end_write(&w, NULL);
}

/* A key's lock is left only if its owner was stopped where it stood. */
static void destroy_store(gmprt_object *object) {
  gmprt_lua_store *store = (gmprt_lua_store *)object;
  for (gmprt_link *link = store->order.next, *next; link != &store->order; link = next) {
    next = link->next;
    gmprt_store_entry_release(entry_of(link));
  }
  for (size_t i = 0; i < store->key_locks.buckets.count; i++) {
    for (gmprt_key_node *node = store->key_locks.buckets.items[i], *next; node; node = next) {
      next = node->next;
      gmprt_key_lock_release(gmprt_container_of(node, gmprt_key_lock, node));
    }
  }
  free((void *)store->entries.buckets.items);
  free((void *)store->key_locks.buckets.items);
  free((void *)store->expiring.items);
  gmprt_free_aligned(store);
}

/* A reader that holds an entry is one more holder of its message. The entries without objects are
 * reported as NULL, so that the search knows what it has cost. */
static void traverse_store(gmprt_object *object, gmprt_traversal *traversal) {
  gmprt_lua_store *store = (gmprt_lua_store *)object;
  gmprt_lock_acquire(&object->lock);
  bool has_objects = store->object_holders > 0;
  gmprt_lock_release(&object->lock);
  if (!has_objects)
    return;
  begin_walk(store);
  gmprt_list_each(link, &store->order) {
    const entry *each = entry_of(link);
    if (each->has_objects)
      traversal->box(traversal, gmprt_store_entry_value(each).as.box,
                     atomic_load(&each->references));
    else
      traversal->object(traversal, NULL);
  }
  end_walk(store);
}

static const gmprt_object_type store_type = {"store", destroy_store, shut_store, traverse_store};

gmprt_status gmprt_store_new(gmprt_runtime *rt, size_t max_bytes, gmprt_lua_store **out) {
  gmprt_lua_store *store = gmprt_alloc_aligned(sizeof *store);
  if (!store)
    return GMPRT_NOMEM;
  memset(store, 0, sizeof *store);
  gmprt_object_init(&store->object, &store_type, rt);
  gmprt_list_init(&store->order);
  store->max_bytes = max_bytes;
  atomic_init(&store->slots_in_use, 1);
  bool is_whole = gmprt_key_table_init(&store->entries) && gmprt_key_table_init(&store->key_locks);
  gmprt_status status = is_whole ? gmprt_entropy(&store->seed, sizeof store->seed) : GMPRT_NOMEM;
  if (status != GMPRT_OK) {
    destroy_store(&store->object);
    return status;
  }
  gmprt_object_share(&store->object);
  *out = store;
  return GMPRT_OK;
}

static void add_to_sweep(gmprt_object *object, void *context) {
  gmprt_lua_store *store = (gmprt_lua_store *)object, **first = (gmprt_lua_store **)context;
  store->next_to_sweep = *first;
  *first = store;
}

void gmprt_stores_remove_expired(gmprt_runtime *rt) {
  gmprt_lua_store *stores = NULL;
  gmprt_each_object(rt, &store_type, add_to_sweep, (void *)&stores);
  for (gmprt_lua_store *next; stores; stores = next) {
    next = stores->next_to_sweep;
    gmprt_store_count(stores);
    gmprt_release(stores);
  }
}

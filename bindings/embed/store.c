/* store.c: gmp.store for hosts. Any thread may call what takes no Lua state. */
#include "shared/store.h"

#include "embed/embed.h"
#include "transfer/transfer.h"

/* One serves all the stores that a thread reads, as it is only a hint. */
static _Thread_local int reader_slot;

gmprt_lua_store *gmprt_lua_check_store(lua_State *L, int index) {
  return (gmprt_lua_store *)gmprt_lua_check(L, index, &gmprt_lua_store_class)->object;
}

void gmprt_lua_push_store(lua_State *L, gmprt_lua_store *store) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if (store->object.rt != heap->base.rt)
    luaL_error(L, "the store belongs to another runtime");
  gmprt_lua_handle_push(L, heap, &gmprt_lua_store_class, &store->object);
}

static gmprt_key key_of(const gmprt_lua_store *store, const gmprt_lua_key *key) {
  return key->text ? gmprt_store_key(store, key->text, key->size, false)
                   : gmprt_store_key(store, &key->integer, sizeof key->integer, true);
}

/* Reading */

static void unpack_entry(lua_State *L, void *payload) {
  const gmprt_store_entry *entry = payload;
  gmprt_value message = {.as.integer = gmprt_load_relaxed(&entry->bits)};
  gmprt_lua_decode(L, gmprt_lua_heap_of(L), message.as.box);
}

static void release_entry(void *payload) { gmprt_store_entry_release(payload); }

/* A message cannot be copied without Lua, so the caller gets one that stands for the entry's. */
static const gmprt_lua_type entry_type = {
    .name = "gmp.store value", .unpack = unpack_entry, .release = release_entry};

static gmprt_status read_key(gmprt_lua_store *store, const gmprt_lua_key *key,
                             gmprt_store_reading *out) {
  if (gmprt_is_forked(store->object.rt))
    return GMPRT_FORKED;
  gmprt_key hashed = key_of(store, key);
  gmprt_store_read(store, &reader_slot, &hashed, out);
  return GMPRT_OK;
}

gmprt_status gmprt_lua_store_get(gmprt_lua_store *store, gmprt_lua_key key, gmprt_value *out) {
  gmprt_store_reading reading;
  gmprt_status status = read_key(store, &key, &reading);
  *out = (gmprt_value){.kind = GMPRT_NONE};
  if (status != GMPRT_OK)
    return status;
  if (reading.value.kind == GMPRT_BOX)
    return gmprt_lua_make_object(&entry_type, reading.entry, out);
  if (reading.text)
    status = gmprt_lua_make_string(reading.text, reading.size, out);
  else if (reading.value.kind != GMPRT_NONE)
    *out = reading.value;
  gmprt_store_entry_release(reading.entry);
  return status;
}

gmprt_status gmprt_lua_store_visit(gmprt_lua_store *store, gmprt_lua_key key,
                                   void (*visit)(gmprt_value value, void *context), void *context) {
  gmprt_store_reading reading;
  gmprt_status status = read_key(store, &key, &reading);
  if (status != GMPRT_OK)
    return status;
  if (reading.text)
    status = gmprt_lua_make_string(reading.text, reading.size, &reading.value);
  if (status == GMPRT_OK)
    visit(reading.value, context);
  if (reading.text && status == GMPRT_OK)
    gmprt_value_drop(reading.value);
  gmprt_store_entry_release(reading.entry);
  return status;
}

size_t gmprt_lua_store_len(gmprt_lua_store *store) {
  return gmprt_is_forked(store->object.rt) ? 0 : gmprt_store_count(store).count;
}

/* Writing */

/* The runtime does not count a plain thread as running. Without the hold, a goroutine that waits
 * behind one for the key's lock would be taken for a deadlock. */
static gmprt_status write_in_turn(gmprt_lua_store *store, const gmprt_key *key,
                                  gmprt_store_change *change, gmprt_time deadline) {
  gmprt_caller room;
  gmprt_g *g = gmprt_self(&room);
  gmprt_key_lock *lock;
  if (g->kind == GMPRT_G_THREAD)
    gmprt_hold(store->object.rt);
  gmprt_status status =
      gmprt_await(g, gmprt_store_lock_begin(g, store, key, true, "gmp.store", deadline, &lock));
  if (status == GMPRT_OK)
    status = gmprt_store_write(NULL, store, key, change, lock);
  gmprt_key_lock_release(lock);
  if (g->kind == GMPRT_G_THREAD)
    gmprt_unhold(store->object.rt);
  return status;
}

/* A string is copied into the entry, as Lua's are, and any other box is put in it. */
static gmprt_status make_entry(const gmprt_key *key, gmprt_value value, gmprt_store_entry **out) {
  size_t size;
  const char *text = gmprt_lua_as_string(value, &size);
  if (value.kind == GMPRT_NONE)
    return GMPRT_OK;
  if (text)
    *out = gmprt_store_string_entry(key, text, size);
  else if (value.kind < GMPRT_BOX)
    *out = gmprt_store_scalar_entry(key, value);
  else if (value.kind == GMPRT_BOX && (size = gmprt_lua_message_measure(value.as.box)) > 0)
    *out = gmprt_store_message_entry(key, value.as.box, size);
  else
    return GMPRT_INVALID;
  return *out ? GMPRT_OK : GMPRT_NOMEM;
}

static gmprt_status write_value(gmprt_lua_store *store, const gmprt_key *key, gmprt_value value,
                                gmprt_store_change *change, gmprt_time deadline) {
  if (gmprt_is_forked(store->object.rt))
    return GMPRT_FORKED;
  gmprt_status status = change->ttl < 0 ? GMPRT_INVALID : make_entry(key, value, &change->entry);
  bool is_copied = change->entry && change->entry->kind == GMPRT_STORE_STRING;
  if (status == GMPRT_OK)
    status = gmprt_store_write(NULL, store, key, change, NULL);
  if (status == GMPRT_PENDING)
    status = write_in_turn(store, key, change, deadline);
  if (status != GMPRT_OK && is_copied)
    gmprt_store_entry_release(change->entry);
  else if (status != GMPRT_OK)
    free(change->entry); /* Not released, since its box is still the caller's. */
  else if (is_copied)
    gmprt_value_drop(value);
  return status;
}

gmprt_status gmprt_lua_store_set(gmprt_lua_store *store, gmprt_lua_key key, gmprt_value value,
                                 gmprt_time ttl, gmprt_time deadline) {
  gmprt_key hashed = key_of(store, &key);
  gmprt_store_change change = {.operation = GMPRT_STORE_SET, .ttl = ttl};
  return write_value(store, &hashed, value, &change, deadline);
}

gmprt_status gmprt_lua_store_add(gmprt_lua_store *store, gmprt_lua_key key, gmprt_value value,
                                 gmprt_time ttl, gmprt_time deadline, bool *added) {
  gmprt_key hashed = key_of(store, &key);
  gmprt_store_change change = {.operation = GMPRT_STORE_ADD, .ttl = ttl};
  gmprt_status status = value.kind == GMPRT_NONE
                            ? GMPRT_INVALID
                            : write_value(store, &hashed, value, &change, deadline);
  *added = change.was_made;
  return status;
}

gmprt_status gmprt_lua_store_incr(gmprt_lua_store *store, gmprt_lua_key key, gmprt_value *number,
                                  gmprt_time ttl, gmprt_time deadline) {
  gmprt_key hashed = key_of(store, &key);
  gmprt_store_change change = {.operation = GMPRT_STORE_INCR, .ttl = ttl};
  if ((number->kind != GMPRT_INTEGER && number->kind != GMPRT_FLOAT) || ttl < 0)
    return GMPRT_INVALID;
  if (!gmprt_is_forked(store->object.rt) &&
      gmprt_store_try_incr(store, &reader_slot, &hashed, number))
    return GMPRT_OK;
  gmprt_status status = write_value(store, &hashed, *number, &change, deadline);
  if (status == GMPRT_OK)
    *number = change.sum;
  return status;
}

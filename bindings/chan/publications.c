/* publications.c: receiving what a topic has published, so that a heap decodes it once.
 *
 * The heap keeps an entry with the decoded value for as long as anyone still holds the publication.
 * The references that its receivers are done with are released together, when the next new value
 * arrives or after a collection. Releasing each at once would have every heap write to one cache
 * line for every receive.
 *
 * Invariants:
 *   - An entry pins its publication, so no other can come to have that address.
 *   - While a goroutine decodes, its entry stays and keeps its references. Decoding may block, and
 *     may run a finalizer that sweeps or receives.
 */
#include "base/hash.h"
#include "chan/bindings.h"
#include "chan/publication.h"
#include "transfer/transfer.h"

enum { LEAST_BUCKETS = 16 };

typedef struct entry {
  struct entry *next; /* In its bucket. */
  gmprt_publication *publication;
  unsigned references; /* Those that have yet to be released. */
  int value;           /* In the registry; LUA_NOREF until it is decoded. */
  int decoders;
  bool is_mutable;
  gmprt_link link; /* In `holding`, while it has references. */
} entry;

typedef struct gmprt_lua_publications {
  entry **buckets;
  size_t bucket_count; /* A power of two. */
  size_t count;
  size_t sweep_at; /* Twice the count after the last sweep, so that sweeps take linear time. */
  gmprt_link holding;
} cache;

/* The table */

static entry **bucket_of(const cache *self, const gmprt_publication *publication) {
  return &self->buckets[gmprt_hash_address(publication) & (self->bucket_count - 1)];
}

/* Returns the pointer to the publication's entry, which is NULL if it has none. */
static entry **place_of(const cache *self, const gmprt_publication *publication) {
  entry **place = bucket_of(self, publication);
  while (*place && (*place)->publication != publication)
    place = &(*place)->next;
  return place;
}

static void insert(cache *self, entry *added) {
  entry **bucket = bucket_of(self, added->publication);
  added->next = *bucket;
  *bucket = added;
}

/* When out of memory, it leaves the table as it is. */
static void resize(cache *self, size_t bucket_count) {
  entry **old = self->buckets, **buckets = (entry **)calloc(bucket_count, sizeof *buckets);
  size_t old_count = self->bucket_count;
  if (!buckets)
    return;
  self->buckets = buckets;
  self->bucket_count = bucket_count;
  for (size_t i = 0; i < old_count; i++) {
    for (entry *each = old[i], *next; each; each = next) {
      next = each->next;
      insert(self, each);
    }
  }
  free((void *)old);
}

/* Letting go */

static void release_references(entry *held) {
  if (held->references == 0)
    return;
  gmprt_list_remove(&held->link);
  gmprt_release_many(held->publication, held->references);
  held->references = 0;
}

static void release_all_references(cache *self) {
  for (gmprt_link *link = self->holding.next, *next; link != &self->holding; link = next) {
    entry *held = gmprt_container_of(link, entry, link);
    next = link->next;
    if (held->decoders == 0)
      release_references(held);
  }
}

/* Runs no Lua code. `L` has a slot to spare. */
static GMPRT_NOINLINE void evict(lua_State *L, cache *self, entry **place) {
  entry *old = *place;
  gmprt_assert(old);
  *place = old->next;
  self->count--;
  luaL_unref(L, LUA_REGISTRYINDEX, old->value);
  release_references(old);
  gmprt_publication_unpin(old->publication);
  free(old);
}

/* Whether nobody else can ever receive it. */
static bool is_finished(const entry *held) {
  return gmprt_publication_holders(held->publication) == held->references && held->decoders == 0;
}

void gmprt_lua_publications_sweep(lua_State *L, gmprt_lua_heap *heap) {
  cache *self = heap->publications;
  release_all_references(self);
  for (size_t i = 0; i < self->bucket_count; i++) {
    for (entry **place = &self->buckets[i]; *place;) {
      if (is_finished(*place))
        evict(L, self, place);
      else
        place = &(*place)->next;
    }
  }
  self->sweep_at = 2 * self->count + 1;
  size_t wanted = LEAST_BUCKETS;
  while (wanted < self->sweep_at)
    wanted *= 2;
  if (wanted != self->bucket_count)
    resize(self, wanted);
}

void gmprt_lua_publications_close(lua_State *L, gmprt_lua_heap *heap) {
  cache *self = heap->publications;
  if (!self)
    return;
  for (size_t i = 0; i < self->bucket_count; i++)
    while (self->buckets[i])
      evict(L, self, &self->buckets[i]);
  free((void *)self->buckets);
  free(self);
  heap->publications = NULL;
}

/* Receiving */

/* Returns NULL when out of memory. */
static entry *add_entry(lua_State *L, gmprt_lua_heap *heap, gmprt_publication *publication) {
  cache *self = heap->publications;
  if (!self) {
    if (!(self = heap->publications = calloc(1, sizeof *self)))
      return NULL;
    gmprt_list_init(&self->holding);
  }
  release_all_references(self);
  if (self->count >= self->sweep_at || self->bucket_count == 0)
    gmprt_lua_publications_sweep(L, heap);
  entry *added = self->buckets ? malloc(sizeof *added) : NULL;
  if (!added)
    return NULL;
  *added = (entry){.publication = publication, .value = LUA_NOREF};
  gmprt_refcount_retain(&publication->pins);
  insert(self, added);
  self->count++;
  return added;
}

static void take_reference(cache *self, entry *held) {
  if (held->references++ == 0)
    gmprt_list_append(&self->holding, &held->link);
}

/* If a sibling has decoded it meanwhile, that value stays. Only the first to begin may pause, or
 * every subscriber could be building a copy of its own. */
static int decode(lua_State *L) {
  gmprt_lua_heap *heap = lua_touserdata(L, 1);
  entry *held = lua_touserdata(L, 2);
  gmprt_lua_pacing pacing =
      held->decoders == 1 ? (gmprt_lua_pacing)lua_tointeger(L, 3) : GMPRT_LUA_AT_ONCE;
  gmprt_lua_decode_paced(L, heap, held->publication->content, pacing);
  if (held->value == LUA_NOREF) {
    held->is_mutable = gmprt_lua_is_mutable(L, -1);
    held->value = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  return 0;
}

static int raise_loss(lua_State *L) {
  lua_pushliteral(L, "not enough memory to receive a message, which is lost");
  return lua_error(L);
}

/* Decoding may run Lua code and load modules. To be canceled there would lose the message. */
static void decode_shielded(lua_State *L, gmprt_lua_heap *heap, entry *held,
                            gmprt_lua_pacing pacing) {
  gmprt_g *g = heap->base.current;
  gmprt_cancel_state before = g ? gmprt_shield(g) : (gmprt_cancel_state){0};
  held->decoders++;
  lua_pushcfunction(L, decode);
  lua_pushlightuserdata(L, heap);
  lua_pushlightuserdata(L, held);
  lua_pushinteger(L, pacing);
  int result = lua_pcall(L, 3, 0, 0);
  held->decoders--;
  if (g)
    gmprt_unshield(g, before);
  if (result == LUA_ERRMEM) {
    lua_pop(L, 1);
    raise_loss(L);
  }
  if (result != LUA_OK)
    lua_error(L);
}

/* Siblings get the same value, so whoever receives a table may share it with them. */
static inline void push_decoded(lua_State *L, gmprt_lua_heap *heap, entry *held) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, held->value);
  if (held->is_mutable && heap->base.current)
    gmprt_lua_current(heap)->shares_state = true;
  if (gmprt_unlikely(is_finished(held)) && lua_checkstack(L, 1))
    evict(L, heap->publications, place_of(heap->publications, held->publication));
}

static GMPRT_NOINLINE void push_first(lua_State *L, gmprt_lua_heap *heap,
                                      gmprt_publication *publication, entry *held,
                                      gmprt_lua_pacing pacing) {
  if (!held && gmprt_publication_holders(publication) == 1) {
    gmprt_lua_consume_paced(L, heap, gmprt_publication_unwrap(publication), pacing);
    return;
  }
  if (!lua_checkstack(L, 4) || (!held && !(held = add_entry(L, heap, publication)))) {
    gmprt_release(publication);
    raise_loss(L);
    return;
  }
  take_reference(heap->publications, held);
  decode_shielded(L, heap, held, pacing);
  push_decoded(L, heap, held);
}

GMPRT_NOINLINE void gmprt_lua_push_published(lua_State *L, gmprt_lua_heap *heap, gmprt_value value,
                                             gmprt_lua_pacing pacing) {
  gmprt_publication *publication = gmprt_publication_of(value);
  cache *self = heap->publications;
  entry *held = self && self->count > 0 ? *place_of(self, publication) : NULL;
  if (gmprt_unlikely(!held || held->value == LUA_NOREF)) {
    push_first(L, heap, publication, held, pacing);
    return;
  }
  take_reference(self, held);
  push_decoded(L, heap, held);
}

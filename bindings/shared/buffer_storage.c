/* buffer_storage.c: the memory behind buffers and views, whether it is gmp's or a host's.
 *
 * A range is an ordinary object, local until it crosses. Its storage is not one, since a slice may
 * cross while the buffer that it was cut from stays local.
 *
 * Invariant: a storage is charged to the first heap that has a handle to it, until it is freed.
 */
#include "shared/buffer.h"

typedef struct gmprt_lua_storage {
  gmprt_refcount references;
  gmprt_account *_Atomic account; /* Set once. NULL if it is not charged for. */
  char *bytes;                    /* The rest is constant. */
  size_t size;
  void (*release)(void *context); /* NULL unless the bytes are a host's. */
  void *context;
  max_align_t own_bytes[];
} storage;

static void release_storage(void *pointer) {
  storage *self = pointer;
  if (!gmprt_refcount_release(&self->references))
    return;
  if (self->release)
    self->release(self->context);
  gmprt_account_refund(gmprt_load_relaxed(&self->account), gmprt_lua_sample_size(self->size));
  free(self);
}

/* Ranges */

static void destroy_range(gmprt_object *object) {
  storage *held = ((gmprt_lua_range *)object)->storage;
  if (held)
    release_storage(held);
  free(object);
}

/* Pushes the handle of a range that has no storage yet. */
static gmprt_lua_range *push_empty(lua_State *L, gmprt_lua_heap *heap,
                                   const gmprt_lua_class *class) {
  static const gmprt_object_type type = {"buffer", destroy_range};
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, class);
  gmprt_lua_range *range = calloc(1, sizeof *range);
  if (!range) {
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    __builtin_unreachable();
  }
  gmprt_object_init(&range->object, &type, heap->base.rt);
  gmprt_lua_handle_set(handle, range);
  return range;
}

/* Takes over one reference. */
static void cover(gmprt_lua_range *range, storage *held, char *bytes, size_t size) {
  range->storage = held;
  range->bytes = bytes;
  range->size = size;
}

gmprt_lua_range *gmprt_lua_push_range(lua_State *L, const gmprt_lua_class *class,
                                      const gmprt_lua_range *whole, size_t offset, size_t size) {
  gmprt_lua_range *range = push_empty(L, gmprt_lua_heap_of(L), class);
  gmprt_refcount_retain(&whole->storage->references);
  cover(range, whole->storage, whole->bytes + offset, size);
  return range;
}

/* Returns the account to refund, or NULL. */
static gmprt_account *charge(lua_State *L, gmprt_lua_heap *heap, size_t size) {
  if (size > PTRDIFF_MAX / 2) /* No system has that much, and the accounts must not overflow. */
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  if (!gmprt_lua_is_sample(heap, size))
    return NULL;
  gmprt_lua_charge(L, heap, heap->account, gmprt_lua_sample_size(size));
  return heap->account;
}

/* gmp's own bytes */

void *gmprt_lua_new_buffer(lua_State *L, size_t size) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_range *range = push_empty(L, heap, &gmprt_lua_buffer_class);
  gmprt_account *account = charge(L, heap, size);
  storage *self = calloc(1, sizeof *self + size);
  if (!self) {
    gmprt_account_refund(account, gmprt_lua_sample_size(size));
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    __builtin_unreachable();
  }
  atomic_init(&self->references, 1);
  atomic_init(&self->account, account);
  self->bytes = (char *)self->own_bytes;
  self->size = size;
  cover(range, self, self->bytes, size);
  return self->bytes;
}

/* A host's bytes */

storage *gmprt_lua_storage_wrap(void *bytes, size_t size, void (*release)(void *context),
                                void *context) {
  storage *self = malloc(sizeof *self);
  if (self)
    *self = (storage){.references = 1,
                      .bytes = bytes ? bytes : (char *)self->own_bytes,
                      .size = bytes ? size : 0,
                      .release = release,
                      .context = context};
  else if (release)
    release(context);
  return self;
}

void *gmprt_lua_storage_bytes(const storage *self, size_t *size) {
  *size = self->size;
  return self->bytes;
}

/* Relaxed: only the last reference reads the account, and the count orders that. */
static void push_wrapped(lua_State *L, void *pointer) {
  storage *self = pointer;
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_range *range = push_empty(L, heap, &gmprt_lua_buffer_class);
  gmprt_account *none = NULL;
  gmprt_account *account = gmprt_load_relaxed(&self->account) ? NULL : charge(L, heap, self->size);
  if (!atomic_compare_exchange_strong_explicit(&self->account, &none, account, memory_order_relaxed,
                                               memory_order_relaxed))
    gmprt_account_refund(account, gmprt_lua_sample_size(self->size));
  gmprt_refcount_retain(&self->references);
  cover(range, self, self->bytes, self->size);
}

const gmprt_lua_type gmprt_lua_storage_type = {
    .name = "gmp.buffer", .unpack = push_wrapped, .release = release_storage};

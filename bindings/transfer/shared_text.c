/* shared_text.c: the blocks that shared_text.h describes. */
#include "transfer/shared_text.h"

typedef struct block {
  gmprt_refcount references;
  char text[];
} block;

static block *block_of(const char *text) { return gmprt_container_of(text, block, text); }

const char *gmprt_lua_shared_text_new(const char *text, size_t length) {
  block *self = length < SIZE_MAX / 2 ? malloc(sizeof *self + length + 1) : NULL;
  if (!self)
    return NULL;
  *self = (block){.references = 1};
  memcpy(self->text, text, length);
  self->text[length] = '\0';
  return self->text;
}

void gmprt_lua_shared_text_release(const char *text) {
  if (text && gmprt_refcount_release(&block_of(text)->references))
    free(block_of(text));
}

/* A lua_Alloc that only frees. In lua_close it may run after the heap has gone. */
static void *free_string(void *account, void *text, size_t size, size_t zero) {
  (void)zero;
  gmprt_account_refund(account, size);
  gmprt_lua_shared_text_release(text);
  return NULL;
}

void gmprt_lua_shared_text_push(lua_State *L, gmprt_lua_heap *heap, const char *text,
                                size_t length) {
  if (!gmprt_lua_charge_string(L, heap, length + 1)) {
    lua_pushlstring(L, text, length);
    return;
  }
  gmprt_refcount_retain(&block_of(text)->references);
  gmprt_vm_push_external(L, text, length, free_string, heap->pacer.strings);
}

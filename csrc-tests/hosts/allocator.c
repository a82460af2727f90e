/* allocator.c: `allocator SOURCE` gives Lua an allocator that is not thread-safe. It fails if any
 * other thread enters it, if it is given a block that is not its own, or if a byte is left. */
#include <stddef.h>

#include "../support/new_state.h"
#include "host.h"

typedef struct arena {
  pthread_t owner;
  size_t bytes;
} arena;

typedef union header {
  size_t size;
  max_align_t alignment;
} header;

static void *allocate(void *context, void *block, size_t old_size, size_t size) {
  arena *self = context;
  header *head = block ? (header *)block - 1 : NULL;
  expect(pthread_equal(self->owner, pthread_self()));
  expect(!head || head->size == old_size);
  self->bytes += size - (head ? old_size : 0);
  if (size == 0) {
    free(head);
    return NULL;
  }
  head = realloc(head, sizeof *head + size);
  expect(head);
  head->size = size;
  return head + 1;
}

int main(int argc, char **argv) {
  expect(argc == 2);
  arena self = {pthread_self(), 0};
  lua_State *L = with_gmp(lua_newstate(allocate, &self AND_SEED(0)));
  run(L, argv[1]);
  lua_close(L);
  expect(self.bytes == 0);
}

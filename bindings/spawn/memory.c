/* memory.c: the allocator of a spawned heap. The host's own may not be thread-safe.
 *
 * One thread at a time uses a heap, and Lua says how large each block is. So small blocks need
 * neither a lock nor a header: the first come from one arena, which holds a fresh state, and freed
 * ones wait on a list for their size. Everything else is malloc's.
 *
 * Invariant: the lists hold a bounded amount from malloc, so a heap that shrinks gives memory back.
 */
#include "spawn/spawn.h"

enum { GRAIN = 16, CLASSES = 32, LEAST_KEPT = 16 * 1024, MOST_KEPT = 4 * 1024 * 1024 };
enum { RESERVE = 16 * 1024 };

#ifdef GMPRT_ASAN /* It sees the misuse of a block only if malloc made that block. */
enum { LARGEST_SMALL = 0, ARENA = GRAIN };
#else
enum { LARGEST_SMALL = GRAIN * CLASSES - GRAIN / 2, ARENA = 20 * 1024 };
#endif

typedef struct block {
  struct block *next;
} block;

typedef struct gmprt_lua_memory {
  size_t used, limit;           /* As Lua counts. */
  lua_State *L;                 /* Set with `account`. */
  const gmprt_account *account; /* Shares the limit; NULL if there is none. */
  const gmprt_account *strings; /* So does the text that the state shares. */
  size_t peak;                  /* Of `used`, whenever malloc was asked for more. */
  size_t kept;                  /* Bytes from malloc that are on the lists. */
  size_t arena_used;
  block *lists[CLASSES];
  size_t reserve;       /* Bytes of the limit that a sandbox keeps for the runs after a halt. */
  bool is_reserve_open; /* From a halt until there is room for twice the reserve. */
  bool is_lifted;       /* The limit is not in force. */
  bool warnings_on, warning_continues;
  _Alignas(GRAIN) char arena[ARENA];
} gmprt_lua_memory;

/* Classes hold 8, 24, 40... bytes: glibc adds 8 and rounds up to 16, so these waste nothing. */
static size_t class_of(size_t size) { return (size + GRAIN / 2 - 1) / GRAIN; }
static size_t size_of(size_t class) { return class * GRAIN + GRAIN / 2; }

static bool is_in_arena(const gmprt_lua_memory *memory, const void *pointer) {
  return (uintptr_t)pointer - (uintptr_t)memory->arena < ARENA;
}

static void note_peak(gmprt_lua_memory *memory, size_t more) {
  if (memory->used + more > memory->peak)
    memory->peak = memory->used + more;
}

static void *take_from_malloc(gmprt_lua_memory *memory, size_t size) {
  note_peak(memory, size);
  return malloc(size);
}

static inline void *take(gmprt_lua_memory *memory, size_t size) {
  if (size > LARGEST_SMALL)
    return take_from_malloc(memory, size);
  size_t class = class_of(size);
  block *first = memory->lists[class];
  if (first) {
    memory->lists[class] = first->next;
    memory->kept -= is_in_arena(memory, first) ? 0 : size_of(class);
    return first;
  }
  size_t end = memory->arena_used + (class + 1) * GRAIN;
  if (end > ARENA)
    return take_from_malloc(memory, size_of(class));
  void *fresh = memory->arena + memory->arena_used;
  memory->arena_used = end;
  return fresh;
}

/* A collection frees about as much as stays in use, and the program soon asks for it again. */
static bool may_keep_more(const gmprt_lua_memory *memory) {
  return memory->kept < memory->used + LEAST_KEPT && memory->kept < MOST_KEPT;
}

static inline void give(gmprt_lua_memory *memory, block *freed, size_t size) {
  size_t class = class_of(size);
  if (!is_in_arena(memory, freed)) {
    if (size > LARGEST_SMALL || !may_keep_more(memory)) {
      free(freed);
      return;
    }
    memory->kept += size_of(class);
  }
  freed->next = memory->lists[class];
  memory->lists[class] = freed;
}

static void *resize(gmprt_lua_memory *memory, void *old, size_t old_size, size_t size) {
  if (old_size > LARGEST_SMALL && size > LARGEST_SMALL) {
    note_peak(memory, size > old_size ? size - old_size : 0);
    return realloc(old, size);
  }
  if (class_of(old_size) == class_of(size))
    return old;
  void *moved = take(memory, size);
  if (moved) {
    memcpy(moved, old, old_size < size ? old_size : size);
    give(memory, old, old_size);
  }
  return moved;
}

/* Only a finalizer can free the account's bytes, so those must not keep one from running. */
static bool has_room(const gmprt_lua_memory *memory, size_t more) {
  if (GMPRT_LUA_55 && memory->account)
    more += gmprt_load_relaxed(&memory->strings->bytes);
  return memory->used + more <= memory->limit &&
         (!memory->account || gmprt_account_has_room(memory->account, memory->used + more) ||
          lua_gc(memory->L, LUA_GCISRUNNING) < 0);
}

static bool may_grow(gmprt_lua_memory *memory, size_t more) {
  if (gmprt_unlikely(memory->is_reserve_open)) {
    memory->is_reserve_open = !has_room(memory, 2 * memory->reserve);
    return has_room(memory, more) || memory->is_lifted;
  }
  return has_room(memory, more + memory->reserve) || memory->is_lifted;
}

static void *allocate(void *owner, void *old, size_t old_size, size_t size) {
  gmprt_lua_memory *memory = owner;
  old_size = old ? old_size : 0; /* For a new block, Lua passes its type here. */
  if (size == 0) {
    memory->used -= old_size;
    if (old)
      give(memory, old, old_size);
    return NULL;
  }
  if (size > old_size && !may_grow(memory, size - old_size))
    return NULL;
  void *result = old ? resize(memory, old, old_size, size) : take(memory, size);
  memory->used += result ? size - old_size : 0;
  return result;
}

/* As in the standalone interpreter, warnings are off until a script calls warn("@on"). */
static void print_warning(void *owner, const char *text, int continues) {
  gmprt_lua_memory *memory = owner;
  bool begins = !memory->warning_continues;
  memory->warning_continues = continues;
  if (begins && !continues && text[0] == '@')
    memory->warnings_on =
        strcmp(text, "@on") == 0 || (memory->warnings_on && strcmp(text, "@off") != 0);
  else if (memory->warnings_on)
    (void)fprintf(stderr, "%s%s%s", begins ? "Lua warning: " : "", text, continues ? "" : "\n");
}

lua_State *gmprt_lua_state_new(gmprt_lua_heap *heap) {
  gmprt_lua_memory *memory = heap->origin.memory = malloc(sizeof *memory);
  if (!memory)
    return NULL;
  memset(memory, 0, offsetof(gmprt_lua_memory, arena));
  memory->limit = heap->origin.byte_limit > 0 ? heap->origin.byte_limit : SIZE_MAX;
  if (heap->origin.is_sandbox && memory->limit >= (size_t)8 * RESERVE)
    memory->reserve = RESERVE;
  memory->L = gmprt_vm_new_state(allocate, memory);
  memory->account = memory->limit < SIZE_MAX ? heap->account : NULL;
  memory->strings = heap->pacer.strings;
  heap->origin.bytes_used = &memory->used;
  if (memory->L)
    lua_setwarnf(memory->L, print_warning, memory);
  return memory->L;
}

void gmprt_lua_memory_lift_limit(gmprt_lua_memory *memory, bool is_lifted) {
  memory->is_lifted = is_lifted;
  memory->is_reserve_open = !is_lifted;
}

size_t gmprt_lua_memory_free(gmprt_lua_memory *memory) {
  size_t peak = memory ? memory->peak : 0;
  for (size_t class = 0; memory && memory->kept > 0; class ++) {
    for (block *freed = memory->lists[class], *next; freed; freed = next) {
      next = freed->next;
      if (!is_in_arena(memory, freed)) {
        memory->kept -= size_of(class);
        free(freed);
      }
    }
  }
  free(memory);
  return peak;
}

/* counter.c: counts the writes to shared cache lines, and the locks taken, in a build of gmp.so.
 *
 * That build is compiled with -fsanitize=thread, so it calls a function before each access to
 * memory. This library stands where ThreadSanitizer's would. For each cache line it remembers the
 * one thread that has touched it since its last write, or that there were several. A write is
 * *shared* if another thread has: on a real machine it must then take the line from another core's
 * cache.
 *
 * With fewer CPUs than threads, each thread would run alone for milliseconds, and hide the sharing.
 * So a thread yields its CPU after every few accesses, and all move on together.
 *
 * Invariant: nothing here locks or allocates, since gmp's signal handlers are instrumented too.
 */
#include <dlfcn.h>
#include <lauxlib.h>

#include "base/hash.h"
#include "platform/lock.h"

enum { LINES = 1 << 22, SEVERAL = -1, ACCESSES_PER_TURN = 128, MOST_PLACES = 1 << 14 };

/* All accesses are relaxed: a race miscounts one write. */
typedef struct line {
  _Atomic uintptr_t number; /* Its address over the size of a line; 0 while the entry is free. */
  atomic_int toucher;       /* A thread's number, SEVERAL, or 0 for none. */
  atomic_uint shared_writes;
  void *_Atomic writer; /* The instruction that made the last of those. */
} line;

/* An instruction that has made shared writes. */
typedef struct place {
  _Atomic uintptr_t address;
  atomic_uint shared_writes;
} place;

static line lines[LINES];
static place places[MOST_PLACES];
static atomic_long locks[GMPRT_RANKS];
static atomic_bool counting;
static atomic_int thread_count;
static _Thread_local int thread_number, accesses;

#define add(counter, amount) atomic_fetch_add_explicit(counter, amount, memory_order_relaxed)

/* Finds or claims the entry for `key` in a hash table whose entries begin with their keys. */
static void *entry_of(void *table, size_t entry_size, size_t count, uintptr_t key) {
  size_t first = gmprt_hash_address((const void *)key);
  for (size_t i = 0; i < count; i++) {
    _Atomic uintptr_t *entry = (void *)((char *)table + (first + i) % count * entry_size);
    uintptr_t found = gmprt_load_relaxed(entry);
    if (found == key || (found == 0 && atomic_compare_exchange_strong(entry, &found, key)) ||
        found == key)
      return (void *)entry;
  }
  abort();
}

static void touch_line(uintptr_t number, bool is_write, void *caller) {
  line *entry = entry_of(lines, sizeof *lines, LINES, number);
  int toucher = gmprt_load_relaxed(&entry->toucher);
  if (toucher == thread_number)
    return;
  gmprt_store_relaxed(&entry->toucher, is_write || toucher == 0 ? thread_number : SEVERAL);
  if (is_write && toucher != 0) {
    place *writer = entry_of(places, sizeof *places, MOST_PLACES, (uintptr_t)caller);
    add(&entry->shared_writes, 1);
    gmprt_store_relaxed(&entry->writer, caller);
    add(&writer->shared_writes, 1);
  }
}

static void touch(const volatile void *address, size_t size, bool is_write, void *caller) {
  if (!gmprt_load_relaxed(&counting) || size == 0)
    return;
  if (thread_number == 0)
    thread_number = add(&thread_count, 1) + 1;
  if (++accesses % ACCESSES_PER_TURN == 0)
    gmprt_thread_yield();
  uintptr_t last = ((uintptr_t)address + size - 1) / GMPRT_CACHE_LINE;
  for (uintptr_t number = (uintptr_t)address / GMPRT_CACHE_LINE; number <= last; number++)
    touch_line(number, is_write, caller);
}

/* What the instrumented code calls */

#define READ(address, size) touch(address, size, false, __builtin_return_address(0))
#define WRITE(address, size) touch(address, size, true, __builtin_return_address(0))

#define PLAIN(size)                                                                                \
  void __tsan_read##size(void *address) { READ(address, size); }                                   \
  void __tsan_write##size(void *address) { WRITE(address, size); }

/* Each is done in the strongest order. A compare-and-swap takes the line even if it fails. */
#define UPDATE(bits, name, builtin)                                                                \
  uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t *address, uint##bits##_t value) {     \
    WRITE(address, sizeof value);                                                                  \
    return builtin(address, value, __ATOMIC_SEQ_CST);                                              \
  }

#define COMPARE(bits, strength)                                                                    \
  bool __tsan_atomic##bits##_compare_exchange_##strength(                                          \
      uint##bits##_t *address, uint##bits##_t *expected, uint##bits##_t value) {                   \
    WRITE(address, sizeof value);                                                                  \
    return __atomic_compare_exchange_n(address, expected, value, false, __ATOMIC_SEQ_CST,          \
                                       __ATOMIC_SEQ_CST);                                          \
  }

#define ATOMIC(bits)                                                                               \
  uint##bits##_t __tsan_atomic##bits##_load(uint##bits##_t *address) {                             \
    READ(address, sizeof *address);                                                                \
    return __atomic_load_n(address, __ATOMIC_SEQ_CST);                                             \
  }                                                                                                \
  UPDATE(bits, store, __atomic_exchange_n)                                                         \
  UPDATE(bits, exchange, __atomic_exchange_n)                                                      \
  UPDATE(bits, fetch_add, __atomic_fetch_add)                                                      \
  UPDATE(bits, fetch_sub, __atomic_fetch_sub)                                                      \
  UPDATE(bits, fetch_and, __atomic_fetch_and)                                                      \
  UPDATE(bits, fetch_or, __atomic_fetch_or)                                                        \
  UPDATE(bits, fetch_xor, __atomic_fetch_xor)                                                      \
  COMPARE(bits, strong)                                                                            \
  COMPARE(bits, weak)

/* clang-format off */
PLAIN(1) PLAIN(2) PLAIN(4) PLAIN(8) PLAIN(16)
ATOMIC(8) ATOMIC(16) ATOMIC(32) ATOMIC(64)

void __tsan_read_range(void *address, size_t size) { READ(address, size); }
/* clang-format on */
void __tsan_write_range(void *address, size_t size) { WRITE(address, size); }
void __tsan_atomic_thread_fence(void) { atomic_thread_fence(memory_order_seq_cst); }
void __tsan_atomic_signal_fence(void) {}
void __tsan_init(void) {}

void gmprt_lock_will_acquire(const gmprt_lock *lock) {
  if (gmprt_load_relaxed(&counting))
    add(&locks[gmprt_lock_rank(lock)], 1);
}

void gmprt_lock_was_released(gmprt_rank rank) { (void)rank; }

/* The Lua module */

static int start(lua_State *L) {
  (void)L;
  gmprt_store_relaxed(&counting, true);
  return 0;
}

static void set_count(lua_State *L, const char *name, lua_Integer count) {
  lua_pushinteger(L, count);
  lua_setfield(L, -2, name);
}

static void push_locks(lua_State *L) {
  lua_newtable(L);
#define SET(rank, name) set_count(L, #rank, gmprt_load_relaxed(&locks[GMPRT_RANK_##rank]));
  GMPRT_LOCK_RANKS(SET)
#undef SET
}

/* The offset in its library of the call that returns to `address`, or 0. */
static lua_Integer offset_of(const void *address) {
  Dl_info library;
  return dladdr(address, &library) ? (const char *)address - 1 - (char *)library.dli_fbase : 0;
}

/* The shared writes by the instruction's offset. */
static void push_places(lua_State *L) {
  lua_newtable(L);
  for (place *each = places; each < places + MOST_PLACES; each++) {
    uintptr_t address = gmprt_load_relaxed(&each->address);
    if (address != 0) {
      lua_pushinteger(L, gmprt_load_relaxed(&each->shared_writes));
      lua_rawseti(L, -2, offset_of((void *)address));
    }
  }
}

/* Returns all shared writes, those to the line that had most, the locks, the places, and a place
 * that wrote that line. */
static int stop(lua_State *L) {
  gmprt_store_relaxed(&counting, false);
  lua_Integer all = 0, most = 0;
  void *writer = NULL;
  for (line *each = lines; each < lines + LINES; each++) {
    lua_Integer count = gmprt_load_relaxed(&each->shared_writes);
    all += count;
    writer = count > most ? gmprt_load_relaxed(&each->writer) : writer;
    most = count > most ? count : most;
  }
  lua_pushinteger(L, all);
  lua_pushinteger(L, most);
  push_locks(L);
  push_places(L);
  lua_pushinteger(L, offset_of(writer));
  return 5;
}

int luaopen_counter(lua_State *L) {
  static const luaL_Reg functions[] = {{"start", start}, {"stop", stop}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}

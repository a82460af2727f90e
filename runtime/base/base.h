/* base.h: assertions, relaxed atomics and other small things that every file needs. */
#ifndef GMPRT_BASE_H
#define GMPRT_BASE_H

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "gmprt.h"

#ifdef _WIN32
#define GMPRT_IS_WINDOWS true
#else
#define GMPRT_IS_WINDOWS false
#endif

#define gmprt_likely(condition) __builtin_expect(!!(condition), 1)
#define gmprt_unlikely(condition) __builtin_expect(!!(condition), 0)
#define GMPRT_NOINLINE __attribute__((noinline))
/* For the entry to a hot path: inlines all that it calls, but for what is marked as above. */
#define GMPRT_HOT __attribute__((flatten))
#ifdef __MINGW32__
#include <stdio.h>
#define GMPRT_PRINTF(...) __attribute__((format(__MINGW_PRINTF_FORMAT, __VA_ARGS__)))
#else
#define GMPRT_PRINTF(...) __attribute__((format(printf, __VA_ARGS__)))
#endif
#define GMPRT_CACHE_LINE 64
/* Starts a new cache line, so that writes to what follows do not slow readers of what is before. */
#define GMPRT_ALONE _Alignas(GMPRT_CACHE_LINE)
#define gmprt_container_of(pointer, type, member)                                                  \
  ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Relaxed accesses: for counters, hints, and fields that a lock or a hand-over already orders. */
#define gmprt_load_relaxed(address) atomic_load_explicit(address, memory_order_relaxed)
#define gmprt_store_relaxed(address, value)                                                        \
  atomic_store_explicit(address, value, memory_order_relaxed)
/* Adds to a counter that one thread writes and others only read. */
#define gmprt_counter_add(address, amount)                                                         \
  gmprt_store_relaxed(address, gmprt_load_relaxed(address) + (amount))

/* Aborts, naming the invariant that broke. Never for bad input or an exhausted resource. */
_Noreturn void gmprt_fatal(const char *format, ...) GMPRT_PRINTF(1, 2);

/* Stays on in release builds. */
#define gmprt_assert(condition)                                                                    \
  (gmprt_likely(condition) ? (void)0 : gmprt_fatal("%s:%d: %s", __FILE__, __LINE__, #condition))

static inline gmprt_time gmprt_earlier(gmprt_time a, gmprt_time b) { return a < b ? a : b; }

/* Each clock has a range of its own, of about 73 years: see sched/clock.h. */
#define GMPRT_ERA ((gmprt_time)1 << 61)

/* `start + duration`, or GMPRT_NEVER past the end of the clock. Neither is negative. */
static inline gmprt_time gmprt_time_add(gmprt_time start, gmprt_time duration) {
  return duration >= GMPRT_ERA - start % GMPRT_ERA ? GMPRT_NEVER : start + duration;
}

/* A uniform number below `bound`. One multiplication scrambles a counter, another scales it. */
static inline uint32_t gmprt_random(uint64_t *state, uint32_t bound) {
  *state += 0x9e3779b97f4a7c15U;
  __uint128_t product = (__uint128_t)*state * (*state ^ 0xd1b54a32d192ed03U);
  uint32_t bits = (uint32_t)(product >> 64) ^ (uint32_t)product;
  return (uint32_t)(((uint64_t)bits * bound) >> 32);
}

static inline void gmprt_prefetch(const void *address, size_t size) {
  for (size_t offset = 0; offset < size + GMPRT_CACHE_LINE; offset += GMPRT_CACHE_LINE)
    __builtin_prefetch((const char *)address + (offset < size ? offset : size - 1));
}

/* Tells the processor that this is a spin loop. */
static inline void gmprt_relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

#if defined(__has_feature)
#define GMPRT_HAS_FEATURE(name) __has_feature(name)
#else
#define GMPRT_HAS_FEATURE(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || GMPRT_HAS_FEATURE(address_sanitizer)
#define GMPRT_ASAN 1
#endif
#if defined(__SANITIZE_THREAD__) || GMPRT_HAS_FEATURE(thread_sanitizer)
#define GMPRT_TSAN 1
#endif

#endif

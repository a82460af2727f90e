/* hash.h: a seeded hash for tables whose keys may come from outside.
 *
 * Each step multiplies two words that both depend on the seed, and folds the halves of the product
 * together. So whoever does not know the seed cannot choose keys that collide. It is not a
 * cryptographic hash.
 */
#ifndef GMPRT_HASH_H
#define GMPRT_HASH_H

#include "base/base.h"

/* Fill it with gmprt_entropy. */
typedef struct gmprt_hash_seed {
  uint64_t words[3];
} gmprt_hash_seed;

/* For checksums that every heap must agree on. The words are digits of pi. */
static const gmprt_hash_seed gmprt_hash_fixed_seed = {
    {0x243f6a8885a308d3U, 0x13198a2e03707345U, 0xa4093822299f31d1U}};

static inline uint64_t gmprt_hash_mix(uint64_t a, uint64_t b) {
  __uint128_t product = (__uint128_t)a * b;
  return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

static inline uint64_t gmprt_hash_word(const gmprt_hash_seed *seed, uint64_t word) {
  return gmprt_hash_mix(gmprt_hash_mix(word ^ seed->words[0], seed->words[1]), seed->words[2]);
}

/* For addresses, which nobody outside chooses. The low bits are as good as any. */
static inline size_t gmprt_hash_address(const void *address) {
  return (size_t)(((uint64_t)(uintptr_t)address * UINT64_C(0x9e3779b97f4a7c15)) >> 32);
}

/* Up to 16 bytes as two words, which may overlap. Bytes of one size are equal if their words are.
 */
typedef struct gmprt_hash_block {
  uint64_t first, last;
} gmprt_hash_block;

static inline gmprt_hash_block gmprt_hash_load(const char *bytes, size_t size) {
  gmprt_hash_block block = {0};
  if (size >= sizeof(uint64_t)) {
    memcpy(&block.first, bytes, sizeof block.first);
    memcpy(&block.last, bytes + size - sizeof block.last, sizeof block.last);
  } else if (size >= sizeof(uint32_t)) {
    uint32_t first, last;
    memcpy(&first, bytes, sizeof first);
    memcpy(&last, bytes + size - sizeof last, sizeof last);
    block = (gmprt_hash_block){first, last};
  } else if (size > 0) {
    const unsigned char *each = (const unsigned char *)bytes;
    block = (gmprt_hash_block){each[0] | (unsigned)each[size / 2] << 8, each[size - 1]};
  }
  return block;
}

static inline uint64_t gmprt_hash_bytes(const gmprt_hash_seed *seed, const char *bytes,
                                        size_t size) {
  uint64_t state = seed->words[1];
  size_t left = size;
  for (; left > sizeof(gmprt_hash_block); left -= sizeof(gmprt_hash_block)) {
    gmprt_hash_block block = gmprt_hash_load(bytes, sizeof block);
    state = gmprt_hash_mix(block.first ^ seed->words[0], block.last ^ state);
    bytes += sizeof block;
  }
  gmprt_hash_block block = gmprt_hash_load(bytes, left);
  state = gmprt_hash_mix(block.first ^ seed->words[0], block.last ^ state);
  return gmprt_hash_mix(state ^ size, seed->words[2]);
}

/* Whether two runs of `size` bytes are the same. For a short key it is quicker than memcmp. */
static inline bool gmprt_same_bytes(const char *left, const char *right, size_t size) {
  if (size > sizeof(gmprt_hash_block))
    return memcmp(left, right, size) == 0;
  gmprt_hash_block a = gmprt_hash_load(left, size), b = gmprt_hash_load(right, size);
  return a.first == b.first && a.last == b.last;
}

/* memcpy, with no call for the short keys and words that most strings are. */
static inline void gmprt_copy_bytes(char *to, const char *from, size_t size) {
  if (size > sizeof(gmprt_hash_block)) {
    memcpy(to, from, size);
  } else if (size >= sizeof(uint64_t)) {
    memcpy(to, from, sizeof(uint64_t));
    memcpy(to + size - sizeof(uint64_t), from + size - sizeof(uint64_t), sizeof(uint64_t));
  } else if (size >= sizeof(uint32_t)) {
    memcpy(to, from, sizeof(uint32_t));
    memcpy(to + size - sizeof(uint32_t), from + size - sizeof(uint32_t), sizeof(uint32_t));
  } else if (size > 0) {
    to[0] = from[0];
    to[size / 2] = from[size / 2];
    to[size - 1] = from[size - 1];
  }
}

#endif

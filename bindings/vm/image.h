/* image.h: the form of an image, and the quick way to compare one with what it shows.
 *
 * An image records what some tables and functions held at one time. It is a Lua array, so it keeps
 * those values alive, and an equal address always means the same value. It is filled in order from
 * 1 and holds no nil, so Lua keeps all of it in the table's array.
 *
 * It is a run of sections. Each begins with its subject, a header and an integer for its user.
 */
#ifndef GMPRT_VM_IMAGE_H
#define GMPRT_VM_IMAGE_H

#include "vm/vm.h"

typedef enum gmprt_vm_section_kind {
  GMPRT_SECTION_TABLE,   /* Its metatable, the values of its sequence, then keys and values. */
  GMPRT_SECTION_CLOSURE, /* Its upvalues. */
  GMPRT_SECTION_ENTRY,   /* A key and its value. A light userdata means the metatable. */
  GMPRT_SECTION_OPAQUE   /* Nothing. */
} gmprt_vm_section_kind;

enum { GMPRT_SECTION_SUBJECT, GMPRT_SECTION_HEADER, GMPRT_SECTION_LINK, GMPRT_SECTION_CONTENTS };

/* As a light userdata, this stands for nil. */
extern const char gmprt_vm_image_nil;

typedef struct gmprt_vm_section {
  gmprt_vm_section_kind kind;
  lua_Integer start, end;
  lua_Integer sequence_count;
} gmprt_vm_section;

enum { GMPRT_SECTION_MAX_SIZE = (1 << 30) - 1 };

static inline lua_Integer gmprt_vm_section_header(gmprt_vm_section section) {
  return section.sequence_count << 32 | (section.end - section.start) << 2 | section.kind;
}

static inline gmprt_vm_section gmprt_vm_section_of(lua_Integer start, lua_Integer header) {
  return (gmprt_vm_section){(gmprt_vm_section_kind)(header & 3), start,
                            start + (header >> 2 & GMPRT_SECTION_MAX_SIZE), header >> 32};
}

/* Returns the start of the first section from `start` on that may differ from its subject, or that
 * reaches past `end`; or else `end`. Portably every section may differ. */
lua_Integer gmprt_vm_skip_unchanged(lua_State *L, int image, lua_Integer start, lua_Integer end);

#endif

/* identity.h: const tables, classes and metatables, of which each heap has at most one copy.
 *
 * Such a table has a record in each heap that holds it. Once it has crossed, the record has a
 * snapshot, which is what other heaps decode, and an image, which shows whether that is still true.
 * The image covers the table's region: all that it reaches, short of what crosses by name and of
 * other tables with records, which are its children.
 *
 * Everything here runs inside gmprt_lua_transfer_try, and every index is absolute.
 */
#ifndef GMPRT_LUA_IDENTITY_H
#define GMPRT_LUA_IDENTITY_H

#include "transfer/image.h"
#include "transfer/state.h"

/* A table's role only ever moves down this list. */
typedef enum gmprt_lua_role {
  GMPRT_ROLE_VARIABLE,  /* Data that methods capture. A receiver may add anything. */
  GMPRT_ROLE_NAMESPACE, /* Captured, and holds code or gmp objects. A receiver may add only code. */
  GMPRT_ROLE_PROTOTYPE, /* Is an __index. A receiver may add anything. */
  GMPRT_ROLE_CLASS,     /* The same; and from here on it keeps its identity as an argument too. */
  GMPRT_ROLE_CONST      /* Nobody may change it. */
} gmprt_lua_role;

/* A userdata that lives as long as its table. GMPRT_LIVING has its image under its address. */
struct gmprt_lua_record {
  gmprt_lua_identity *identity; /* NULL once finalized. */
  gmprt_lua_snapshot *snapshot; /* One that holds the table as its image shows it, or NULL. */
  uint64_t version;             /* Of that snapshot. The greater is the newer, in every heap. */
  uint64_t stamp;               /* When this heap got it, by the transfer's `clock`. */
  gmprt_lua_place place;        /* If a module holds the table. */
  gmprt_lua_role role;
  bool is_original;

  /* Of the image */
  GMPRT_ARRAY(gmprt_lua_record *) children; /* The image keeps their tables alive. */
  lua_Integer end;
  uint64_t shape;       /* A hash of its code and of the modules' values in it; 0 if it has none. */
  uint64_t retirements; /* The transfer's, when it was taken. */

  /* For walks from here through the children (watch.c) */
  gmprt_lua_record *next;
  uint64_t visited, compared;
  gmprt_time due; /* Of the next whole comparison, if it is too large for one at every send. */
  bool is_unverified;
  uint64_t whole_shape, whole_shape_at;
};

/* Under this key, the image of a table with children has its updates: the set of the tables,
 * reached from this one, that are newer than the snapshots that lead to them. */
enum { GMPRT_IMAGE_UPDATES = 0 };

/* Under this one, that of a copy that is being brought up to date has what its heap had added. */
enum { GMPRT_IMAGE_ADDITIONS = -1 };

/* identity.c */

/* Gives the table at `index` a record, with `identity` or, if that is NULL, a new one. */
gmprt_lua_record *gmprt_lua_record_new(lua_State *L, gmprt_lua_transfer *transfer, int index,
                                       gmprt_lua_identity *identity, gmprt_lua_role role);

/* Takes NULL. */
void gmprt_lua_record_set_snapshot(gmprt_lua_record *record, gmprt_lua_snapshot *snapshot);

/* The version of the table's next snapshot. An original's outranks any that a copy has made. */
static inline uint64_t gmprt_lua_next_version(const gmprt_lua_record *record) {
  return (record->is_original ? record->version | UINT16_MAX : record->version) + 1;
}

/* These push the image or the updates of the table at `index`, and return whether it has that. */
bool gmprt_lua_push_image(lua_State *L, int index);
bool gmprt_lua_push_updates(lua_State *L, int index);

/* Keeps the copy at `index`, of about `weight` bytes, while its original seems to live. */
void gmprt_lua_pin(lua_State *L, gmprt_lua_transfer *transfer, int index, size_t weight);

/* region.c */

/* Takes the image of the table at `index`, which has just been written to a snapshot or, unless
 * `is_sender`, read from one. `uses_require` tells of the code in the latter. */
void gmprt_lua_record_take_image(lua_State *L, gmprt_lua_transfer *transfer, int index,
                                 bool is_sender, bool uses_require);

/* watch.c */

/* A change that is not allowed: in the section at `start` of the record's image. */
typedef struct gmprt_lua_offence {
  gmprt_lua_record *record; /* NULL for none. */
  lua_Integer start;
} gmprt_lua_offence;

/* Before the table at `index` is sent: drops the snapshots that have gone stale among all that it
 * reaches, and adds to its updates. A table is compared once for each `occasion`. */
gmprt_lua_offence gmprt_lua_refresh(lua_State *L, gmprt_lua_transfer *transfer, int index,
                                    gmprt_lua_record *record, gmprt_lua_purpose purpose,
                                    uint64_t occasion);

/* Pushes and returns what is wrong, and a way out. A copy is put back as it was. */
const char *gmprt_lua_push_offence(lua_State *L, gmprt_lua_offence offence);

/* The sum of the shapes of all that the record reaches. */
uint64_t gmprt_lua_whole_shape(gmprt_lua_transfer *transfer, gmprt_lua_record *record);

/* Says that a message has brought this copy, so that it is among the first to be checked. */
void gmprt_lua_note_arrival(gmprt_lua_transfer *transfer, gmprt_lua_record *record);

#endif

/* object.h: the header of all that a goroutine can wait on: channels, locks, descriptors and so on.
 *
 * Go leaves these to its collector. We count references, and cycles.c frees what counting cannot.
 *
 * Invariants:
 *   - An object is local or shared. A local one is touched only from inside the heap that made it,
 *     so it takes no lock and its count needs no atomic operation.
 *   - Sharing is for good, and is done by that heap before anyone else can see the object.
 *   - A shared object keeps its runtime's memory alive, even after gmprt_close.
 */
#ifndef GMPRT_OBJECT_H
#define GMPRT_OBJECT_H

#include "base/list.h"
#include "base/refcount.h"
#include "platform/lock.h"

typedef struct gmprt_object gmprt_object;
typedef struct gmprt_traversal gmprt_traversal;

typedef struct gmprt_object_type {
  const char *name; /* For reports: "channel", "mutex". */
  /* Frees the object, once its last reference is gone. Nobody waits on it by then. */
  void (*destroy)(gmprt_object *object);
  /* Optional; called unlocked on each shared object when the runtime closes, and on one that only
   * a cycle holds. Drops references that could form a cycle, and wakes host threads that still
   * wait. */
  void (*shut)(gmprt_object *object);
  /* Optional, for an object that can be in a cycle; called unlocked, on any thread. Reports the
   * references that it holds. To report too few is safe. */
  void (*traverse)(gmprt_object *object, gmprt_traversal *traversal);
  /* Optional; called just before it is shared. Shares what others will reach through it. */
  void (*share)(gmprt_object *object);
} gmprt_object_type;

/* A bit in `references`: none has been taken since cycles.c counted them. */
#define GMPRT_WATCHED (1U << 31)

/* The first member of every object. */
struct gmprt_object {
  const gmprt_object_type *type;
  gmprt_runtime *rt;
  gmprt_link link; /* In its shard's list while shared, if its type has `shut` or `traverse`. */
  gmprt_refcount references;
  gmprt_lock lock;
  bool shared : 1;
  unsigned shard : 7;     /* Set as it is shared. Its place in `gmprt_objects.shards`. */
  _Atomic uint16_t moves; /* Wraps. Times that it has come to a heap or left one, once shared. */
};

/* The objects that were shared on one P. It has one reference to the runtime on behalf of them all,
 * so making and freeing an object writes nothing that every thread writes. */
typedef struct gmprt_object_shard {
  GMPRT_ALONE gmprt_lock lock; /* A leaf; guards the list. */
  gmprt_link list;
  atomic_size_t references; /* Each object, listed or not, and the runtime's opener. */
} gmprt_object_shard;

/* The first is for threads that have no P. With more Ps than the rest, some have one in common. */
enum { GMPRT_OBJECT_SHARDS = 128 };

/* A runtime's shared objects. */
typedef struct gmprt_objects {
  gmprt_object_shard shards[GMPRT_OBJECT_SHARDS];
  struct {                /* Belongs to cycles.c. */
    atomic_size_t credit; /* Suspects and work since the last search; 0 if there is no suspect. */
    atomic_size_t cost;   /* What that search spent on live objects. */
    atomic_bool searching;
  } cycles;
} gmprt_objects;

/* Gives each shard its reference to the runtime, and the opener one to each shard. */
void gmprt_objects_init(gmprt_runtime *rt);

/* The shards that may hold objects are the first so many. */
int gmprt_object_shard_count(gmprt_runtime *rt);

/* Calls `shut` on every shared object, when the runtime closes. */
void gmprt_objects_shut(gmprt_runtime *rt);

/* Drops the opener's references, which may free the runtime. */
void gmprt_objects_release(gmprt_runtime *rt);

/* In the child of a fork: empties the lists and frees their locks, whose holders may be gone. */
void gmprt_objects_abandon(gmprt_runtime *rt);

/* Makes a local object with one reference. */
void gmprt_object_init(gmprt_object *object, const gmprt_object_type *type, gmprt_runtime *rt);

/* Makes a local object thread-safe, even while goroutines wait on it. Does nothing to a shared one.
 * Called from inside the object's heap, or before anybody else knows of it. Never fails. */
void gmprt_object_share(gmprt_object *object);

/* For a shared object: gmprt_retain or gmprt_release `count` times, at the cost of about one. */
void gmprt_retain_many(void *pointer, unsigned count);
void gmprt_release_many(void *pointer, unsigned count);

/* For a caller that must not destroy a shared object now. Returns false if the reference is the
 * last, and so has been kept. */
bool gmprt_release_unless_last(void *pointer);

static inline void gmprt_object_lock(gmprt_object *object) {
  if (object->shared)
    gmprt_lock_acquire(&object->lock);
}

static inline void gmprt_object_unlock(gmprt_object *object) {
  if (object->shared)
    gmprt_lock_release(&object->lock);
}

/* Destroys the box in `value`, if it holds one. */
static inline void gmprt_value_drop(gmprt_value value) {
  if (value.kind >= GMPRT_BOX)
    value.as.box->destroy(value.as.box);
}

/* cycles.c: freeing shared objects that only each other refer to */

/* What an object's `traverse` reports to. Both may be called under the object's lock. */
struct gmprt_traversal {
  /* Takes one counted reference that the object holds. Accepts NULL. */
  void (*object)(gmprt_traversal *traversal, const void *object);
  /* Takes a box that the object holds, alone or as one of several `holders`. */
  void (*box)(gmprt_traversal *traversal, const gmprt_box *box, unsigned holders);
};

/* Hands `take` a reference to each shared object of a type. It runs under a leaf lock, so it must
 * not release that. The type must have `shut` or `traverse`, as others are not listed. */
void gmprt_each_object(gmprt_runtime *rt, const gmprt_object_type *type,
                       void (*take)(gmprt_object *object, void *context), void *context);

/* gmprt_release, for a reference that may have been the last one into a cycle. If others are left,
 * the object is a suspect. */
void gmprt_release_suspect(gmprt_object *object);

/* Frees the cycles if there is a suspect, and enough has been done since the last search to pay for
 * another. `work` is what the caller adds to that, in objects; SIZE_MAX forces a search.
 * `open_box` reports the references in a box. The caller holds no lock. */
void gmprt_cycles_collect(gmprt_runtime *rt,
                          void (*open_box)(gmprt_traversal *traversal, const gmprt_box *box),
                          size_t work);

#endif

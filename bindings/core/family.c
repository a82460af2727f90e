/* family.c: the goroutines that descend from one call, in any heap, so that all can be canceled.
 *
 * A heap has at most one family, so a bit in each G says whether it is a member.
 *
 * Invariants:
 *   - A heap holds one reference to its family for as long as it has members.
 *   - Once a family is canceled, every member is, or its heap has been notified.
 */
#include "core/core.h"

void gmprt_lua_family_enter(gmprt_lua_heap *heap, gmprt_lua_family *family) {
  heap->family = family;
  heap->family_members = 1;
}

void gmprt_lua_family_exit(gmprt_lua_heap *heap) {
  gmprt_lua_family *family = heap->family;
  if (--heap->family_members > 0)
    return;
  heap->family = NULL;
  if (gmprt_refcount_release(&family->heaps))
    family->ended(family);
}

void gmprt_lua_family_add(gmprt_lua_heap *heap, gmprt_lua_g *g) {
  g->in_family = true;
  heap->family_members++;
  if (atomic_load(&heap->family->canceled))
    gmprt_cancel(&heap->base, &g->base);
}

void gmprt_lua_family_remove(gmprt_lua_heap *heap, gmprt_lua_g *g) {
  if (!g->in_family)
    return;
  g->in_family = false;
  gmprt_lua_family_exit(heap);
}

/* Clean-up code may need goroutines of its own, as for gmp.run. */
gmprt_lua_family *gmprt_lua_family_of_children(const gmprt_lua_heap *heap) {
  const gmprt_lua_g *parent = gmprt_lua_current(heap);
  if (!parent->in_family || (parent->base.shielded && atomic_load(&heap->family->canceled)))
    return NULL;
  return heap->family;
}

void gmprt_lua_family_notified(gmprt_lua_heap *heap) {
  if (!heap->family || !atomic_load(&heap->family->canceled))
    return;
  gmprt_list_each(link, &heap->goroutines) {
    gmprt_lua_g *g = gmprt_container_of(link, gmprt_lua_g, link);
    if (g->in_family)
      gmprt_cancel(&heap->base, &g->base);
  }
}

/* Sequentially consistent, with a new heap: it is counted by now, or it will see the flag. */
void gmprt_lua_family_cancel(gmprt_lua_heap *heap) {
  atomic_store(&heap->family->canceled, true);
  gmprt_lua_family_notified(heap);
  if (atomic_load(&heap->family->heaps) > 1)
    gmprt_heap_notify_all(heap->base.rt);
}

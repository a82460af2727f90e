/* cycles.c: trial deletion over the shared objects that can be traversed.
 *
 * A search notes each object's count of references, and subtracts those that the objects hold
 * themselves. An object with some left is live, and so is all that it leads to. The rest are shut,
 * which drops what they hold.
 *
 * Other threads are not stopped. One could take a reference to an object that has been counted, and
 * drop its reference to one that has not, and so be missed. But every new reference clears the
 * object's WATCHED bit, which is set as it is counted. So an object that has lost the bit by the
 * end is live too. Nobody can reach the others, so nobody changed them during the search.
 *
 * Invariants:
 *   - One search runs at a time, and holds a reference to each object whose bit it has set.
 *   - An object or a reference that a search misses can only make more objects live.
 */
#include "base/array.h"
#include "sched/scheduler.h"

/* The weight of one reference. Each holder of a box explains an equal share of a reference in it,
 * and this divides by every number up to 16. Beyond that, rounding down keeps the object live. */
enum { WHOLE = 720720 };

typedef struct node {
  gmprt_object *object;
  uint64_t outside; /* The weight of the references that no node has been found to hold. */
  bool is_live;
  size_t first_edge, end_edge;
  size_t cost;       /* Its part of the search's. */
  struct node *next; /* Among the live nodes whose edges are yet to be followed. */
} node;

typedef struct search {
  gmprt_traversal traversal;
  GMPRT_ARRAY(node) nodes;   /* In order of their objects' addresses. */
  GMPRT_ARRAY(size_t) edges; /* The indices of their targets. */
  size_t cost;               /* Objects, boxes and references that were looked at. */
  unsigned weight;           /* Of the references that are being reported. */
  void (*open_box)(gmprt_traversal *traversal, const gmprt_box *box);
} search;

static void take_objects(search *s, gmprt_object_shard *shard) {
  gmprt_lock_acquire(&shard->lock);
  gmprt_list_each(link, &shard->list) {
    gmprt_object *object = gmprt_container_of(link, gmprt_object, link);
    s->cost++;
    if (object->type->traverse && gmprt_array_reserve(&s->nodes, 1) &&
        gmprt_refcount_try_retain(&object->references))
      s->nodes.items[s->nodes.count++] = (node){.object = object};
  }
  gmprt_lock_release(&shard->lock);
}

static void count_object(gmprt_traversal *traversal, const void *object) {
  ((search *)traversal)->cost += object != NULL;
}

static void count_box(gmprt_traversal *traversal, const gmprt_box *box, unsigned holders) {
  (void)box, (void)holders;
  ((search *)traversal)->cost++;
}

/* Most objects, such as empty channels, hold nothing. They are in no cycle, so counting frees them,
 * and they need not be sorted. */
static void drop_leaves(search *s) {
  size_t kept = 0;
  for (size_t i = 0; i < s->nodes.count; i++) {
    gmprt_object *object = s->nodes.items[i].object;
    search probe = {.traversal = {count_object, count_box}};
    object->type->traverse(object, &probe.traversal);
    if (probe.cost > 0)
      s->nodes.items[kept++].object = object;
    else
      gmprt_release(object);
  }
  s->nodes.count = kept;
}

static int compare_nodes(const void *left, const void *right) {
  uintptr_t a = (uintptr_t)((const node *)left)->object;
  uintptr_t b = (uintptr_t)((const node *)right)->object;
  return (a > b) - (a < b);
}

static void add_edge(gmprt_traversal *traversal, const void *object) {
  search *s = (search *)traversal;
  node key = {.object = (gmprt_object *)object};
  node *target =
      object ? bsearch(&key, s->nodes.items, s->nodes.count, sizeof key, compare_nodes) : NULL;
  s->cost++;
  if (target && gmprt_array_reserve(&s->edges, 1)) {
    s->edges.items[s->edges.count++] = (size_t)(target - s->nodes.items);
    target->outside -= s->weight;
  }
}

static void add_box(gmprt_traversal *traversal, const gmprt_box *box, unsigned holders) {
  search *s = (search *)traversal;
  s->cost++;
  s->weight = WHOLE / holders;
  s->open_box(traversal, box);
  s->weight = WHOLE;
}

/* The changes to the counts are sequentially consistent. So if a count shows that a reference was
 * dropped, the bits show every reference that its holder took before. */
static void count_references(search *s) {
  node *end = s->nodes.items + s->nodes.count;
  for (node *each = s->nodes.items; each < end; each++)
    each->outside =
        (uint64_t)WHOLE * (atomic_fetch_or(&each->object->references, GMPRT_WATCHED) - 1);
  for (node *each = s->nodes.items; each < end; each++) {
    size_t cost_before = s->cost;
    each->first_edge = s->edges.count;
    each->object->type->traverse(each->object, &s->traversal);
    each->end_edge = s->edges.count;
    each->cost = s->cost - cost_before + 1;
  }
  for (node *each = s->nodes.items; each < end; each++)
    if (!(atomic_fetch_and(&each->object->references, ~GMPRT_WATCHED) & GMPRT_WATCHED))
      each->outside = WHOLE;
}

static void mark_live(const search *s, node *root) {
  root->is_live = true;
  for (node *pending = root; pending;) {
    const node *from = pending;
    pending = from->next;
    for (size_t i = from->first_edge; i < from->end_edge; i++) {
      node *to = &s->nodes.items[s->edges.items[i]];
      if (!to->is_live) {
        to->is_live = true;
        to->next = pending;
        pending = to;
      }
    }
  }
}

/* Returns the part of the cost that the next search will not have. */
static size_t free_garbage(const search *s) {
  node *end = s->nodes.items + s->nodes.count;
  size_t saved = 0;
  for (node *each = s->nodes.items; each < end; each++)
    if (each->outside != 0 && !each->is_live)
      mark_live(s, each);
  for (node *each = s->nodes.items; each < end; each++) {
    if (!each->is_live && each->object->type->shut)
      each->object->type->shut(each->object);
    saved += each->is_live ? 0 : each->cost;
    gmprt_release(each->object);
  }
  return saved;
}

/* Relaxed: the credit and the cost only say when to search. All threads share the credit, so each
 * adds its suspects in batches, once there is any at all. */
static void count_suspect(atomic_size_t *credit) {
  enum { BATCH = 256 };
  static _Thread_local unsigned suspects;
  if (gmprt_load_relaxed(credit) == 0)
    atomic_fetch_add_explicit(credit, 1, memory_order_relaxed);
  else if (++suspects % BATCH == 0)
    atomic_fetch_add_explicit(credit, BATCH, memory_order_relaxed);
}

void gmprt_release_suspect(gmprt_object *object) {
  if (object->shared && object->type->traverse && gmprt_load_relaxed(&object->references) > 1)
    count_suspect(&object->rt->objects.cycles.credit);
  gmprt_release(object);
}

static bool pays(gmprt_runtime *rt, size_t work) {
  return gmprt_load_relaxed(&rt->objects.cycles.credit) > 0 &&
         atomic_fetch_add_explicit(&rt->objects.cycles.credit, work, memory_order_relaxed) + work >=
             gmprt_load_relaxed(&rt->objects.cycles.cost);
}

void gmprt_cycles_collect(gmprt_runtime *rt,
                          void (*open_box)(gmprt_traversal *traversal, const gmprt_box *box),
                          size_t work) {
  if ((work < SIZE_MAX && !pays(rt, work)) || atomic_exchange(&rt->objects.cycles.searching, true))
    return;
  gmprt_store_relaxed(&rt->objects.cycles.credit, 0);
  search s = {.traversal = {add_edge, add_box}, .weight = WHOLE, .open_box = open_box};
  for (int i = gmprt_object_shard_count(rt); i-- > 0 && !gmprt_is_closing(rt); s.cost++)
    take_objects(&s, &rt->objects.shards[i]);
  drop_leaves(&s);
  if (s.nodes.count > 0) {
    qsort(s.nodes.items, s.nodes.count, sizeof *s.nodes.items, compare_nodes);
    count_references(&s);
    s.cost -= free_garbage(&s);
  }
  free(s.nodes.items);
  free(s.edges.items);
  gmprt_store_relaxed(&rt->objects.cycles.cost, s.cost);
  atomic_store(&rt->objects.cycles.searching, false);
}

/* reach.c: finding partial deadlocks, by asking who can still reach each channel.
 *
 * A suspect is a goroutine that waits on channels alone, with no deadline. Each heap walks its
 * values as the collector would, first from everything but the suspects and then from each of them,
 * and adds to one graph for all heaps:
 *
 *     root -> channel          a live value is its handle, or C code or a message holds it
 *     channel -> suspect       it waits there
 *     suspect -> ... -> channel     through values that only suspects hold
 *
 * A suspect that the root does not lead to can never be woken.
 *
 * Invariants:
 *   - A goroutine counts as stuck only if that is certain. Heaps are walked at different times, so
 *     a channel counts as held unless its references and waiters are, at the end, exactly those
 *     that were seen, and it has neither come to a heap nor left one since.
 *   - The collector is stopped during a walk, so no finalizer runs.
 */
#include "inspect/inspector.h"
#include "transfer/transfer.h"

#define ROOT NULL

typedef struct edge {
  const void *from, *to;
  bool reached; /* The root leads to `from`. */
} edge;

/* A handle or a waiter that was seen. It holds one more reference of its own. */
typedef struct use {
  gmprt_chan *channel;
  uint16_t moves; /* The channel's, then. */
  bool is_waiter;
} use;

typedef GMPRT_ARRAY(use) uses;

struct gmprt_lua_reach {
  GMPRT_ARRAY(edge) edges;
  uses shared;
  bool failed; /* Memory ran out. */
};

static void add_edge(gmprt_lua_reach *reach, const void *from, const void *to) {
  if (gmprt_array_reserve(&reach->edges, 1))
    reach->edges.items[reach->edges.count++] = (edge){from, to, false};
  else
    reach->failed = true;
}

static gmprt_chan *as_channel(gmprt_object *object) {
  return object && strcmp(object->type->name, "channel") == 0 ? (gmprt_chan *)object : NULL;
}

static bool is_suspect(gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  const gmprt_g *base = &g->base;
  if (!g->started || !base->reason || !gmprt_is_waiting(base) || gmprt_has_timers(base) ||
      (g == &heap->main && !gmprt_lua_main_is_uncovered(heap)))
    return false;
  size_t channels = 0;
  for (size_t i = 0; i < base->waiter_count; i++) {
    if (base->waiters[i].object && !as_channel(base->waiters[i].object))
      return false;
    channels += base->waiters[i].object != NULL;
  }
  return channels > 0;
}

/* Walking a heap's values, in a protected call on its anchor thread */

enum { COROUTINES = 3, SEEN, PENDING, SUBJECT };

typedef struct walk {
  gmprt_lua_visitor visitor;
  gmprt_lua_reach *reach;
  const void *from;    /* The value that is being opened, or ROOT while everything is live. */
  lua_Integer pending; /* Values that have yet to be opened. */
} walk;

/* SEEN has true for a value that needs no edge, and false for one that only suspects hold. */
static void mark(lua_State *L, const void *value, bool needs_no_edge) {
  lua_pushboolean(L, needs_no_edge);
  lua_rawsetp(L, SEEN, value);
}

static void postpone(walk *w) { lua_rawseti(w->visitor.L, PENDING, ++w->pending); }

/* Pops a value that the subject holds. */
static void follow(gmprt_lua_visitor *visitor) {
  walk *w = (walk *)visitor;
  lua_State *L = w->visitor.L;
  if (lua_type(L, -1) <= LUA_TSTRING) {
    lua_pop(L, 1);
    return;
  }
  const void *value = lua_topointer(L, -1);
  bool is_new = lua_rawgetp(L, SEEN, value) == LUA_TNIL;
  if (w->from != ROOT && !lua_toboolean(L, -1))
    add_edge(w->reach, w->from, value);
  lua_pop(L, is_new ? 1 : 2);
  if (is_new) {
    mark(L, value, w->from == ROOT);
    postpone(w);
  }
}

static void open_pending(walk *w, bool is_live) {
  lua_State *L = w->visitor.L;
  while (w->pending > 0) {
    lua_rawgeti(L, PENDING, w->pending--);
    w->from = is_live ? ROOT : lua_topointer(L, SUBJECT);
    const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, SUBJECT);
    if (handle && as_channel(handle->object))
      add_edge(w->reach, w->from, handle->object);
    if (lua_getmetatable(L, SUBJECT))
      follow(&w->visitor);
    gmprt_lua_visit_contents(&w->visitor, SUBJECT);
    lua_settop(L, PENDING);
  }
}

static const void *push_coroutine(lua_State *L, const gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  if (g == &heap->main)
    lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  else
    lua_rawgeti(L, COROUTINES, g->slot);
  return lua_topointer(L, -1);
}

static void add_suspect(walk *w, const gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  for (size_t i = 0; i < g->base.waiter_count; i++)
    if (g->base.waiters[i].object)
      add_edge(w->reach, g->base.waiters[i].object, g);
  add_edge(w->reach, g, push_coroutine(w->visitor.L, heap, g));
  postpone(w);
  open_pending(w, false);
}

/* Another thread may wake a suspect meanwhile, so they are listed first, and only once. */
static int walk_heap(lua_State *L) {
  gmprt_lua_heap *heap = lua_touserdata(L, 1);
  walk w = {.visitor = {L, follow, .skips_weak = true}, .reach = lua_touserdata(L, 2)};
  lua_newtable(L);
  lua_newtable(L);
  mark(L, L, true);
  gmprt_lua_each_goroutine(g, heap) {
    if (is_suspect(heap, g)) {
      mark(L, g, true);
      mark(L, push_coroutine(L, heap, g), true);
      lua_pop(L, 1);
    }
  }
  lua_pushvalue(L, LUA_REGISTRYINDEX);
  follow(&w.visitor);
  lua_pushvalue(L, COROUTINES);
  follow(&w.visitor);
  open_pending(&w, true);
  gmprt_lua_each_goroutine(g, heap) {
    if (gmprt_lua_set_has(L, SEEN, g))
      add_suspect(&w, heap, g);
  }
  return 0;
}

/* Accounting for each channel's references */

static void add_use(gmprt_lua_reach *reach, uses *local, gmprt_object *object, bool is_waiter) {
  if (!as_channel(object))
    return;
  uses *list = object->shared ? &reach->shared : local;
  if (gmprt_array_reserve(list, 1)) {
    gmprt_retain(object);
    list->items[list->count++] = (use){as_channel(object), atomic_load(&object->moves), is_waiter};
  } else {
    reach->failed = true;
  }
}

static size_t queue_length(const gmprt_waitq *queue) {
  size_t length = 0;
  gmprt_list_each(link, queue) { length++; }
  return length;
}

/* All the uses are on one channel. Sequentially consistent: a move is counted before its
 * reference is dropped, so the moves are read after the references. */
static bool is_accounted_for(const use *seen, size_t count) {
  gmprt_chan *channel = seen->channel;
  gmprt_object_lock(&channel->object);
  size_t references = atomic_load(&channel->object.references);
  size_t waiters = queue_length(&channel->receivers) + queue_length(&channel->senders);
  gmprt_object_unlock(&channel->object);
  uint16_t moves = atomic_load(&channel->object.moves);
  for (size_t i = 0; i < count; i++) {
    if (seen[i].moves != moves)
      return false;
    waiters -= seen[i].is_waiter;
  }
  return references == 2 * count && waiters == 0;
}

/* For edges and uses alike: each begins with the pointer by which it is sorted. */
static int compare_pointers(const void *left, const void *right) {
  uintptr_t a, b;
  memcpy(&a, left, sizeof a);
  memcpy(&b, right, sizeof b);
  return (a > b) - (a < b);
}

static void check_uses(gmprt_lua_reach *reach, uses *list) {
  if (list->count > 0)
    qsort(list->items, list->count, sizeof(use), compare_pointers);
  for (size_t first = 0, end = 0; first < list->count; first = end) {
    gmprt_chan *channel = list->items[first].channel;
    while (end < list->count && list->items[end].channel == channel)
      end++;
    if (!is_accounted_for(&list->items[first], end - first))
      add_edge(reach, ROOT, channel);
  }
  for (size_t i = 0; i < list->count; i++)
    gmprt_release(list->items[i].channel);
  free(list->items);
}

static void add_uses(gmprt_lua_reach *reach, gmprt_lua_heap *heap) {
  uses local = {0};
  for (size_t i = 0; i < heap->handles.count; i++)
    add_use(reach, &local, heap->handles.items[i], false);
  gmprt_lua_each_goroutine(g, heap) {
    for (size_t i = 0; g->base.reason && i < g->base.waiter_count; i++)
      add_use(reach, &local, g->base.waiters[i].object, true);
  }
  check_uses(reach, &local);
}

/* Building the graph, and searching it */

gmprt_lua_reach *gmprt_lua_reach_new(void) { return calloc(1, sizeof(gmprt_lua_reach)); }

static bool needs_walk(gmprt_lua_heap *heap) {
  gmprt_lua_each_goroutine(g, heap) {
    if (is_suspect(heap, g))
      return true;
  }
  for (size_t i = 0; i < heap->handles.count; i++) {
    gmprt_object *object = heap->handles.items[i];
    if (as_channel(object) && object->shared)
      return true;
  }
  return false;
}

/* A heap that is left out leaves its references unaccounted for, so its channels count as held. */
void gmprt_lua_reach_add(gmprt_lua_reach *reach, gmprt_lua_heap *heap) {
  if (!reach || heap->closing || !gmprt_lua_anchor_thread_is_free(heap) || !needs_walk(heap))
    return;
  size_t edges_before = reach->edges.count;
  bool collects = lua_gc(heap->L, LUA_GCISRUNNING) == 1;
  if (collects)
    lua_gc(heap->L, LUA_GCSTOP);
  if (gmprt_lua_protect(heap, walk_heap, reach))
    add_uses(reach, heap);
  else
    reach->edges.count = edges_before;
  if (collects)
    lua_gc(heap->L, LUA_GCRESTART);
}

/* Any one of the edges from `node`, or NULL. */
static edge *find_edge(const gmprt_lua_reach *reach, const void *node) {
  return bsearch((const void *)&node, reach->edges.items, reach->edges.count, sizeof(edge),
                 compare_pointers);
}

/* `pending` has room for the end of every edge, and each is put there at most once. */
static void mark_reached(gmprt_lua_reach *reach, const void **pending) {
  edge *begin = reach->edges.items, *end = begin + reach->edges.count;
  pending[0] = ROOT;
  for (size_t count = 1; count > 0;) {
    const void *node = pending[--count];
    edge *e = find_edge(reach, node);
    while (e && !e->reached && e > begin && e[-1].from == node)
      e--;
    for (; e && e < end && e->from == node && !e->reached; e++) {
      e->reached = true;
      pending[count++] = e->to;
    }
  }
}

void gmprt_lua_reach_finish(gmprt_lua_dump_buffer *buffer) {
  gmprt_lua_reach *reach = buffer->reach;
  if (!reach)
    return;
  check_uses(reach, &reach->shared);
  size_t count = reach->edges.count;
  const void **pending = count > 0 ? (const void **)malloc(count * sizeof *pending) : NULL;
  if (pending && !reach->failed) {
    qsort(reach->edges.items, count, sizeof(edge), compare_pointers);
    mark_reached(reach, pending);
    for (size_t i = 0; i < buffer->rows.count; i++) {
      const edge *e = find_edge(reach, buffer->rows.items[i].g);
      buffer->rows.items[i].stuck = e && !e->reached;
    }
  }
  free((void *)pending);
  free(reach->edges.items);
  free(reach);
}

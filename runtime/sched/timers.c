/* timers.c: each queue is a priority queue in an array, with four children to a node as in Go. That
 * halves the depth of a binary tree, and the children lie together in the cache.
 *
 * A world's clock stands still in a step, so thousands of its members may set one deadline. Those
 * who do so in a row share an entry, which names the first of them, and cost no sifting. */
#include "sched/world_clock.h"

enum { ARITY = 4 };

#define SHARED UINT32_MAX /* The position of a member whose entry names another. */

static bool precedes(const gmprt_timer *a, const gmprt_timer *b) {
  return a->when != b->when ? a->when < b->when : a->serial < b->serial;
}

static gmprt_timer_queue *queue_of(gmprt_timers *timers, const gmprt_g *g, gmprt_timer_kind kind) {
  return kind == GMPRT_WORLD_TIMERS ? &gmprt_member_of(g)->clock->timers : &timers->queues[kind];
}

static uint32_t *position_of(gmprt_g *g, gmprt_timer_kind kind) {
  return kind == GMPRT_WORLD_TIMERS ? &gmprt_member_of(g)->timer : &g->timers[kind];
}

/* Every move goes through here, so that the G always knows where its timer is. */
static void place(gmprt_timer_queue *queue, size_t index, const gmprt_timer *timer) {
  queue->entries[index] = *timer;
  *position_of(timer->g, gmprt_timer_kind_of(timer->when)) = (uint32_t)index + 1;
}

/* These two move a hole at `index` to where `timer` belongs, and return its place. */
static size_t sift_up(gmprt_timer_queue *queue, size_t index, const gmprt_timer *timer) {
  while (index > 0) {
    size_t parent = (index - 1) / ARITY;
    if (precedes(&queue->entries[parent], timer))
      break;
    place(queue, index, &queue->entries[parent]);
    index = parent;
  }
  return index;
}

static size_t sift_down(gmprt_timer_queue *queue, size_t index, const gmprt_timer *timer) {
  for (size_t first; (first = index * ARITY + 1) < queue->count;) {
    size_t end = first + ARITY < queue->count ? first + ARITY : queue->count;
    size_t earliest = first;
    for (size_t child = first + 1; child < end; child++)
      earliest = precedes(&queue->entries[child], &queue->entries[earliest]) ? child : earliest;
    if (precedes(timer, &queue->entries[earliest]))
      break;
    place(queue, index, &queue->entries[earliest]);
    index = earliest;
  }
  return index;
}

static bool reserve(gmprt_timer_queue *queue, size_t more) {
  size_t count = queue->count + more;
  if (gmprt_likely(count <= queue->room))
    return true;
  gmprt_timer *entries =
      count > UINT32_MAX / 2 ? NULL : realloc(queue->entries, 2 * count * sizeof *entries);
  if (!entries)
    return false;
  queue->entries = entries;
  queue->room = (uint32_t)(2 * count);
  return true;
}

bool gmprt_timers_reserve(gmprt_timers *timers, gmprt_timer_kind kind, size_t more) {
  return reserve(&timers->queues[kind], more);
}

/* C code may give any number as a distant deadline. */
static bool is_never(const gmprt_g *g, gmprt_time when) {
  return when >= GMPRT_WORLD_EPOCH && (when == GMPRT_NEVER || !g->in_world);
}

/* Returns false if the member needs an entry of its own. */
static bool share_entry(gmprt_g *g, gmprt_time when) {
  gmprt_member *member = gmprt_member_of(g);
  gmprt_world_clock *clock = member->clock;
  gmprt_member *first = clock->latest ? gmprt_member_of(clock->latest) : NULL;
  if (first && clock->timers.entries[first->timer - 1].when == when) {
    gmprt_list_append(&first->peers, &member->peers);
    member->timer = SHARED;
    return true;
  }
  gmprt_list_init(&member->peers);
  clock->latest = g;
  return false;
}

void gmprt_timers_add(gmprt_timers *timers, gmprt_g *g, gmprt_time when) {
  if (is_never(g, when) || (when >= GMPRT_WORLD_EPOCH && share_entry(g, when)))
    return;
  gmprt_timer timer = {when, timers->serial++, g};
  gmprt_timer_queue *queue = queue_of(timers, g, gmprt_timer_kind_of(when));
  gmprt_assert(queue->count < queue->room && *position_of(g, gmprt_timer_kind_of(when)) == 0);
  place(queue, sift_up(queue, queue->count++, &timer), &timer);
}

bool gmprt_timers_try_add(gmprt_timers *timers, gmprt_g *g, gmprt_time when) {
  if (is_never(g, when))
    return true;
  if (!reserve(queue_of(timers, g, gmprt_timer_kind_of(when)), 1))
    return false;
  gmprt_timers_add(timers, g, when);
  return true;
}

bool gmprt_timers_add_all(gmprt_timers *timers, gmprt_g *g, const gmprt_deadlines *deadlines) {
  for (int kind = 0; kind < GMPRT_TIMER_KINDS; kind++) {
    if (!gmprt_timers_try_add(timers, g, deadlines->on[kind])) {
      gmprt_timers_remove(timers, g);
      return false;
    }
  }
  return true;
}

static GMPRT_NOINLINE void remove_at(gmprt_timer_queue *queue, uint32_t *position) {
  size_t hole = *position - 1;
  gmprt_timer last = queue->entries[--queue->count];
  *position = 0;
  if (hole < queue->count)
    place(queue, sift_down(queue, sift_up(queue, hole, &last), &last), &last);
}

/* An entry that names the member passes to the next who shares it. */
static void remove_member(gmprt_g *g) {
  gmprt_member *member = gmprt_member_of(g);
  gmprt_world_clock *clock = member->clock;
  gmprt_g *heir = NULL;
  if (gmprt_list_is_empty(&member->peers)) {
    remove_at(&clock->timers, &member->timer);
  } else if (member->timer != SHARED) {
    heir = gmprt_member_at(&gmprt_container_of(member->peers.next, gmprt_member, peers)->link);
    gmprt_member_of(heir)->timer = member->timer;
    clock->timers.entries[member->timer - 1].g = heir;
  }
  gmprt_list_remove(&member->peers);
  member->timer = 0;
  if (clock->latest == g)
    clock->latest = heir;
}

/* Most timers are timeouts that never fire. Each G knows its places, so removal needs no search. */
GMPRT_NOINLINE void gmprt_timers_remove(gmprt_timers *timers, gmprt_g *g) {
  for (int kind = 0; kind < 2; kind++)
    if (g->timers[kind] != 0)
      remove_at(&timers->queues[kind], &g->timers[kind]);
  if (g->in_world && gmprt_member_of(g)->timer != 0)
    remove_member(g);
}

gmprt_g *gmprt_timers_take_due(gmprt_timers *timers, gmprt_runtime *rt, gmprt_time now) {
  if (gmprt_timers_next(timers, rt) > now)
    return NULL;
  bool is_real = gmprt_timers_first(timers, GMPRT_REAL_TIMERS) <= now;
  gmprt_g *g = timers->queues[is_real ? GMPRT_REAL_TIMERS : GMPRT_PROGRAM_TIMERS].entries[0].g;
  gmprt_timers_remove(timers, g);
  return g;
}

void gmprt_timers_free(gmprt_timers *timers) {
  free(timers->queues[0].entries);
  free(timers->queues[1].entries);
  *timers = (gmprt_timers){0};
}

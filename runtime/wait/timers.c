/* timers.c: the four-way heap. Four children fill one cache line, and halve the depth. */
#include "wait/timers.h"

enum { ARITY = 4 };

static void place(gmprt_timers *timers, size_t index, gmprt_timer timer) {
  timers->entries[index] = timer;
  timer.g->timer = (uint32_t)index + 1;
}

/* These two move a hole at `index` to where a timer due at `when` belongs, and return its place. */
static size_t sift_up(gmprt_timers *timers, size_t index, gmprt_time when) {
  while (index > 0) {
    size_t parent = (index - 1) / ARITY;
    if (timers->entries[parent].when <= when)
      break;
    place(timers, index, timers->entries[parent]);
    index = parent;
  }
  return index;
}

static size_t sift_down(gmprt_timers *timers, size_t index, gmprt_time when) {
  for (size_t first; (first = index * ARITY + 1) < timers->count;) {
    size_t end = first + ARITY < timers->count ? first + ARITY : timers->count;
    size_t earliest = first;
    for (size_t child = first + 1; child < end; child++)
      earliest = timers->entries[child].when < timers->entries[earliest].when ? child : earliest;
    if (when <= timers->entries[earliest].when)
      break;
    place(timers, index, timers->entries[earliest]);
    index = earliest;
  }
  return index;
}

bool gmprt_timers_reserve(gmprt_timers *timers, size_t count) {
  if (gmprt_likely(count <= timers->room))
    return true;
  gmprt_timer *entries =
      count > UINT32_MAX / 2 ? NULL : realloc(timers->entries, 2 * count * sizeof *entries);
  if (!entries)
    return false;
  timers->entries = entries;
  timers->room = (uint32_t)(2 * count);
  return true;
}

void gmprt_timers_add(gmprt_timers *timers, gmprt_g *g, gmprt_time when) {
  gmprt_assert(timers->count < timers->room && g->timer == 0);
  place(timers, sift_up(timers, timers->count++, when), (gmprt_timer){when, g});
}

void gmprt_timers_remove(gmprt_timers *timers, gmprt_g *g) {
  size_t hole = g->timer - 1;
  gmprt_timer last = timers->entries[--timers->count];
  g->timer = 0;
  if (hole < timers->count)
    place(timers, sift_down(timers, sift_up(timers, hole, last.when), last.when), last);
}

gmprt_g *gmprt_timers_take_due(gmprt_timers *timers, gmprt_time now) {
  if (gmprt_timers_next(timers) > now)
    return NULL;
  gmprt_g *g = timers->entries[0].g;
  gmprt_timers_remove(timers, g);
  return g;
}

void gmprt_timers_free(gmprt_timers *timers) {
  free(timers->entries);
  *timers = (gmprt_timers){0};
}

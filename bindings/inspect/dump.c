/* dump.c: gmp.dump, and getting every heap to take part in one.
 *
 * The caller describes its own heap, and steps into each that is idle. The others are nudged, and
 * describe themselves at their next switch or when their slice ends. Those that stay silent, being
 * in a foreign call or far back in a queue, are read in a snapshot of the process, if
 * somebody has asked for the dump.
 *
 * Invariant: a heap's `inquiry` leaves ASKED only under `dump_buffer_mutex`, so it is counted once.
 */
#include "inspect/inspector.h"

#define SPIN_BACKOFF (50 * GMPRT_MILLISECOND) /* Since the last answer. */
#define POLL_INTERVAL (GMPRT_MILLISECOND / 5)

typedef struct dump {
  gmprt_lua_inspector *inspector;
  gmprt_lua_heap *own; /* The caller's heap, or NULL. */
  const char *reason;  /* For a deadlock: what the caller was waiting for. */
  gmprt_lua_dump_buffer dump_buffer;
  size_t heaps, unread_heaps;
  char *text; /* NULL when out of memory. */
  size_t length;
} dump;

static atomic_int *inquiry_of(gmprt_heap *heap) {
  return &((gmprt_lua_heap *)heap)->heap_stats.inquiry;
}

static void answer_as(gmprt_lua_heap *heap, const char *state) {
  gmprt_lua_inspector *inspector = heap->lua_rt->inspector;
  if (atomic_load(&heap->heap_stats.inquiry) != GMPRT_LUA_ASKED || gmprt_is_forked(heap->base.rt))
    return;
  pthread_mutex_lock(&inspector->dump_buffer_mutex);
  if (atomic_load(&heap->heap_stats.inquiry) == GMPRT_LUA_ASKED) {
    gmprt_lua_portray_all(inspector->dump_buffer, heap, state);
    gmprt_lua_reach_add(inspector->dump_buffer->reach, heap);
    atomic_store(&heap->heap_stats.inquiry, GMPRT_LUA_UNASKED);
  }
  pthread_mutex_unlock(&inspector->dump_buffer_mutex);
}

void gmprt_lua_answer(gmprt_lua_heap *heap) { answer_as(heap, NULL); }

static void answer_for(gmprt_heap *heap, void *unused) {
  (void)unused;
  gmprt_lua_answer((gmprt_lua_heap *)heap);
}

/* Asking */

/* Returns how many heaps have yet to answer, having called `act`, if given, on each. */
static size_t each_asked(gmprt_runtime *rt, void (*act)(gmprt_heap *heap)) {
  size_t count = 0;
  gmprt_heaps_lock(rt);
  gmprt_each_heap(heap, rt) {
    if (atomic_load(inquiry_of(heap)) != GMPRT_LUA_ASKED)
      continue;
    count++;
    if (act)
      act(heap);
  }
  gmprt_heaps_unlock(rt);
  return count;
}

static void ask_all(dump *job, gmprt_runtime *rt) {
  pthread_mutex_lock(&job->inspector->dump_buffer_mutex);
  job->inspector->dump_buffer = &job->dump_buffer;
  gmprt_heaps_lock(rt);
  gmprt_each_heap(heap, rt) {
    atomic_store(inquiry_of(heap), GMPRT_LUA_ASKED);
    job->heaps++;
  }
  gmprt_heaps_unlock(rt);
  pthread_mutex_unlock(&job->inspector->dump_buffer_mutex);
}

/* The mutex waits out a heap that is in the middle of a long answer. */
static void await_answers(gmprt_lua_inspector *inspector) {
  gmprt_time deadline = GMPRT_NEVER;
  for (size_t left = SIZE_MAX;;) {
    pthread_mutex_lock(&inspector->dump_buffer_mutex);
    size_t count = each_asked(inspector->lua_rt->rt, NULL);
    pthread_mutex_unlock(&inspector->dump_buffer_mutex);
    if (count < left)
      deadline = gmprt_clock() + SPIN_BACKOFF;
    left = count;
    if (left == 0 || gmprt_clock() >= deadline)
      return;
    nanosleep(&(struct timespec){.tv_nsec = POLL_INTERVAL}, NULL);
  }
}

static void give_up_on(gmprt_heap *heap) { atomic_store(inquiry_of(heap), GMPRT_LUA_SILENT); }

static void portray_silent(void *context) {
  dump *job = context;
  gmprt_each_heap(base, job->inspector->lua_rt->rt) {
    gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
    if (gmprt_load_relaxed(inquiry_of(base)) == GMPRT_LUA_SILENT && !heap->closing)
      gmprt_lua_portray_all(&job->dump_buffer, heap, gmprt_lua_state_from_outside(heap));
  }
}

static void collect(dump *job) {
  gmprt_lua_inspector *inspector = job->inspector;
  gmprt_runtime *rt = inspector->lua_rt->rt;
  job->dump_buffer.now = gmprt_lua_read_coarse_clock(inspector->lua_rt);
  ask_all(job, rt);
  if (job->own)
    answer_as(job->own, job->reason);
  gmprt_heap_visit_idle(rt, answer_for, NULL);
  each_asked(rt, gmprt_heap_nudge);
  await_answers(inspector);
  pthread_mutex_lock(&inspector->dump_buffer_mutex);
  size_t silent = each_asked(rt, give_up_on);
  inspector->dump_buffer = NULL;
  pthread_mutex_unlock(&inspector->dump_buffer_mutex);
  if (silent > 0 &&
      (job->reason || !gmprt_lua_dump_buffer_snapshot(&job->dump_buffer, rt, portray_silent, job)))
    job->unread_heaps = silent;
}

/* The text */

static const char *plural(size_t count) { return count == 1 ? "" : "s"; }

static void print(dump *job) {
  FILE *out = open_memstream(&job->text, &job->length);
  if (!out)
    return;
  size_t count = job->dump_buffer.count;
  (void)fprintf(out, "%zu goroutine%s in %zu heap%s\n\n", count, plural(count), job->heaps,
                plural(job->heaps));
  gmprt_lua_dump_buffer_print(&job->dump_buffer, out);
  if (job->unread_heaps > 0)
    (void)fprintf(out,
                  "\n\n%zu heap%s did not answer, and no snapshot of the process could be read",
                  job->unread_heaps, plural(job->unread_heaps));
  (void)fputs(job->reason ? "" : "\n", out);
  (void)fclose(out);
}

/* The hold keeps the main heap from taking a heap that we have stepped into for a blocked one. */
static void make(void *context) {
  dump *job = context;
  gmprt_runtime *rt = job->inspector->lua_rt->rt;
  pthread_mutex_lock(&job->inspector->dumping);
  if (!atomic_load(&job->inspector->closed)) {
    job->dump_buffer.reach = job->reason ? NULL : gmprt_lua_reach_new();
    gmprt_hold(rt);
    collect(job);
    gmprt_lua_reach_solve(job->dump_buffer.reach);
    gmprt_unhold(rt);
  }
  pthread_mutex_unlock(&job->inspector->dumping);
  print(job);
  gmprt_lua_reach_free(job->dump_buffer.reach);
  gmprt_lua_dump_buffer_free(&job->dump_buffer);
}

void gmprt_lua_print_dump(gmprt_lua_inspector *inspector) {
  dump job = {.inspector = inspector};
  make(&job);
  (void)fprintf(stderr, "gmp: dump: %s", job.text ? job.text : "not enough memory\n");
  free(job.text);
}

static int push_text(lua_State *L) {
  const dump *job = lua_touserdata(L, 1);
  lua_pushlstring(L, job->text, job->length);
  return 1;
}

/* The caller's P goes to another thread meanwhile, so that queued heaps can answer. */
static void push_dump(lua_State *L, gmprt_lua_heap *heap, const char *reason) {
  dump job = {.inspector = heap->lua_rt->inspector, .own = heap, .reason = reason};
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  gmprt_blocking(make, &job);
  if (!job.text)
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  lua_pushcfunction(L, push_text);
  lua_pushlightuserdata(L, &job);
  int status = lua_pcall(L, 1, 1, 0);
  free(job.text);
  if (status != LUA_OK)
    lua_error(L);
}

void gmprt_lua_push_deadlock(lua_State *L, gmprt_lua_heap *heap, const char *reason) {
  push_dump(L, heap, reason ? reason : "runnable");
}

int gmprt_lua_dump(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  if (gmprt_is_forked(heap->base.rt))
    return gmprt_lua_raise(L, heap, GMPRT_FORKED);
  push_dump(L, heap, NULL);
  return 1;
}

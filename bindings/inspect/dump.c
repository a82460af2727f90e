/* dump.c: gmp.dump, and getting every heap to take part in a dump.
 *
 * The caller describes its own heap, and enters each that is idle. The others are asked, and
 * describe themselves at their next switch or when their slice ends. Some stay silent, being in a
 * foreign call or far back in a queue. A full dump reads those in a snapshot of the process.
 *
 * Invariant: a heap's `inquiry` leaves ASKED only under `answering`, so it is listed once.
 */
#include "inspect/inspector.h"

#define ANSWER_TIMEOUT (50 * GMPRT_MILLISECOND) /* Since the last answer. */

typedef struct dump {
  gmprt_lua_inspector *inspector;
  gmprt_lua_heap *own; /* The caller's heap, or NULL. */
  const char *reason;  /* For a deadlock: what the caller was waiting for. */
  /* Somebody has asked for it. One that is only part of an error message takes no snapshot, and
   * does not search for partial deadlocks, since both can take long. */
  bool is_full;
  gmprt_lua_dump_buffer buffer;
  size_t heaps, unread_heaps;
  gmprt_lua_output out;
} dump;

static atomic_int *inquiry_of(gmprt_heap *heap) {
  return &((gmprt_lua_heap *)heap)->heap_stats.inquiry;
}

static void answer_as(gmprt_lua_heap *heap, const char *state) {
  gmprt_lua_inspector *inspector = heap->lua_rt->inspector;
  if (atomic_load(&heap->heap_stats.inquiry) != GMPRT_LUA_ASKED || gmprt_is_forked(heap->base.rt))
    return;
  gmprt_thread_lock(&inspector->answering);
  if (atomic_load(&heap->heap_stats.inquiry) == GMPRT_LUA_ASKED) {
    gmprt_lua_describe_all(inspector->buffer, heap, state);
    gmprt_lua_reach_add(inspector->buffer->reach, heap);
    atomic_store(&heap->heap_stats.inquiry, GMPRT_LUA_UNASKED);
    gmprt_thread_signal(&inspector->answered);
  }
  gmprt_thread_unlock(&inspector->answering);
}

void gmprt_lua_answer(gmprt_lua_heap *heap) { answer_as(heap, NULL); }

static void answer_for(gmprt_heap *heap, void *unused) {
  (void)unused;
  gmprt_lua_answer((gmprt_lua_heap *)heap);
}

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

static void give_up_on(gmprt_heap *heap) { atomic_store(inquiry_of(heap), GMPRT_LUA_SILENT); }

/* Returns how many heaps stayed silent. A long answer holds the mutex, and so is waited for. */
static size_t await_answers(gmprt_lua_inspector *inspector, gmprt_time timeout) {
  gmprt_runtime *rt = inspector->lua_rt->rt;
  gmprt_time deadline = GMPRT_NEVER;
  gmprt_thread_lock(&inspector->answering);
  for (size_t before = SIZE_MAX, left; (left = each_asked(rt, NULL)) > 0; before = left) {
    if (left < before)
      deadline = gmprt_clock() + timeout;
    else if (gmprt_clock() >= deadline)
      break;
    gmprt_thread_wait(&inspector->answered, &inspector->answering, deadline);
  }
  size_t silent = each_asked(rt, give_up_on);
  inspector->buffer = NULL;
  gmprt_thread_unlock(&inspector->answering);
  return silent;
}

/* The state of a heap's current goroutine, as seen in a snapshot. */
static const char *state_from_outside(gmprt_lua_heap *heap) {
  lua_State *active = gmprt_load_relaxed(&heap->active);
  lua_Debug frame;
  if (!active || !(heap->base.main || gmprt_load_relaxed(&heap->base.entered)))
    return "runnable";
  if (!lua_getstack(active, 0, &frame))
    return "in the host";
  lua_getinfo(active, "S", &frame);
  return frame.what[0] == 'C' ? gmprt_lua_foreign_call : "running";
}

static void describe_silent(void *context) {
  dump *self = context;
  gmprt_each_heap(base, self->inspector->lua_rt->rt) {
    gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
    if (gmprt_load_relaxed(inquiry_of(base)) == GMPRT_LUA_SILENT && !heap->closing)
      gmprt_lua_describe_all(&self->buffer, heap, state_from_outside(heap));
  }
}

/* Asks every heap or, `again`, those that were silent. Returns how many are silent afterwards. */
static size_t ask(dump *self, bool again) {
  gmprt_lua_inspector *inspector = self->inspector;
  gmprt_runtime *rt = inspector->lua_rt->rt;
  gmprt_thread_lock(&inspector->answering);
  inspector->buffer = &self->buffer;
  gmprt_heaps_lock(rt);
  gmprt_each_heap(heap, rt) {
    if (!again || atomic_load(inquiry_of(heap)) == GMPRT_LUA_SILENT)
      atomic_store(inquiry_of(heap), GMPRT_LUA_ASKED);
    self->heaps += !again;
  }
  gmprt_heaps_unlock(rt);
  gmprt_thread_unlock(&inspector->answering);
  if (self->own)
    answer_as(self->own, self->reason);
  gmprt_heap_each_idle(rt, answer_for, NULL);
  each_asked(rt, gmprt_heap_notify);
  return await_answers(inspector, again ? 10 * ANSWER_TIMEOUT : ANSWER_TIMEOUT);
}

/* Where no snapshot can be had, heaps that only wait for a CPU are given longer. */
static void collect(dump *self) {
  gmprt_lua_rt *lua_rt = self->inspector->lua_rt;
  self->buffer.now = gmprt_lua_read_coarse_clock(lua_rt);
  self->unread_heaps = ask(self, false);
  if (self->unread_heaps == 0 || !self->is_full)
    return;
  bool has_read = gmprt_lua_dump_buffer_snapshot(&self->buffer, lua_rt->rt, describe_silent, self);
  self->unread_heaps = has_read ? 0 : ask(self, true);
}

static const char *plural(size_t count) { return count == 1 ? "" : "s"; }

static void print(dump *self) {
  gmprt_lua_output *out = &self->out;
  size_t count = self->buffer.rows.count;
  if (self->buffer.floor == 0)
    gmprt_lua_printf(out, "%zu goroutine%s in %zu heap%s\n\n", count, plural(count), self->heaps,
                     plural(self->heaps));
  gmprt_lua_dump_buffer_print(&self->buffer, out);
  if (self->unread_heaps > 0)
    gmprt_lua_printf(out,
                     "\n\n%zu heap%s did not answer, and no snapshot of the process could be read",
                     self->unread_heaps, plural(self->unread_heaps));
  gmprt_lua_printf(out, "%s", self->is_full ? "\n" : "");
}

/* The hold keeps the main heap from taking a heap that we have entered for a blocked one. */
static void make(void *context) {
  dump *self = context;
  gmprt_runtime *rt = self->inspector->lua_rt->rt;
  gmprt_thread_lock(&self->inspector->dumping);
  if (!atomic_load(&self->inspector->closed)) {
    self->buffer.reach = self->is_full ? gmprt_lua_reach_new() : NULL;
    gmprt_hold(rt);
    collect(self);
    gmprt_lua_reach_finish(&self->buffer);
    gmprt_unhold(rt);
  }
  gmprt_thread_unlock(&self->inspector->dumping);
  print(self);
  gmprt_lua_dump_buffer_free(&self->buffer);
}

static int push_text(lua_State *L) {
  lua_pushstring(L, lua_touserdata(L, 1));
  return 1;
}

/* The caller's P goes to another thread meanwhile, so that queued heaps can answer. */
static void push_dump(lua_State *L, dump *self) {
  self->inspector = self->own->lua_rt->inspector;
  if (gmprt_is_forked(self->own->base.rt))
    gmprt_lua_raise(L, self->own, GMPRT_FORKED);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  gmprt_blocking(make, self);
  if (self->out.failed)
    gmprt_lua_raise(L, self->own, GMPRT_NOMEM);
  lua_pushcfunction(L, push_text);
  lua_pushlightuserdata(L, self->out.buffer.bytes);
  int status = lua_pcall(L, 1, 1, 0);
  free(self->out.buffer.bytes);
  if (status != LUA_OK)
    lua_error(L);
}

void gmprt_lua_push_deadlock(lua_State *L, gmprt_lua_heap *heap, const char *reason) {
  push_dump(L, &(dump){.own = heap, .reason = reason ? reason : "runnable"});
}

void gmprt_lua_push_goroutines(lua_State *L, gmprt_lua_heap *heap, uint64_t floor) {
  push_dump(L, &(dump){.own = heap, .buffer.floor = floor});
}

int gmprt_lua_dump(lua_State *L) {
  push_dump(L, &(dump){.own = gmprt_lua_upheap(L), .is_full = true});
  return 1;
}

void gmprt_lua_print_dump(gmprt_lua_inspector *inspector) {
  dump self = {.inspector = inspector, .is_full = true};
  make(&self);
  (void)fprintf(stderr, "gmp: dump: %s",
                self.out.failed ? "not enough memory\n" : self.out.buffer.bytes);
  free(self.out.buffer.bytes);
}

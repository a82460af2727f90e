/* runs.c: a sandbox's runs, inside its heap: from the queue to the answer.
 *
 * Invariant: a run that has left `queued` is in `running` until it has its answer or its caller has
 * gone. Its goroutine frees it, if it ever gets one.
 */
#include "sandbox/sandbox.h"
#include "spawn/spawn.h"

typedef gmprt_lua_sandbox_run run;

#define RETRY_INTERVAL (5 * GMPRT_MILLISECOND)

static run *first_in(const gmprt_link *list) {
  return gmprt_list_is_empty(list) ? NULL : gmprt_container_of(list->next, run, link);
}

/* From now on nobody waits for the run, and it has no budget of its own. */
static void detach(gmprt_lua_sandbox *box, run *self) {
  gmprt_lock_acquire(&box->lock);
  gmprt_list_remove(&self->link);
  gmprt_lock_release(&box->lock);
  gmprt_lua_sandbox_end_budget(box);
}

static void conclude(gmprt_lua_sandbox *box, run *self, gmprt_value answer) {
  if (gmprt_is_linked(&self->link))
    detach(box, self);
  gmprt_lua_sandbox_note_control(box);
  gmprt_lua_sandbox_answer(self, answer);
}

void gmprt_lua_sandbox_fail_runs(gmprt_lua_sandbox *box, gmprt_lua_sandbox_reason reason) {
  for (run *each; (each = first_in(&box->running));)
    conclude(box, each, gmprt_integer(reason));
}

/* Such a run may clean up. Until it ends, it is bounded as goroutines between runs are. */
void gmprt_lua_sandbox_cancel_abandoned(gmprt_lua_sandbox *box) {
  for (gmprt_link *link = box->running.next, *next; link != &box->running; link = next) {
    run *each = gmprt_container_of(link, run, link);
    next = link->next;
    if (each->g && !gmprt_lua_sandbox_is_awaited(each)) {
      detach(box, each);
      gmprt_cancel(&box->heap->base, &each->g->base);
    }
  }
}

/* A run's goroutine. Each of these functions has the run in its first slot. */

enum { RUN = 1 };

/* Answers with the rest of the stack, after the finalizers that the run has made due. */
static void answer(lua_State *L, bool succeeded, const char *root) {
  luaL_checkstack(L, LUA_MINSTACK, "too many results");
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_at(L);
  gmprt_lua_sandbox_finalize(L, box);
  lua_pushboolean(L, succeeded);
  gmprt_box *message = gmprt_lua_encode(L, box->heap, RUN + 1, lua_gettop(L) - RUN, root);
  conclude(box, lua_touserdata(L, RUN), (gmprt_value){.as.box = message, .kind = GMPRT_BOX});
}

static int answer_results(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  answer(L, true, "results");
  return 0;
}

static int answer_error(lua_State *L) {
  answer(L, false, "error");
  return 0;
}

static int answer_no_text(lua_State *L) {
  lua_settop(L, RUN);
  lua_pushstring(L, gmprt_lua_sandbox_no_text);
  return answer_error(L);
}

static void set_globals(lua_State *L) {
  lua_pushglobaltable(L);
  for (lua_pushnil(L); lua_next(L, RUN + 1); lua_rawset(L, RUN + 2)) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
  }
  lua_settop(L, RUN);
}

/* Source is often read from a file, so this skips what luaL_loadfile does: a byte order mark, and
 * the text of a first line that begins with '#'. */
static const char *skip_preamble(const char *source) {
  static const char mark[] = "\xEF\xBB\xBF";
  if (strncmp(source, mark, strlen(mark)) == 0)
    source += strlen(mark);
  return *source == '#' ? source + strcspn(source, "\n") : source;
}

static int execute(lua_State *L) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_at(L);
  run *self = lua_touserdata(L, RUN);
  gmprt_box *request = self->request;
  gmprt_lua_check_opened(L, box->heap);
  self->request = NULL;
  int count = gmprt_lua_consume(L, box->heap, request) - 1;
  luaL_checkstack(L, LUA_MINSTACK, "too many arguments");
  if (self->is_first) {
    set_globals(L);
    return answer_results(L, LUA_OK, 0);
  }
  size_t length;
  const char *source = lua_tolstring(L, -1, &length), *code = skip_preamble(source);
  if (luaL_loadbufferx(L, code, length - (size_t)(code - source), box->chunk_name, "t") != LUA_OK)
    return lua_error(L);
  lua_insert(L, RUN + 1);
  lua_pop(L, 1);
  lua_callk(L, count, LUA_MULTRET, 0, answer_results);
  return answer_results(L, LUA_OK, 0);
}

/* Calls `way` with the run and the value on top of the stack, unless the run has its answer. */
static void try_answer(lua_State *L, gmprt_lua_sandbox *box, lua_CFunction way) {
  if (!gmprt_is_linked(&((run *)lua_touserdata(L, RUN))->link))
    return;
  lua_pushcfunction(L, way);
  lua_pushvalue(L, RUN);
  lua_pushvalue(L, -3);
  if (lua_pcall(L, 2, 0, 0) != LUA_OK) {
    gmprt_lua_sandbox_note_error(L, box);
    lua_pop(L, 1);
  }
}

/* An error that may not leave the sandbox leaves as its text. */
static int run_returned(lua_State *L, int status, lua_KContext unused) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_at(L);
  const run *self = lua_touserdata(L, RUN);
  (void)unused;
  if (gmprt_lua_sandbox_has_failed(L, status)) {
    gmprt_lua_sandbox_note_error(L, box);
    try_answer(L, box, answer_error);
    if (gmprt_is_linked(&self->link))
      try_answer(L, box, gmprt_lua_sandbox_to_text(L, box) ? answer_error : answer_no_text);
  }
  box->has_finished = !gmprt_is_linked(&self->link);
  return 0;
}

static int call_run(lua_State *L) {
  const run *self = lua_touserdata(L, RUN);
  if (!gmprt_lua_sandbox_may_begin(L, gmprt_lua_sandbox_at(L)) || !gmprt_is_linked(&self->link))
    return run_returned(L, LUA_OK, 0);
  lua_pushcfunction(L, execute);
  lua_pushvalue(L, RUN);
  return run_returned(L, lua_pcallk(L, 1, 0, 0, 0, run_returned), 0);
}

/* A run that ends without an answer halts the sandbox, unless the runtime is closing. */
static void run_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  run *self = (run *)owner;
  gmprt_lua_sandbox_goroutine_ended(owner, heap, why);
  if (gmprt_is_linked(&self->link))
    conclude(gmprt_lua_sandbox_of(heap), self, gmprt_integer(GMPRT_SANDBOX_CLOSED));
  gmprt_lua_sandbox_run_free(self);
}

/* The queue */

static int start_run(lua_State *L) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_at(L);
  run *self = lua_touserdata(L, RUN);
  self->owner.ended = run_ended;
  lua_pushcfunction(L, call_run);
  lua_insert(L, RUN);
  self->g = gmprt_lua_sandbox_start(L, box, 1, &self->owner, box->site);
  return 0;
}

/* Moves the oldest run that is queued to `running`, and returns it; or NULL. */
static run *take_run(gmprt_lua_sandbox *box) {
  gmprt_lock_acquire(&box->lock);
  run *first = first_in(&box->queued);
  if (first) {
    gmprt_list_remove(&first->link);
    gmprt_lua_sandbox_begin_budget(box, first);
    gmprt_list_append(&box->running, &first->link);
  }
  gmprt_lock_release(&box->lock);
  return first;
}

static bool has_queued(gmprt_lua_sandbox *box) {
  gmprt_lock_acquire(&box->lock);
  bool has = !gmprt_list_is_empty(&box->queued);
  gmprt_lock_release(&box->lock);
  return has;
}

/* Long calls may yet turn out to be stuck, so while there are too many of those, runs wait to see.
 * A run that nobody waits for is refused too, and its answer is dropped. */
gmprt_time gmprt_lua_sandbox_start_runs(lua_State *L, gmprt_lua_sandbox *box) {
  bool refuses = gmprt_lua_sandbox_has_too_many(GMPRT_SANDBOX_STUCK);
  if (!refuses && gmprt_lua_sandbox_has_too_many(GMPRT_SANDBOX_IN_LONG_CALL))
    return has_queued(box) ? gmprt_clock() + RETRY_INTERVAL : GMPRT_NEVER;
  for (run *next; !gmprt_lua_sandbox_is_halting(box) && (next = take_run(box)); lua_settop(L, 0)) {
    lua_pushcfunction(L, start_run);
    lua_pushlightuserdata(L, next);
    if (refuses || !gmprt_lua_sandbox_is_awaited(next))
      conclude(box, next, gmprt_integer(GMPRT_SANDBOX_TOO_MANY_STUCK));
    else if (lua_pcall(L, 1, 0, 0) != LUA_OK)
      gmprt_lua_sandbox_halt(box, GMPRT_SANDBOX_MEMORY);
    if (!next->g)
      gmprt_lua_sandbox_run_free(next);
  }
  return GMPRT_NEVER;
}

void gmprt_lua_sandbox_free_queued(gmprt_lua_sandbox *box) {
  for (run *next; (next = take_run(box)); gmprt_lua_sandbox_run_free(next))
    detach(box, next);
}

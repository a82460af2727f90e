/* keeper.c: the life of a sandbox's heap: its keeper, its runs, its other goroutines, and halts.
 *
 * Outsiders only queue a run or set a flag, and notify the heap. The keeper waits for nothing in
 * particular, and is woken from inside.
 *
 * Invariants:
 *   - `stats.goroutines` counts all but the keeper. A halt lasts until it is zero.
 *   - No run starts during a halt, and no goroutine waits.
 */
#include "base/text.h"
#include "sandbox/sandbox.h"
#include "spawn/spawn.h"

typedef gmprt_lua_sandbox_run run;

enum {
  GOROUTINE_BYTES = 256, /* Its record and its timers, which lie outside Lua. */
  GOROUTINES_PER_CHARGE = GMPRT_LEAST_CHARGE / GOROUTINE_BYTES,
  REPORTS_PER_SECOND = 10,
  LONGEST_REPORT = 1024,
  WORKING_SLOTS = 2 * LUA_MINSTACK
};

#define RETRY_INTERVAL (5 * GMPRT_MILLISECOND)

static gmprt_lua_sandbox *sandbox_at(lua_State *L) {
  return gmprt_lua_sandbox_of(gmprt_lua_heap_of(L));
}

static run *first_in(const gmprt_link *list) {
  return gmprt_list_is_empty(list) ? NULL : gmprt_container_of(list->next, run, link);
}

static void wake(gmprt_lua_heap *heap, gmprt_lua_g *g, gmprt_status outcome) {
  if (g && gmprt_wait_claim(&g->base, outcome))
    gmprt_wake(&heap->base, &g->base);
}

/* Reports */

/* As a warning, which the host's main goroutine never raises. */
static void warn_host(gmprt_lua_sandbox *box, const char *what, const char *detail, size_t length) {
  gmprt_time now = gmprt_clock();
  if (now - box->reports_since >= GMPRT_SECOND) {
    box->reports_since = now;
    box->reports = 0;
  }
  if (box->reports == REPORTS_PER_SECOND)
    return;
  box->reports++;
  char words[LONGEST_REPORT], origin[2 * LUA_IDSIZE];
  gmprt_text text = GMPRT_TEXT_IN(words);
  gmprt_text_add(&text, box->chunk_name + 1);
  gmprt_text_add(&text, what);
  gmprt_text_escape(&text, detail, length < sizeof words ? length : sizeof words, GMPRT_AS_LINE);
  (void)snprintf(origin, sizeof origin, "the sandbox was made at %s:%d",
                 box->site.source ? box->site.source : "?", box->site.line);
  gmprt_lua_failure *warning =
      gmprt_lua_failure_of_text(box->heap->lua_rt, words, gmprt_text_length(&text), origin);
  if (!warning)
    return;
  warning->severity = GMPRT_LUA_WARNING;
  gmprt_lua_failure_report(box->heap, warning, 0);
  gmprt_lua_failure_release(warning);
}

static int to_text(lua_State *L) {
  luaL_tolstring(L, 1, NULL);
  return 1;
}

static const char no_text[] = "(an error that has no text)";

/* Replaces the error on top of the stack with its text, or with another error. */
static bool convert_to_text(lua_State *L, gmprt_lua_sandbox *box) {
  lua_pushcfunction(L, to_text);
  lua_insert(L, -2);
  if (lua_pcall(L, 1, 1, 0) == LUA_OK)
    return true;
  gmprt_lua_sandbox_note_error(L, box);
  return false;
}

void gmprt_lua_sandbox_report(lua_State *L, gmprt_lua_sandbox *box) {
  gmprt_lua_sandbox_note_error(L, box);
  size_t length = sizeof no_text - 1;
  bool is_wanted = !gmprt_lua_sandbox_is_halting(box) && !gmprt_lua_is_canceled(L, -1);
  const char *text = is_wanted && convert_to_text(L, box) ? lua_tolstring(L, -1, &length) : no_text;
  if (is_wanted && !gmprt_lua_sandbox_is_halting(box))
    warn_host(box, " has an uncaught error: ", text, length);
  lua_pop(L, 1);
}

/* Halting */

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

/* Nothing untrusted runs during a halt, so the limit on memory can be lifted. Otherwise each
 * goroutine might cost a full collection as it unwinds. */
void gmprt_lua_sandbox_halt(gmprt_lua_sandbox *box, gmprt_lua_sandbox_reason reason) {
  gmprt_lua_heap *heap = box->heap;
  if (gmprt_lua_sandbox_is_halting(box))
    return;
  gmprt_store_relaxed(&heap->hook.halts, true);
  gmprt_counter_add(&box->stats.halts, reason != GMPRT_SANDBOX_CLOSED);
  if (gmprt_list_is_empty(&box->running) && reason != GMPRT_SANDBOX_CLOSED) {
    const char *limit = gmprt_lua_sandbox_reasons[reason];
    warn_host(box, " was halted between runs, at its limit: ", limit, strlen(limit));
  }
  for (run *each; (each = first_in(&box->running));)
    conclude(box, each, gmprt_integer(reason));
  gmprt_lua_sandbox_renew_budget(box);
  if (heap->origin.memory)
    gmprt_lua_memory_lift_limit(heap->origin.memory, true);
  gmprt_list_each(link, &heap->goroutines) {
    gmprt_lua_g *g = gmprt_container_of(link, gmprt_lua_g, link);
    g->preempted = g != box->keeper; /* So it gets the hook as it resumes. */
    wake(heap, g, g == box->keeper ? GMPRT_OK : GMPRT_CANCELED);
  }
  if (gmprt_load_relaxed(&heap->active))
    gmprt_lua_keep_hook(heap);
}

/* gmp words a lack of memory as Lua does, at times after a place, and once with more to say. */
static bool is_lack_of_memory(lua_State *L) {
  static const char plain[] = "not enough memory";
  static const char loss[] = "not enough memory to receive a message, which is lost";
  size_t length = 0;
  const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tolstring(L, -1, &length) : "";
  return length >= strlen(plain) &&
         (strcmp(text + length - strlen(plain), plain) == 0 || strcmp(text, loss) == 0);
}

void gmprt_lua_sandbox_note_error(lua_State *L, gmprt_lua_sandbox *box) {
  if (is_lack_of_memory(L))
    gmprt_lua_sandbox_halt(box, GMPRT_SANDBOX_MEMORY);
}

/* Goroutines */

/* Pops a C function and `count` arguments, and starts a goroutine that calls it. It is never
 * preempted for a sibling, nor reported for keeping one waiting. */
static gmprt_lua_g *start(lua_State *L, gmprt_lua_sandbox *box, int count, gmprt_lua_owner *owner,
                          gmprt_lua_site site) {
  if (gmprt_load_relaxed(&box->stats.goroutines) >= box->paid_goroutines) {
    gmprt_lua_charge(L, box->heap, box->account, GMPRT_LEAST_CHARGE);
    box->paid_goroutines += GOROUTINES_PER_CHARGE;
  }
  gmprt_lua_g *g = gmprt_lua_go(L, box->heap, count, site);
  g->owner = owner;
  g->shares_state = g->warned = true;
  gmprt_counter_add(&box->stats.goroutines, 1);
  return g;
}

static void refund_goroutines(gmprt_lua_sandbox *box, size_t kept) {
  for (; box->paid_goroutines > kept; box->paid_goroutines -= GOROUTINES_PER_CHARGE)
    gmprt_account_refund(box->account, GMPRT_LEAST_CHARGE);
}

/* Only a lack of memory can end a goroutine outside its protected call. */
static void goroutine_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of(heap);
  (void)owner;
  if (why != GMPRT_CLOSED && !box->has_finished)
    gmprt_lua_sandbox_halt(box, GMPRT_SANDBOX_MEMORY);
  box->has_finished = false;
  gmprt_counter_add(&box->stats.goroutines, -1);
  size_t left = gmprt_load_relaxed(&box->stats.goroutines);
  refund_goroutines(box, left + (size_t)2 * GOROUTINES_PER_CHARGE);
  if (left == 0 && gmprt_lua_sandbox_is_halting(box))
    wake(heap, box->keeper, GMPRT_OK);
}

/* Whether a new goroutine may call its function. If so, it has the slots to deal with an error. */
static bool may_begin(lua_State *L, gmprt_lua_sandbox *box) {
  if (!lua_checkstack(L, WORKING_SLOTS))
    gmprt_lua_sandbox_halt(box, GMPRT_SANDBOX_MEMORY);
  return !gmprt_lua_sandbox_is_halting(box);
}

static bool has_failed(lua_State *L, int status) {
  if (status == LUA_OK || status == LUA_YIELD)
    return false;
  gmprt_lua_stop_unwinding(L, gmprt_lua_heap_of(L));
  return true;
}

static int goroutine_returned(lua_State *L, int status, lua_KContext unused) {
  gmprt_lua_sandbox *box = sandbox_at(L);
  (void)unused;
  if (has_failed(L, status))
    gmprt_lua_sandbox_report(L, box);
  box->has_finished = true;
  return 0;
}

static int call_function(lua_State *L) {
  if (!may_begin(L, sandbox_at(L)))
    return 0;
  return goroutine_returned(L, lua_pcallk(L, lua_gettop(L) - 1, 0, 0, 0, goroutine_returned), 0);
}

int gmprt_lua_sandbox_go(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of(heap);
  gmprt_lua_check_callable(L, 1);
  gmprt_lua_site site = gmprt_lua_here(L, heap);
  lua_pushcfunction(L, call_function);
  lua_insert(L, 1);
  start(L, box, lua_gettop(L) - 1, &box->goroutine_owner, site);
  return 0;
}

/* Runs. Each of these functions has the run in its first slot. */

enum { RUN = 1 };

/* Answers with the rest of the stack, after the finalizers that the run has made due. */
static void answer(lua_State *L, bool succeeded, const char *root) {
  luaL_checkstack(L, LUA_MINSTACK, "too many results");
  gmprt_lua_sandbox *box = sandbox_at(L);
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
  lua_pushstring(L, no_text);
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

static int execute(lua_State *L) {
  gmprt_lua_sandbox *box = sandbox_at(L);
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
  const char *source = lua_tolstring(L, -1, &length);
  if (luaL_loadbufferx(L, source, length, box->chunk_name, "t") != LUA_OK)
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
  gmprt_lua_sandbox *box = sandbox_at(L);
  const run *self = lua_touserdata(L, RUN);
  (void)unused;
  if (has_failed(L, status)) {
    gmprt_lua_sandbox_note_error(L, box);
    try_answer(L, box, answer_error);
    if (gmprt_is_linked(&self->link))
      try_answer(L, box, convert_to_text(L, box) ? answer_error : answer_no_text);
  }
  box->has_finished = !gmprt_is_linked(&self->link);
  return 0;
}

static int call_run(lua_State *L) {
  const run *self = lua_touserdata(L, RUN);
  if (!may_begin(L, sandbox_at(L)) || !gmprt_is_linked(&self->link))
    return run_returned(L, LUA_OK, 0);
  lua_pushcfunction(L, execute);
  lua_pushvalue(L, RUN);
  return run_returned(L, lua_pcallk(L, 1, 0, 0, 0, run_returned), 0);
}

/* A run that ends without an answer halts the sandbox, unless the runtime is closing. */
static void run_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  run *self = (run *)owner;
  goroutine_ended(owner, heap, why);
  if (gmprt_is_linked(&self->link))
    conclude(gmprt_lua_sandbox_of(heap), self, gmprt_integer(GMPRT_SANDBOX_CLOSED));
  gmprt_lua_sandbox_run_free(self);
}

/* The keeper */

static int start_run(lua_State *L) {
  gmprt_lua_sandbox *box = sandbox_at(L);
  run *self = lua_touserdata(L, RUN);
  self->owner.ended = run_ended;
  lua_pushcfunction(L, call_run);
  lua_insert(L, RUN);
  self->g = start(L, box, 1, &self->owner, box->site);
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

/* Returns when to try again. Long calls may yet turn out to be stuck, so while there are too many
 * of those, runs wait to see. */
static gmprt_time start_runs(lua_State *L, gmprt_lua_sandbox *box) {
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

/* Only a full collection releases the channels and messages of the goroutines that have gone. */
static void end_halt(lua_State *L, gmprt_lua_sandbox *box) {
  gmprt_lua_heap *heap = box->heap;
  lua_gc(L, LUA_GCCOLLECT);
  gmprt_lua_sandbox_drop_finalizers(L, box);
  gmprt_lua_disarm(heap);
  gmprt_store_relaxed(&heap->hook.halts, false);
  gmprt_lua_memory_lift_limit(heap->origin.memory, false);
  gmprt_lua_sandbox_renew_budget(box);
}

static bool has_halted(const gmprt_lua_sandbox *box) {
  return gmprt_lua_sandbox_is_halting(box) && gmprt_load_relaxed(&box->stats.goroutines) == 0;
}

/* Returning closes the sandbox. The keeper does so if it is canceled, as by gmp.test. */
static int keep(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of(heap);
  gmprt_g *g = heap->base.current;
  while ((woken == GMPRT_OK || woken == GMPRT_TIMEOUT) && !atomic_load(&box->is_closed)) {
    if (has_halted(box))
      end_halt(L, box);
    gmprt_time retry_at = start_runs(L, box);
    if (has_halted(box))
      continue;
    woken = gmprt_wait_begin(heap->base.rt, g, "sandbox", retry_at);
    if (woken == GMPRT_PENDING) {
      gmprt_lua_park(L, heap, keep);
      woken = gmprt_wait_end(g);
    }
  }
  return 0;
}

static int begin_keeping(lua_State *L) {
  lua_settop(L, 0);
  return keep(L, gmprt_lua_heap_of(L), GMPRT_OK);
}

/* Unless it was told to, it ends only if the system has no memory for it to start or to wait. */
static void keeper_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of(heap);
  bool was_told = why == GMPRT_CLOSED || gmprt_load_relaxed(&box->keeper->base.canceled);
  (void)owner;
  box->keeper = NULL;
  gmprt_lua_sandbox_close(box, was_told ? GMPRT_SANDBOX_CLOSED : GMPRT_SANDBOX_MEMORY);
  if (why != GMPRT_CLOSED)
    gmprt_lua_sandbox_halt(box, GMPRT_SANDBOX_CLOSED);
}

/* The heap's operations */

/* Such a run may clean up. Until it ends, it is bounded as goroutines between runs are. */
static void cancel_abandoned(gmprt_lua_sandbox *box) {
  for (gmprt_link *link = box->running.next, *next; link != &box->running; link = next) {
    run *each = gmprt_container_of(link, run, link);
    next = link->next;
    if (each->g && !gmprt_lua_sandbox_is_awaited(each)) {
      detach(box, each);
      gmprt_cancel(&box->heap->base, &each->g->base);
    }
  }
}

static void notified(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of(heap);
  box->usual->heap_ops.notified(base);
  if (atomic_load(&box->is_closed))
    gmprt_lua_sandbox_halt(box, GMPRT_SANDBOX_CLOSED);
  if (atomic_exchange(&box->has_abandoned, false))
    cancel_abandoned(box);
  wake(heap, box->keeper, GMPRT_OK);
}

static void furnish(lua_State *L, gmprt_lua_heap *heap, const uint64_t seed[2]) {
  static const unsigned char always = 1;
  heap->base.job.must_check = &always; /* Every wait asks `may_block`. */
  heap->base.job.send_limit = heap->account;
  gmprt_lua_sandbox_open_library(L, seed);
  gmprt_lua_transfer_open(L, heap);
  lua_pushcfunction(L, begin_keeping);
}

static bool open_state(gmprt_lua_heap *heap, gmprt_lua_g *first) {
  return gmprt_lua_open_furnished(heap, first, furnish);
}

static bool has_no_module(const char *name) {
  (void)name;
  return false;
}

/* Nothing is queued once the keeper has ended, which it does here at the latest. */
static void close_heap(gmprt_heap *base) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of((gmprt_lua_heap *)base);
  gmprt_lua_sandbox_note_control(box);
  box->usual->heap_ops.close(base);
  for (run *next; (next = take_run(box)); gmprt_lua_sandbox_run_free(next))
    detach(box, next);
  refund_goroutines(box, 0);
  gmprt_store_relaxed(&box->stats.state_bytes, 0);
  if (box->parser)
    lua_close(box->parser);
}

static void destroy_heap(gmprt_heap *base) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of((gmprt_lua_heap *)base);
  box->usual->heap_ops.destroy(base);
  gmprt_lua_sandbox_release(box);
}

static void set_upcalls(gmprt_lua_sandbox *box, const gmprt_lua_upcalls *usual) {
  box->usual = usual;
  box->up = *usual;
  box->up.heap_ops.notified = notified;
  box->up.heap_ops.close = close_heap;
  box->up.heap_ops.destroy = destroy_heap;
  box->up.open_state = open_state;
  box->up.has_module = has_no_module;
  box->up.admit = gmprt_lua_sandbox_admit;
  gmprt_lua_sandbox_limit(&box->up);
}

gmprt_status gmprt_lua_sandbox_launch(gmprt_lua_sandbox *box, gmprt_lua_heap *parent,
                                      size_t byte_limit) {
  set_upcalls(box, parent->up);
  gmprt_lua_heap *heap = box->heap = gmprt_lua_heap_new(parent->lua_rt, &box->up);
  if (!heap)
    return GMPRT_NOMEM;
  heap->origin.is_sandbox = true;
  heap->origin.byte_limit = byte_limit;
  box->keeper_owner.ended = keeper_ended;
  box->goroutine_owner.ended = goroutine_ended;
  gmprt_store_relaxed(&box->deadline, GMPRT_NEVER);
  gmprt_refcount_retain(&box->holders);
  gmprt_status status = GMPRT_NOMEM;
  if (gmprt_lua_open_account(heap) && (box->keeper = gmprt_lua_g_new(parent, box->site))) {
    box->account = gmprt_account_retain(heap->account);
    box->keeper->owner = &box->keeper_owner;
    box->keeper->warned = true;
    status = gmprt_lua_launch(parent, heap, box->keeper);
  }
  if (status != GMPRT_OK)
    destroy_heap(&heap->base);
  return status;
}

/* report.c: seeing to it that no error vanishes.
 *
 * To report is to call on_error in the main heap, or else to write to stderr. Failures from other
 * heaps, and those that somebody may still take, wait in the runtime's queues. The main heap deals
 * with them when notified, in a goroutine of its own that exists only while some are waiting.
 *
 * Invariant: each failure is reported at most once, and at the latest when the main heap closes or
 * the process exits.
 */
#include "core/core.h"

const char gmprt_lua_on_error_key = 0;

static void print(gmprt_lua_failure *failure) {
  static const char *const headings[] = {[GMPRT_LUA_UNTAKEN] = "error that nobody waited for",
                                         [GMPRT_LUA_UNCAUGHT] = "uncaught error",
                                         [GMPRT_LUA_WARNING] = "warning"};
  if (gmprt_load_relaxed(&failure->withdrawn) || atomic_exchange(&failure->printed, true))
    return;
  gmprt_stream_lock(stderr);
  (void)fprintf(stderr, "gmp: %s: ", headings[failure->severity]);
  (void)fwrite(failure->text, 1, failure->length, stderr);
  (void)fprintf(stderr, "\n%s\n", failure->traceback);
  gmprt_stream_unlock(stderr);
}

static void enqueue(gmprt_lua_failure *failure, gmprt_time due) {
  gmprt_lua_rt *lua_rt = failure->lua_rt;
  gmprt_lock_acquire(&lua_rt->lock);
  bool was_held = gmprt_is_linked(&failure->link) && failure->due == GMPRT_NEVER;
  bool adds = was_held || (!failure->settled && !gmprt_is_linked(&failure->link));
  if (was_held)
    gmprt_list_remove(&failure->link);
  else if (adds)
    gmprt_lua_failure_retain(failure);
  if (adds) {
    int queue = due == GMPRT_NOWAIT ? GMPRT_LUA_URGENT : GMPRT_LUA_DELAYED;
    failure->due = due;
    failure->settled = failure != lua_rt->failures.no_memory;
    gmprt_list_append(&lua_rt->failures.queues[due == GMPRT_NEVER ? GMPRT_LUA_HELD : queue],
                      &failure->link);
  }
  gmprt_lock_release(&lua_rt->lock);
  if (adds && due == GMPRT_NOWAIT && !gmprt_load_relaxed(&lua_rt->has_on_error))
    print(failure); /* Now, as the main heap may be busy for a long time. */
  if (adds && due != GMPRT_NEVER)
    gmprt_heap_notify(&lua_rt->main->base);
}

/* Returns a failure that is due at `now`, with its reference. `*next` is when the first is due. */
static gmprt_lua_failure *dequeue(gmprt_lua_rt *lua_rt, gmprt_time now, gmprt_time *next) {
  gmprt_lua_failure *first = NULL;
  gmprt_lock_acquire(&lua_rt->lock);
  for (int i = 0; !first && i < GMPRT_LUA_QUEUES; i++)
    if (!gmprt_list_is_empty(&lua_rt->failures.queues[i]))
      first = gmprt_container_of(lua_rt->failures.queues[i].next, gmprt_lua_failure, link);
  *next = first ? first->due : GMPRT_NEVER;
  bool is_due = first && *next <= now;
  if (is_due)
    gmprt_list_remove(&first->link);
  gmprt_lock_release(&lua_rt->lock);
  return is_due ? first : NULL;
}

void gmprt_lua_failure_report(gmprt_lua_heap *heap, gmprt_lua_failure *failure, gmprt_time delay) {
  if (failure)
    enqueue(failure, delay == 0 ? GMPRT_NOWAIT : gmprt_time_add(gmprt_now(heap->base.rt), delay));
  else
    gmprt_lua_report_no_memory(heap);
}

GMPRT_NOINLINE void gmprt_lua_report_no_memory(gmprt_lua_heap *heap) {
  gmprt_store_relaxed(&heap->lua_rt->failures.no_memory->printed, false);
  enqueue(heap->lua_rt->failures.no_memory, GMPRT_NOWAIT);
}

/* Only the main heap can drop an original, so a taker elsewhere sends the failure there. */
void gmprt_lua_failure_take(gmprt_lua_heap *heap, gmprt_lua_failure *failure) {
  if (!failure)
    return;
  gmprt_lua_rt *lua_rt = failure->lua_rt;
  if (heap->base.main && failure->arose_in_main)
    gmprt_lua_failure_drop_original(failure);
  gmprt_lock_acquire(&lua_rt->lock);
  bool was_queued = gmprt_is_linked(&failure->link);
  if (was_queued)
    gmprt_list_remove(&failure->link);
  failure->settled = true;
  bool emptied = was_queued && failure->due != GMPRT_NEVER &&
                 gmprt_list_is_empty(&lua_rt->failures.queues[GMPRT_LUA_DELAYED]);
  bool goes_to_main = was_queued && !heap->base.main && failure->arose_in_main;
  if (goes_to_main) {
    gmprt_store_relaxed(&failure->withdrawn, true);
    failure->due = GMPRT_NOWAIT;
    gmprt_list_append(&lua_rt->failures.queues[GMPRT_LUA_URGENT], &failure->link);
  }
  gmprt_lock_release(&lua_rt->lock);
  if (emptied || goes_to_main) /* The reporter's timer would delay the finding of a deadlock. */
    gmprt_heap_notify(&lua_rt->main->base);
  if (was_queued && !goes_to_main)
    gmprt_lua_failure_release(failure);
}

static int call_on_error(lua_State *L) {
  gmprt_lua_failure *failure = lua_touserdata(L, 1);
  lua_rawgetp(L, LUA_REGISTRYINDEX, &gmprt_lua_on_error_key);
  gmprt_lua_failure_push(L, failure->lua_rt->main, failure);
  lua_pushstring(L, failure->traceback);
  lua_call(L, 2, 0);
  return 0;
}

/* Returns whether on_error has dealt with the failure. It may block, and its stack be dropped at
 * close, so the heap holds the failure meanwhile. */
static bool try_on_error(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_failure *failure) {
  if (!gmprt_load_relaxed(&heap->lua_rt->has_on_error) || !lua_checkstack(L, 2))
    return false;
  gmprt_list_append(&heap->reports.delivering, &failure->delivery);
  lua_pushcfunction(L, call_on_error);
  lua_pushlightuserdata(L, failure);
  bool ok = lua_pcall(L, 1, 0, 0) == LUA_OK;
  gmprt_list_remove(&failure->delivery);
  if (!ok) {
    (void)fprintf(stderr, "gmp: on_error failed: %s\n",
                  lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : luaL_typename(L, -1));
    lua_pop(L, 1);
  }
  return ok;
}

/* Takes over a reference. It goes to on_error, unless `L` is NULL; or else to stderr and, if it is
 * uncaught, to the main goroutine. */
static void deliver(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_failure *failure) {
  bool is_handled =
      gmprt_load_relaxed(&failure->withdrawn) || (L && try_on_error(L, heap, failure));
  if (!is_handled)
    print(failure);
  if (failure->severity == GMPRT_LUA_UNTAKEN)
    gmprt_lua_failure_drop_original(failure);
  if (is_handled || failure->severity != GMPRT_LUA_UNCAUGHT || heap->reports.uncaught ||
      heap->closing) {
    gmprt_lua_failure_release(failure);
    return;
  }
  heap->reports.uncaught = failure;
  heap->main.base.must_check = true;
  if (gmprt_wait_claim(heap->base.main, GMPRT_INTERRUPTED))
    gmprt_wake(&heap->base, heap->base.main);
}

/* Delivers those that are due at `now`, and returns when the next will be. */
static gmprt_time deliver_due(lua_State *L, gmprt_lua_heap *heap, gmprt_time now) {
  gmprt_time next;
  for (gmprt_lua_failure *failure; (failure = dequeue(heap->lua_rt, now, &next));)
    deliver(L, heap, failure);
  return next;
}

static void report_now(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_failure *failure) {
  if (failure && heap->base.main) {
    deliver(L, heap, failure);
  } else {
    gmprt_lua_failure_report(heap, failure, 0);
    gmprt_lua_failure_release(failure);
  }
}

void gmprt_lua_report_uncaught(lua_State *L, gmprt_lua_heap *heap, int index, lua_State *dead) {
  if (!heap->origin.is_sandbox) /* Those report their own, which the host never raises. */
    report_now(L, heap, gmprt_lua_failure_uncaught(L, heap, index, dead));
}

void gmprt_lua_report_error(lua_State *L, gmprt_lua_heap *heap) {
  bool crosses = !heap->base.main && gmprt_load_relaxed(&heap->lua_rt->has_on_error);
  gmprt_lua_failure *failure = gmprt_lua_failure_new(
      L, heap, lua_gettop(L), crosses ? GMPRT_LUA_OTHER_HEAP : GMPRT_LUA_THIS_HEAP);
  gmprt_lua_failure_report(heap, failure, 0);
  gmprt_lua_failure_release(failure);
}

/* If the main heap is the one held up, on_error must run right here, where it cannot block. */
void gmprt_lua_report_stall(lua_State *L, gmprt_lua_heap *heap, const char *message) {
  gmprt_g *current = heap->base.current;
  gmprt_lua_failure *failure = heap->up->stall_warning(heap, message);
  heap->base.current = &heap->finalizer_g.base;
  if (failure)
    report_now(L, heap, failure);
  heap->base.current = current;
}

int gmprt_lua_raise_uncaught(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_failure *failure = heap->reports.uncaught;
  heap->reports.uncaught = NULL; /* Decoding may block. */
  gmprt_list_append(&heap->reports.delivering, &failure->delivery);
  gmprt_lua_failure_push(L, heap, failure);
  gmprt_list_remove(&failure->delivery);
  gmprt_lua_failure_release(failure);
  return lua_error(L);
}

/* The reporter. It is gmp's own, so it is left out of the count of goroutines. */
static int report_queue(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_runtime *rt = heap->base.rt;
  for (gmprt_time next;;) {
    gmprt_lua_failure *failure = dequeue(heap->lua_rt, gmprt_now(rt), &next);
    if (failure) {
      deliver(L, heap, failure);
      continue;
    }
    if (next == GMPRT_NEVER)
      return 0;
    heap->reports.reporter_sleeps = true;
    gmprt_status begun = gmprt_wait_begin(rt, heap->base.current, "report", next);
    gmprt_lua_await_here(L, heap, begun);
    heap->reports.reporter_sleeps = false;
    if (begun != GMPRT_PENDING)
      return 0;
  }
}

static void reporter_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  (void)owner, (void)why;
  heap->reports.reporter = NULL;
  gmprt_counter_add(&heap->base.goroutines, 1);
}

static int start_reporter(lua_State *L) {
  static gmprt_lua_owner owner = {reporter_ended};
  gmprt_lua_heap *heap = lua_touserdata(L, 1);
  lua_pushcfunction(L, report_queue);
  heap->reports.reporter = gmprt_lua_go(L, heap, 0, (gmprt_lua_site){0});
  heap->reports.reporter->owner = &owner;
  gmprt_heap_retire(&heap->base);
  return 0;
}

void gmprt_lua_deliver_reports(gmprt_lua_heap *heap) {
  bool has_on_error = gmprt_load_relaxed(&heap->lua_rt->has_on_error);
  gmprt_time next = deliver_due(NULL, heap, has_on_error ? -1 : GMPRT_NOWAIT);
  if (heap->reports.reporter) {
    if (heap->reports.reporter_sleeps && gmprt_wait_claim(&heap->reports.reporter->base, GMPRT_OK))
      gmprt_wake(&heap->base, &heap->reports.reporter->base);
  } else if (next != GMPRT_NEVER && !gmprt_lua_protect(heap, start_reporter, NULL)) {
    deliver_due(NULL, heap, GMPRT_NOWAIT);
  }
}

void gmprt_lua_flush_reports(lua_State *L, gmprt_lua_heap *heap) {
  while (!gmprt_list_is_empty(&heap->reports.delivering)) {
    gmprt_link *link = heap->reports.delivering.next;
    gmprt_list_remove(link);
    gmprt_lua_failure_release(gmprt_container_of(link, gmprt_lua_failure, delivery));
  }
  deliver_due(L, heap, GMPRT_NEVER);
  gmprt_lua_failure_release(heap->reports.uncaught);
  heap->reports.uncaught = NULL;
  gmprt_store_relaxed(&heap->lua_rt->has_on_error, false);
}

/* `exit` closes no state, so it has a list of the runtimes that are open. */
static gmprt_thread_mutex open_mutex = GMPRT_THREAD_MUTEX_INIT;
static gmprt_link open_runtimes = {&open_runtimes, &open_runtimes};

static void lock_open(void) { gmprt_thread_lock(&open_mutex); }
static void unlock_open(void) { gmprt_thread_unlock(&open_mutex); }

/* On any thread, while heaps still run. So on_error cannot be called, and it stops at the failures
 * that were there when it began. */
static void print_untaken(gmprt_lua_rt *lua_rt) {
  size_t count = 0;
  gmprt_time next;
  gmprt_lock_acquire(&lua_rt->lock);
  for (int i = 0; i < GMPRT_LUA_QUEUES; i++)
    gmprt_list_each(link, &lua_rt->failures.queues[i]) count++;
  gmprt_lock_release(&lua_rt->lock);
  for (gmprt_lua_failure *failure;
       count-- > 0 && (failure = dequeue(lua_rt, GMPRT_NEVER, &next));) {
    print(failure);
    gmprt_lua_failure_release(failure);
  }
}

static void report_at_exit(void) {
  lock_open();
  gmprt_list_each(link, &open_runtimes) {
    gmprt_lua_rt *lua_rt = gmprt_container_of(link, gmprt_lua_rt, failures.open_link);
    if (!gmprt_is_forked(lua_rt->rt)) /* They are the parent's to report. */
      print_untaken(lua_rt);
  }
  unlock_open();
}

bool gmprt_lua_failures_open(gmprt_lua_rt *lua_rt) {
  static bool handles_fork, handles_exit; /* open_mutex */
  for (int i = 0; i < GMPRT_LUA_QUEUES; i++)
    gmprt_list_init(&lua_rt->failures.queues[i]);
  gmprt_list_init(&lua_rt->main->reports.delivering);
  lua_rt->failures.no_memory = gmprt_lua_failure_of_memory(lua_rt->main);
  if (lua_rt->failures.no_memory)
    lua_rt->failures.no_memory->severity = GMPRT_LUA_UNCAUGHT;
  lock_open();
  gmprt_list_append(&open_runtimes, &lua_rt->failures.open_link);
  handles_fork = handles_fork || gmprt_at_fork(lock_open, unlock_open, unlock_open);
  handles_exit = handles_exit || atexit(report_at_exit) == 0;
  bool ok = handles_fork && handles_exit && lua_rt->failures.no_memory;
  unlock_open();
  return ok;
}

/* A thread that was stuck at close may have added more since. */
void gmprt_lua_failures_close(gmprt_lua_rt *lua_rt) {
  lock_open();
  gmprt_list_remove(&lua_rt->failures.open_link);
  unlock_open();
  deliver_due(NULL, lua_rt->main, GMPRT_NEVER);
  gmprt_lua_failure_release(lua_rt->failures.no_memory);
}

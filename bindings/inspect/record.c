/* record.c: gmp.trace and gmp.profile, and the recordings that they return.
 *
 * Invariants:
 *   - A runtime has at most one recording of each kind. It goes on until it is closed, or the
 *     runtime or the process ends; losing its handle does not stop it.
 *   - A handle names its recording by a serial number, so a stale one can stop no other.
 */
#include <ctype.h>

#include "inspect/inspector.h"

static const char recording_type[] = "gmp.recording";

typedef struct recording {
  uint64_t serial;
  bool is_trace;
  gmprt_status status;       /* Once closed, as is the next. */
  gmprt_trace_totals totals; /* The events of a profile are its samples. */
} recording;

static const char *kind_name(bool is_trace) { return is_trace ? "trace" : "profile"; }

/* The caller holds `recording`, and that kind is on. */
static gmprt_status stop(gmprt_lua_inspector *inspector, bool is_trace,
                         gmprt_trace_totals *totals) {
  inspector->serials[is_trace] = 0;
  return is_trace ? gmprt_trace_close(inspector->lua_rt->rt, totals)
                  : gmprt_lua_profile_stop(inspector, &totals->events);
}

static void stop_both(gmprt_lua_inspector *inspector) {
  gmprt_thread_lock(&inspector->recording);
  for (int is_trace = 1; is_trace >= 0; is_trace--) {
    gmprt_status status = inspector->serials[is_trace]
                              ? stop(inspector, is_trace, &(gmprt_trace_totals){0})
                              : GMPRT_OK;
    if (status != GMPRT_OK)
      (void)fprintf(stderr, "gmp: cannot write the %s: %s\n", kind_name(is_trace),
                    gmprt_strerror(status));
  }
  gmprt_thread_unlock(&inspector->recording);
}

gmprt_time gmprt_lua_flush_trace(gmprt_lua_inspector *inspector) {
  gmprt_time began = gmprt_clock();
  gmprt_thread_lock(&inspector->recording);
  bool is_on = inspector->serials[true] != 0;
  if (is_on)
    gmprt_trace_flush(inspector->lua_rt->rt);
  gmprt_thread_unlock(&inspector->recording);
  gmprt_time rest = gmprt_clock() + GMPRT_MILLISECOND; /* Lets a closer have the mutex. */
  gmprt_time due = began + GMPRT_TRACE_FLUSH_INTERVAL;
  return is_on ? (due > rest ? due : rest) : GMPRT_NEVER;
}

/* Needs no heap, since a recording may be closed after the runtime. */
static int fail(lua_State *L, gmprt_status status, const char *path) {
  luaL_pushfail(L);
  lua_pushfstring(L, "%s: %s", path, gmprt_strerror(status));
  lua_pushinteger(L, gmprt_errno(status));
  return 3;
}

static int close_recording(lua_State *L) {
  recording *self = luaL_checkudata(L, 1, recording_type);
  gmprt_lua_heap *heap = gmprt_lua_push_anchor(L);
  if (heap && !gmprt_is_forked(heap->base.rt)) {
    gmprt_lua_inspector *inspector = heap->lua_rt->inspector;
    gmprt_thread_lock(&inspector->recording);
    if (inspector->serials[self->is_trace] == self->serial)
      self->status = stop(inspector, self->is_trace, &self->totals);
    gmprt_thread_unlock(&inspector->recording);
  }
  lua_getiuservalue(L, 1, 1);
  if (self->status != GMPRT_OK)
    return fail(L, self->status, lua_tostring(L, -1));
  lua_newtable(L);
  gmprt_lua_set_integer(L, self->is_trace ? "events" : "samples", (lua_Integer)self->totals.events);
  if (self->is_trace)
    gmprt_lua_set_integer(L, "dropped", (lua_Integer)self->totals.dropped);
  return 1;
}

/* Nobody sees the results of __close, so a failure that is new raises. */
static int leave_scope(lua_State *L) {
  bool had_failed = ((recording *)luaL_checkudata(L, 1, recording_type))->status != GMPRT_OK;
  if (close_recording(L) > 1 && !had_failed)
    return luaL_error(L, "cannot write %s", lua_tostring(L, -2));
  return 0;
}

/* The process may call `exit` without closing the Lua state, so inspectors that record are listed.
 * Each leaves the list before it is freed. */

static gmprt_thread_mutex exit_mutex = GMPRT_THREAD_MUTEX_INIT;
static gmprt_link inspectors = {&inspectors, &inspectors}; /* Under that mutex, as are the next. */
static bool handles_fork, handles_exit;

static void lock_list(void) { gmprt_thread_lock(&exit_mutex); }
static void unlock_list(void) { gmprt_thread_unlock(&exit_mutex); }

static void stop_all(void) {
  lock_list();
  gmprt_list_each(link, &inspectors) {
    gmprt_lua_inspector *inspector = gmprt_container_of(link, gmprt_lua_inspector, exit_link);
    if (!gmprt_is_forked(inspector->lua_rt->rt))
      stop_both(inspector);
  }
  unlock_list();
}

/* Lists the inspector while it is open, and unlists it once it has closed. Returns false if there
 * is no memory for the handlers; the next call tries again. */
static bool update_list(gmprt_lua_inspector *inspector) {
  lock_list();
  /* The child of a fork must find the mutex free, since it may call `exit` too. */
  handles_fork = handles_fork || gmprt_at_fork(lock_list, unlock_list, unlock_list);
  if (gmprt_is_linked(&inspector->exit_link))
    gmprt_list_remove(&inspector->exit_link);
  if (!atomic_load(&inspector->closed)) {
    gmprt_list_append(&inspectors, &inspector->exit_link);
    handles_exit = handles_exit || (handles_fork && atexit(stop_all) == 0);
  }
  bool ok = handles_exit || atomic_load(&inspector->closed);
  unlock_list();
  return ok;
}

void gmprt_lua_finish_recordings(gmprt_lua_inspector *inspector) {
  stop_both(inspector);
  update_list(inspector);
}

static recording *push_recording(lua_State *L, bool is_trace) {
  recording *self = lua_newuserdatauv(L, sizeof *self, 1);
  *self = (recording){.is_trace = is_trace};
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, 1);
  luaL_newmetatable(L, recording_type);
  lua_pushcfunction(L, leave_scope);
  lua_setfield(L, -2, "__close");
  lua_newtable(L);
  lua_pushcfunction(L, close_recording);
  lua_setfield(L, -2, "close");
  lua_setfield(L, -2, "__index");
  lua_setmetatable(L, -2);
  return self;
}

static bool is_svg(const char *path) {
  const char *dot = strrchr(path, '.');
  return dot && tolower((unsigned char)dot[1]) == 's' && tolower((unsigned char)dot[2]) == 'v' &&
         tolower((unsigned char)dot[3]) == 'g' && !dot[4];
}

/* The caller holds `recording`. */
static gmprt_status begin(gmprt_lua_heap *heap, recording *self, const char *path) {
  gmprt_lua_inspector *inspector = heap->lua_rt->inspector;
  FILE *file;
  gmprt_status status = gmprt_stream_create(path, &file);
  if (status != GMPRT_OK)
    return status;
  if (!self->is_trace) {
    gmprt_lua_profile_start(heap, file, is_svg(path));
  } else if (gmprt_trace_start(&heap->base, file) != GMPRT_OK) {
    (void)fclose(file);
    return GMPRT_ENOMEM;
  }
  self->serial = inspector->serials[self->is_trace] = ++inspector->last_serial;
  return GMPRT_OK;
}

static int start(lua_State *L, bool is_trace) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_inspector *inspector = heap->lua_rt->inspector;
  const char *path = gmprt_lua_check_path(L, 1);
  recording *self = push_recording(L, is_trace);
  gmprt_lua_check_watcher(L, heap);
  if (!update_list(inspector))
    return fail(L, GMPRT_ENOMEM, path);
  gmprt_thread_lock(&inspector->recording);
  bool is_busy = inspector->serials[is_trace] != 0;
  gmprt_status status =
      is_busy || atomic_load(&inspector->closed) ? GMPRT_ECANCELED : begin(heap, self, path);
  gmprt_thread_unlock(&inspector->recording);
  if (is_busy)
    return luaL_error(L, "a %s is being recorded already: close it first, or see GMPDEBUG",
                      kind_name(is_trace));
  if (status != GMPRT_OK)
    return fail(L, status, path);
  gmprt_lua_wake_watcher(inspector);
  return 1;
}

int gmprt_lua_trace(lua_State *L) { return start(L, true); }
int gmprt_lua_profile(lua_State *L) { return start(L, false); }

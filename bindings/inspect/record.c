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

typedef struct outcome {
  gmprt_status status;
  uint64_t count, dropped;
} outcome;

typedef struct recording {
  uint64_t serial;
  bool is_trace;
  outcome result; /* Once closed. */
} recording;

static const char *kind_name(bool is_trace) { return is_trace ? "trace" : "profile"; }

/* Stopping */

/* The caller holds `recording`, and that kind is on. */
static outcome stop(gmprt_lua_inspector *inspector, bool is_trace) {
  outcome result = {0};
  gmprt_trace_totals totals;
  inspector->serials[is_trace] = 0;
  if (is_trace) {
    result.status = gmprt_trace_close(inspector->lua_rt->rt, &totals);
    result.count = totals.events;
    result.dropped = totals.dropped;
  } else {
    result.status = gmprt_lua_profile_stop(inspector, &result.count);
  }
  return result;
}

static void finish(gmprt_lua_inspector *inspector, bool is_trace) {
  gmprt_status status = inspector->serials[is_trace] ? stop(inspector, is_trace).status : GMPRT_OK;
  if (status != GMPRT_OK)
    (void)fprintf(stderr, "gmp: cannot write the %s: %s\n", kind_name(is_trace),
                  gmprt_strerror(status));
}

void gmprt_lua_finish_recordings(gmprt_lua_inspector *inspector) {
  gmprt_thread_lock(&inspector->recording);
  finish(inspector, true);
  finish(inspector, false);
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

static recording *stop_own(lua_State *L) {
  recording *self = luaL_checkudata(L, 1, recording_type);
  gmprt_lua_heap *heap = gmprt_lua_push_anchor(L);
  if (!heap || gmprt_is_forked(heap->base.rt))
    return self;
  gmprt_lua_inspector *inspector = heap->lua_rt->inspector;
  gmprt_thread_lock(&inspector->recording);
  if (inspector->serials[self->is_trace] == self->serial)
    self->result = stop(inspector, self->is_trace);
  gmprt_thread_unlock(&inspector->recording);
  return self;
}

/* Needs no heap, since a recording may be closed after the runtime. */
static int fail(lua_State *L, gmprt_status status, const char *path) {
  luaL_pushfail(L);
  lua_pushfstring(L, "%s: %s", path, gmprt_strerror(status));
  lua_pushinteger(L, gmprt_errno(status));
  return 3;
}

static int close_recording(lua_State *L) {
  const recording *self = stop_own(L);
  lua_getiuservalue(L, 1, 1);
  if (self->result.status != GMPRT_OK)
    return fail(L, self->result.status, lua_tostring(L, -1));
  lua_newtable(L);
  gmprt_lua_set_integer(L, self->is_trace ? "events" : "samples", (lua_Integer)self->result.count);
  if (self->is_trace)
    gmprt_lua_set_integer(L, "dropped", (lua_Integer)self->result.dropped);
  return 1;
}

/* Nobody sees the results of __close, so a failure that is new raises. */
static int leave_scope(lua_State *L) {
  bool had_failed = ((recording *)luaL_checkudata(L, 1, recording_type))->result.status != GMPRT_OK;
  if (close_recording(L) > 1 && !had_failed)
    return luaL_error(L, "cannot write %s", lua_tostring(L, -2));
  return 0;
}

/* Starting */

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
  if (self->is_trace ? gmprt_trace_start(&heap->base, file) != GMPRT_OK
                     : !gmprt_lua_profile_start(heap, file, is_svg(path))) {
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
  gmprt_lua_finish_at_exit(inspector, true);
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

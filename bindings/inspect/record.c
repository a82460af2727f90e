/* record.c: gmp.trace and gmp.profile, and the recordings that they return.
 *
 * Invariants:
 *   - A runtime has at most one recording of each kind. It goes on until it is closed, or the
 *     runtime or the process ends; losing its handle does not stop it.
 *   - A handle names its recording by a serial number, so a stale one can stop no other.
 */
#include <errno.h>
#include <strings.h>

#include "inspect/inspector.h"

static const char recording_type[] = "gmp.recording";

typedef struct outcome {
  int error; /* An errno. */
  uint64_t count, dropped;
} outcome;

typedef struct recording {
  uint64_t serial;
  bool is_trace;
  outcome result; /* Once closed. */
} recording;

void gmprt_lua_check_watcher(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_inspector *inspector = heap->lua_rt->inspector;
  if (gmprt_is_forked(heap->base.rt))
    gmprt_lua_raise(L, heap, GMPRT_FORKED);
  gmprt_heap_watch_thread(&heap->base);
  if (!gmprt_lua_rouse_watcher(inspector) || !gmprt_lua_enroll(inspector))
    gmprt_lua_raise(L, heap, atomic_load(&inspector->closed) ? GMPRT_CLOSED : GMPRT_EXHAUSTED);
}

static uint64_t *serial_of(gmprt_lua_inspector *inspector, bool is_trace) {
  return is_trace ? &inspector->trace : &inspector->profile;
}

/* Stopping */

/* The caller holds `recording`, and that kind is on. */
static outcome stop(gmprt_lua_inspector *inspector, bool is_trace) {
  outcome result = {0};
  gmprt_trace_totals totals;
  *serial_of(inspector, is_trace) = 0;
  if (is_trace) {
    result.error = gmprt_trace_stop(inspector->lua_rt->rt, &totals);
    result.count = totals.events;
    result.dropped = totals.dropped;
  } else {
    result.error = gmprt_lua_profile_stop(inspector, &result.count);
  }
  return result;
}

static void finish(gmprt_lua_inspector *inspector, bool is_trace) {
  int error = *serial_of(inspector, is_trace) ? stop(inspector, is_trace).error : 0;
  if (error)
    (void)fprintf(stderr, "gmp: cannot write the %s: %s\n", is_trace ? "trace" : "profile",
                  gmprt_strerror((gmprt_status)(GMPRT_SYSTEM + error)));
}

void gmprt_lua_finish_recordings(gmprt_lua_inspector *inspector) {
  pthread_mutex_lock(&inspector->recording);
  finish(inspector, true);
  finish(inspector, false);
  pthread_mutex_unlock(&inspector->recording);
}

gmprt_time gmprt_lua_flush_trace(gmprt_lua_inspector *inspector) {
  gmprt_time began = gmprt_clock();
  pthread_mutex_lock(&inspector->recording);
  bool is_on = inspector->trace != 0;
  if (is_on)
    gmprt_trace_flush(inspector->lua_rt->rt);
  pthread_mutex_unlock(&inspector->recording);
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
  pthread_mutex_lock(&inspector->recording);
  if (*serial_of(inspector, self->is_trace) == self->serial)
    self->result = stop(inspector, self->is_trace);
  pthread_mutex_unlock(&inspector->recording);
  return self;
}

static int fail(lua_State *L, int error, const char *path) {
  errno = error;
  return luaL_fileresult(L, false, path);
}

static int close_recording(lua_State *L) {
  const recording *self = stop_own(L);
  lua_getiuservalue(L, 1, 1);
  if (self->result.error)
    return fail(L, self->result.error, lua_tostring(L, -1));
  lua_newtable(L);
  lua_pushinteger(L, (lua_Integer)self->result.count);
  lua_setfield(L, -2, self->is_trace ? "events" : "samples");
  if (self->is_trace) {
    lua_pushinteger(L, (lua_Integer)self->result.dropped);
    lua_setfield(L, -2, "dropped");
  }
  return 1;
}

/* Nobody sees the results of __close, so a failure that is new raises. */
static int leave_scope(lua_State *L) {
  bool had_failed = ((recording *)luaL_checkudata(L, 1, recording_type))->result.error != 0;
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
  const char *extension = strrchr(path, '.');
  return extension && strcasecmp(extension, ".svg") == 0;
}

/* Returns 0 or an errno. The caller holds `recording`. */
static int begin(gmprt_lua_heap *heap, recording *self, const char *path) {
  gmprt_lua_inspector *inspector = heap->lua_rt->inspector;
  FILE *file = fopen(path, "we");
  if (!file)
    return errno;
  if (self->is_trace ? gmprt_trace_start(&heap->base, file) != GMPRT_OK
                     : !gmprt_lua_profile_start(heap, file, is_svg(path))) {
    (void)fclose(file);
    return ENOMEM;
  }
  self->serial = *serial_of(inspector, self->is_trace) = ++inspector->recordings;
  return 0;
}

static int start(lua_State *L, bool is_trace) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_inspector *inspector = heap->lua_rt->inspector;
  size_t length;
  const char *path = luaL_checklstring(L, 1, &length);
  luaL_argcheck(L, strlen(path) == length, 1, "the path contains a zero byte");
  recording *self = push_recording(L, is_trace);
  gmprt_lua_check_watcher(L, heap);
  pthread_mutex_lock(&inspector->recording);
  bool is_busy = *serial_of(inspector, is_trace) != 0;
  int error = is_busy || atomic_load(&inspector->closed) ? ECANCELED : begin(heap, self, path);
  pthread_mutex_unlock(&inspector->recording);
  if (is_busy)
    return luaL_error(L, "a %s is being recorded already: close it first, or see GMPDEBUG",
                      is_trace ? "trace" : "profile");
  if (error)
    return fail(L, error, path);
  gmprt_lua_rouse_watcher(inspector);
  return 1;
}

int gmprt_lua_trace(lua_State *L) { return start(L, true); }
int gmprt_lua_profile(lua_State *L) { return start(L, false); }

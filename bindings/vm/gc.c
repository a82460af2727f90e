/* gc.c: driving Lua's collector, whose parameters and units differ between 5.4 and 5.5. */
#include "vm/vm.h"

#if GMPRT_LUA_55

int gmprt_vm_gc_pause(lua_State *L) { return lua_gc(L, LUA_GCPARAM, LUA_GCPPAUSE, -1); }

/* The change begins with a sweep, after which Lua plans by a size that it has not measured. So
 * where that plan cannot be overruled, the sweep is done now, and the next step begins a cycle. */
bool gmprt_vm_gc_make_incremental(lua_State *L) {
  bool changes = lua_gc(L, LUA_GCINC) == LUA_GCGEN;
  while (changes && !GMPRT_VM_DIRECT && lua_gc(L, LUA_GCSTEP, (size_t)0) == 0)
    continue;
  return changes;
}

/* Returns the value before. Lua rounds what it is given and what it tells, both downwards. */
static int set_parameter(lua_State *L, int parameter, int value) {
  int before = lua_gc(L, LUA_GCPARAM, parameter, value);
  if (lua_gc(L, LUA_GCPARAM, parameter, -1) < value)
    lua_gc(L, LUA_GCPARAM, parameter, value + 1);
  return before;
}

/* Portably the only credit is what a step leaves: its size or, if it ends the cycle, the pause. Its
 * work is its size times the multiplier. */
bool gmprt_vm_gc_small_step(lua_State *L, int64_t kilobytes) {
  enum { USUAL_SIZE = 10, LARGEST_SIZE = 384, USUAL_MULTIPLIER = 200 };
  if (GMPRT_VM_DIRECT || kilobytes <= USUAL_SIZE)
    return lua_gc(L, LUA_GCSTEP, (size_t)0);
  int credit = (int)(kilobytes < LARGEST_SIZE ? kilobytes : LARGEST_SIZE);
  int pause = gmprt_vm_gc_pause(L);
  int size = set_parameter(L, LUA_GCPSTEPSIZE, credit * 1024);
  int multiplier = set_parameter(L, LUA_GCPSTEPMUL, USUAL_MULTIPLIER * USUAL_SIZE / credit);
  set_parameter(L, LUA_GCPPAUSE, pause > 100 ? 2 * pause - 100 : pause);
  bool has_ended = lua_gc(L, LUA_GCSTEP, (size_t)0);
  set_parameter(L, LUA_GCPPAUSE, pause);
  set_parameter(L, LUA_GCPSTEPMUL, multiplier);
  set_parameter(L, LUA_GCPSTEPSIZE, size);
  return has_ended;
}

void gmprt_vm_gc_give_credit(lua_State *L, int64_t kilobytes) {
  if (!GMPRT_VM_DIRECT || kilobytes <= 0)
    return;
  gmprt_vm_global *global = gmprt_vm_thread_of(L)->global;
  ptrdiff_t size = global->next_step - global->credit, most = (PTRDIFF_MAX - size) / 1024;
  global->credit = (ptrdiff_t)(kilobytes < most ? kilobytes : most) * 1024;
  global->next_step = size + global->credit;
}

#else

int gmprt_vm_gc_pause(lua_State *L) {
  int pause = lua_gc(L, LUA_GCSETPAUSE, 0);
  lua_gc(L, LUA_GCSETPAUSE, pause);
  return pause;
}

bool gmprt_vm_gc_make_incremental(lua_State *L) {
  return lua_gc(L, LUA_GCINC, 0, 0, 0) == LUA_GCGEN;
}

/* With no pause, the end of a cycle leaves Lua no credit of its own. */
bool gmprt_vm_gc_small_step(lua_State *L, int64_t kilobytes) {
  enum { LEAST_MULTIPLIER = 4 };
  (void)kilobytes;
  int multiplier = lua_gc(L, LUA_GCSETSTEPMUL, LEAST_MULTIPLIER);
  int pause = lua_gc(L, LUA_GCSETPAUSE, 0);
  bool has_ended = lua_gc(L, LUA_GCSTEP, 0);
  lua_gc(L, LUA_GCSETPAUSE, pause);
  lua_gc(L, LUA_GCSETSTEPMUL, multiplier);
  return has_ended;
}

/* A step of a negative size adds to what may be allocated before the collector's next. */
void gmprt_vm_gc_give_credit(lua_State *L, int64_t kilobytes) {
  if (kilobytes > 0)
    lua_gc(L, LUA_GCSTEP, -(int)(kilobytes < INT_MAX ? kilobytes : INT_MAX));
}

#endif

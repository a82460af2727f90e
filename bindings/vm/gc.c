/* gc.c: driving Lua's collector, whose parameters and units differ between 5.4 and 5.5. */
#include "vm/vm.h"

#if GMPRT_LUA_55

int gmprt_vm_gc_pause(lua_State *L) { return lua_gc(L, LUA_GCPARAM, LUA_GCPPAUSE, -1); }

/* Lua's own steps are small enough. Its parameters are rounded, so they could not be put back. */
bool gmprt_vm_gc_small_step(lua_State *L) { return lua_gc(L, LUA_GCSTEP, (size_t)0); }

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

/* With no pause, the end of a cycle leaves Lua no credit of its own. */
bool gmprt_vm_gc_small_step(lua_State *L) {
  enum { LEAST_MULTIPLIER = 4 };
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

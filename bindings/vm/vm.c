/* vm.c: the operations of vm.h on threads and frames that are not worth inlining. */
#include "vm/vm.h"

#include "vm/bytecode.h"

lua_State *gmprt_vm_new_state(lua_Alloc allocate, void *context) {
#if GMPRT_LUA_55
  return lua_newstate(allocate, context, luaL_makeseed(NULL) ^ (unsigned)((uintptr_t)context >> 4));
#else
  return lua_newstate(allocate, context);
#endif
}

GMPRT_NOINLINE bool gmprt_vm_to_scalar_portably(lua_State *L, int index, gmprt_value *value) {
  int type = lua_type(L, index);
  if (type == LUA_TNUMBER)
    *value = lua_isinteger(L, index) ? gmprt_integer(lua_tointeger(L, index))
                                     : gmprt_float(lua_tonumber(L, index));
  else if (type == LUA_TBOOLEAN)
    *value = gmprt_boolean(lua_toboolean(L, index));
  else if (type == LUA_TLIGHTUSERDATA)
    *value = gmprt_pointer(lua_touserdata(L, index));
  else
    return false;
  return true;
}

const unsigned char *gmprt_vm_finalizer_flag(lua_State *L) {
  static const unsigned char always = 1;
  return GMPRT_VM_DIRECT ? &gmprt_vm_thread_of(L)->global->collector_stops : &always;
}

void gmprt_vm_push_external(lua_State *L, const char *text, size_t length, lua_Alloc release,
                            void *context) {
#if GMPRT_LUA_55
  lua_pushexternalstring(L, text, length, release, context);
#else
  (void)L, (void)text, (void)length, (void)release, (void)context;
  gmprt_assert(GMPRT_LUA_55);
#endif
}

/* Lua 5.5 keeps to the border that it last found, so it is asked while the holes are plugged. */
void gmprt_vm_span_holes(lua_State *L, lua_Integer length) {
  static const char plug = 0;
  if (!GMPRT_LUA_55 || lua_rawlen(L, -1) >= (lua_Unsigned)length)
    return;
  for (lua_Integer i = 1; i < length; i++) {
    if (gmprt_vm_element_type(L, -1, i) == LUA_TNIL) {
      lua_pushlightuserdata(L, (void *)&plug);
      lua_rawseti(L, -2, i);
    }
  }
  (void)lua_rawlen(L, -1);
  for (lua_Integer i = 1; i < length; i++, lua_pop(L, 1)) {
    if (lua_rawgeti(L, -1, i) == LUA_TLIGHTUSERDATA && lua_touserdata(L, -1) == &plug) {
      lua_pushnil(L);
      lua_rawseti(L, -3, i);
    }
  }
}

int gmprt_vm_close_thread(lua_State *coroutine, lua_State *from) {
#if LUA_VERSION_RELEASE_NUM >= 50406
  return lua_closethread(coroutine, from);
#elif LUA_VERSION_RELEASE_NUM == 50405
  return lua_resetthread(coroutine, from);
#else
  (void)from;
  return lua_resetthread(coroutine);
#endif
}

/* In the registry: the roots by their coroutines' addresses. It is weak, and keeps none alive. */
static const char roots_key = 0;

void gmprt_vm_set_root(lua_State *L, lua_State *coroutine) {
  if (GMPRT_VM_DIRECT) {
    gmprt_vm_copy_cell(gmprt_vm_thread_of(coroutine)->base.function + 1,
                       --gmprt_vm_thread_of(L)->top);
    return;
  }
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &roots_key) == LUA_TNIL) {
    lua_newtable(L);
    lua_pushliteral(L, "v");
    lua_setfield(L, -2, "__mode");
    lua_copy(L, -1, -2);
    lua_setmetatable(L, -2);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &roots_key);
  }
  lua_insert(L, -2);
  lua_rawsetp(L, -2, coroutine);
  lua_pop(L, 1);
}

void gmprt_vm_push_root(lua_State *L, lua_State *coroutine) {
  if (GMPRT_VM_DIRECT) {
    gmprt_vm_push_cell(L, gmprt_vm_thread_of(coroutine)->base.function + 1);
  } else if (lua_rawgetp(L, LUA_REGISTRYINDEX, &roots_key) == LUA_TTABLE) {
    lua_rawgetp(L, -1, coroutine);
    lua_remove(L, -2);
  }
}

bool gmprt_vm_next_frame(lua_State *L, int level, lua_Debug *frame) {
  if (!GMPRT_VM_DIRECT)
    return lua_getstack(L, level, frame);
  frame->i_ci = (struct CallInfo *)(void *)gmprt_vm_frame_of(frame)->previous;
  return gmprt_vm_frame_of(frame)->previous != NULL;
}

bool gmprt_vm_base_frame(lua_State *L, lua_Debug *frame) {
  frame->i_ci = (struct CallInfo *)(void *)&gmprt_vm_thread_of(L)->base;
  return gmprt_vm_is_direct;
}

enum { FIRST_LINE = 2 }; /* Stripped code is on line -1, and no position is 0. */

gmprt_vm_position gmprt_vm_position_of(lua_State *L, lua_Debug *frame) {
  if (GMPRT_VM_DIRECT)
    return (gmprt_vm_position)gmprt_vm_frame_of(frame)->position;
  lua_getinfo(L, "l", frame);
  return (gmprt_vm_position)frame->currentline + FIRST_LINE;
}

/* Lines also go back within a statement, so the loops of the function's bytecode decide. */
bool gmprt_vm_went_back(lua_State *L, lua_Debug *frame, gmprt_vm_position last) {
  if (gmprt_vm_position_of(L, frame) > last)
    return false;
  if (GMPRT_VM_DIRECT)
    return true;
  gmprt_lua_code *code = NULL;
  lua_getinfo(L, "f", frame);
  bool went_back = gmprt_lua_code_of_function(L, NULL, &code) != GMPRT_OK ||
                   gmprt_lua_code_has_back_edge(code, (int)last - FIRST_LINE, frame->currentline);
  lua_pop(L, 1);
  gmprt_lua_code_release(code);
  return went_back;
}

bool gmprt_vm_seems_in_c(lua_State *L, bool is_main_thread, gmprt_vm_copier copy) {
  gmprt_vm_thread thread;
  gmprt_vm_frame frame;
  gmprt_vm_cell function;
  if (!GMPRT_VM_DIRECT) /* A main thread is never freed, and this only compares two of its words. */
    return L && (!is_main_thread || gmprt_vm_innermost_frame(L));
  return copy(&thread, L, sizeof thread) && copy(&frame, thread.frame, sizeof frame) &&
         frame.previous && copy(&function, frame.function, sizeof function) &&
         function.tag != GMPRT_VM_LUA_CLOSURE;
}

/* lua_sethook also walks the frames, which may be changing. That is how Lua's own interpreter takes
 * Ctrl-C on Windows, but it is better avoided. Lua allows for these two words to be set by a signal
 * handler, and ignores a mask without a hook or a hook without a mask. */
__attribute__((no_sanitize("thread"))) void
gmprt_vm_set_return_hook(lua_State *L, lua_Hook hook, lua_Hook idle_hook, gmprt_vm_copier copy) {
  gmprt_vm_thread seen;
  if (!GMPRT_VM_DIRECT && (!lua_gethook(L) || lua_gethook(L) == idle_hook))
    lua_sethook(L, hook, LUA_MASKRET, 0);
  if (GMPRT_VM_DIRECT && copy(&seen, L, sizeof seen) && (!seen.hook || seen.hook == idle_hook)) {
    gmprt_vm_thread_of(L)->hook = hook;
    gmprt_vm_thread_of(L)->hook_mask = LUA_MASKRET;
  }
}

/* handler.c: the message handler of the innermost protected call, which Lua's API does not show.
 *
 * Lua keeps it on the stack, and remembers where. To raise an error past it, a function that lets
 * one error through takes its place for a moment. If Lua fails to call that stand-in, for lack of
 * memory or stack, it stays in that place and lets the next error through instead.
 */
#include "vm/vm.h"

/* Relaxed: every thread that writes these writes the same addresses. */
static _Atomic(lua_CFunction) standard_pcall, standard_xpcall;

void gmprt_vm_learn_pcall(lua_State *L) {
  lua_pushglobaltable(L);
  lua_pushliteral(L, "pcall");
  lua_rawget(L, -2);
  lua_pushliteral(L, "xpcall");
  lua_rawget(L, -3);
  gmprt_store_relaxed(&standard_pcall, lua_tocfunction(L, -2));
  gmprt_store_relaxed(&standard_xpcall, lua_tocfunction(L, -1));
  lua_pop(L, 3);
}

static gmprt_vm_cell *handler_cell(const gmprt_vm_thread *thread) {
  return thread->base.function + (size_t)thread->handler / sizeof(gmprt_vm_cell);
}

/* Its upvalue is the real handler. One that was left in place may be called by a scope's handler.
 */
static int pass_directly(lua_State *L) {
  gmprt_vm_thread *thread = gmprt_vm_thread_of(L);
  if (thread->handler && handler_cell(thread)->as.pointer == thread->frame->function->as.pointer) {
    lua_pushvalue(L, lua_upvalueindex(1));
    gmprt_vm_copy_cell(handler_cell(thread), thread->top - 1);
    lua_pop(L, 1);
  }
  return 1;
}

/* Which local of a C function's frame is its handler: 0 if none is, and -1 if it is pcall. */
static int handler_among_locals(lua_State *L, lua_Debug *frame, lua_CFunction scope_handler) {
  enum { XPCALL_HANDLER = 2, FIRST_FEW = 6 };
  lua_getinfo(L, "f", frame);
  lua_CFunction function = lua_tocfunction(L, -1);
  lua_pop(L, 1);
  if (function && function == gmprt_load_relaxed(&standard_pcall))
    return -1;
  if (function && function == gmprt_load_relaxed(&standard_xpcall))
    return XPCALL_HANDLER;
  for (int i = 1; function && i <= FIRST_FEW && lua_getlocal(L, frame, i); i++) {
    bool is_handler = lua_tocfunction(L, -1) == scope_handler;
    lua_pop(L, 1);
    if (is_handler)
      return i;
  }
  return 0;
}

/* Finds the frame that has the handler, and returns which local that is; or 0. The running
 * function's own protected call, if it made one, is over. */
static int find_handler(lua_State *L, lua_Debug *frame, lua_CFunction scope_handler) {
  enum { MOST_LEVELS = 256 }; /* Each level costs more than the last. */
  int local = 0;
  for (int level = 1; local == 0 && level < MOST_LEVELS && lua_getstack(L, level, frame); level++)
    local = handler_among_locals(L, frame, scope_handler);
  return local > 0 ? local : 0;
}

/* Its upvalues are the real handler, and the frame and the local that it belongs in. */
static int pass_portably(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_setlocal(L, &(lua_Debug){.i_ci = lua_touserdata(L, lua_upvalueindex(2))},
               (int)lua_tointeger(L, lua_upvalueindex(3)));
  return 1;
}

bool gmprt_vm_push_handler(lua_State *L, lua_CFunction scope_handler) {
  const gmprt_vm_thread *thread = gmprt_vm_thread_of(L);
  lua_Debug frame;
  if (!GMPRT_VM_DIRECT) {
    int local = find_handler(L, &frame, scope_handler);
    return local && lua_getlocal(L, &frame, local);
  }
  if (thread->handler)
    gmprt_vm_push_cell(L, handler_cell(thread));
  return thread->handler != 0;
}

/* Lua calls no handler for its memory error, so the real one would never be put back. */
static bool is_memory_error(lua_State *L) {
  static const char words[] = "not enough memory";
  size_t length;
  const char *text = gmprt_vm_to_string(L, -1, &length);
  return text && length == sizeof words - 1 && strcmp(text, words) == 0;
}

int gmprt_vm_raise_unhandled(lua_State *L, lua_CFunction scope_handler) {
  gmprt_vm_thread *thread = gmprt_vm_thread_of(L);
  lua_Debug frame;
  int local;
  if (is_memory_error(L) || !lua_checkstack(L, 3))
    return lua_error(L);
  if (GMPRT_VM_DIRECT && thread->handler) {
    gmprt_vm_push_cell(L, handler_cell(thread));
    lua_pushcclosure(L, pass_directly, 1);
    gmprt_vm_copy_cell(handler_cell(thread), thread->top - 1);
    lua_pop(L, 1);
  } else if (!GMPRT_VM_DIRECT && (local = find_handler(L, &frame, scope_handler))) {
    lua_getlocal(L, &frame, local);
    lua_pushlightuserdata(L, frame.i_ci);
    lua_pushinteger(L, local);
    lua_pushcclosure(L, pass_portably, 3);
    lua_setlocal(L, &frame, local);
  }
  return lua_error(L);
}

bool gmprt_vm_allow_hooks(lua_State *L) {
  if (GMPRT_VM_DIRECT)
    gmprt_vm_thread_of(L)->allows_hooks = 1;
  return gmprt_vm_is_direct;
}

/* Takes a C function's arguments, the function, and where to say that it has returned. */
static int call_and_tell(lua_State *L) {
  bool *has_returned = lua_touserdata(L, -1);
  lua_CFunction function = lua_tocfunction(L, -2);
  lua_pop(L, 2);
  function(L);
  *has_returned = true;
  return 0;
}

bool gmprt_vm_pcall_unhooked(lua_State *L, int count) {
  if (GMPRT_VM_DIRECT) {
    gmprt_vm_thread *thread = gmprt_vm_thread_of(L);
    unsigned char allowed = thread->allows_hooks;
    thread->allows_hooks = 0;
    int status = lua_pcall(L, count, 0, 0);
    thread->allows_hooks = allowed;
    return status == LUA_OK;
  }
  bool has_returned = false;
  int function = lua_gettop(L) - count;
  if (!lua_checkstack(L, 2))
    return lua_pcall(L, count, 0, 0) == LUA_OK;
  lua_pushvalue(L, function);
  lua_pushcfunction(L, call_and_tell);
  lua_replace(L, function);
  lua_pushlightuserdata(L, &has_returned);
  if (lua_pcall(L, count + 2, 0, 0) != LUA_OK && has_returned)
    lua_error(L);
  return has_returned;
}

/* process.c: gmp.process.native, and the methods of a process. lua/gmp/process.lua checks what the
 * script asked for.
 *
 * Invariants:
 *   - A process is the blocking call that starts its child. Afterwards it is constant, and may
 *     cross heaps.
 *   - It owns the pipes and the child does not, so a process that nobody holds ends the child's
 *     input.
 */
#include "fs/fs.h"
#include "platform/signal.h"
#include "process/child.h"

typedef struct process {
  gmprt_blocking_call blocking_call;
  gmprt_command command; /* Until the child has started. */
  bool bad_directory;    /* That was the failure. */
  gmprt_conn *pipes[3];
  gmprt_child *child;
} process;

static gmprt_status launch(gmprt_blocking_call *call) {
  process *self = (process *)call;
  gmprt_status status =
      gmprt_child_start(call->object.rt, &self->command, &self->child, &self->bad_directory);
  gmprt_command_clear(&self->command);
  return status;
}

static void clean(gmprt_blocking_call *call) {
  process *self = (process *)call;
  gmprt_command_clear(&self->command);
  for (int i = 0; i < 3; i++)
    if (self->pipes[i])
      gmprt_release(self->pipes[i]);
  if (self->child)
    gmprt_release(self->child);
}

static const gmprt_blocking_call_type process_type = {GMPRT_BLOCKING_CALL_BASE("process start"),
                                                      launch, clean};

/* Methods */

static const gmprt_lua_class process_class;

static gmprt_lua_handle *check(lua_State *L) { return gmprt_lua_check(L, 1, &process_class); }

static process *process_of(const gmprt_lua_handle *handle) { return (process *)handle->object; }

static int waited(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  const gmprt_child *child = ((process *)gmprt_lua_object_at(L, 1))->child;
  if (status == GMPRT_OK && child->waited != GMPRT_OK)
    return gmprt_lua_io_fail(L, heap, child->waited, "the host has taken the exit status");
  if (status != GMPRT_OK)
    return gmprt_lua_io_fail(L, heap, status, NULL);
  lua_pushinteger(L, child->exit.signal ? 128 + child->exit.signal : child->exit.code);
  if (!child->exit.signal)
    return 1;
  gmprt_lua_push_signal_name(L, child->exit.signal);
  return 2;
}

static int process_wait(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  gmprt_lua_heap *heap = handle->heap;
  gmprt_time timeout = lua_isnoneornil(L, 2) ? GMPRT_NEVER : gmprt_lua_check_duration(L, 2);
  gmprt_g *g = timeout == 0 ? heap->base.current : gmprt_lua_blocker(L, heap);
  gmprt_time deadline = gmprt_io_deadline(timeout);
  return gmprt_lua_await(L, heap, gmprt_child_wait_begin(g, process_of(handle)->child, deadline),
                         waited);
}

static int process_kill(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  int signal = lua_isnoneornil(L, 2) ? GMPRT_SIGKILL : gmprt_lua_check_signal(L, 2);
  gmprt_status status = gmprt_child_signal(process_of(handle)->child, signal);
  return gmprt_lua_io_result(L, handle->heap, status == GMPRT_CLOSED ? GMPRT_OK : status);
}

/* If the goroutine cannot wait, the child is reaped without it. */
static gmprt_status end(lua_State *L, gmprt_lua_heap *heap, process *self) {
  gmprt_status status = gmprt_child_kill(self->child);
  for (int i = 0; i < 3; i++)
    if (self->pipes[i])
      gmprt_descriptor_close(&heap->base, &self->pipes[i]->descriptor);
  if (status != GMPRT_OK)
    return status == GMPRT_CLOSED ? GMPRT_OK : status;
  gmprt_g *g = heap->base.current;
  gmprt_cancel_state before = gmprt_shield(g);
  status = gmprt_lua_await_here(L, heap, gmprt_child_wait_begin(g, self->child, GMPRT_NEVER));
  gmprt_unshield(g, before);
  return status == GMPRT_CANNOT_BLOCK ? GMPRT_OK : status;
}

static int process_close(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  return gmprt_lua_io_result(L, handle->heap, end(L, handle->heap, process_of(handle)));
}

static int process_index(lua_State *L);

static const luaL_Reg methods[] = {
    {"wait", process_wait},     {"kill", process_kill},     {"close", process_close},
    {"__close", process_close}, {"__index", process_index}, {NULL, NULL},
};

/* Beside its methods, a process has the fields pid, stdin, stdout and stderr. */
static int process_index(lua_State *L) {
  static const char *const stream_names[] = {"stdin", "stdout", "stderr"};
  gmprt_lua_handle *handle = check(L);
  const process *self = process_of(handle);
  const char *key = lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : "";
  lua_pushnil(L);
  if (strcmp(key, "pid") == 0)
    lua_pushinteger(L, self->child->process.id);
  for (int i = 0; i < 3; i++)
    if (self->pipes[i] && strcmp(key, stream_names[i]) == 0)
      gmprt_lua_handle_push(L, handle->heap, &gmprt_lua_conn_class, (gmprt_object *)self->pipes[i]);
  for (const luaL_Reg *method = methods; method->name[0] != '_'; method++)
    if (strcmp(key, method->name) == 0)
      lua_pushcfunction(L, method->func);
  return 1;
}

static const gmprt_lua_class process_class = {.name = "gmp.process", .methods = methods};

/* Starting */

/* The arguments of start. The first two are strings joined by zero bytes. */
enum { ARGUMENTS = 1, ENVIRONMENT, DIRECTORY, STREAMS, LEADS_GROUP = STREAMS + 3, READS_AHEAD };

/* Copies the argument, if it has any strings, with a terminator after the last. */
static bool copy_strings(lua_State *L, int index, gmprt_buffer *out) {
  size_t length;
  const char *joined = lua_tolstring(L, index, &length);
  return !joined || (index == ENVIRONMENT && length == 0) ||
         gmprt_buffer_append(out, joined, length + 1);
}

/* The argument is a word, a descriptor's number, or a file of Lua's. */
static gmprt_status connect_stream(lua_State *L, process *self, int stream) {
  static const char *const words[] = {[GMPRT_INHERIT] = "inherit",
                                      [GMPRT_TO_NULL] = "null",
                                      [GMPRT_TO_STDOUT] = "stdout",
                                      [GMPRT_TO_FD] = "pipe",
                                      NULL};
  gmprt_command *command = &self->command;
  int index = STREAMS + stream;
  const luaL_Stream *file = luaL_testudata(L, index, LUA_FILEHANDLE);
  if (file)
    return gmprt_command_redirect(command, stream,
                                  file->closef ? gmprt_stream_fd(file->f) : GMPRT_NO_FD);
  if (lua_isinteger(L, index))
    return gmprt_command_redirect(command, stream, gmprt_fd_from_number(lua_tointeger(L, index)));
  gmprt_redirection redirection = (gmprt_redirection)luaL_checkoption(L, index, NULL, words);
  if (redirection != GMPRT_TO_FD) {
    command->redirections[stream] = redirection;
    return GMPRT_OK;
  }
  gmprt_fd ours;
  gmprt_status status = gmprt_command_pipe(command, stream, &ours);
  if (status != GMPRT_OK)
    return status;
  self->pipes[stream] = gmprt_conn_new(self->blocking_call.object.rt, ours, GMPRT_CONN_PIPE, NULL);
  return self->pipes[stream] ? GMPRT_OK : GMPRT_NOMEM;
}

static gmprt_status prepare(lua_State *L, process *self) {
  gmprt_command *command = &self->command;
  command->leads_group = lua_toboolean(L, LEADS_GROUP);
  if (!copy_strings(L, ARGUMENTS, &command->arguments) ||
      !copy_strings(L, ENVIRONMENT, &command->environment) ||
      !copy_strings(L, DIRECTORY, &command->directory))
    return GMPRT_NOMEM;
  gmprt_status status = GMPRT_OK;
  for (int stream = 0; stream < 3 && status == GMPRT_OK; stream++)
    status = connect_stream(L, self, stream);
  return status;
}

/* Sets `*subject` to the argument that a failure is about. */
static gmprt_status try_start(lua_State *L, gmprt_lua_handle *handle, int *subject) {
  gmprt_lua_heap *heap = handle->heap;
  process *self = gmprt_blocking_call_new(heap->base.rt, &process_type, sizeof *self);
  if (!self)
    return GMPRT_NOMEM;
  gmprt_lua_handle_set(handle, &self->blocking_call.object);
  gmprt_status status = prepare(L, self);
  if (status == GMPRT_OK)
    status = gmprt_lua_blocking_call_run(L, heap, &self->blocking_call, GMPRT_LUA_MODIFIES);
  for (int i = GMPRT_STDOUT; i <= GMPRT_STDERR && status == GMPRT_OK; i++)
    if (self->pipes[i] && lua_toboolean(L, READS_AHEAD) &&
        (status = gmprt_pipe_read_ahead(self->pipes[i])) != GMPRT_OK)
      end(L, heap, self);
  if (status != GMPRT_OK) {
    *subject = gmprt_errno(status) && self->bad_directory ? DIRECTORY : ARGUMENTS;
    gmprt_lua_release_at(L, -1);
  }
  return status;
}

static int process_start(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  int subject = ARGUMENTS;
  luaL_argcheck(L, luaL_checkstring(L, ARGUMENTS)[0], ARGUMENTS, "no program");
  luaL_checkstring(L, ENVIRONMENT);
  lua_settop(L, READS_AHEAD);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &process_class);
  gmprt_status status = try_start(L, handle, &subject);
  if (gmprt_is_shortage(status)) {
    lua_gc(L, LUA_GCCOLLECT); /* Closes the pipes that nobody holds. */
    status = try_start(L, handle, &subject);
  }
  return status == GMPRT_OK ? 1 : gmprt_lua_io_fail(L, heap, status, lua_tostring(L, subject));
}

/* On Windows a name may begin with "=". */
static int process_environment(lua_State *L) {
  size_t size = 0, room;
  char *strings;
  do {
    room = size;
    strings = lua_newuserdatauv(L, room, 0);
  } while ((size = gmprt_environment(strings, room)) > room);
  lua_newtable(L);
  for (const char *entry = strings; entry < strings + size; entry += strlen(entry) + 1) {
    const char *equals = entry[0] ? strchr(entry + 1, '=') : NULL;
    if (equals) {
      lua_pushlstring(L, entry, (size_t)(equals - entry));
      lua_pushstring(L, equals + 1);
      lua_rawset(L, -3);
    }
  }
  return 1;
}

static int process_pid(lua_State *L) {
  lua_pushinteger(L, gmprt_process_id());
  return 1;
}

int gmprt_lua_open_process_native(lua_State *L) {
  static const luaL_Reg functions[] = {{"start", process_start},
                                       {"environment", process_environment},
                                       {"pid", process_pid},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  gmprt_lua_set_integer(L, "EPIPE", gmprt_errno(GMPRT_EPIPE));
  lua_pushboolean(L, GMPRT_IS_WINDOWS);
  lua_setfield(L, -2, "IS_WINDOWS");
  return 1;
}

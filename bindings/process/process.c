/* process.c: gmp.process.native, and the methods of a process. lua/gmp/process.lua checks what the
 * script asked for.
 *
 * Invariants:
 *   - A process is the blocking call that starts its child. Afterwards it is constant, and may
 * cross heaps.
 *   - It owns the pipes and the child does not, so a process that nobody holds ends the child's
 *     input.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "fs/fs.h"
#include "process/child.h"

typedef struct process {
  gmprt_blocking_call blocking_call;
  gmprt_command command; /* Until the child has started. */
  char *directory;       /* NULL to stay in ours. */
  bool lacks_directory;  /* That was the failure. */
  gmprt_conn *pipes[3];
  gmprt_child *child;
} process;

static const char *const stream_names[] = {"stdin", "stdout", "stderr"};

/* The blocking call */

static void free_command(gmprt_command *command) {
  for (int i = 0; i < 3; i++) {
    if (command->streams[i] >= 0)
      close(command->streams[i]);
    command->streams[i] = GMPRT_STREAM_INHERIT;
  }
  free((void *)command->arguments);
  free((void *)command->environment);
  command->arguments = command->environment = NULL;
}

/* The directory is opened here, because posix_spawn would not say which thing was missing. */
static gmprt_status launch(gmprt_blocking_call *blocking_call) {
  process *self = (process *)blocking_call;
  gmprt_command *command = &self->command;
  command->directory =
      self->directory ? open(self->directory, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
  self->lacks_directory = self->directory && command->directory < 0;
  gmprt_status status = self->lacks_directory
                            ? gmprt_system_status(errno)
                            : gmprt_child_start(blocking_call->object.rt, command, &self->child);
  if (command->directory >= 0)
    close(command->directory);
  free_command(command);
  return status;
}

static void clean(gmprt_blocking_call *blocking_call) {
  process *self = (process *)blocking_call;
  free_command(&self->command);
  free(self->directory);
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
  if (status == GMPRT_OK && child->error)
    return gmprt_lua_io_fail(L, heap, gmprt_system_status(child->error),
                             "the host has taken the exit status");
  if (status != GMPRT_OK)
    return gmprt_lua_io_fail(L, heap, status, NULL);
  lua_pushinteger(L, child->signal ? 128 + child->signal : child->exit_status);
  if (!child->signal)
    return 1;
  gmprt_lua_push_signal_name(L, child->signal);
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
  int signal = lua_isnoneornil(L, 2) ? SIGKILL : gmprt_lua_check_signal(L, 2);
  gmprt_status status = gmprt_child_signal(process_of(handle)->child, signal);
  return gmprt_lua_io_result(L, handle->heap, status == GMPRT_CLOSED ? GMPRT_OK : status);
}

/* If the goroutine cannot wait, the child is reaped without it. */
static gmprt_status end(lua_State *L, gmprt_lua_heap *heap, process *self) {
  gmprt_status status = gmprt_child_end(self->child);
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
  gmprt_lua_handle *handle = check(L);
  const process *self = process_of(handle);
  const char *key = lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : "";
  lua_pushnil(L);
  if (strcmp(key, "pid") == 0)
    lua_pushinteger(L, self->child->pid);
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

/* Returns one block: pointers, up to a NULL, to the strings that follow them. */
static char **split(lua_State *L, int index) {
  size_t length;
  const char *joined = lua_tolstring(L, index, &length);
  size_t count = 0;
  for (size_t at = 0; length > 0 && at <= length; at += strlen(joined + at) + 1)
    count++;
  char **list = (char **)malloc((count + 1) * sizeof *list + length + 1);
  if (!list)
    return NULL;
  char *text = memcpy((void *)(list + count + 1), joined, length + 1);
  for (size_t i = 0; i < count; i++, text += strlen(text) + 1)
    list[i] = text;
  list[count] = NULL;
  return list;
}

/* A copy above 2 cannot be overwritten while the child's three are being put in place. */
static gmprt_status connect_descriptor(process *self, int stream, int fd) {
  int copy = fcntl(fd, F_DUPFD_CLOEXEC, 3);
  if (copy >= 0)
    self->command.streams[stream] = copy;
  return gmprt_lua_call_status(copy);
}

static gmprt_status connect_pipe(process *self, int stream) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    return gmprt_system_status(errno);
  int ours = ends[stream == STDIN_FILENO];
  int theirs = ends[stream != STDIN_FILENO];
  gmprt_status status = connect_descriptor(self, stream, theirs);
  close(theirs);
  fcntl(ours, F_SETFL, O_NONBLOCK);
  self->pipes[stream] = gmprt_conn_new(self->blocking_call.object.rt, ours, GMPRT_CONN_PIPE, NULL);
  return self->pipes[stream] ? status : GMPRT_NOMEM;
}

/* The argument is a word, a descriptor's number, or a file of Lua's. */
static gmprt_status connect_stream(lua_State *L, process *self, int stream) {
  static const char *const words[] = {"pipe", "inherit", "null", "stdout", NULL};
  static const int meanings[] = {0, GMPRT_STREAM_INHERIT, GMPRT_STREAM_NULL, GMPRT_STREAM_STDOUT};
  const luaL_Stream *file = luaL_testudata(L, STREAMS + stream, LUA_FILEHANDLE);
  if (file)
    return connect_descriptor(self, stream, file->closef ? fileno(file->f) : -1);
  if (lua_isinteger(L, STREAMS + stream))
    return connect_descriptor(self, stream, (int)lua_tointeger(L, STREAMS + stream));
  int word = luaL_checkoption(L, STREAMS + stream, NULL, words);
  if (word == 0)
    return connect_pipe(self, stream);
  self->command.streams[stream] = meanings[word];
  return GMPRT_OK;
}

static gmprt_status prepare(lua_State *L, process *self) {
  gmprt_command *command = &self->command;
  *command = (gmprt_command){
      .arguments = split(L, ARGUMENTS),
      .environment = split(L, ENVIRONMENT),
      .streams = {GMPRT_STREAM_INHERIT, GMPRT_STREAM_INHERIT, GMPRT_STREAM_INHERIT},
      .leads_group = lua_toboolean(L, LEADS_GROUP),
  };
  const char *directory = lua_tostring(L, DIRECTORY);
  if (!command->arguments || !command->environment ||
      (directory && !(self->directory = strdup(directory))))
    return GMPRT_NOMEM;
  gmprt_status status = GMPRT_OK;
  for (int stream = 0; stream < 3 && status == GMPRT_OK; stream++)
    status = connect_stream(L, self, stream);
  return status;
}

static gmprt_status read_ahead(lua_State *L, gmprt_lua_heap *heap, process *self) {
  gmprt_status status = GMPRT_OK;
  for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO && status == GMPRT_OK; stream++)
    if (self->pipes[stream])
      status = gmprt_pipe_read_ahead(self->pipes[stream]);
  if (status != GMPRT_OK)
    end(L, heap, self);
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
    status = gmprt_lua_blocking_call_run(L, heap, &self->blocking_call, GMPRT_LUA_ACTS);
  if (status == GMPRT_OK && lua_toboolean(L, READS_AHEAD))
    status = read_ahead(L, heap, self);
  if (status != GMPRT_OK) {
    *subject = gmprt_errno(status) && self->lacks_directory ? DIRECTORY : ARGUMENTS;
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

static int process_environment(lua_State *L) {
  lua_newtable(L);
  for (char **entry = environ; entry && *entry; entry++) {
    const char *equals = strchr(*entry, '=');
    if (equals) {
      lua_pushlstring(L, *entry, (size_t)(equals - *entry));
      lua_pushstring(L, equals + 1);
      lua_rawset(L, -3);
    }
  }
  return 1;
}

static int process_pid(lua_State *L) {
  lua_pushinteger(L, getpid());
  return 1;
}

int gmprt_lua_open_process_native(lua_State *L) {
  static const luaL_Reg functions[] = {{"start", process_start},
                                       {"environment", process_environment},
                                       {"pid", process_pid},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}

/* file.c: a file's life, its turns and its smaller methods. file.h has the invariants. */
#include "fs/file.h"

#include <errno.h>
#include <fcntl.h>

#include "process/child.h"

/* A stream may be endless, so one read from it has a limit. */
#define STREAM_LIMIT ((size_t)1 << 30)

/* Life */

static void drop_pending(gmprt_lua_lane *lane) {
  if (lane->pending)
    gmprt_release(lane->pending);
  lane->pending = NULL;
}

/* For a file that nobody can be using. It may block its thread, as io's finalizer does. */
static void shut(gmprt_object *object) {
  gmprt_lua_file *file = (gmprt_lua_file *)object;
  gmprt_store_relaxed(&file->closed, true);
  if (file->watcher)
    gmprt_descriptor_close(NULL, file->watcher);
  drop_pending(&file->lanes[GMPRT_READ]);
  drop_pending(&file->lanes[GMPRT_WRITE]);
  gmprt_lua_opened_release(&file->opened);
  free(file->input.bytes);
  file->input = (gmprt_buffer){0};
}

static void destroy(gmprt_object *object) {
  gmprt_lua_file *file = (gmprt_lua_file *)object;
  shut(object);
  void *parts[] = {file->watcher, file->lanes[GMPRT_READ].turn, file->lanes[GMPRT_WRITE].turn};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
    if (parts[i])
      gmprt_release(parts[i]);
  free(file);
}

static const gmprt_object_type file_type = {"file", destroy, shut};

static bool add_parts(gmprt_runtime *rt, gmprt_lua_file *file, bool is_stream) {
  file->lanes[GMPRT_READ].turn = gmprt_queue_shared(gmprt_mutex_new_local(rt));
  if (is_stream) {
    file->lanes[GMPRT_WRITE].turn = gmprt_queue_shared(gmprt_mutex_new_local(rt));
    file->watcher = gmprt_borrowed_new(rt, file->fd);
  }
  return file->lanes[GMPRT_READ].turn &&
         (!is_stream || (file->lanes[GMPRT_WRITE].turn && file->watcher));
}

gmprt_lua_file *gmprt_lua_file_new(gmprt_runtime *rt, gmprt_lua_opened **opened, int flags,
                                   size_t size) {
  gmprt_lua_file *file = calloc(1, sizeof *file);
  if (!file)
    return NULL;
  bool is_stream = (*opened)->is_stream;
  gmprt_object_init(&file->object, &file_type, rt);
  file->fd = (*opened)->fd;
  file->is_standard = (*opened)->is_standard;
  file->allows[GMPRT_READ] = (flags & O_ACCMODE) != O_WRONLY;
  file->allows[GMPRT_WRITE] = (flags & O_ACCMODE) != O_RDONLY;
  file->first_size = size;
  atomic_init(&file->limit, is_stream ? STREAM_LIMIT : SIZE_MAX);
  atomic_init(&file->buffering, GMPRT_LUA_FULLY_BUFFERED);
  if (!add_parts(rt, file, is_stream)) {
    gmprt_release(file);
    return NULL;
  }
  file->opened = *opened;
  *opened = NULL;
  gmprt_object_share(&file->object);
  return file;
}

/* Turns and requests */

gmprt_lua_visit gmprt_lua_visit_of(lua_State *L, int index, gmprt_direction direction) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, index, &gmprt_lua_file_class);
  gmprt_lua_file *file = (gmprt_lua_file *)handle->object;
  return (gmprt_lua_visit){L, handle->heap, file, direction,
                           &file->lanes[file->watcher ? direction : GMPRT_READ]};
}

static gmprt_status take_turn(gmprt_lua_visit *visit) {
  static const gmprt_holder visitor = 1;
  gmprt_heap *heap = &visit->heap->base;
  gmprt_status status = gmprt_lua_await_here(
      visit->L, visit->heap,
      gmprt_rwsem_enter_begin(heap->current, visit->lane->turn, visitor, GMPRT_NEVER));
  if (status != GMPRT_OK)
    gmprt_rwsem_give_up(heap, visit->lane->turn);
  return status;
}

void gmprt_lua_visit_end(gmprt_lua_visit *visit) {
  gmprt_rwsem_leave(&visit->heap->base, visit->lane->turn, GMPRT_ANYBODY);
}

static gmprt_status settle(gmprt_lua_visit *visit, gmprt_lua_effect effect, int64_t *number) {
  gmprt_lua_request *request = visit->lane->pending;
  gmprt_status status =
      gmprt_lua_blocking_call_wait(visit->L, visit->heap, &request->blocking_call, effect);
  if (status != GMPRT_OK)
    return status;
  status = request->blocking_call.status;
  if (number)
    *number = request->number;
  gmprt_lua_file_take_input(visit->file, request);
  gmprt_lua_opened_release(&request->opened);
  drop_pending(visit->lane);
  return status == GMPRT_PENDING ? GMPRT_OK : status; /* The stream was not ready after all. */
}

gmprt_status gmprt_lua_visit_begin(gmprt_lua_visit *visit) {
  gmprt_heap *heap = &visit->heap->base;
  if (gmprt_is_forked(heap->rt))
    return GMPRT_FORKED;
  gmprt_status status =
      gmprt_is_canceled(heap->rt, heap->current) ? GMPRT_CANCELED : take_turn(visit);
  if (status != GMPRT_OK)
    return status;
  if (gmprt_load_relaxed(&visit->file->closed))
    status = GMPRT_CLOSED;
  else if (visit->lane->pending)
    status = settle(visit, GMPRT_LUA_LOOKS, NULL);
  if (status != GMPRT_OK)
    gmprt_lua_visit_end(visit);
  return status;
}

gmprt_status gmprt_lua_visit_ready(gmprt_lua_visit *visit) {
  gmprt_status status = gmprt_lua_may_wait(visit->heap);
  if (status != GMPRT_OK || !visit->file->watcher)
    return status == GMPRT_OK && gmprt_load_relaxed(&visit->file->closed) ? GMPRT_CLOSED : status;
  gmprt_io io = gmprt_readiness_io(visit->file->watcher, visit->direction);
  io.g = visit->heap->base.current;
  io.deadline = GMPRT_NEVER;
  status = gmprt_io_begin(&io);
  while (status == GMPRT_PENDING)
    status = gmprt_io_continue(&io, gmprt_lua_await_here(visit->L, visit->heap, status));
  gmprt_io_end(&io);
  return status;
}

gmprt_lua_request *gmprt_lua_visit_request(gmprt_lua_visit *visit, gmprt_lua_request_call call) {
  gmprt_lua_request *request = gmprt_lua_request_new(visit->heap, call, "", "");
  if (!request)
    return NULL;
  request->opened = visit->file->opened;
  atomic_fetch_add(&request->opened->references, 1);
  if (!visit->file->watcher)
    visit->file->unflushed = 0;
  return visit->lane->pending = request;
}

gmprt_status gmprt_lua_visit_run(gmprt_lua_visit *visit, gmprt_lua_effect effect, int64_t *number) {
  gmprt_blocking_call_start(&visit->lane->pending->blocking_call);
  return settle(visit, effect, number);
}

/* Closing */

/* The file may be a program, which cannot be run while a child has it open for writing. */
static gmprt_status call_close(gmprt_lua_request *request) {
  gmprt_status flushed = gmprt_lua_opened_flush(request->opened);
  gmprt_status closed = gmprt_lua_opened_release(&request->opened);
  gmprt_await_spawns();
  return flushed == GMPRT_OK ? closed : flushed;
}

/* The caller has every turn. A read that is pending is not waited for, as it may be stuck. */
static gmprt_status close_with_turns(gmprt_lua_visit *visit) {
  gmprt_lua_file *file = visit->file;
  gmprt_lua_request *request = NULL;
  if (file->opened && file->allows[GMPRT_WRITE] && gmprt_lua_may_wait(visit->heap) == GMPRT_OK)
    request = gmprt_lua_request_new(visit->heap, call_close, "", "");
  if (request) {
    request->opened = file->opened;
    file->opened = NULL;
  }
  gmprt_status status = file->watcher ? GMPRT_OK : gmprt_lua_opened_release(&file->opened);
  shut(&file->object);
  if (!request)
    return status;
  visit->lane->pending = request;
  return gmprt_lua_visit_run(visit, GMPRT_LUA_ACTS, NULL);
}

static gmprt_status close_shielded(gmprt_lua_visit *reader, gmprt_lua_visit *writer) {
  gmprt_status status = take_turn(reader);
  if (status != GMPRT_OK)
    return status;
  if (reader->lane == writer->lane) {
    status = close_with_turns(writer);
  } else if ((status = take_turn(writer)) == GMPRT_OK) {
    status = close_with_turns(writer);
    gmprt_lua_visit_end(writer);
  }
  gmprt_lua_visit_end(reader);
  return status;
}

gmprt_status gmprt_lua_file_close(lua_State *L, int index) {
  gmprt_lua_visit reader = gmprt_lua_visit_of(L, index, GMPRT_READ);
  gmprt_lua_visit writer = gmprt_lua_visit_of(L, index, GMPRT_WRITE);
  gmprt_heap *heap = &reader.heap->base;
  if (gmprt_is_forked(heap->rt))
    return GMPRT_FORKED;
  gmprt_store_relaxed(&reader.file->closed, true);
  if (reader.file->watcher)
    gmprt_descriptor_close(heap, reader.file->watcher);
  gmprt_cancel_state before = gmprt_shield(heap->current);
  gmprt_status status = close_shielded(&reader, &writer);
  gmprt_unshield(heap->current, before);
  return status;
}

/* Methods */

static gmprt_lua_file *check(lua_State *L) { return gmprt_lua_visit_of(L, 1, GMPRT_READ).file; }

static int file_close(lua_State *L) {
  if (!check(L)->is_standard)
    return gmprt_lua_io_result(L, gmprt_lua_heap_of(L), gmprt_lua_file_close(L, 1));
  luaL_pushfail(L);
  lua_pushliteral(L, "cannot close standard file");
  return 2;
}

/* Nobody sees this result, so writes that were lost raise, unless an error is on its way already.
 */
static int file_leave_scope(lua_State *L) {
  bool is_failing = !lua_isnoneornil(L, 2);
  gmprt_status status = check(L)->is_standard ? GMPRT_OK : gmprt_lua_file_close(L, 1);
  if (status == GMPRT_OK || is_failing)
    return 0;
  gmprt_lua_io_fail(L, gmprt_lua_heap_of(L), status, NULL);
  return luaL_error(L, "cannot close the file: %s", gmprt_strerror(status));
}

static int file_setvbuf(lua_State *L) {
  static const char *const modes[] = {[GMPRT_LUA_UNBUFFERED] = "no",
                                      [GMPRT_LUA_LINE_BUFFERED] = "line",
                                      [GMPRT_LUA_FULLY_BUFFERED] = "full",
                                      NULL};
  gmprt_lua_file *file = check(L);
  gmprt_store_relaxed(&file->buffering, luaL_checkoption(L, 2, NULL, modes));
  lua_pushboolean(L, true);
  return 1;
}

static int file_setlimit(lua_State *L) {
  gmprt_lua_file *file = check(L);
  gmprt_store_relaxed(&file->limit, gmprt_lua_check_limit(L, 2));
  lua_pushboolean(L, true);
  return 1;
}

static int file_written(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)gmprt_load_relaxed(&check(L)->written));
  return 1;
}

static int file_fd(lua_State *L) {
  gmprt_lua_file *file = check(L);
  if (gmprt_load_relaxed(&file->closed))
    return gmprt_lua_io_fail(L, gmprt_lua_heap_of(L), GMPRT_CLOSED, NULL);
  lua_pushinteger(L, file->fd);
  return 1;
}

static const luaL_Reg methods[] = {
    {"read", gmprt_lua_file_read},
    {"lines", gmprt_lua_file_lines},
    {"write", gmprt_lua_file_write},
    {"flush", gmprt_lua_file_flush},
    {"sync", gmprt_lua_file_sync},
    {"seek", gmprt_lua_file_seek},
    {"setvbuf", file_setvbuf},
    {"setlimit", file_setlimit},
    {"written", file_written},
    {"fd", file_fd},
    {"close", file_close},
    {"__close", file_leave_scope},
    {NULL, NULL},
};

const gmprt_lua_class gmprt_lua_file_class = {.name = "gmp.file", .methods = methods};

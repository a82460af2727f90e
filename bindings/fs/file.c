/* file.c: a file's life, its locks and its smaller methods. file.h has the invariants. */
#include "fs/file.h"

/* A stream may be endless, so one read from it has a limit. */
#define STREAM_LIMIT ((size_t)1 << 30)

static void drop_pending(gmprt_lua_file_side *side) {
  if (side->pending)
    gmprt_release(side->pending);
  side->pending = NULL;
}

/* For a file that nobody can be using. It may block its thread, as io's finalizer does. */
static void shut(gmprt_object *object) {
  gmprt_lua_file *file = (gmprt_lua_file *)object;
  gmprt_store_relaxed(&file->closed, true);
  if (file->stream)
    gmprt_descriptor_close(NULL, file->stream);
  drop_pending(&file->sides[GMPRT_READ]);
  drop_pending(&file->sides[GMPRT_WRITE]);
  gmprt_file_release(&file->system);
  gmprt_buffer_free(&file->input);
}

static void destroy(gmprt_object *object) {
  gmprt_lua_file *file = (gmprt_lua_file *)object;
  shut(object);
  void *parts[] = {file->stream, file->sides[GMPRT_READ].lock, file->sides[GMPRT_WRITE].lock};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
    if (parts[i])
      gmprt_release(parts[i]);
  free(file);
}

static void shut_at_close(gmprt_object *object) {
  shut(object);
  if (((gmprt_lua_file *)object)->is_standard)
    gmprt_release(object);
}

static const gmprt_object_type file_type = {"file", destroy, shut_at_close};

gmprt_lua_file *gmprt_lua_file_new(gmprt_runtime *rt, gmprt_file **system) {
  gmprt_lua_file *file = calloc(1, sizeof *file);
  if (!file)
    return NULL;
  bool is_stream = (*system)->is_stream;
  gmprt_object_init(&file->object, &file_type, rt);
  file->fd = (*system)->fd;
  file->flags = (*system)->flags;
  file->is_standard = (*system)->is_standard;
  atomic_init(&file->limit, is_stream ? STREAM_LIMIT : SIZE_MAX);
  atomic_init(&file->buffering, _IOFBF);
  file->sides[GMPRT_READ].lock = gmprt_queue_shared(gmprt_mutex_new_local(rt));
  if (is_stream) {
    file->sides[GMPRT_WRITE].lock = gmprt_queue_shared(gmprt_mutex_new_local(rt));
    file->stream = gmprt_borrowed_new(rt, file->fd);
  }
  if (!file->sides[GMPRT_READ].lock ||
      (is_stream && !(file->sides[GMPRT_WRITE].lock && file->stream))) {
    gmprt_release(file);
    return NULL;
  }
  file->system = *system;
  *system = NULL;
  gmprt_object_share(&file->object);
  return file;
}

/* Operations */

gmprt_lua_file_op gmprt_lua_file_op_at(lua_State *L, int index, gmprt_direction direction) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, index, &gmprt_lua_file_class);
  gmprt_lua_file *file = (gmprt_lua_file *)handle->object;
  return (gmprt_lua_file_op){L, handle->heap, file, direction,
                             &file->sides[file->stream ? direction : GMPRT_READ]};
}

static gmprt_status lock_side(gmprt_lua_file_op *op) {
  static const gmprt_holder holder = 1; /* Any will do, since nobody asks who has the lock. */
  gmprt_heap *heap = &op->heap->base;
  gmprt_status status = gmprt_lua_await_here(
      op->L, op->heap,
      gmprt_rwsem_acquire_begin(heap->current, op->side->lock, holder, GMPRT_NEVER));
  if (status != GMPRT_OK)
    gmprt_rwsem_give_up(heap, op->side->lock);
  return status;
}

void gmprt_lua_file_op_end(gmprt_lua_file_op *op) {
  gmprt_rwsem_release(&op->heap->base, op->side->lock, GMPRT_ANYBODY);
}

static gmprt_status finish_pending(gmprt_lua_file_op *op, gmprt_lua_effect effect,
                                   int64_t *number) {
  gmprt_lua_request *request = op->side->pending;
  gmprt_status status =
      gmprt_lua_blocking_call_wait(op->L, op->heap, &request->blocking_call, effect);
  if (status != GMPRT_OK)
    return status;
  status = request->blocking_call.status;
  if (number)
    *number = request->number;
  gmprt_lua_file_take_input(op->file, request);
  gmprt_file_release(&request->file);
  drop_pending(op->side);
  return status == GMPRT_PENDING ? GMPRT_OK : status; /* The stream was not ready after all. */
}

gmprt_status gmprt_lua_file_op_begin(gmprt_lua_file_op *op) {
  gmprt_heap *heap = &op->heap->base;
  if (gmprt_is_forked(heap->rt))
    return GMPRT_FORKED;
  gmprt_status status = gmprt_is_canceled(heap->rt, heap->current) ? GMPRT_CANCELED : lock_side(op);
  if (status != GMPRT_OK)
    return status;
  if (gmprt_load_relaxed(&op->file->closed))
    status = GMPRT_CLOSED;
  else if (op->side->pending)
    status = finish_pending(op, GMPRT_LUA_LOOKS, NULL);
  if (status != GMPRT_OK)
    gmprt_lua_file_op_end(op);
  return status;
}

gmprt_status gmprt_lua_file_op_await_ready(gmprt_lua_file_op *op) {
  gmprt_status status = gmprt_lua_may_wait(op->heap);
  if (status != GMPRT_OK || !op->file->stream)
    return status == GMPRT_OK && gmprt_load_relaxed(&op->file->closed) ? GMPRT_CLOSED : status;
  gmprt_io io = gmprt_readiness_io(op->file->stream, op->direction);
  io.g = op->heap->base.current;
  io.deadline = GMPRT_NEVER;
  status = gmprt_io_begin(&io);
  while (status == GMPRT_PENDING)
    status = gmprt_io_continue(&io, gmprt_lua_await_here(op->L, op->heap, status));
  gmprt_io_end(&io);
  return status;
}

gmprt_lua_request *gmprt_lua_file_op_request(gmprt_lua_file_op *op, gmprt_lua_request_call call) {
  gmprt_lua_request *request = gmprt_lua_request_new(op->heap, call, "", "");
  if (!request)
    return NULL;
  request->file = op->file->system;
  gmprt_refcount_retain(&request->file->references);
  if (!op->file->stream)
    op->file->unflushed = 0;
  return op->side->pending = request;
}

gmprt_status gmprt_lua_file_op_run(gmprt_lua_file_op *op, gmprt_lua_effect effect,
                                   int64_t *number) {
  gmprt_blocking_call_start(&op->side->pending->blocking_call);
  return finish_pending(op, effect, number);
}

/* Closing */

/* The file may be a program, which cannot be run while a child has it open for writing. */
static gmprt_status call_close(gmprt_lua_request *request) {
  gmprt_status flushed = gmprt_file_flush(request->file);
  gmprt_status closed = gmprt_file_release(&request->file);
  gmprt_await_spawns();
  return flushed == GMPRT_OK ? closed : flushed;
}

/* Both sides are locked. A read that is pending is not waited for, as it may be stuck. */
static gmprt_status close_locked(gmprt_lua_file_op *op) {
  gmprt_lua_file *file = op->file;
  gmprt_lua_request *request = NULL;
  if (file->system && (file->flags & GMPRT_FILE_WRITE) && gmprt_lua_may_wait(op->heap) == GMPRT_OK)
    request = gmprt_lua_request_new(op->heap, call_close, "", "");
  if (request) {
    request->file = file->system;
    file->system = NULL;
  }
  gmprt_status status = file->stream ? GMPRT_OK : gmprt_file_release(&file->system);
  shut(&file->object);
  if (!request)
    return status;
  op->side->pending = request;
  return gmprt_lua_file_op_run(op, GMPRT_LUA_MODIFIES, NULL);
}

gmprt_status gmprt_lua_file_close(lua_State *L, int index) {
  gmprt_lua_file_op reader = gmprt_lua_file_op_at(L, index, GMPRT_READ);
  gmprt_lua_file_op writer = gmprt_lua_file_op_at(L, index, GMPRT_WRITE);
  gmprt_heap *heap = &reader.heap->base;
  if (gmprt_is_forked(heap->rt))
    return GMPRT_FORKED;
  gmprt_store_relaxed(&reader.file->closed, true);
  if (reader.file->stream)
    gmprt_descriptor_close(heap, reader.file->stream);
  gmprt_cancel_state before = gmprt_shield(heap->current);
  gmprt_status status = lock_side(&reader);
  if (status == GMPRT_OK) {
    if (reader.side == writer.side) {
      status = close_locked(&writer);
    } else if ((status = lock_side(&writer)) == GMPRT_OK) {
      status = close_locked(&writer);
      gmprt_lua_file_op_end(&writer);
    }
    gmprt_lua_file_op_end(&reader);
  }
  gmprt_unshield(heap->current, before);
  return status;
}

/* Methods */

static gmprt_lua_file *check(lua_State *L) { return gmprt_lua_file_op_at(L, 1, GMPRT_READ).file; }

static int file_close(lua_State *L) {
  if (!check(L)->is_standard)
    return gmprt_lua_io_result(L, gmprt_lua_heap_of(L), gmprt_lua_file_close(L, 1));
  luaL_pushfail(L);
  lua_pushliteral(L, "cannot close standard file");
  return 2;
}

/* Nobody sees this result, so lost writes raise, unless an error is on its way already. */
static int file_leave_scope(lua_State *L) {
  bool is_failing = !lua_isnoneornil(L, 2);
  gmprt_status status = check(L)->is_standard ? GMPRT_OK : gmprt_lua_file_close(L, 1);
  if (status == GMPRT_OK || is_failing)
    return 0;
  gmprt_lua_io_fail(L, gmprt_lua_heap_of(L), status, NULL);
  return luaL_error(L, "cannot close the file: %s", gmprt_strerror(status));
}

static int file_setvbuf(lua_State *L) {
  static const char *const names[] = {"no", "line", "full", NULL};
  static const int modes[] = {_IONBF, _IOLBF, _IOFBF};
  gmprt_lua_file *file = check(L);
  gmprt_store_relaxed(&file->buffering, modes[luaL_checkoption(L, 2, NULL, names)]);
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
  lua_pushinteger(L, gmprt_fd_number(file->fd));
  return 1;
}

static const luaL_Reg methods[] = {
    {"read", gmprt_lua_file_read},
    {"read_into", gmprt_lua_file_read_into},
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

/* request.c: making requests, and waiting for blocking calls. See fs.h. */
#include "fs/fs.h"

static gmprt_status run(gmprt_blocking_call *call) {
  gmprt_lua_request *request = (gmprt_lua_request *)call;
  return request->call(request);
}

static void clean(gmprt_blocking_call *call) {
  gmprt_lua_request *request = (gmprt_lua_request *)call;
  gmprt_file_release(&request->file);
  free(request->data.bytes);
}

static const gmprt_blocking_call_type request_type = {GMPRT_BLOCKING_CALL_BASE("system call"), run,
                                                      clean};

gmprt_lua_request *gmprt_lua_request_new(gmprt_lua_heap *heap, gmprt_lua_request_call call,
                                         const char *path, const char *other) {
  size_t path_size = strlen(path) + 1;
  size_t other_size = strlen(other) + 1;
  gmprt_lua_request *request = gmprt_blocking_call_new(heap->base.rt, &request_type,
                                                       sizeof *request + path_size + other_size);
  if (request) {
    request->call = call;
    memcpy(request->path, path, path_size);
    request->other = memcpy(request->path + path_size, other, other_size);
  }
  return request;
}

gmprt_lua_request *gmprt_lua_request_push(lua_State *L, gmprt_lua_heap *heap,
                                          gmprt_lua_request_call call, const char *path,
                                          const char *other) {
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_blocking_call_class);
  gmprt_lua_handle_set(handle, gmprt_lua_request_new(heap, call, path, other));
  if (!handle->object) {
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    __builtin_unreachable();
  }
  return (gmprt_lua_request *)handle->object;
}

void gmprt_lua_request_push_list(lua_State *L, gmprt_lua_request *request) {
  gmprt_buffer *data = &request->data;
  lua_newtable(L);
  for (lua_Integer count = 1; data->start < data->end; count++) {
    const char *text = data->bytes + data->start;
    data->start += strlen(text) + 1;
    if (!text[0])
      return;
    lua_pushstring(L, text);
    lua_rawseti(L, -2, count);
  }
}

gmprt_status gmprt_lua_may_wait(gmprt_lua_heap *heap) {
  if (gmprt_is_forked(heap->base.rt))
    return GMPRT_FORKED;
  if (gmprt_is_canceled(heap->base.rt, heap->base.current))
    return GMPRT_CANCELED;
  gmprt_status status = gmprt_heap_may_park(&heap->base);
  return status == GMPRT_PENDING ? GMPRT_OK : status;
}

gmprt_status gmprt_lua_blocking_call_wait(lua_State *L, gmprt_lua_heap *heap,
                                          gmprt_blocking_call *call, gmprt_lua_effect effect) {
  gmprt_g *g = heap->base.current;
  gmprt_cancel_state before = gmprt_lua_shield_if(g, effect == GMPRT_LUA_MODIFIES);
  gmprt_status status =
      gmprt_lua_await_here(L, heap, gmprt_blocking_call_wait_begin(g, call, GMPRT_NEVER));
  gmprt_unshield(g, before);
  return status;
}

gmprt_status gmprt_lua_blocking_call_run(lua_State *L, gmprt_lua_heap *heap,
                                         gmprt_blocking_call *call, gmprt_lua_effect effect) {
  gmprt_status status = gmprt_lua_may_wait(heap);
  if (status != GMPRT_OK)
    return status;
  gmprt_blocking_call_start(call);
  return gmprt_blocking_call_result(call, gmprt_lua_blocking_call_wait(L, heap, call, effect));
}

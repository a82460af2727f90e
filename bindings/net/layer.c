/* layer.c: the module gmp.net.layer, through which another library puts a layer on a connection.
 *
 * That library passes a box: a userdata with the metatable "gmp.layer", which holds a pointer to a
 * gmprt_layer and destroys it when collected. Taking the layer sets the pointer to NULL.
 */
#include "net/bindings.h"

static gmprt_layer **check_box(lua_State *L, int index) {
  gmprt_layer **box = luaL_checkudata(L, index, "gmp.layer");
  luaL_argcheck(L, *box, index, "layer is in use");
  if (*box && (*box)->ops->version != GMPRT_LAYER_VERSION)
    luaL_error(L, "gmp-tls was built for another version of gmp: install both from one source");
  return box;
}

/* prepare(box) runs the layer's `prepare` without stalling the heap. */
typedef struct preparation {
  gmprt_blocking_call blocking_call;
  gmprt_layer *layer;
} preparation;

static gmprt_status prepare(gmprt_blocking_call *call) {
  gmprt_layer *layer = ((preparation *)call)->layer;
  return layer->ops->prepare(layer);
}

static void drop_layer(gmprt_blocking_call *call) {
  gmprt_layer_release(((preparation *)call)->layer);
}

static const gmprt_blocking_call_type preparation_type = {
    GMPRT_BLOCKING_CALL_BASE("loading certificates"), prepare, drop_layer};

static int prepared(lua_State *L, gmprt_lua_heap *heap, gmprt_status waited) {
  preparation *done = gmprt_lua_object_at(L, 2);
  gmprt_status status = gmprt_blocking_call_result(&done->blocking_call, waited);
  if (status == GMPRT_PROTOCOL) {
    luaL_pushfail(L);
    lua_pushstring(L, done->layer->ops->property(done->layer, "error"));
  } else if (status == GMPRT_OK) {
    *(gmprt_layer **)lua_touserdata(L, 1) = done->layer;
    done->layer = NULL;
  }
  gmprt_lua_release_at(L, 2);
  return status == GMPRT_PROTOCOL ? 2 : gmprt_lua_io_result(L, heap, status);
}

static int layer_prepare(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_layer **box = check_box(L, 1);
  lua_settop(L, 1);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_blocking_call_class);
  preparation *self = gmprt_blocking_call_new(heap->base.rt, &preparation_type, sizeof *self);
  if (!self)
    return gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  gmprt_lua_handle_set(handle, &self->blocking_call.object);
  self->layer = *box;
  *box = NULL;
  gmprt_blocking_call_start(&self->blocking_call);
  return gmprt_lua_blocking_call_await(L, heap, 2, GMPRT_NEVER, prepared);
}

/* attach(conn, box[, timeout]) shakes hands. A connection on which that failed is closed. */
static int shaking_hands(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_conn *conn = gmprt_lua_object_at(L, 1);
  gmprt_handshake handshake = {.io = gmprt_handshake_io(conn), .layer = lua_touserdata(L, 2)};
  gmprt_status status = gmprt_lua_io_run(L, heap, &handshake.io, woken, shaking_hands);
  gmprt_io_end(&handshake.io);
  if (status == GMPRT_INVALID)
    return luaL_argerror(L, 1, "the connection uses TLS already");
  if (status != GMPRT_OK) {
    gmprt_descriptor_close(&heap->base, &conn->descriptor);
    return gmprt_lua_conn_result(L, heap, status);
  }
  lua_settop(L, 1);
  return 1;
}

static int layer_attach(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &gmprt_lua_conn_class);
  check_box(L, 2);
  return gmprt_lua_io_start(L, handle->heap, gmprt_lua_io_deadline(L, 3, handle, GMPRT_READ),
                            shaking_hands);
}

/* property(conn, name) gives text, or nil. */
static int layer_property(lua_State *L) {
  gmprt_layer *layer =
      gmprt_conn_layer((gmprt_conn *)gmprt_lua_check(L, 1, &gmprt_lua_conn_class)->object);
  const char *name = luaL_checkstring(L, 2);
  lua_pushstring(L, layer ? layer->ops->property(layer, name) : NULL);
  return 1;
}

static int layer_is_conn(lua_State *L) {
  lua_pushboolean(L, gmprt_lua_handle_is(gmprt_lua_handle_test(L, 1), &gmprt_lua_conn_class));
  return 1;
}

/* stamp(path) gives text that changes whenever the file does. */
static int layer_stamp(lua_State *L) {
  gmprt_path_info file = {0};
  gmprt_path_stat(luaL_checkstring(L, 1), true, &file);
  lua_pushfstring(L, "%I %I %I", (lua_Integer)file.inode, (lua_Integer)file.size,
                  (lua_Integer)(file.changed * 1e6));
  return 1;
}

int gmprt_lua_open_net_layer(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"prepare", layer_prepare}, {"attach", layer_attach}, {"property", layer_property},
      {"is_conn", layer_is_conn}, {"stamp", layer_stamp},   {NULL, NULL},
  };
  luaL_newlib(L, functions);
  return 1;
}

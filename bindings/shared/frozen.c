/* frozen.c: gmp.freeze, and the life of the object that owns an image.
 *
 * Invariants:
 *   - A handle owns the image from the start, so nothing leaks wherever Lua raises.
 *   - Sharing the objects inside is the last step that can fail, so a refusal shares nothing.
 */
#include "platform/thread.h"
#include "shared/frozen_image.h"
#include "transfer/transfer.h"

static size_t size_of(const gmprt_frozen_image *image) {
  return sizeof *image + image->bytes.room + image->objects.room * sizeof *image->objects.items;
}

static void destroy(gmprt_object *object) {
  gmprt_frozen_image *image = (gmprt_frozen_image *)object;
  gmprt_account_refund(image->account, size_of(image));
  for (size_t i = 0; i < image->objects.count; i++)
    gmprt_release_suspect(image->objects.items[i].object);
  free(image->objects.items);
  free(image->bytes.items);
  free(image);
}

static void traverse(gmprt_object *object, gmprt_traversal *traversal) {
  const gmprt_frozen_image *image = (gmprt_frozen_image *)object;
  for (size_t i = 0; i < image->objects.count; i++)
    traversal->object(traversal, image->objects.items[i].object);
}

/* An image that holds no object is in no cycle, and the search for those need not know of it. */
static const gmprt_object_type data_type = {"frozen table", destroy, NULL, NULL};
static const gmprt_object_type holder_type = {"frozen table", destroy, NULL, traverse};

enum { SOURCE = 1, HANDLE, OBJECTS };

/* Encoding shares all the objects that a value leads to, or raises having shared none. */
static int share(lua_State *L) {
  gmprt_box *message = gmprt_lua_encode(L, gmprt_lua_heap_of(L), 1, 1, "t");
  message->destroy(message);
  return 0;
}

static int try_share(lua_State *L, int index) {
  lua_pushcfunction(L, share);
  lua_pushvalue(L, index);
  return lua_pcall(L, 1, 0, 0);
}

/* If a value in a channel is refused, the path to it begins in the list of objects. Encoding the
 * source costs more, but meets the same value by a path that the caller knows. */
static void share_objects(lua_State *L, gmprt_lua_heap *heap) {
  if (heap->base.is_forked)
    gmprt_lua_raise(L, heap, GMPRT_FORKED);
  int status = try_share(L, OBJECTS);
  if (status == LUA_ERRRUN && try_share(L, SOURCE) == LUA_OK)
    status = try_share(L, OBJECTS);
  if (status != LUA_OK)
    lua_error(L);
}

static int fill_image(lua_State *L) {
  const gmprt_lua_handle *handle = lua_touserdata(L, HANDLE);
  gmprt_lua_heap *heap = handle->heap;
  gmprt_frozen_image *image = (gmprt_frozen_image *)handle->object;
  gmprt_status status = gmprt_entropy(&image->seed, sizeof image->seed);
  if (status != GMPRT_OK)
    return gmprt_lua_raise(L, heap, status);
  gmprt_frozen_write(L, heap, image, SOURCE);
  gmprt_lua_charge(L, heap, heap->account, size_of(image));
  image->account = heap->account;
  if (image->objects.count > 0) {
    share_objects(L, heap);
    image->object.type = &holder_type;
  }
  return 0;
}

int gmprt_lua_freeze(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_frozen frozen;
  if (!gmprt_frozen_test(L, SOURCE, &frozen))
    luaL_checktype(L, SOURCE, LUA_TTABLE);
  lua_settop(L, SOURCE);
  if (!lua_istable(L, SOURCE))
    return 1;
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_frozen_class);
  gmprt_frozen_image *image = calloc(1, sizeof *image);
  if (!image)
    return gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  gmprt_object_init(&image->object, &data_type, heap->base.rt);
  gmprt_lua_handle_set(handle, image);
  lua_pushcfunction(L, fill_image);
  lua_pushvalue(L, SOURCE);
  lua_pushvalue(L, HANDLE);
  if (lua_pcall(L, 2, 0, 0) == LUA_OK)
    return 1;
  /* The collector knows nothing of these bytes, and so would be in no hurry to free them. */
  gmprt_lua_handle_set(handle, NULL);
  gmprt_release(image);
  return lua_error(L);
}

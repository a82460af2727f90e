/* chan.c: channels that a host takes from Lua or gives to it, and those of a type of its own.
 *
 * Invariant: every channel that a host sees is shared, and its handle published.
 */
#include "embed/embed.h"
#include "shared/topic.h"
#include "transfer/transfer.h"

typedef struct typed_chan {
  gmprt_chan chan;
  const gmprt_lua_chan_type *type;
  max_align_t data[];
} typed_chan;

static void destroy_typed(gmprt_object *object) {
  typed_chan *typed = (typed_chan *)object;
  if (typed->type->clean)
    typed->type->clean(typed->data);
  gmprt_chan_destroy(object);
}

static const gmprt_object_type typed_object = {"channel", destroy_typed, gmprt_chan_shut,
                                               gmprt_chan_traverse};

static const gmprt_lua_chan_type *type_of(const gmprt_chan *ch) {
  return ch->object.type == &typed_object ? ((const typed_chan *)ch)->type : NULL;
}

/* Sequentially consistent: heaps on several threads may use a type for the first time at once. */
static const gmprt_lua_class *class_of(const gmprt_lua_chan_type *type) {
  return type ? __atomic_load_n(&type->internal, __ATOMIC_SEQ_CST) : &gmprt_lua_chan_class;
}

/* The class lasts as long as its type, which is for good. Returns false when out of memory. */
static bool make_class(gmprt_lua_chan_type *type) {
  gmprt_lua_class *class = malloc(sizeof *class);
  if (!class)
    return false;
  *class = (gmprt_lua_class){
      .name = type->name, .methods = type->methods, .parent = &gmprt_lua_chan_class};
  void *none = NULL;
  if (!__atomic_compare_exchange_n(&type->internal, &none, class, false, __ATOMIC_SEQ_CST,
                                   __ATOMIC_SEQ_CST))
    free(class);
  return true;
}

gmprt_chan *gmprt_lua_new_chan(lua_State *L, size_t capacity, gmprt_lua_chan_type *type) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_runtime *rt = heap->base.rt;
  if (!class_of(type) && !make_class(type))
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, class_of(type));
  void *ch = type ? calloc(1, sizeof(typed_chan) + type->size) : gmprt_chan_new_local(rt, capacity);
  if (ch && type) {
    gmprt_chan_init(ch, &typed_object, rt, capacity);
    ((typed_chan *)ch)->type = type;
  }
  gmprt_lua_handle_fill(L, handle, ch);
  gmprt_object_share(handle->object);
  gmprt_lua_handle_publish(L, -1);
  return ch;
}

gmprt_chan *gmprt_lua_check_chan(lua_State *L, int index, const gmprt_lua_chan_type *type) {
  gmprt_lua_handle *handle = gmprt_lua_handle_test(L, index);
  if (!gmprt_lua_handle_is(handle, &gmprt_lua_chan_class) ||
      (type && type_of((gmprt_chan *)handle->object) != type)) {
    luaL_typeerror(L, index, type ? type->name : gmprt_lua_chan_class.name);
    return NULL;
  }
  if (!handle->object->shared) { /* Encoding it shares it, along with all that it holds. */
    gmprt_box *message = gmprt_lua_encode(L, handle->heap, index, 1, "channel");
    message->destroy(message);
  }
  if (gmprt_is_subscription((gmprt_chan *)handle->object)) /* It was shared from the start. */
    gmprt_lua_handle_publish(L, index);
  return (gmprt_chan *)handle->object;
}

void gmprt_lua_push_chan(lua_State *L, gmprt_chan *ch) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if (ch->object.rt != heap->base.rt)
    luaL_error(L, "the channel belongs to another runtime");
  const gmprt_lua_class *class =
      gmprt_is_subscription(ch) ? &gmprt_lua_subscription_class : class_of(type_of(ch));
  gmprt_lua_handle_push(L, heap, class, &ch->object);
}

void *gmprt_lua_chan_data(gmprt_chan *ch) { return type_of(ch) ? ((typed_chan *)ch)->data : NULL; }

gmprt_chan *gmprt_lua_hold_chan(gmprt_chan *ch) {
  gmprt_retain(ch);
  gmprt_hold(ch->object.rt);
  return ch;
}

void gmprt_lua_drop_chan(gmprt_chan *ch) {
  gmprt_unhold(ch->object.rt);
  gmprt_release(ch);
}

/* topic.c: topics that a host takes from Lua or gives to it. */
#include "chan/topic.h"
#include "embed/embed.h"
#include "shared/topic.h"

gmprt_topic *gmprt_lua_check_topic(lua_State *L, int index) {
  gmprt_object *topic = gmprt_lua_check(L, index, &gmprt_lua_topic_class)->object;
  gmprt_lua_handle_publish(L, index);
  return (gmprt_topic *)topic;
}

void gmprt_lua_push_topic(lua_State *L, gmprt_topic *topic) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if (topic->object.rt != heap->base.rt)
    luaL_error(L, "the topic belongs to another runtime");
  gmprt_lua_handle_push(L, heap, &gmprt_lua_topic_class, &topic->object);
}

gmprt_topic *gmprt_lua_hold_topic(gmprt_topic *topic) {
  gmprt_retain(topic);
  gmprt_hold(topic->object.rt);
  return topic;
}

void gmprt_lua_drop_topic(gmprt_topic *topic) {
  gmprt_unhold(topic->object.rt);
  gmprt_release(topic);
}

/* topic.h: topics and their subscriptions, as Lua sees them. */
#ifndef GMPRT_LUA_TOPIC_H
#define GMPRT_LUA_TOPIC_H

#include "core/core.h"

extern const gmprt_lua_class gmprt_lua_topic_class, gmprt_lua_subscription_class;

int gmprt_lua_topic(lua_State *L);

/* These are for the main heap, which looks for dropped subscriptions on behalf of publishers that
 * have waited long. The second returns true if it has begun a look that may end the deadlock. */
void gmprt_lua_topics_notified(gmprt_lua_heap *heap);
bool gmprt_lua_topics_put_off_deadlock(gmprt_lua_heap *heap);

#endif

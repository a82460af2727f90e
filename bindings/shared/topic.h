/* topic.h: topics and their subscriptions, as Lua sees them. */
#ifndef GMPRT_LUA_TOPIC_H
#define GMPRT_LUA_TOPIC_H

#include "core/core.h"

extern const gmprt_lua_class gmprt_lua_topic_class, gmprt_lua_subscription_class;

int gmprt_lua_topic(lua_State *L);

#endif

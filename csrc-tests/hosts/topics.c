/* topics.c: a host's threads publish to scripts, subscribe to them, and share boxes of their own.
 */
#include <gmprt_lua.h>
#include <string.h>

#include "host.h"

enum { MESSAGES = 100 };

static int destroyed;

static void count_destruction(gmprt_box *box) {
  (void)box;
  destroyed++;
}

static void shares_a_box(gmprt_runtime *rt) {
  gmprt_box box = {count_destruction};
  gmprt_value value = {.as.box = &box, .kind = GMPRT_BOX}, received;
  gmprt_topic *topic = gmprt_topic_new(rt);
  gmprt_chan *blocking = gmprt_topic_subscribe(topic, 1, GMPRT_FULL_BLOCK);
  gmprt_chan *dropping = gmprt_topic_subscribe(topic, 1, GMPRT_FULL_DROP);
  expect(!gmprt_topic_subscribe(topic, 0, GMPRT_FULL_BLOCK));
  expect(gmprt_topic_publish(topic, gmprt_integer(1), GMPRT_NOWAIT) == GMPRT_OK);
  expect(gmprt_topic_publish(topic, value, GMPRT_NOWAIT) == GMPRT_TIMEOUT && destroyed == 0);
  expect(gmprt_chan_recv(blocking, &received, GMPRT_NOWAIT) == GMPRT_OK);
  expect(gmprt_topic_publish(topic, value, GMPRT_NOWAIT) == GMPRT_OK);
  expect(gmprt_chan_missed(dropping) == 1 && gmprt_chan_missed(blocking) == 0);
  expect(gmprt_chan_send(dropping, value, GMPRT_NOWAIT) == GMPRT_INVALID);
  expect(gmprt_chan_recv(blocking, &received, GMPRT_NOWAIT) == GMPRT_OK);
  expect(received.kind == GMPRT_PUBLISHED && gmprt_published_content(received).as.box == &box);
  expect(gmprt_topic_close(topic) == GMPRT_OK && gmprt_chan_close(dropping) == GMPRT_CLOSED);
  gmprt_release(topic);
  gmprt_release(blocking);
  gmprt_release(dropping);
  expect(destroyed == 0);
  received.as.box->destroy(received.as.box);
  expect(destroyed == 1);
}

/* The last publish finds no room, and ends when the state closes. */
static void *publish(void *topic) {
  gmprt_status status;
  gmprt_value value;
  do
    expect(gmprt_lua_make_string("news", 4, &value) == GMPRT_OK);
  while ((status = gmprt_topic_publish(topic, value, GMPRT_NEVER)) == GMPRT_OK);
  expect(status == GMPRT_CLOSED);
  gmprt_lua_discard(value);
  gmprt_lua_drop_topic(topic);
  return NULL;
}

static void reads_what_a_script_publishes(lua_State *L, gmprt_topic *topic) {
  gmprt_value record, field;
  gmprt_chan *subscription = gmprt_topic_subscribe(topic, 1, GMPRT_FULL_BLOCK);
  run(L, "local _ <close> = topic:subscribe(); topic:publish { n = 7 }");
  expect(gmprt_chan_recv(subscription, &record, GMPRT_NOWAIT) == GMPRT_OK);
  expect(gmprt_lua_get_field(record, "n", &field) == GMPRT_OK && field.as.integer == 7);
  gmprt_lua_push_value(L, record);
  lua_setglobal(L, "record");
  gmprt_lua_push_chan(L, subscription);
  lua_setglobal(L, "subscription");
  gmprt_release(subscription);
  run(L, "assert(record.n == 7 and subscription:missed() == 0); subscription:close()");
}

int main(void) {
  lua_State *L = with_gmp(luaL_newstate());
  gmprt_lua_open(L);
  shares_a_box(gmprt_lua_runtime(L));

  run(L, "topic = gmp.topic()");
  lua_getglobal(L, "topic");
  gmprt_topic *topic = gmprt_lua_hold_topic(gmprt_lua_check_topic(L, -1));
  gmprt_lua_push_topic(L, topic);
  expect(lua_rawequal(L, -1, -2));
  reads_what_a_script_publishes(L, topic);

  gmprt_chan *unread = gmprt_topic_subscribe(topic, MESSAGES, GMPRT_FULL_BLOCK);
  run(L, "news = topic:subscribe { capacity = 2 }");
  pthread_t publisher = start_thread(publish, topic);
  run(L, "for _ = 1, 100 do assert(news:recv() == 'news') end");
  lua_close(L);
  pthread_join(publisher, NULL);
  gmprt_release(unread);
  return 0;
}

/* source.c: what subscriptions and fetchers have in common: a channel, which closes when the user
 * or the connection stops them.
 *
 * Invariant: a running source and its channel keep each other alive. Stopping ends that.
 */
#include "client.h"

void *gmprt_nats_push_source(lua_State *L, gmprt_nats_connection *connection,
                             gmprt_lua_chan_type *type, size_t capacity, size_t size,
                             void (*stop)(void *source), void (*destroy)(void *source)) {
  gmprt_chan *chan = gmprt_lua_new_chan(L, capacity, type);
  gmprt_nats_source *source = gmprt_nats_new(NULL, size, connection, destroy);
  if (!source)
    gmprt_nats_raise_no_memory(L);
  source->connection = connection;
  source->chan = chan;
  source->stop = stop;
  return *(void **)gmprt_lua_chan_data(chan) = source;
}

void *gmprt_nats_check_source(lua_State *L, const gmprt_lua_chan_type *type) {
  return *(void **)gmprt_lua_chan_data(gmprt_lua_check_chan(L, 1, type));
}

void gmprt_nats_clean_source(void *data) { gmprt_nats_release(*(void **)data); }

static void push_chan(lua_State *L, void *chan) { gmprt_lua_push_chan(L, chan); }
static void release_chan(void *chan) { gmprt_release(chan); }

gmprt_status gmprt_nats_make_chan_value(gmprt_chan *chan, gmprt_value *out) {
  static const gmprt_lua_type type = {"channel", NULL, NULL, push_chan, release_chan};
  return gmprt_lua_make_object(&type, chan, out);
}

bool gmprt_nats_start_source(gmprt_nats_source *source) {
  gmprt_nats_connection *connection = source->connection;
  gmprt_thread_lock(&connection->lock);
  bool starts = !connection->is_closing;
  if (starts) {
    source->is_running = true;
    gmprt_lua_hold_chan(source->chan);
    gmprt_nats_retain(source);
    gmprt_list_insert_after(&connection->sources, &source->link);
  }
  gmprt_thread_unlock(&connection->lock);
  if (!starts)
    gmprt_chan_close(source->chan);
  return starts;
}

static gmprt_nats_source *source_of(gmprt_link *link) {
  return gmprt_container_of(link, gmprt_nats_source, link);
}

/* Stops `source`, or any one if that is NULL. Returns whether there was one to stop. */
static bool stop_one(gmprt_nats_connection *connection, gmprt_nats_source *source) {
  gmprt_thread_lock(&connection->lock);
  if (!source && !gmprt_list_is_empty(&connection->sources))
    source = source_of(connection->sources.next);
  bool stops = source && source->is_running;
  if (stops) {
    source->is_running = false;
    gmprt_list_remove(&source->link);
  }
  gmprt_thread_unlock(&connection->lock);
  if (!stops)
    return false;
  gmprt_chan_close(source->chan);
  source->stop(source);
  gmprt_lua_drop_chan(source->chan);
  gmprt_nats_release(source);
  return true;
}

void gmprt_nats_stop_source(gmprt_nats_source *source) { stop_one(source->connection, source); }

/* It counts as a fetcher meanwhile, as stopping a source may give deliveries back. */
void gmprt_nats_close(gmprt_nats_connection *connection) {
  gmprt_thread_lock(&connection->lock);
  connection->is_closing = true;
  connection->fetchers++;
  gmprt_thread_unlock(&connection->lock);
  while (stop_one(connection, NULL))
    continue;
  gmprt_nats_count_fetchers(connection, -1);
}

/* Returns a reference to a subscription that is still on the old client, or NULL. The new one was
 * made before that was freed, so their addresses differ. */
gmprt_nats_source *gmprt_nats_next_to_resubscribe(gmprt_nats_connection *connection) {
  gmprt_thread_lock(&connection->lock);
  gmprt_nats_source *source = NULL;
  gmprt_list_each(link, &connection->sources) {
    if (source_of(link)->client && source_of(link)->client != connection->library.client) {
      source = gmprt_nats_retain(source_of(link));
      break;
    }
  }
  gmprt_thread_unlock(&connection->lock);
  return source;
}

int gmprt_nats_count_sources(gmprt_nats_connection *connection) {
  gmprt_thread_lock(&connection->lock);
  int count = connection->fetchers;
  gmprt_list_each(link, &connection->sources) { count += source_of(link)->client != NULL; }
  gmprt_thread_unlock(&connection->lock);
  return count;
}

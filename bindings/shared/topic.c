/* topic.c: gmp.topic and its methods. runtime/chan/topic.h has the design.
 *
 * A subscription that a script has dropped is closed only when its heap collects, and a heap may
 * never do so while the publisher is blocked. So a publish that has waited for a while asks every
 * heap to. A subscriber that is merely slow looks the same, so each collection that finds none
 * makes the topic wait longer before the next.
 *
 * A timer hides a deadlock and holds up a test's clock. So after a few looks a publisher "rests":
 * it waits with none. The main heap then looks for all that rest, on a reminder, and once more
 * before it reports a deadlock.
 */
#include "shared/topic.h"
#include "chan/bindings.h"
#include "chan/topic.h"
#include "sync/bindings.h"
#include "transfer/transfer.h"

enum { USUAL_CAPACITY = 64, MOST_CAPACITY = 1 << 30 };

/* The waits are 10, 40, 160 and 640 ms. After those a publisher rests, until the topic starts
 * again a minute later. The main heap's waits double from 1 to 32 s, and start again likewise. */
enum { MOST_COLLECTIONS = 4 };
#define FIRST_PATIENCE (10 * GMPRT_MILLISECOND)
#define REST_AFTER_COLLECTIONS (60 * GMPRT_SECOND)
#define FIRST_MAIN_PATIENCE GMPRT_SECOND
#define MOST_MAIN_PATIENCE (32 * GMPRT_SECOND)

static gmprt_lua_handle *check(lua_State *L) {
  return gmprt_lua_check(L, 1, &gmprt_lua_topic_class);
}

static gmprt_topic *topic_of(const gmprt_lua_handle *handle) {
  return (gmprt_topic *)handle->object;
}

/* Looking for dropped subscriptions */

static gmprt_time patience_of(gmprt_topic *topic, gmprt_time now) {
  if (now - gmprt_load_relaxed(&topic->collected_at) > REST_AFTER_COLLECTIONS)
    gmprt_store_relaxed(&topic->collections, 0);
  int collections = gmprt_load_relaxed(&topic->collections);
  return collections < MOST_COLLECTIONS ? FIRST_PATIENCE << (2 * collections) : GMPRT_NEVER;
}

/* When a blocked publish should look, on the real clock. Looking costs a publisher its place in
 * line, and real time must not change a world's history, so a member of one rests at once. */
static gmprt_time next_look(const gmprt_g *g, gmprt_topic *topic) {
  gmprt_time now = gmprt_clock();
  return g->in_world ? GMPRT_NEVER : gmprt_time_add(now, patience_of(topic, now));
}

/* Of several publishers that have waited together, the first does it for all. */
static void look_for_dropped(gmprt_lua_heap *heap, gmprt_topic *topic) {
  gmprt_time now = gmprt_clock();
  if (now - gmprt_load_relaxed(&topic->collected_at) < patience_of(topic, now))
    return;
  gmprt_store_relaxed(&topic->collected_at, now);
  gmprt_counter_add(&topic->collections, 1);
  gmprt_lua_collect_everywhere(heap->lua_rt);
}

/* Sequentially consistent, with gmprt_lua_topics_notified: we see that the main heap has stopped
 * watching, or it sees the count. */
static void begin_rest(gmprt_lua_rt *lua_rt) {
  atomic_fetch_add(&lua_rt->resting.count, 1);
  if (!atomic_load(&lua_rt->resting.are_watched) &&
      !atomic_exchange(&lua_rt->resting.are_watched, true))
    gmprt_heap_notify(&lua_rt->main->base);
}

static void end_rest(gmprt_lua_rt *lua_rt) {
  atomic_fetch_sub(&lua_rt->resting.count, 1);
  atomic_store(&lua_rt->resting.had_last_look, false);
}

void gmprt_lua_topics_notified(gmprt_lua_heap *heap) {
  gmprt_lua_rt *lua_rt = heap->lua_rt;
  if (!atomic_load(&lua_rt->resting.are_watched) || gmprt_is_forked(lua_rt->rt))
    return;
  gmprt_time now = gmprt_clock();
  if (now < lua_rt->resting.look_at)
    return;
  if (lua_rt->resting.look_at != 0) {
    lua_rt->resting.look_at = 0;
    atomic_store(&lua_rt->resting.are_watched, false);
    if (atomic_load(&lua_rt->resting.count) == 0)
      return;
    atomic_store(&lua_rt->resting.are_watched, true);
    lua_rt->resting.looked_at = now;
    lua_rt->resting.patience = gmprt_earlier(2 * lua_rt->resting.patience, MOST_MAIN_PATIENCE);
    gmprt_lua_collect_everywhere(lua_rt);
  } else if (lua_rt->resting.looked_at == 0 ||
             now - lua_rt->resting.looked_at > REST_AFTER_COLLECTIONS) {
    lua_rt->resting.patience = FIRST_MAIN_PATIENCE;
  }
  lua_rt->resting.look_at = now + lua_rt->resting.patience;
  gmprt_heap_remind(&heap->base, lua_rt->resting.look_at);
}

bool gmprt_lua_topics_put_off_deadlock(gmprt_lua_heap *heap) {
  gmprt_lua_rt *lua_rt = heap->lua_rt;
  bool should_look = atomic_load(&lua_rt->resting.count) > 0 &&
                     !atomic_load(&lua_rt->resting.had_last_look) && !gmprt_is_forked(lua_rt->rt);
  atomic_store(&lua_rt->resting.had_last_look, should_look);
  if (should_look)
    gmprt_lua_collect_everywhere(lua_rt);
  return should_look;
}

/* Publishing */

static gmprt_value make_value(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_value value;
  if (gmprt_vm_to_scalar(L, 2, &value))
    return value;
  luaL_argcheck(L, !lua_isnoneornil(L, 2), 2, "cannot publish nil");
  value = (gmprt_value){.as.box = gmprt_lua_encode(L, heap, 2, 1, "msg"), .kind = GMPRT_BOX};
  if (!gmprt_publication_wrap(heap->base.rt, &value)) {
    gmprt_value_drop(value);
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  }
  return value;
}

/* Encoding shares the objects in a value, which is not to happen if nobody will receive it. */
static bool goes_nowhere(lua_State *L, gmprt_topic *topic) {
  return gmprt_vm_type(L, 2) > LUA_TSTRING && gmprt_topic_is_unheard(topic);
}

/* Leaves the value in the goroutine's waiter if it fails, as a wait would. */
static gmprt_status begin(gmprt_g *g, gmprt_topic *topic, gmprt_value value, gmprt_time deadline) {
  gmprt_status status = gmprt_topic_publish_begin(g, topic, value, deadline);
  if (status < GMPRT_OK)
    g->waiter.value = value;
  return status;
}

/* Returns whether it was published, or raises. */
static bool conclude(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (status == GMPRT_OK)
    return true;
  gmprt_value_drop(heap->base.current->waiter.value);
  if (status == GMPRT_CLOSED)
    luaL_error(L, "publish on closed topic");
  if (status != GMPRT_TIMEOUT)
    gmprt_lua_raise(L, heap, status);
  return false;
}

static int rested(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  end_rest(heap->lua_rt);
  conclude(L, heap, status);
  return 0;
}

static int published(lua_State *L, gmprt_lua_heap *heap, gmprt_status status);

/* Goes on from an attempt that has timed out. */
static int wait_to_publish(lua_State *L, gmprt_lua_heap *heap, gmprt_value value) {
  gmprt_topic *topic = topic_of(lua_touserdata(L, 1));
  gmprt_g *g = heap->base.current;
  for (;;) {
    gmprt_time deadline = next_look(g, topic);
    gmprt_status status = begin(g, topic, value, deadline);
    if (status == GMPRT_PENDING && deadline == GMPRT_NEVER) {
      begin_rest(heap->lua_rt);
      return gmprt_lua_await(L, heap, status, rested);
    }
    if (status == GMPRT_PENDING) {
      gmprt_lua_park(L, heap, published);
      status = gmprt_wait_end(g);
    }
    if (status != GMPRT_TIMEOUT) {
      conclude(L, heap, status);
      return 0;
    }
    look_for_dropped(heap, topic);
  }
}

static int published(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (status != GMPRT_TIMEOUT) {
    conclude(L, heap, status);
    return 0;
  }
  gmprt_value value = heap->base.current->waiter.value;
  look_for_dropped(heap, topic_of(lua_touserdata(L, 1)));
  return wait_to_publish(L, heap, value);
}

/* The first attempt does not wait, so that most publishes need not read the clock. */
static int topic_publish(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  gmprt_lua_heap *heap = handle->heap;
  gmprt_g *g = gmprt_lua_blocker(L, heap);
  if (goes_nowhere(L, topic_of(handle)))
    return 0;
  gmprt_value value = make_value(L, heap);
  gmprt_status status = begin(g, topic_of(handle), value, GMPRT_NOWAIT);
  return status == GMPRT_TIMEOUT ? wait_to_publish(L, heap, value) : published(L, heap, status);
}

static int tried(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  bool was_published = conclude(L, heap, status);
  if (!was_published)
    look_for_dropped(heap, topic_of(lua_touserdata(L, 1)));
  lua_pushboolean(L, was_published);
  return 1;
}

/* As with trysend, a call that can never block is not a point of cancellation. */
static int topic_trypublish(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  gmprt_lua_heap *heap = handle->heap;
  gmprt_time deadline = gmprt_lua_deadline(heap, luaL_opt(L, gmprt_lua_check_duration, 3, 0));
  gmprt_g *g = deadline == GMPRT_NOWAIT ? heap->base.current : gmprt_lua_blocker(L, heap);
  if (goes_nowhere(L, topic_of(handle)))
    return tried(L, heap, GMPRT_OK);
  gmprt_value value = make_value(L, heap);
  return gmprt_lua_await(L, heap, begin(g, topic_of(handle), value, deadline), tried);
}

/* Subscriptions */

static gmprt_on_full on_full_option(lua_State *L) {
  static const char *const names[] = {
      [GMPRT_FULL_BLOCK] = "block", [GMPRT_FULL_DROP] = "drop", [GMPRT_FULL_CLOSE] = "close", NULL};
  if (!lua_istable(L, 2) || lua_getfield(L, 2, "on_full") == LUA_TNIL)
    return GMPRT_FULL_BLOCK;
  luaL_argcheck(L, gmprt_lua_is_among(L, -1, names), 2,
                "option 'on_full' must be \"block\", \"drop\" or \"close\"");
  return (gmprt_on_full)luaL_checkoption(L, -1, NULL, names);
}

static int topic_subscribe(lua_State *L) {
  static const char *const options[] = {"capacity", "on_full", NULL};
  gmprt_lua_handle *topic = check(L);
  gmprt_lua_heap *heap = topic->heap;
  gmprt_lua_check_options(L, 2, options);
  size_t capacity = (size_t)gmprt_lua_option_count(L, 2, "capacity", MOST_CAPACITY, USUAL_CAPACITY);
  gmprt_on_full on_full = on_full_option(L);
  gmprt_lua_pace(L, heap); /* For earlier ones: a ring grows where nothing can collect. */
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_subscription_class);
  return gmprt_lua_handle_fill(
      L, handle, gmprt_topic_subscribe_for(topic_of(topic), capacity, on_full, heap->account));
}

static int subscription_missed(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &gmprt_lua_subscription_class);
  lua_pushinteger(L, (lua_Integer)gmprt_chan_missed((gmprt_chan *)handle->object));
  return 1;
}

/* The topic may close it at any moment, so closing it again is no mistake. */
static int subscription_close(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &gmprt_lua_subscription_class);
  gmprt_chan_close_from(&handle->heap->base, (gmprt_chan *)handle->object);
  return 0;
}

static const luaL_Reg subscription_methods[] = {
    {"missed", subscription_missed}, {"close", subscription_close}, {NULL, NULL}};

const gmprt_lua_class gmprt_lua_subscription_class = {
    .name = "gmp.subscription", .methods = subscription_methods, .parent = &gmprt_lua_chan_class};

/* Topics */

static int topic_close(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  gmprt_topic_close_from(&handle->heap->base, topic_of(handle));
  return 0;
}

static int topic_len(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)gmprt_topic_count(topic_of(check(L))));
  return 1;
}

static const luaL_Reg methods[] = {
    {"publish", topic_publish},
    {"trypublish", topic_trypublish},
    {"subscribe", topic_subscribe},
    {"close", topic_close},
    {"__close", topic_close},
    {"__len", topic_len},
    {NULL, NULL},
};

const gmprt_lua_class gmprt_lua_topic_class = {
    .name = "gmp.topic", .methods = methods, .is_for_all_heaps = true};

int gmprt_lua_topic(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_topic_class);
  return gmprt_lua_handle_fill(L, handle, gmprt_topic_new(heap->base.rt));
}

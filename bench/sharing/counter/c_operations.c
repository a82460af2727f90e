/* c_operations.c: the operations of bench/sharing that need C goroutines. Each function takes the
 * number of goroutines that do the work, and the number of operations for each. */
#include "gmprt_lua.h"

#include "../../common/measure.h"

enum { BATCH = 100 };

typedef struct worker {
  gmprt_runtime *rt;
  lua_Integer count;
  gmprt_chan *channel; /* One for each pair. */
  bool sends;
  gmprt_waitgroup *finished;
} worker;

static void finish(void *group) { gmprt_waitgroup_add(group, -1); }

static void start_batches(void *argument) {
  const worker *self = argument;
  gmprt_waitgroup *group = gmprt_waitgroup_new(self->rt);
  check(group);
  for (lua_Integer batch = 0; batch < self->count / BATCH; batch++) {
    gmprt_waitgroup_add(group, BATCH);
    for (int i = 0; i < BATCH; i++)
      check(gmprt_go(self->rt, finish, group) == GMPRT_OK);
    check(gmprt_waitgroup_wait(group, GMPRT_NEVER) == GMPRT_OK);
  }
  gmprt_release(group);
  finish(self->finished);
}

static void exchange_with_deadline(void *argument) {
  const worker *self = argument;
  gmprt_value value = gmprt_integer(1);
  for (lua_Integer i = 0; i < self->count; i++) {
    gmprt_time deadline = gmprt_now(self->rt) + 3600 * GMPRT_SECOND;
    check((self->sends ? gmprt_chan_send(self->channel, value, deadline)
                       : gmprt_chan_recv(self->channel, &value, deadline)) == GMPRT_OK);
  }
  finish(self->finished);
}

static int run(lua_State *L, void (*work)(void *worker)) {
  gmprt_runtime *rt = gmprt_lua_runtime(L);
  lua_Integer worker_count = luaL_checkinteger(L, 1), count = luaL_checkinteger(L, 2);
  worker *workers = lua_newuserdatauv(L, (size_t)worker_count * sizeof *workers, 0);
  gmprt_waitgroup *finished = gmprt_waitgroup_new(rt);
  check(finished && gmprt_waitgroup_add(finished, worker_count) == GMPRT_OK);
  for (lua_Integer i = 0; i < worker_count; i++) {
    gmprt_chan *channel = i % 2 ? workers[i - 1].channel : gmprt_chan_new(rt, 0);
    workers[i] = (worker){rt, count, channel, i % 2, finished};
    check(channel && gmprt_go(rt, work, &workers[i]) == GMPRT_OK);
  }
  check(gmprt_waitgroup_wait(finished, GMPRT_NEVER) == GMPRT_OK);
  for (lua_Integer i = 0; i < worker_count; i += 2)
    gmprt_release(workers[i].channel);
  gmprt_release(finished);
  return 0;
}

static int start(lua_State *L) { return run(L, start_batches); }
static int exchange(lua_State *L) { return run(L, exchange_with_deadline); }

int luaopen_counter_operations(lua_State *L) {
  static const luaL_Reg functions[] = {{"start", start}, {"exchange", exchange}, {NULL, NULL}};
  gmprt_lua_open(L);
  luaL_newlib(L, functions);
  return 1;
}

/* c_goroutine.c: the scenario for the C library, in a runtime of its own. */
#include <lauxlib.h>

#include "faults.h"
#include "gmprt.h"

enum { SENDERS = 5, CASES = 40 /* More than a select keeps on its stack. */ };

typedef struct stage {
  gmprt_runtime *rt;
  gmprt_chan *numbers, *timer;
  gmprt_mutex *mutex;
  gmprt_waitgroup *finished;
  _Atomic gmprt_status failure;
} stage;

static bool succeeded(stage *s, gmprt_status status) {
  if (status != GMPRT_OK)
    s->failure = status;
  return status == GMPRT_OK;
}

static void send_one(void *argument) {
  stage *s = argument;
  if (succeeded(s, gmprt_mutex_lock(s->mutex, gmprt_now(s->rt) + 60 * GMPRT_SECOND))) {
    succeeded(s, gmprt_sleep_until(s->rt, gmprt_now(s->rt) + 1000));
    gmprt_mutex_unlock(s->mutex);
    succeeded(s, gmprt_chan_send(s->numbers, gmprt_integer(1), GMPRT_NEVER));
  }
  gmprt_waitgroup_add(s->finished, -1);
}

/* Returns how many numbers arrived. */
static int perform(stage *s) {
  for (int i = 0; i < SENDERS; i++) {
    gmprt_waitgroup_add(s->finished, 1);
    if (!succeeded(s, gmprt_go(s->rt, send_one, s)))
      gmprt_waitgroup_add(s->finished, -1);
  }
  succeeded(s, gmprt_waitgroup_wait(s->finished, GMPRT_NEVER));
  gmprt_case cases[CASES] = {{.chan = s->numbers}, {.chan = s->timer}};
  int count = 0;
  for (size_t index; gmprt_chan_len(s->numbers) > 0; count++)
    if (!succeeded(s, gmprt_select(cases, CASES, GMPRT_NEVER, &index)))
      break;
  return count;
}

int faults_native_scenario(lua_State *L) {
  stage s = {0};
  int count = 0;
  if (succeeded(&s, gmprt_open(&(gmprt_config){.procs = 3}, &s.rt))) {
    void *objects[] = {s.numbers = gmprt_chan_new(s.rt, SENDERS),
                       s.timer = gmprt_timer_new(s.rt, GMPRT_NEVER, 0),
                       s.mutex = gmprt_mutex_new(s.rt), s.finished = gmprt_waitgroup_new(s.rt)};
    if (succeeded(&s, s.numbers && s.timer && s.mutex && s.finished ? GMPRT_OK : GMPRT_NOMEM))
      count = perform(&s);
    gmprt_close(s.rt);
    for (size_t i = 0; i < sizeof objects / sizeof *objects; i++)
      if (objects[i])
        gmprt_release(objects[i]);
  }
  if (s.failure != GMPRT_OK)
    return luaL_error(L, "%s", gmprt_strerror(s.failure));
  return count == SENDERS ? 0 : luaL_error(L, "a number was lost");
}

#include "measure.h"

static gmprt_chan *ping, *pong;

static void answer(void *unused) {
  (void)unused;
  gmprt_value n;
  while (gmprt_chan_recv(ping, &n, GMPRT_NEVER) == GMPRT_OK)
    check(gmprt_chan_send(pong, gmprt_integer(n.as.integer + 1), GMPRT_NEVER) == GMPRT_OK);
}

static void ask(long count) {
  gmprt_value n = gmprt_integer(0);
  for (long i = 0; i < count; i++) {
    check(gmprt_chan_send(ping, n, GMPRT_NEVER) == GMPRT_OK);
    check(gmprt_chan_recv(pong, &n, GMPRT_NEVER) == GMPRT_OK);
  }
  check(n.as.integer == count);
}

static void run(gmprt_runtime *rt) {
  ping = gmprt_chan_new(rt, 0);
  pong = gmprt_chan_new(rt, 0);
  check(ping && pong && gmprt_go(rt, answer, NULL) == GMPRT_OK);
  measure_time_each(2000000, ask);
}

int main(void) { return measure_main(run); }

#include "measure.h"

static gmprt_chan *gate;
static gmprt_waitgroup *arrived;

static void wait_at_gate(void *unused) {
  (void)unused;
  gmprt_value value;
  gmprt_waitgroup_add(arrived, -1);
  gmprt_chan_recv(gate, &value, GMPRT_NEVER);
}

static void run(gmprt_runtime *rt) {
  long count = measure_scaled(1000000), before = measure_resident();
  gate = gmprt_chan_new(rt, 0);
  arrived = gmprt_waitgroup_new(rt);
  check(gate && arrived);
  gmprt_waitgroup_add(arrived, count);
  for (long i = 0; i < count; i++)
    check(gmprt_go(rt, wait_at_gate, NULL) == GMPRT_OK);
  check(gmprt_waitgroup_wait(arrived, GMPRT_NEVER) == GMPRT_OK);
  printf("%f\n", (double)(measure_resident() - before) / (double)count);
}

int main(void) { return measure_main(run); }

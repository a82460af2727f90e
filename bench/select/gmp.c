#include "measure.h"

#define PRODUCERS 4

static gmprt_case cases[PRODUCERS];

static void produce(void *ch) {
  while (gmprt_chan_send(ch, gmprt_integer(1), GMPRT_NEVER) == GMPRT_OK)
    continue;
}

static void consume(long count) {
  long sum = 0;
  for (long i = 0; i < count; i++) {
    size_t index;
    check(gmprt_select(cases, PRODUCERS, GMPRT_NEVER, &index) == GMPRT_OK);
    sum += cases[index].value.as.integer;
  }
  check(sum == count);
}

static void run(gmprt_runtime *rt) {
  for (int i = 0; i < PRODUCERS; i++) {
    cases[i].chan = gmprt_chan_new(rt, 0);
    check(cases[i].chan && gmprt_go(rt, produce, cases[i].chan) == GMPRT_OK);
  }
  measure_time_each(2000000, consume);
}

int main(void) { return measure_main(run); }

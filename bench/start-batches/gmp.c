#include "measure.h"

#define BATCH 1000

static gmprt_runtime *runtime;
static gmprt_waitgroup *group;

static void work(void *unused) {
  (void)unused;
  gmprt_waitgroup_add(group, -1);
}

static void start(long count) {
  for (long batch = 0; batch < count / BATCH; batch++) {
    gmprt_waitgroup_add(group, BATCH);
    for (int i = 0; i < BATCH; i++)
      check(gmprt_go(runtime, work, NULL) == GMPRT_OK);
    check(gmprt_waitgroup_wait(group, GMPRT_NEVER) == GMPRT_OK);
  }
}

static void run(gmprt_runtime *rt) {
  runtime = rt;
  group = gmprt_waitgroup_new(rt);
  check(group);
  measure_time_each(3000000, start);
}

int main(void) { return measure_main(run); }

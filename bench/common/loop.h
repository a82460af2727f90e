/* loop.h: the 256 jobs of the parallel-for workloads. */
#ifndef BENCH_LOOP_H
#define BENCH_LOOP_H

#include "measure.h"

enum { LOOP_JOBS = 256, LOOP_TINY_STEPS = 32, LOOP_LARGE_STEPS = 32000 };

static struct {
  gmprt_runtime *rt; /* NULL for a plain loop. */
  int steps;
  uint64_t states[LOOP_JOBS];
} loop;

static inline uint64_t loop_advance(uint64_t state, long steps) {
  for (long step = 0; step < steps; step++)
    state = (state ^ state >> 29) * 6364136223846793005U + 1;
  return state;
}

static __attribute__((noinline)) void loop_run_jobs(void *unused, size_t begin, size_t end) {
  (void)unused;
  for (size_t job = begin; job < end; job++)
    loop.states[job] = loop_advance(loop.states[job], loop.steps);
}

static inline void loop_repeat(long count) {
  for (long round = 0; round < count; round++)
    if (loop.rt)
      gmprt_parallel_for(loop.rt, LOOP_JOBS, 0, loop_run_jobs, NULL);
    else
      loop_run_jobs(NULL, 0, LOOP_JOBS);
}

/* Prints the nanoseconds that one loop takes, called from a plain thread as an engine would. */
static inline int loop_main(bool is_parallel, int steps) {
  long rounds = 1000000 / steps;
  loop.steps = steps;
  check(!is_parallel || gmprt_open(NULL, &loop.rt) == GMPRT_OK);
  measure_time_each(rounds, loop_repeat);
  uint64_t expected = loop_advance(0, measure_scaled(rounds) * steps);
  for (int job = 0; job < LOOP_JOBS; job++)
    check(loop.states[job] == expected);
  if (loop.rt)
    gmprt_close(loop.rt);
  return 0;
}

#endif

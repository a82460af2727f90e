/* measure.h: what the C programs of the workloads share. See measure.lua. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <gmprt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* Ends the program unless `condition` holds. Stays on in release builds. */
#define check(condition)                                                                           \
  ((condition) ? (void)0                                                                           \
               : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

/* `count`, or less under `bench/run --quick`. */
static inline long measure_scaled(long count) {
  const char *scale = getenv("BENCH_SCALE");
  return scale ? (long)ceil((double)count * strtod(scale, NULL)) : count;
}

static inline double measure_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* Calls fn with `count` scaled, and prints the real nanoseconds that it took for each. */
static inline void measure_time_each(long count, void (*fn)(long count)) {
  count = measure_scaled(count);
  double start = measure_now();
  fn(count);
  printf("%f\n", (measure_now() - start) / (double)count);
}

#ifndef _WIN32
/* The bytes of this process that are in memory. */
static inline long measure_resident(void) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  check(file && fscanf(file, "%*d %ld", &pages) == 1);
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE);
}
#endif

typedef struct measure_program {
  void (*body)(gmprt_runtime *rt);
  gmprt_runtime *rt;
  gmprt_chan *finished;
} measure_program;

static inline void measure_enter(void *argument) {
  measure_program *program = argument;
  program->body(program->rt);
  gmprt_chan_close(program->finished);
}

/* Opens a runtime and runs `body` in a goroutine, as Go runs its main. Returns the exit status. */
static inline int measure_main(void (*body)(gmprt_runtime *rt)) {
  measure_program program = {.body = body};
  gmprt_value unused;
  check(gmprt_open(NULL, &program.rt) == GMPRT_OK);
  program.finished = gmprt_chan_new(program.rt, 0);
  check(program.finished && gmprt_go(program.rt, measure_enter, &program) == GMPRT_OK);
  check(gmprt_chan_recv(program.finished, &unused, GMPRT_NEVER) == GMPRT_CLOSED);
  gmprt_close(program.rt);
  gmprt_release(program.finished);
  return 0;
}

#endif

/* plain.c: a program with no Lua. It is the example in docs/c-library.md, and prints 338350. */
#include <gmprt.h>
#include <stdio.h>

static gmprt_chan *jobs, *results;

static void square(void *unused) {
  (void)unused;
  for (gmprt_value n; gmprt_chan_recv(jobs, &n, GMPRT_NEVER) == GMPRT_OK;)
    gmprt_chan_send(results, gmprt_integer(n.as.integer * n.as.integer), GMPRT_NEVER);
}

int main(void) {
  gmprt_runtime *rt;
  if (gmprt_open(NULL, &rt) != GMPRT_OK)
    return 1;
  jobs = gmprt_chan_new(rt, 0);
  results = gmprt_chan_new(rt, 100);
  for (int i = 0; i < 4; i++)
    if (!jobs || !results || gmprt_go(rt, square, NULL) != GMPRT_OK)
      return 1;

  for (int n = 1; n <= 100; n++)
    gmprt_chan_send(jobs, gmprt_integer(n), GMPRT_NEVER);
  long long sum = 0;
  gmprt_value result;
  for (int n = 1; n <= 100 && gmprt_chan_recv(results, &result, GMPRT_NEVER) == GMPRT_OK; n++)
    sum += result.as.integer;
  printf("%lld\n", sum);

  gmprt_close(rt);
  gmprt_release(jobs);
  gmprt_release(results);
}

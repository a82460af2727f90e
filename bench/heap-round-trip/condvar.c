/* Two pthreads that take turns on a condition variable. */
#include <pthread.h>

#include "measure.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static long turn, turns; /* lock */

static void play(long first) {
  for (long mine = first; mine < turns; mine += 2) {
    pthread_mutex_lock(&lock);
    while (turn != mine)
      pthread_cond_wait(&changed, &lock);
    turn++;
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&changed);
  }
}

static void *answer(void *unused) {
  play(1);
  return unused;
}

static void ask(long count) {
  pthread_t thread;
  turns = 2 * count;
  check(pthread_create(&thread, NULL, answer, NULL) == 0);
  play(0);
  check(pthread_join(thread, NULL) == 0 && turn == turns);
}

int main(void) { measure_time_each(50000, ask); }

/* interrupt_signal.c: interrupt.h on the preemption signal. */
#include "platform/portable/interrupt.h"
#include "platform/posix/preempt_signal.h"

static pthread_key_t key;   /* Unlike a thread-local, it allocates nothing when first read. */
static atomic_bool has_key; /* Publishes it. */

static void on_thread_end(void *target) { gmprt_interrupt_thread_ends(target); }

bool gmprt_interrupt_open(gmprt_interrupt_target *target) {
  if (!atomic_load(&has_key))
    atomic_store(&has_key, pthread_key_create(&key, on_thread_end) == 0);
  target->thread = pthread_self();
  return atomic_load(&has_key) && pthread_setspecific(key, target) == 0;
}

gmprt_interrupt_target *gmprt_interrupt_self(void) {
  return atomic_load(&has_key) ? pthread_getspecific(key) : NULL;
}

void gmprt_interrupt_accept(void) { gmprt_preempt_signal_accept(); }

/* Linux stands in for the other systems, and its guess at their exact answer may take long. */
bool gmprt_interrupt_is_harmless(gmprt_thread_probe probe) {
#ifdef __linux__
  return gmprt_probe_gains_cpu_time(probe);
#else
  return gmprt_probe_is_runnable(probe);
#endif
}

void gmprt_interrupt_send(gmprt_interrupt_target *target) {
  pthread_kill(target->thread, GMPRT_PREEMPT_SIGNAL);
}

bool gmprt_preempt_signal_deliver(const siginfo_t *info) {
  (void)info;
  gmprt_interrupt_target *target = gmprt_interrupt_self();
  return target && gmprt_interrupt_arrived(target);
}

void gmprt_interrupt_close(gmprt_interrupt_target *target) {
  if (target == gmprt_interrupt_self())
    pthread_setspecific(key, NULL);
}

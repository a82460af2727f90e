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
  target->probe = gmprt_probe_self();
  return atomic_load(&has_key) && pthread_setspecific(key, target) == 0;
}

gmprt_interrupt_target *gmprt_interrupt_self(void) {
  return atomic_load(&has_key) ? pthread_getspecific(key) : NULL;
}

gmprt_time gmprt_interrupt_cpu_time(const gmprt_interrupt_target *target) {
  return gmprt_probe_cpu_time(target->probe);
}

void gmprt_interrupt_accept(void) { gmprt_preempt_signal_accept(); }

/* Linux, which stands in for the other systems, cannot
 * tell a thread that has just blocked from one that has just lost its CPU, and ticks must not wait
 * for a good guess. */
bool gmprt_interrupt_is_harmless(const gmprt_interrupt_target *target, gmprt_time gain) {
#ifdef __linux__
  return gain >= GMPRT_MILLISECOND || gmprt_probe_gains_cpu_time(target->probe);
#else
  (void)gain;
  return gmprt_probe_is_runnable(target->probe);
#endif
}

#ifdef GMPRT_TSAN
/* TSan holds a signal back on the stack that was running, which may then be parked for long. So
 * here every tick is sent, and says that it is one. */
void gmprt_interrupt_send(gmprt_interrupt_target *target) {
  atomic_store(&target->unanswered, 1);
  pthread_sigqueue(target->thread, GMPRT_PREEMPT_SIGNAL, (union sigval){.sival_ptr = target});
}

static bool take_signal(gmprt_interrupt_target *target, const siginfo_t *info) {
  atomic_store(&target->unanswered, 0);
  bool has_lost_value = info->si_code == SI_USER && info->si_pid == 0; /* At the kernel's cap. */
  return has_lost_value || (info->si_code == SI_QUEUE && info->si_value.sival_ptr == target);
}
#else
/* Only one is on its way at a time, so that any other is known for the host's. But one is lost if
 * the host has a handler of its own for a while, and passes nothing on. */
void gmprt_interrupt_send(gmprt_interrupt_target *target) {
  enum { TRIES_BEFORE_RESENDING = 64 };
  if (atomic_fetch_add(&target->unanswered, 1) % TRIES_BEFORE_RESENDING == 0)
    pthread_kill(target->thread, GMPRT_PREEMPT_SIGNAL);
}

static bool take_signal(gmprt_interrupt_target *target, const siginfo_t *info) {
  (void)info;
  return atomic_exchange(&target->unanswered, 0) > 0;
}
#endif

bool gmprt_preempt_signal_deliver(const siginfo_t *info) {
  gmprt_interrupt_target *target = gmprt_interrupt_self();
  bool is_ours = target && take_signal(target, info);
  if (is_ours)
    gmprt_interrupt_arrived(target);
  return is_ours;
}

/* A signal that is on its way arrives by the end of any system call, so it makes a harmless one. */
void gmprt_interrupt_drain(gmprt_interrupt_target *target) {
  if (atomic_load(&target->unanswered) > 0)
    gmprt_thread_yield();
}

void gmprt_interrupt_close(gmprt_interrupt_target *target) {
  if (target == gmprt_interrupt_self())
    pthread_setspecific(key, NULL);
}

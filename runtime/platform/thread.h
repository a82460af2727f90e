/* thread.h: the system's threads, and the locks on which a thread may sleep for long.
 *
 * Goroutines never wait on these. For short critical sections there is lock.h.
 */
#ifndef GMPRT_PLATFORM_THREAD_H
#define GMPRT_PLATFORM_THREAD_H

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include "platform/clock.h"

typedef pthread_t gmprt_thread;

/* Starts run(argument) on a new thread, which takes none of the host's signals. If `thread` is NULL
 * it is detached. `stack_size` is 0 for an ample default. False if the system refuses. */
bool gmprt_thread_start(gmprt_thread *thread, size_t stack_size, void *(*run)(void *),
                        void *argument);

static inline void gmprt_thread_join(gmprt_thread thread) { pthread_join(thread, NULL); }
static inline void gmprt_thread_detach(gmprt_thread thread) { pthread_detach(thread); }
static inline gmprt_thread gmprt_thread_self(void) { return pthread_self(); }
static inline void gmprt_thread_yield(void) { sched_yield(); }

/* May return early. */
static inline void gmprt_thread_sleep(gmprt_time duration) {
  struct timespec span = gmprt_timespec(duration);
  nanosleep(&span, NULL);
}

/* The signals that the calling thread blocks. */
typedef sigset_t gmprt_signal_mask;

static inline void gmprt_signal_mask_get(gmprt_signal_mask *mask) {
  pthread_sigmask(SIG_SETMASK, NULL, mask);
}
static inline void gmprt_signal_mask_set(const gmprt_signal_mask *mask) {
  pthread_sigmask(SIG_SETMASK, mask, NULL);
}

/* Names the calling thread for debuggers, in at most 15 bytes. */
void gmprt_thread_name(const char *name);

typedef pthread_once_t gmprt_once;
#define GMPRT_ONCE_INIT PTHREAD_ONCE_INIT

static inline void gmprt_call_once(gmprt_once *once, void (*run)(void)) { pthread_once(once, run); }

/* Has these called around every fork from now on. Each may be NULL. False when out of memory. */
static inline bool gmprt_at_fork(void (*before)(void), void (*in_parent)(void),
                                 void (*in_child)(void)) {
  return pthread_atfork(before, in_parent, in_child) == 0;
}

/* Mutexes and condition variables. FreeBSD allocates both, so destroy those that are not static. */
typedef pthread_mutex_t gmprt_thread_mutex;
#define GMPRT_THREAD_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER

static inline void gmprt_thread_lock(gmprt_thread_mutex *mutex) { pthread_mutex_lock(mutex); }
static inline void gmprt_thread_unlock(gmprt_thread_mutex *mutex) { pthread_mutex_unlock(mutex); }
static inline void gmprt_thread_mutex_destroy(gmprt_thread_mutex *mutex) {
  pthread_mutex_destroy(mutex);
}

/* No static initializer can choose a clock, so the first wait makes the system's variable. */
typedef struct gmprt_thread_cond {
  atomic_bool is_made; /* Set under the mutex. Publishes `native` to those who signal outside it. */
  pthread_cond_t native;
} gmprt_thread_cond;
#define GMPRT_THREAD_COND_INIT                                                                     \
  { false }

/* Destroys the mutex too. */
static inline void gmprt_thread_cond_destroy(gmprt_thread_cond *cond, gmprt_thread_mutex *mutex) {
  if (atomic_load(&cond->is_made))
    pthread_cond_destroy(&cond->native);
  pthread_mutex_destroy(mutex);
}

static inline void gmprt_thread_signal(gmprt_thread_cond *cond) {
  if (atomic_load(&cond->is_made))
    pthread_cond_signal(&cond->native);
}

static inline void gmprt_thread_broadcast(gmprt_thread_cond *cond) {
  if (atomic_load(&cond->is_made))
    pthread_cond_broadcast(&cond->native);
}

/* Returns false at `deadline` on the real clock. It may also return for no reason. */
bool gmprt_thread_wait(gmprt_thread_cond *cond, gmprt_thread_mutex *mutex, gmprt_time deadline);

/* Questions to the system: its CPUs, its entropy, and what a thread is doing */

/* The CPUs that this process may use, by its affinity mask and its cgroup's quota. At least 1. */
int gmprt_usable_cpus(void);

/* The lesser of `cpus` and that quota. Only Linux has it. */
int gmprt_limit_by_quota(int cpus);

/* Fills at most 256 bytes from the system's entropy. */
gmprt_status gmprt_entropy(void *bytes, size_t size);

/* What it takes to watch a thread from another. It may be used even after that thread has ended. */
typedef struct gmprt_thread_probe {
  int id; /* The system's number for the thread. */
  clockid_t cpu_clock;
} gmprt_thread_probe;

gmprt_thread_probe gmprt_probe_self(void);

/* The CPU time that the thread has used, or 0 once it has ended. */
gmprt_time gmprt_probe_cpu_time(gmprt_thread_probe probe);

/* Whether the thread is on a CPU or waiting for one, as opposed to being blocked. May sleep. */
bool gmprt_probe_is_runnable(gmprt_thread_probe probe);

/* A guess at that, for when the system cannot be asked. A thread that only waits for a CPU seems
 * blocked, which at worst costs a needless hand-off or a late tick. */
static inline bool gmprt_probe_gains_cpu_time(gmprt_thread_probe probe) {
  gmprt_time before = gmprt_probe_cpu_time(probe);
  if (gmprt_probe_cpu_time(probe) == before)
    gmprt_thread_sleep(GMPRT_MILLISECOND / 10);
  return gmprt_probe_cpu_time(probe) > before;
}

#endif

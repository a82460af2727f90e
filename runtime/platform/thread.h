/* thread.h: the system's threads, and the locks on which a thread may sleep for long.
 *
 * Goroutines never wait on these. For short critical sections there is lock.h.
 */
#ifndef GMPRT_PLATFORM_THREAD_H
#define GMPRT_PLATFORM_THREAD_H

#include "platform/clock.h"
#include "system_types.h"

/* Starts run(argument) on a new thread, which takes none of the host's signals. If `thread` is NULL
 * it is detached. `stack_size` is 0 for an ample default. False if the system refuses. */
bool gmprt_thread_start(gmprt_thread *thread, size_t stack_size, void *(*run)(void *),
                        void *argument);

void gmprt_thread_join(gmprt_thread thread);
void gmprt_thread_detach(gmprt_thread thread);

/* Only for a thread that gmprt_thread_start has made, and not detached. */
gmprt_thread gmprt_thread_self(void);

void gmprt_thread_yield(void);

/* May return early. It allocates nothing, so a preemption timer's tick may call it. */
void gmprt_thread_sleep(gmprt_time duration);

/* The signals that the calling thread blocks. */
void gmprt_signal_mask_get(gmprt_signal_mask *mask);
void gmprt_signal_mask_set(const gmprt_signal_mask *mask);

/* Names the calling thread for debuggers, in at most 15 bytes. */
void gmprt_thread_name(const char *name);

/* For a thread that works briefly, and must not wait for a CPU while others compute. Only Windows
 * needs it, and lets a program ask. */
void gmprt_thread_raise_priority(void);

/* `once` starts as GMPRT_ONCE_INIT. */
void gmprt_call_once(gmprt_once *once, void (*run)(void));

/* Has these called around every fork from now on. Each may be NULL. False when out of memory. */
bool gmprt_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* Has `run` called by `exit`, while the other threads still run. False when out of memory. */
bool gmprt_at_exit(void (*run)(void));

/* Mutexes and condition variables. They start as GMPRT_THREAD_MUTEX_INIT and
 * GMPRT_THREAD_COND_INIT. FreeBSD allocates both, so destroy those that are not static. */

void gmprt_thread_lock(gmprt_thread_mutex *mutex);
void gmprt_thread_unlock(gmprt_thread_mutex *mutex);
void gmprt_thread_mutex_destroy(gmprt_thread_mutex *mutex);

/* Destroys the mutex too. */
void gmprt_thread_cond_destroy(gmprt_thread_cond *cond, gmprt_thread_mutex *mutex);

void gmprt_thread_signal(gmprt_thread_cond *cond);
void gmprt_thread_broadcast(gmprt_thread_cond *cond);

/* Returns false at `deadline` on the real clock. It may also return for no reason. */
bool gmprt_thread_wait(gmprt_thread_cond *cond, gmprt_thread_mutex *mutex, gmprt_time deadline);

/* Questions to the system: its CPUs, its entropy, and what a thread is doing */

/* The CPUs that this process may use, by its affinity mask and its cgroup's quota. At least 1. */
int gmprt_usable_cpus(void);

/* The lesser of `cpus` and that quota. Only Linux has it. */
int gmprt_limit_by_quota(int cpus);

/* Fills at most 256 bytes from the system's entropy. */
gmprt_status gmprt_entropy(void *bytes, size_t size);

/* What it takes to watch this thread from another. It may be used even after the thread has ended.
 */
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

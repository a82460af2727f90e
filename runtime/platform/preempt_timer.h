/* preempt_timer.h: a signal to a thread each time that it has used some CPU time. This ends slices.
 *
 * On Linux it is a timer on the thread's CPU clock, which never fires while the thread sleeps. So
 * it causes no EINTR, and no wake-up when idle. Elsewhere a thread stands in for that timer. The
 * signal is SIGURG, whose default is to be ignored; any that is not ours goes on to the host's
 * handler.
 */
#ifndef GMPRT_PREEMPT_TIMER_H
#define GMPRT_PREEMPT_TIMER_H

#include "platform/clock.h"

typedef struct gmprt_preempt_timer gmprt_preempt_timer;

/* Runs in the signal handler. The kernel looks at CPU timers only once a jiffy, so several
 * `periods` may have passed. */
typedef void (*gmprt_tick)(void *owner, unsigned periods);

/* Starts ticking on the calling thread. Returns NULL if the system has no timer to spare. */
gmprt_preempt_timer *gmprt_preempt_timer_start(gmprt_time period, gmprt_tick tick, void *owner);

/* From any thread. */
void gmprt_preempt_timer_set_period(gmprt_preempt_timer *timer, gmprt_time period);

/* Called before the calling thread sleeps in the runtime, and after. Its timers need no watching in
 * between, and interrupt no system call. The caller holds no lock. */
void gmprt_preempt_timer_rest(bool is_resting);

/* A thread that stands in for the timer calls this once the timer's thread has slept outside the
 * runtime for a while. It takes no lock. True promises that gmprt_preempt_timer_rest(false) is
 * called when that thread goes on, so that it needs no watching meanwhile. */
typedef bool (*gmprt_ask_to_report)(void *owner);

void gmprt_preempt_timer_on_idle(gmprt_preempt_timer *timer, gmprt_ask_to_report ask);

#ifdef GMPRT_STRESS
/* Sends the calling thread its tick now, if it has a preemption timer. */
void gmprt_preempt_timer_fire(void);
#endif

/* From any thread; accepts NULL. Once it returns, `tick` is not running and will not run. */
void gmprt_preempt_timer_stop(gmprt_preempt_timer *timer);

#endif

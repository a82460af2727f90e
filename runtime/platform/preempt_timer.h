/* preempt_timer.h: a signal to a thread each time that it has used some CPU time. This ends slices.
 *
 * A timer on the thread's CPU clock never fires while the thread sleeps, so it causes no EINTR and
 * no wake-up when idle. The signal is SIGURG, whose default is to be ignored; any that is not ours
 * goes on to the handler that the host had installed.
 */
#ifndef GMPRT_PREEMPT_TIMER_H
#define GMPRT_PREEMPT_TIMER_H

#include <signal.h>

#include "platform/clock.h"

#define GMPRT_PREEMPT_SIGNAL SIGURG

typedef struct gmprt_preempt_timer gmprt_preempt_timer;

/* Runs in the signal handler. The kernel looks at CPU timers only once a jiffy, so several
 * `periods` may have passed. */
typedef void (*gmprt_tick)(void *owner, unsigned periods);

/* Starts ticking on the calling thread. Returns NULL if the system has no timer to spare. */
gmprt_preempt_timer *gmprt_preempt_timer_start(gmprt_time period, gmprt_tick tick, void *owner);

/* From any thread. */
void gmprt_preempt_timer_set_period(gmprt_preempt_timer *timer, gmprt_time period);

#ifdef GMPRT_STRESS
/* Sends the calling thread its tick now, if it has a preemption timer. */
void gmprt_preempt_timer_fire(void);
#endif

/* From any thread; accepts NULL. Once it returns, `tick` is not running and will not run. */
void gmprt_preempt_timer_stop(gmprt_preempt_timer *timer);

#endif

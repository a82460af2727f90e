/* poller.pml: timers are set, and heaps go idle on descriptors, while Ms enter and leave two
 * pollers (runtime/sched/{p_timers,pollers}.c). Each is served, even if one job keeps its P.
 *
 * Guards: INTERRUPT_FOR_EARLIER WATCH_EVENTS PASS_ON_POLLER SPIN_AFTER_LOOK
 * Guards: ANNOUNCE_BEFORE_LOOK PASS_ON_BEFORE_SLEEP WATCH_AFTER_OWN_POLL
 */
#define EVENTS 1
#define PROCS 2
#define THREADS 2
#define JOBS 2
#define REACQUIRE_CAS 1
#define LOOK_AFTER_RELEASE 1
#define LOOK_WHEN_NOT_SPINNING 1
#define PASS_ON_SPINNING 1
#define WAKE_AFTER_READY 1
#define UNSPIN_UNDER_LOCK 1

#include "scheduler.inc"

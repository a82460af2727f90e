/* light.pml: Ms without a P come for light heaps (runtime/sched/light.c), or fail to. One at most
 * runs such a job, unless it has been dismissed, and every job runs even if that one never ends.
 *
 * Guards: ONE_LIGHT WAKE_P_FOR_LIGHT
 */
#define LIGHT 1
#define PROCS 1
#define THREADS 3
#define JOBS 3
#define REACQUIRE_CAS 1
#define SPIN_AFTER_LOOK 1
#define LOOK_AFTER_RELEASE 1
#define LOOK_WHEN_NOT_SPINNING 1
#define PASS_ON_SPINNING 1
#define WAKE_AFTER_READY 1
#define UNSPIN_UNDER_LOCK 1

#include "scheduler.inc"

/* parking.pml: Ms that go idle while jobs arrive. No wake-up is lost, even if one job never lets
 * go of its P.
 *
 * Guards: LOOK_AFTER_RELEASE LOOK_WHEN_NOT_SPINNING PASS_ON_SPINNING WAKE_AFTER_READY
 * Guards: UNSPIN_UNDER_LOCK
 */
#define PROCS 2
#define THREADS 3
#define JOBS 3
#define REACQUIRE_CAS 1
#define SPIN_AFTER_LOOK 1

#include "scheduler.inc"

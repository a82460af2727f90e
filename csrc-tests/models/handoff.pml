/* handoff.pml: sysmon (runtime/sched/sysmon.c) takes the only P from a job, at any moment,
 * while that job makes others ready or ends. The P never has two users, and every job runs.
 *
 * Guards: REACQUIRE_CAS RETAKE_CAS WAKE_AFTER_HAND_OFF
 */
#define PROCS 1
#define THREADS 3
#define JOBS 3
#define LOOK_AFTER_RELEASE 1
#define LOOK_WHEN_NOT_SPINNING 1
#define PASS_ON_SPINNING 1
#define WAKE_AFTER_READY 1
#define UNSPIN_UNDER_LOCK 1
#define SPIN_AFTER_LOOK 1
#define SYSMON 8

#include "scheduler.inc"

inline handoff_p() {
  d_step { moved = queue[0]; queue[0] = 0 };
  d_step { global_length = global_length + moved; moved = 0; idle_p_put(moved, SYSMON); moved = 0 };
  has_queued_jobs();
  if :: found && WAKE_AFTER_HAND_OFF -> wake_p() :: else fi
}

active proctype sysmon() {
  byte borrower, moved, given, other;
  bit found;
  do
  :: atomic { job_m[0] != NONE && queue[0] + global_length > 0 -> borrower = job_m[0] };
     if
     :: atomic { job_m[0] == borrower || !RETAKE_CAS ->
          job_m[0] = NONE; set_user(0, NONE, SYSMON) };
        handoff_p()
     :: else
     fi;
     atomic { borrower = 0; found = 0 }
  od
}

/* handoff.pml: the monitor (runtime/sched/sysmon.c) takes the only P from a job, at any moment,
 * while that job makes others ready or ends. The P never has two users, and every job runs.
 *
 * Guards: CLAIM_CAS RETAKE_CAS WAKE_AFTER_HAND_OFF
 */
#define PROCS 1
#define THREADS 3
#define JOBS 3
#define LOOK_AFTER_RELEASE 1
#define LOOK_WHEN_NOT_SPINNING 1
#define PASS_ON_SPINNING 1
#define WAKE_AFTER_READY 1
#define UNSPIN_UNDER_LOCK 1
#define MONITOR 8

#include "scheduler.inc"

inline p_hand_off() {
  d_step { moved = queue[0]; queue[0] = 0 };
  d_step { global_length = global_length + moved; moved = 0; p_put(moved, MONITOR); moved = 0 };
  has_jobs();
  if :: found && WAKE_AFTER_HAND_OFF -> wake_m() :: else fi
}

active proctype monitor() {
  byte borrower, moved, given, other;
  bit found;
  do
  :: atomic { lent_to[0] != NONE && queue[0] + global_length > 0 -> borrower = lent_to[0] };
     if
     :: atomic { lent_to[0] == borrower || !RETAKE_CAS ->
          lent_to[0] = NONE; set_user(0, NONE, MONITOR) };
        p_hand_off()
     :: else
     fi;
     atomic { borrower = 0; found = 0 }
  od
}

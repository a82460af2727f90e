/* scheduler.inc: the Ms and Ps of runtime/sched/{schedule,m,p}.c, for parking.pml and handoff.pml.
 * Names are the code's.
 *
 * Jobs come from a plain thread or from other jobs. One of them may be a hog, which keeps its
 * thread until all the others have ended. When nothing more can happen, every job must have ended.
 *
 * A P's queue is a count, as runq.pml covers its insides. A region under the scheduler's lock is one
 * step. Timers and the poller are left out, and so are sysmon's periodic wake-ups, which would
 * hide a lost one. A run that needs more than THREADS threads is excused, as it rests on those.
 */
#define NONE 9

byte spinning, ps_in_use, global_length, made, ended;
byte queue[PROCS], job_m[PROCS] = NONE;
bit p_taken[PROCS];
byte p_of[THREADS] = NONE, m_count;
bit m_spinning[THREADS], asleep[THREADS], note[THREADS];
bit has_hog, out_of_threads;
byte user[PROCS] = NONE; /* Not in the code: who may add to each P's queue. */

inline set_user(p, from, to) { assert(user[p] == from); user[p] = to }

inline idle_p_get(p, taker) {
  if
  :: ps_in_use < PROCS ->
     p = (p_taken[0] -> 1 : 0); p_taken[p] = 1; ps_in_use++; set_user(p, NONE, taker)
  :: else -> p = NONE
  fi
}

inline idle_p_put(p, giver) { set_user(p, giver, NONE); p_taken[p] = 0; ps_in_use--; p = NONE }

/* Sets `found`. Each queue is read in a step of its own. */
inline has_queued_jobs() {
#if PROCS > 1
  found = queue[1] > 0;
#else
  found = 0;
#endif
  found = found || queue[0] > 0;
  found = found || global_length > 0
}

inline start_m() {
  atomic {
    idle_p_get(given, THREADS);
    if
    :: given == NONE -> spinning = spinning - UNSPIN_UNDER_LOCK; found = !UNSPIN_UNDER_LOCK
    :: else ->
       found = 0;
       for (other : 0 .. THREADS - 1) {
         if :: asleep[other] || other == m_count -> break :: else fi
       };
       if
       :: other == THREADS -> out_of_threads = 1; idle_p_put(given, THREADS); spinning--
       :: else ->
          m_count = (other == m_count -> m_count + 1 : m_count);
          set_user(given, THREADS, other);
          asleep[other] = 0; p_of[other] = given; m_spinning[other] = 1; note[other] = 1
       fi
    fi;
    given = 0; other = 0
  };
#if !UNSPIN_UNDER_LOCK
  atomic { spinning = spinning - found; found = 0 }
#endif
}

inline wake_p() {
  if
  :: spinning == 0 ->
     if
     :: ps_in_use < PROCS -> if :: atomic { spinning == 0 -> spinning = 1 }; start_m() :: else fi
     :: else
     fi
  :: else
  fi
}

inline global_runq_put() { global_length++; wake_p() }

inline enter_job() { d_step { set_user(p_of[m], m, NONE); job_m[p_of[m]] = m } }

inline reacquire_p() {
  d_step {
    if
    :: p_of[m] != NONE && (job_m[p_of[m]] == m || !REACQUIRE_CAS) ->
       job_m[p_of[m]] = NONE; set_user(p_of[m], NONE, m)
    :: else -> p_of[m] = NONE
    fi
  }
}

inline ready() {
  reacquire_p();
  if
  :: p_of[m] == NONE -> global_runq_put()
  :: else -> d_step { assert(user[p_of[m]] == m); queue[p_of[m]]++ }; enter_job();
#if WAKE_AFTER_READY
     wake_p()
#endif
  fi
}

inline take_from(count) { d_step { has_job = count > 0; count = count - has_job } }

inline global_runq_get() {
  atomic {
    take_from(global_length);
    if /* With a share of the rest. */
    :: has_job && global_length > 0 && global_length + 1 >= PROCS ->
       global_length--; queue[p_of[m]]++
    :: else
    fi
  }
}

inline reset_spinning() {
  d_step { was_spinning = m_spinning[m]; spinning = spinning - was_spinning; m_spinning[m] = 0 }
}

inline release_p() {
  d_step { idle_p_put(p_of[m], m) };
  reset_spinning();
  has_queued_jobs();
  if
  :: LOOK_AFTER_RELEASE && found && (was_spinning || (spinning == 0 && LOOK_WHEN_NOT_SPINNING)) ->
     d_step { idle_p_get(p_of[m], m); found = 0; was_spinning = 0 }
  :: atomic { else -> found = 0; was_spinning = 0 }
  fi
}

inline find_with_p() {
  take_from(queue[p_of[m]]);
  if :: !has_job -> global_runq_get() :: else fi;
  if
  :: !has_job && !m_spinning[m] -> /* Its test reads relaxed counts, so it may go either way. */
     if :: d_step { m_spinning[m] = 1; spinning++ } :: skip fi
  :: else
  fi;
  if
  :: !has_job && m_spinning[m] ->
     global_runq_get();
#if PROCS > 1
     if :: !has_job -> take_from(queue[1 - p_of[m]]) :: else fi
#endif
  :: else
  fi;
  if :: !has_job -> release_p() :: else fi
}

inline stop_m() {
  d_step {
    if :: global_length > 0 -> idle_p_get(p_of[m], m) :: else fi;
    asleep[m] = p_of[m] == NONE;
    note[m] = !asleep[m]
  };
  atomic { note[m] -> note[m] = 0 }
}

inline run_job() {
  enter_job();
  if :: atomic { made < JOBS -> made++ }; ready() :: skip fi;
  if :: atomic { !has_hog -> has_hog = 1 }; ended == JOBS - 1 :: skip fi;
  atomic { ended++; has_job = 0; reacquire_p() }
}

active [THREADS] proctype thread() {
  byte m = _pid, given, other;
  bit has_job, found, was_spinning;
  atomic { note[m] -> note[m] = 0 };
  do /* gmprt_find_runnable */
  :: p_of[m] == NONE -> stop_m()
  :: else ->
     find_with_p();
     if
     :: has_job ->
        reset_spinning();
        if :: was_spinning -> has_queued_jobs() :: else -> found = queue[p_of[m]] > 0 fi;
        if
        :: atomic { found && PASS_ON_SPINNING -> found = 0; was_spinning = 0 }; wake_p()
        :: atomic { else -> found = 0; was_spinning = 0 }
        fi;
        run_job()
     :: else
     fi
  od
}

active proctype plain_thread() {
  byte given, other;
  bit found;
  do
  :: atomic { made < JOBS -> made++ }; global_runq_put()
  :: timeout -> assert(ended == JOBS || out_of_threads); break
  od
}

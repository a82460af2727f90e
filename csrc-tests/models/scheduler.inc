/* scheduler.inc: the Ms and Ps of runtime/sched/{schedule,m,p,p_timers,pollers,light}.c, for
 * several models. Names are the code's.
 *
 * Jobs come from a plain thread or from other jobs. One of them may be a hog, which keeps its
 * thread until all the others have ended. When nothing more can happen, every job must have ended.
 *
 * A P's queue is a count, as runq.pml covers its insides. A region under the scheduler's lock is one
 * step. Sysmon's periodic wake-ups are left out, as they would hide a lost one. A run that needs
 * more than THREADS threads is excused, as it rests on those. An M that stands by is a spinning one
 * that is slow to search. EVENTS adds the timers and two pollers, and LIGHT the M that has no P.
 * The Ps' timers are one count, since any M may fire those of any P, or leave them.
 */
#define NONE 9

byte spinning, ps_in_use, global_length, made, ended;
byte queue[PROCS], job_m[PROCS] = NONE;
bit p_taken[PROCS];
byte p_of[THREADS] = NONE, m_count;
bit m_spinning[THREADS], asleep[THREADS], note[THREADS];
bit has_hog, out_of_threads;
byte user[PROCS] = NONE; /* Not in the code: who may add to each P's queue. */

#if EVENTS
byte events[2];       /* By poller: the timers, and the idle heaps that will be woken. Each is a job. */
bit silent;           /* This poller has a descriptor that never becomes ready. */
bit polling[2], interrupted;
bit sleeps_for_ever;  /* `poll_until` is later than any timer. */
#define needs_watching(index) (events[index] > 0 || index == silent)
#endif
#if LIGHT
byte light_m = NONE;
byte runs_light; /* Not in the code: how many Ms do, and have not been dismissed. */
#endif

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

#if EVENTS
/* Sets `found`. */
inline is_unwatched(index) {
  found = !polling[index];
  found = found && needs_watching(index)
}

inline events_are_unwatched() { is_unwatched(1); if :: !found -> is_unwatched(0) :: else fi }

inline watch_events() {
  if
  :: spinning == 0 && ps_in_use < PROCS ->
     events_are_unwatched();
     if :: atomic { found -> found = 0 }; wake_p() :: else fi
  :: else
  fi
}
#endif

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
     d_step { idle_p_get(p_of[m], m); found = 0; was_spinning = 0 };
     d_step { m_spinning[m] = p_of[m] != NONE && SPIN_AFTER_LOOK; spinning = spinning + m_spinning[m] }
  :: atomic { else -> found = 0; was_spinning = 0 }
  fi
}

inline find_with_p() {
#if EVENTS
  if /* gmprt_check_events, or gmprt_check_own_poller, may find something. */
  :: atomic { events[0] > 0 -> events[0]--; queue[p_of[m]]++ }
  :: atomic { events[1] > 0 && !polling[1] -> polling[1] = 1; events[1]-- };
     d_step { polling[1] = 0; queue[p_of[m]]++ }
  :: skip
  fi;
#endif
  take_from(queue[p_of[m]]);
  if
  :: !has_job -> global_runq_get()
  :: atomic { !has_job && !m_spinning[m] -> m_spinning[m] = 1; spinning++ } /* leave_short_jobs */
  :: has_job
  fi;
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

#if EVENTS
inline take_if_unwatched(index) {
  is_unwatched(index);
  d_step { found = found && !polling[index]; polling[index] = polling[index] || found; poller = index }
}

/* Sets `found` if it has slept there. `has_job` says that the sleep will end by itself. */
inline sleep_in_netpoll() {
  if
  :: ps_in_use < PROCS ->
     if
     :: take_if_unwatched(0); if :: !found -> take_if_unwatched(1) :: else fi
     :: take_if_unwatched(1); if :: !found -> take_if_unwatched(0) :: else fi
     fi
  :: else
  fi;
  if
  :: found ->
     found = 0;
#if PASS_ON_BEFORE_SLEEP
     watch_events();
#endif
     if
     :: poller == 0 ->
#if ANNOUNCE_BEFORE_LOOK
        sleeps_for_ever = 1;
        has_job = events[0] > 0;
        sleeps_for_ever = sleeps_for_ever && !has_job;
#else
        has_job = events[0] > 0;
        sleeps_for_ever = !has_job;
#endif
        atomic { has_job || !needs_watching(0) || interrupted -> interrupted = 0 };
        sleeps_for_ever = 0
     :: else -> atomic { events[1] > 0 || !needs_watching(1) -> has_job = events[1] > 0 }
     fi;
     polling[poller] = 0;
     d_step { idle_p_get(p_of[m], m) };
     if
     :: atomic { has_job && events[poller] > 0 && p_of[m] == NONE -> events[poller]-- };
        global_runq_put()
     :: atomic { has_job && events[poller] > 0 && p_of[m] != NONE ->
          events[poller]--; queue[p_of[m]]++ }
     :: !has_job || events[poller] == 0
     fi;
     d_step { has_job = 0; found = 1; poller = 0 }
  :: atomic { else -> poller = 0 }
  fi
}
#endif

#if LIGHT
/* Any job may be light, and the Ps may seem to compute at any moment. The hog stands for a job
 * that has blocked. */
inline light_get() {
  d_step { if :: has_hog && light_m != NONE -> light_m = NONE; runs_light-- :: else fi };
  if
  :: atomic { global_length > 0 && (light_m == NONE || !ONE_LIGHT) ->
       global_length--; light_m = m; runs_light++; has_job = 1; assert(runs_light == 1) }
  :: skip
  fi
}

inline light_end() {
  d_step { if :: light_m == m -> light_m = NONE; runs_light-- :: else fi }
}

inline wake_m_without_p() {
  d_step {
    for (other : 0 .. THREADS - 1) {
      if
      :: asleep[other] || other == m_count ->
         m_count = (other == m_count -> m_count + 1 : m_count);
         asleep[other] = 0; note[other] = 1; break
      :: else
      fi
    };
    other = 0
  }
}
#endif

inline run_job() {
#if LIGHT
  if :: p_of[m] != NONE -> enter_job() :: else fi;
#else
  enter_job();
#endif
  if :: atomic { made < JOBS -> made++ }; ready() :: skip fi;
#if EVENTS
  if /* A busy heap leaves its descriptors to the Ms, and calls gmprt_poll_for_heap. */
  :: atomic { made < JOBS -> made++; events[1]++ };
     watch_events();
     if :: atomic { !polling[1] -> polling[1] = 1 }; polling[1] = 0 :: else fi;
#if WATCH_AFTER_OWN_POLL
     watch_events()
#endif
  :: skip
  fi;
#endif
#if LIGHT /* Nothing takes the only P from a hog here. */
  if :: atomic { !has_hog && p_of[m] == NONE -> has_hog = 1 }; ended == JOBS - 1 :: skip fi;
#else
  if :: atomic { !has_hog -> has_hog = 1 }; ended == JOBS - 1 :: skip fi;
#endif
  atomic { ended++; has_job = 0; reacquire_p() }
#if EVENTS
  ; if :: atomic { made < JOBS -> made++; events[1]++ } :: skip fi /* gmprt_watch_heap */
#endif
}

active [THREADS] proctype thread() {
  byte m = _pid, given, other;
  bit has_job, found, was_spinning;
#if EVENTS
  bit poller;
#endif
  atomic { note[m] -> note[m] = 0 };
  do /* gmprt_find_runnable */
  :: p_of[m] == NONE ->
#if EVENTS
     sleep_in_netpoll();
     if :: atomic { found -> found = 0 } :: else -> stop_m() fi
#elif LIGHT
     light_get();
     if :: has_job -> run_job(); light_end() :: else -> stop_m() fi
#else
     stop_m()
#endif
  :: else ->
     find_with_p();
     if
     :: has_job ->
        reset_spinning();
        if :: was_spinning -> has_queued_jobs() :: else -> found = queue[p_of[m]] > 0 fi;
#if EVENTS && PASS_ON_POLLER
        if :: !found && spinning == 0 && ps_in_use < PROCS -> events_are_unwatched() :: else fi;
#endif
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
#if EVENTS
  if :: silent = 1 :: skip fi;
#endif
  do
  :: atomic { made < JOBS -> made++ }; global_runq_put()
#if EVENTS
  :: atomic { made < JOBS -> made++; events[0]++ }; /* gmprt_set_timer */
     d_step {
       interrupted = interrupted || (sleeps_for_ever && INTERRUPT_FOR_EARLIER); sleeps_for_ever = 0 };
#if WATCH_EVENTS
     watch_events()
#endif
#endif
#if LIGHT
  :: atomic { made < JOBS -> made++; global_length++ }; /* gmprt_light_put */
#if WAKE_P_FOR_LIGHT
     wake_p();
#endif
     if :: wake_m_without_p() :: skip fi
#endif
  :: timeout -> assert(ended == JOBS || out_of_threads); break
  od
}

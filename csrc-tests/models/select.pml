/* select.pml: selects that race each other, a close, a cancellation and a deadline
 * (runtime/chan/{select,chan}.c and runtime/sched/wait.c).
 *
 * Goroutine g receives from channel g and sends on the other; both channels are unbuffered. A value
 * is received if and only if its send succeeds, each park gets one wake-up, no waiter stays behind,
 * and nobody sleeps on after a close or a cancellation.
 *
 * Guards: CLAIM_CAS LOCK_ORDER LOCKS_KEPT CLOSED_CHECK CLOSE_CLAIMS CANCEL_RECHECK REFUSE_CLAIMS
 * Guards: CANCEL_CAS DEQUEUE
 */
mtype = { WAITING, OK, CLOSED, CANCELED, TIMEOUT, PENDING };

#define waiter(g, channel) linked[2 * (g) + (channel)]
#define NOBODY 2

bit locked[2], closed[2], linked[4], canceled[2], parked[2], finished[2];
mtype outcome[2] = OK;
byte winner[2], wakeups[2];
bit sent[2], received[2];

inline lock(channel) { atomic { !locked[channel] -> locked[channel] = 1 } }
inline unlock(channel) { locked[channel] = 0 }

inline lock_all() {
  if :: LOCK_ORDER -> lock(0); lock(1) :: else -> lock(g); lock(1 - g) fi
}

inline unlock_all() { unlock(0); unlock(1) }

inline wait_claim(whom, result, compares) {
  won = outcome[whom] == WAITING;
  d_step {
    won = won && (outcome[whom] == WAITING || !compares);
    outcome[whom] = (won -> result : outcome[whom])
  }
}

inline waitq_claim(whom, channel, result) {
  won = 0;
  if
  :: waiter(whom, channel) ->
     waiter(whom, channel) = 0;
     wait_claim(whom, result, CLAIM_CAS);
     if :: won -> winner[whom] = channel :: else fi
  :: else
  fi
}

/* gmprt_chan_try_send or gmprt_chan_try_recv */
inline try_case(channel) {
  if
  :: status == PENDING && closed[channel] && CLOSED_CHECK -> status = CLOSED
  :: status == PENDING && !(closed[channel] && CLOSED_CHECK) ->
     waitq_claim(1 - g, channel, OK);
     if :: won -> status = OK; index = channel; has_peer = 1; received[channel] = 1 :: else fi
  :: else
  fi
}

inline wait_begin() {
  winner[g] = NOBODY;
  outcome[g] = WAITING;
  if
  :: canceled[g] && CANCEL_RECHECK -> /* refuse */
     wait_claim(g, CANCELED, CLAIM_CAS);
     if :: won || !REFUSE_CLAIMS -> status = CANCELED :: else fi
  :: else
  fi
}

inline dequeue(channel) {
  if
  :: winner[g] != channel && DEQUEUE -> lock(channel); waiter(g, channel) = 0; unlock(channel)
  :: else
  fi
}

active [2] proctype goroutine() {
  byte g = _pid, index;
  mtype status = PENDING;
  bit won, has_peer;
  if :: canceled[g] -> goto done :: else fi;
  lock_all();
  if :: index = 0 :: index = 1 fi;
  if :: index == 0 -> try_case(0); try_case(1) :: else -> try_case(1); try_case(0) fi;
  if :: !LOCKS_KEPT -> unlock_all(); lock_all() :: else fi;
  if :: status == PENDING -> wait_begin() :: else fi;
  if :: status == PENDING -> waiter(g, 0) = 1; waiter(g, 1) = 1 :: else fi;
  unlock_all();
  if :: has_peer -> wakeups[1 - g]++ :: else fi;
  if
  :: status == PENDING ->
     parked[g] = 1;
     atomic { wakeups[g] > 0 -> wakeups[g]--; parked[g] = 0 };
     dequeue(0); dequeue(1);
     status = outcome[g]; index = winner[g]
  :: else
  fi;
  if
  :: status == OK && index == g -> assert(received[g])
  :: status == OK && index != g -> sent[index] = 1
  :: else -> assert(!received[g])
  fi;
done:
  finished[g] = 1
}

active proctype closer() {
  bit won, woke[2];
  if
  :: lock(0);
     closed[0] = 1;
     if
     :: CLOSE_CLAIMS ->
        waitq_claim(0, 0, CLOSED); woke[0] = won;
        waitq_claim(1, 0, CLOSED); woke[1] = won
     :: else
     fi;
     unlock(0);
     wakeups[0] = wakeups[0] + woke[0];
     wakeups[1] = wakeups[1] + woke[1]
  :: skip
  fi
}

active proctype canceler() {
  bit won;
  if
  :: canceled[0] = 1; wait_claim(0, CANCELED, CANCEL_CAS); wakeups[0] = wakeups[0] + won
  :: skip
  fi
}

active proctype deadline() {
  bit won;
  if
  :: wait_claim(1, TIMEOUT, CLAIM_CAS); wakeups[1] = wakeups[1] + won
  :: skip
  fi
}

active proctype observer() {
  byte g;
  timeout;
  atomic {
    assert(finished[0] || finished[1]);
    for (g : 0 .. 1) {
      assert(sent[g] == received[g] && wakeups[g] == 0 && !locked[g]);
      if
      :: finished[g] -> assert(!waiter(g, 0) && !waiter(g, 1))
      :: else -> assert(parked[g] && outcome[g] == WAITING && !canceled[g] && !closed[0])
      fi
    }
  }
}

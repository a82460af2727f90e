/* runq.pml: one P's queue (runtime/sched/runq.c, and steal_next in schedule.c), with 4 slots.
 *
 * The owner adds jobs and takes them while two thieves steal. Each job must be taken exactly once.
 * Each access to a shared word is one step.
 *
 * Guards: GET_CAS STEAL_CAS SPILL_CAS NEXT_CAS FULL_CHECK SLOT_BEFORE_TAIL READ_BEFORE_CAS
 */
#define SIZE 4
#define HALF 2
#define JOBS 7

byte head, tail, next, ring[SIZE];
bit taken[JOBS + 1];

inline take(job) { d_step { assert(job != 0 && !taken[job]); taken[job] = 1; job = 0 } }

inline advance_head(count, compares) {
  d_step { won = !compares || head == seen; head = (won -> seen + count : head) }
}

inline put(job) {
  do
  :: seen = head;
     if
     :: FULL_CHECK && tail - seen == SIZE ->
        advance_head(HALF, SPILL_CAS);
        if
        :: won -> atomic { /* Only the owner writes slots. */
             other = ring[seen % SIZE]; take(other);
             other = ring[(seen + 1) % SIZE]; take(other);
             take(job)
           };
           break
        :: else
        fi
     :: else ->
#if SLOT_BEFORE_TAIL
        ring[tail % SIZE] = job; tail++;
#else
        tail++; ring[(tail - 1) % SIZE] = job;
#endif
        break
     fi
  od;
  atomic { seen = 0; won = 0; job = 0 }
}

inline get() {
  do
  :: seen = head;
     if :: seen == tail -> break :: else fi;
     atomic { job = ring[seen % SIZE]; advance_head(1, GET_CAS) };
     if :: won -> take(job); break :: else fi
  od;
  atomic { seen = 0; won = 0; job = 0 }
}

inline swap_next(with) { d_step { job = next; next = with } }

proctype thief() {
  byte seen, count, first, second;
  bit won;
  if
  :: do /* gmprt_runq_steal */
     :: seen = head;
        count = (tail - seen) - (tail - seen) / 2;
        if
        :: count == 0 -> break
        :: count > HALF
        :: else ->
#if READ_BEFORE_CAS
           first = ring[seen % SIZE];
           second = (count == 2 -> ring[(seen + 1) % SIZE] : 0);
           advance_head(count, STEAL_CAS);
#else
           advance_head(count, STEAL_CAS);
           first = ring[seen % SIZE];
           second = (count == 2 -> ring[(seen + 1) % SIZE] : 0);
#endif
           if
           :: atomic { won -> take(first); if :: count == 2 -> take(second) :: else fi }; break
           :: atomic { else -> first = 0; second = 0 }
           fi
        fi
     od
  :: first = next; /* steal_next */
     atomic {
       if
       :: first != 0 && (!NEXT_CAS || next == first) -> next = 0; take(first)
       :: else
       fi
     }
  fi
}

init {
  byte made, seen, job, other, pops;
  bit won;
  atomic { run thief(); run thief() };
  do
  :: made < JOBS -> made++; swap_next(made); if :: job != 0 -> put(job) :: else fi
  :: pops < 1 -> pops++; swap_next(0); if :: job != 0 -> take(job) :: else fi; get()
  :: made == JOBS -> break
  od;
  _nr_pr == 1;
  atomic {
    if :: next != 0 -> take(next) :: else fi;
    do :: head != tail -> get() :: else -> break od;
    for (made : 1 .. JOBS) { assert(taken[made]) }
  }
}

/* sandbox.h: a heap for code that the host does not trust.
 *
 * A sandbox is a spawned heap with a library of its own, and with some of its upcalls replaced. Its
 * first goroutine, the keeper, starts a goroutine for each run that callers have queued.
 *
 * Cancellation lets code clean up, so hostile code can resist it. A sandbox that passes a limit
 * halts instead: each goroutine gets an error before every instruction, until all have ended. The
 * state stays whole, so the next run finds the globals.
 *
 * Invariants:
 *   - Untrusted code runs only in goroutines that the sandbox owns, under a protected call of its
 *     own, and with hooks allowed. So never in a finalizer of Lua's, nor while the state closes.
 *   - Nobody outside waits for the heap, except on a run's `reply`, which any thread may answer.
 *   - Only the heap takes a run off a list or frees it.
 */
#ifndef GMPRT_LUA_SANDBOX_H
#define GMPRT_LUA_SANDBOX_H

#include "chan/chan.h"
#include "core/core.h"

/* An answer that the sandbox's code did not give. */
typedef enum gmprt_lua_sandbox_reason {
  GMPRT_SANDBOX_CPU,
  GMPRT_SANDBOX_MEMORY,
  GMPRT_SANDBOX_CLOSED,
  GMPRT_SANDBOX_TOO_MANY_STUCK
} gmprt_lua_sandbox_reason;

extern const char *const gmprt_lua_sandbox_reasons[];

/* Whether a sandbox's thread is in a call of C, which no hook can interrupt. */
typedef enum gmprt_lua_sandbox_status {
  GMPRT_SANDBOX_RESPONSIVE,
  GMPRT_SANDBOX_IN_LONG_CALL,
  GMPRT_SANDBOX_STUCK /* The same, and it should have halted. */
} gmprt_lua_sandbox_status;

/* Fields without a note belong to the thread that is inside its heap. */
typedef struct gmprt_lua_sandbox {
  gmprt_object object;    /* Counts the handles. Dropping the last closes the sandbox. */
  gmprt_refcount holders; /* The object and the heap. */

  /* Constant */
  gmprt_lua_upcalls up;
  const gmprt_lua_upcalls *usual; /* Those of other heaps. */
  gmprt_account *account;         /* The heap's. Outsiders notify the heap through it. */
  gmprt_time cpu_limit;
  int procs; /* The setting, when it was made. */
  gmprt_lua_site site;
  char chunk_name[LUA_IDSIZE]; /* "=" and its name. */
  char *cpath;                 /* These two find lpeg. Either may be NULL. */
  lua_CFunction open_lpeg;

  gmprt_lock lock;            /* Guards the lists, and the setting of `is_closed`. */
  gmprt_link queued, running; /* Runs, oldest first. The heap may read the second unlocked. */
  atomic_bool is_closed;
  gmprt_lua_sandbox_reason closed_for;  /* Constant once `is_closed`, which publishes it. */
  atomic_bool has_abandoned;            /* Set by a caller that has stopped waiting. */
  struct gmprt_lua_sandbox *next_found; /* The watcher's. */

  /* For keeper.c and goroutines.c */
  gmprt_lua_heap *heap;
  gmprt_lua_g *keeper; /* NULL once it has ended. */
  gmprt_lua_owner keeper_owner, goroutine_owner;
  bool has_finished; /* The goroutine that is about to end has dealt with its own error, if any. */
  size_t paid_goroutines; /* How many the account has been charged for. */

  /* For reports.c */
  gmprt_time reports_since;
  int reports;
  struct {
    uint64_t goroutine; /* The id of the one that failed last, or 0. */
    char text[1024];
  } traceback;

  /* For limits.c. Times are on the heap's CPU clock. The atomic fields are shared with the signal
   * handler, and anyone may read them. */
  _Atomic gmprt_time deadline;
  _Atomic gmprt_time seen_at; /* When the heap last had control. */
  atomic_int silent_ticks;    /* Since then. It stops counting once they exceed a slice's. */
  _Atomic gmprt_lua_sandbox_status status;
  atomic_bool is_newly_stuck; /* Until the watcher has seen that. */
  gmprt_time saved_budget;    /* What its goroutines had left when the present runs began. */

  struct { /* For box:stats. Relaxed: they publish nothing. */
    _Atomic gmprt_time cpu;
    atomic_size_t state_bytes, goroutines, halts;
  } stats;

  bool has_finalizers, is_finalizing; /* For finalizers.c */
  int least_kilobytes;                /* Of its state, since finalized tables were last freed. */
  lua_State *parser;                  /* For durations.c; NULL until needed. */
} gmprt_lua_sandbox;

typedef struct gmprt_lua_sandbox_run {
  gmprt_lua_owner owner;
  gmprt_link link;    /* In `queued`, or in `running` for as long as a caller may wait for it. */
  gmprt_box *request; /* The source and the arguments, until they are decoded. */
  gmprt_chan *reply;  /* Gets one reason, or one message: values, and whether they are results. */
  bool is_first;      /* Its request is the table of globals. */
  gmprt_lua_g *g;
  gmprt_time deadline;
} gmprt_lua_sandbox_run;

static inline gmprt_lua_sandbox *gmprt_lua_sandbox_of(const gmprt_lua_heap *heap) {
  return gmprt_container_of(heap->up, gmprt_lua_sandbox, up);
}

static inline gmprt_lua_sandbox *gmprt_lua_sandbox_at(lua_State *L) {
  return gmprt_lua_sandbox_of(gmprt_lua_heap_of(L));
}

static inline bool gmprt_lua_sandbox_is_halting(const gmprt_lua_sandbox *box) {
  return gmprt_load_relaxed(&box->heap->hook.halts);
}

/* sandbox.c: the outside. Any thread may call these, but for the first. */

int gmprt_lua_sandbox_function(lua_State *L);

/* Drops the value if the run has its answer already, or nobody waits for one. */
void gmprt_lua_sandbox_answer(gmprt_lua_sandbox_run *run, gmprt_value value);

/* Whether a caller waits for the run's answer. */
bool gmprt_lua_sandbox_is_awaited(const gmprt_lua_sandbox_run *run);

void gmprt_lua_sandbox_run_free(gmprt_lua_sandbox_run *run);

/* Asks the heap to end. Every run gets `reason`, now or later. Harmless to repeat. */
void gmprt_lua_sandbox_close(gmprt_lua_sandbox *box, gmprt_lua_sandbox_reason reason);
void gmprt_lua_sandbox_release(gmprt_lua_sandbox *box);

/* For the watcher: answers the runs of every sandbox that is stuck, or else warns of it, and halts
 * the others if they must. */
void gmprt_lua_sandbox_watch(gmprt_lua_rt *lua_rt);

/* keeper.c: the heap's life */

/* Starts the heap of a sandbox whose other constants are set. */
gmprt_status gmprt_lua_sandbox_launch(gmprt_lua_sandbox *box, gmprt_lua_heap *parent,
                                      size_t byte_limit);

/* runs.c */

/* For the keeper: starts the runs that are queued. Returns when to try again. */
gmprt_time gmprt_lua_sandbox_start_runs(lua_State *L, gmprt_lua_sandbox *box);

/* Answers the runs that have begun. */
void gmprt_lua_sandbox_fail_runs(gmprt_lua_sandbox *box, gmprt_lua_sandbox_reason reason);

/* Cancels the runs whose callers have stopped waiting. */
void gmprt_lua_sandbox_cancel_abandoned(gmprt_lua_sandbox *box);

/* For a sandbox that is closed, whose runs therefore have their answers. */
void gmprt_lua_sandbox_free_queued(gmprt_lua_sandbox *box);

/* goroutines.c */

int gmprt_lua_sandbox_go(lua_State *L);

/* Pops a C function and `count` arguments, and starts a goroutine that calls it. It is not private,
 * nor reported for keeping a sibling waiting. May raise. */
gmprt_lua_g *gmprt_lua_sandbox_start(lua_State *L, gmprt_lua_sandbox *box, int count,
                                     gmprt_lua_owner *owner, gmprt_lua_site site);

/* Whether a new goroutine may call its function. If so, it has the slots to deal with an error. */
bool gmprt_lua_sandbox_may_begin(lua_State *L, gmprt_lua_sandbox *box);

/* Takes the status of that protected call. If it has failed, the error has gone far enough. */
bool gmprt_lua_sandbox_has_failed(lua_State *L, int status);

/* Every owner's `ended` is this, or calls it. */
void gmprt_lua_sandbox_goroutine_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap,
                                       gmprt_status why);

/* Gives back to the account what it has paid for more goroutines than `kept`. */
void gmprt_lua_sandbox_refund_goroutines(gmprt_lua_sandbox *box, size_t kept);

void gmprt_lua_sandbox_wake_keeper(gmprt_lua_sandbox *box);

/* Ends every goroutine but the keeper, and answers the runs that have begun. Never raises. The
 * caller holds no lock. */
void gmprt_lua_sandbox_halt(gmprt_lua_sandbox *box, gmprt_lua_sandbox_reason reason);

/* Whether a halt has ended them all. The keeper then makes the second call. */
bool gmprt_lua_sandbox_has_halted(const gmprt_lua_sandbox *box);
void gmprt_lua_sandbox_end_halt(lua_State *L, gmprt_lua_sandbox *box);

/* For whoever catches an error, which is on top of the stack: halts if it is a lack of memory. */
void gmprt_lua_sandbox_note_error(lua_State *L, gmprt_lua_sandbox *box);

/* reports.c */

/* Stands for an error whose __tostring fails. */
extern const char gmprt_lua_sandbox_no_text[];

/* Replaces the error on top of the stack with its text; or with another error, and returns false.
 */
bool gmprt_lua_sandbox_to_text(lua_State *L, gmprt_lua_sandbox *box);

/* These give the host a warning, which its main goroutine never raises. The second is for the
 * watcher. */
void gmprt_lua_sandbox_warn_of_halt(gmprt_lua_sandbox *box, gmprt_lua_sandbox_reason reason);
void gmprt_lua_sandbox_warn_of_stuck(gmprt_lua_rt *lua_rt, const gmprt_lua_sandbox *box);

/* A message handler that leaves the error as it is, and keeps its frames for the next function. */
int gmprt_lua_sandbox_keep_traceback(lua_State *L);

/* Warns of the error on top of the stack, which nobody has caught, and pops it. */
void gmprt_lua_sandbox_report(lua_State *L, gmprt_lua_sandbox *box);

/* limits.c: CPU time, stacks, and threads that are stuck */

/* Replaces the upcalls that enforce those. */
void gmprt_lua_sandbox_limit(gmprt_lua_upcalls *up);

/* Says that the heap has control, and so is in no long call. */
void gmprt_lua_sandbox_note_control(gmprt_lua_sandbox *box);

/* Call the first before a run joins `running`, and the second after any has left. */
void gmprt_lua_sandbox_begin_budget(gmprt_lua_sandbox *box, gmprt_lua_sandbox_run *run);
void gmprt_lua_sandbox_end_budget(gmprt_lua_sandbox *box);

/* Unless a run is under way, gives the sandbox's goroutines their whole budget again. */
void gmprt_lua_sandbox_renew_budget(gmprt_lua_sandbox *box);

/* Whether so many sandboxes of this process have at least that status that no run may begin. */
bool gmprt_lua_sandbox_has_too_many(gmprt_lua_sandbox_status status);

/* Whether so many are in long calls that no other may go on running. */
bool gmprt_lua_sandbox_must_halt_all(const gmprt_lua_sandbox *box);

/* library.c */

/* Fills the globals of a new state. May raise. */
void gmprt_lua_sandbox_open_library(lua_State *L, const uint64_t seed[2]);

/* The upcall `admit`. The class's metatable and methods are on top of the stack, and still private.
 * Raises if its objects give more than a sandbox has. */
void gmprt_lua_sandbox_admit(lua_State *L, const gmprt_lua_class *class);

/* finalizers.c */

/* Pushes the sandbox's `setmetatable`. May raise. */
void gmprt_lua_sandbox_push_setmetatable(lua_State *L);

/* Calls the finalizers that are due, or forgets them. Neither raises, and both need LUA_MINSTACK
 * free slots, less a few. */
void gmprt_lua_sandbox_finalize(lua_State *L, gmprt_lua_sandbox *box);
void gmprt_lua_sandbox_drop_finalizers(lua_State *L, gmprt_lua_sandbox *box);

/* durations.c */

/* Notes where the heap that makes a sandbox finds lpeg. May raise. */
void gmprt_lua_sandbox_find_lpeg(lua_State *L, gmprt_lua_sandbox *box);

/* Opens a stand-in for the module gmp.duration. */
int gmprt_lua_sandbox_open_durations(lua_State *L);

#endif

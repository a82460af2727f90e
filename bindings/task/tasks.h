/* tasks.h: tasks, and the groups and pools that own them.
 *
 * A task is one call, run by a goroutine whose own function is a wrapper that catches the outcome.
 * A sibling task keeps its call and results as Lua values; a remote one keeps them as messages.
 * A task set bounds and tracks the work of a group, a pool or one call of net.serve: what runs,
 * what waits for a place under the limit, and what has failed.
 *
 * Invariants:
 *   - One party at a time is responsible for a task that has not ended: first its submitter, then
 *     whoever claims it from a queue, then its goroutine. That party holds a reference, may write
 *     the outcome without a lock, and either passes the task on or calls gmprt_task_end.
 *   - A task ends before it leaves its sets, so once a set is empty every outcome can be read.
 *   - Every failure is queued for reporting as its task ends. Raising it withdraws the report.
 * Lock order: a task set, then one of its tasks.
 */
#ifndef GMPRT_LUA_TASKS_H
#define GMPRT_LUA_TASKS_H

#include "chan/bindings.h"
#include "core/world.h"
#include "spawn/spawn.h"
#include "sync/bindings.h"

int gmprt_lua_task(lua_State *L);
int gmprt_lua_run(lua_State *L);
int gmprt_lua_offload(lua_State *L);
int gmprt_lua_group(lua_State *L);
int gmprt_lua_pool(lua_State *L);
int gmprt_lua_state(lua_State *L);
int gmprt_lua_resources(lua_State *L);
int gmprt_lua_open_resources_native(lua_State *L);

/* Called between goroutines, after a notification. */
void gmprt_lua_groups_notified(gmprt_lua_heap *heap);

/* How long an error may stay untaken before it is reported. */
#define GMPRT_TASK_REPORT_DELAY GMPRT_SECOND

/* How long a canceled caller waits for its work in other heaps to stop. That work may be stuck in a
 * foreign call, which must not make a timeout useless. Real time. */
#define GMPRT_TASK_GRACE (100 * GMPRT_MILLISECOND)

typedef struct gmprt_task_set gmprt_task_set;
typedef struct gmprt_pool_worker gmprt_pool_worker;
typedef struct gmprt_pool_lane gmprt_pool_lane;
typedef struct gmprt_pool_lanes gmprt_pool_lanes;
typedef struct gmprt_map gmprt_map;

/* Tasks (task.c) */

typedef enum { GMPRT_REMOTE, GMPRT_SIBLING } gmprt_task_kind;
typedef enum { GMPRT_GROUP, GMPRT_POOL, GMPRT_TASK_SET_KINDS } gmprt_task_set_kind;
typedef enum { GMPRT_TASK_CLAIMED, GMPRT_TASK_QUEUED, GMPRT_TASK_ENDED } gmprt_task_state;
typedef enum { GMPRT_TASK_FAILED, GMPRT_TASK_RETURNED, GMPRT_TASK_CANCELED } gmprt_task_outcome;

typedef struct gmprt_task {
  gmprt_queue queue; /* Its lock is "the task's lock". A waiter's value says if it takes errors. */
  gmprt_lua_owner owner;
  gmprt_lua_site site;      /* Constant. */
  const gmprt_world *world; /* Constant. A sibling's, unless that is the root. Only compared. */
  gmprt_task_set *sets[GMPRT_TASK_SET_KINDS]; /* One reference each. It may have both. */
  gmprt_link links[GMPRT_TASK_SET_KINDS];     /* The lock of the list that it is in. */
  gmprt_pool_worker *worker; /* Where it is pinned or runs. Set by its submitter or its taker. */
  gmprt_pool_lane *lane;     /* Constant once queued. The lane that it joined, or NULL. */
  struct gmprt_task *next;   /* In a task set's `to_end`, or its posted errors. */
  gmprt_g *g;                /* The task's lock. Its goroutine, while that runs. */
  gmprt_chan *done;          /* The task's lock. Made on demand. */
  gmprt_value payload;       /* Remote tasks: the call, and later the results. */
  gmprt_account *payer;      /* Remote tasks: the submitter's, for the results. One reference. */
  gmprt_lua_failure *failure;
  gmprt_map *map;     /* Whose items it runs, or NULL. One reference, until it ends. */
  gmprt_object *conn; /* Its group's lock. For net.serve: shut when it ends. One reference. */
  uint8_t outcome;    /* Until it is known, FAILED for lack of memory. */
  uint8_t state;      /* The task's lock. */
  bool canceled;      /* The task's lock. */
  bool has_place[GMPRT_TASK_SET_KINDS]; /* As `links`. It counts against the limit. */
  bool is_sibling;                      /* Constant, as are the next two. */
  bool has_context;                     /* A remote task's call ends with a context. */
  bool ignores_limit;                   /* Of its pool. */
  bool is_successor; /* Constant. It takes over another's place at the head of its pool's queue. */
  bool checks_all;   /* Constant. At its end, its heap compares all its copies of tables. */
  bool is_handled;   /* Its group's on_error has been called. */
  atomic_bool has_taker; /* Somebody will take its error, so its pool will not. */
} gmprt_task;

/* Returns NULL when out of memory. A task that other heaps will see must be shared first. */
gmprt_task *gmprt_task_new(gmprt_lua_heap *heap, gmprt_lua_site site, bool is_sibling);

/* Whether `g` is outside `world`, which is a task's. That runs only when it is stepped, perhaps by
 * `g` itself, so `g` cannot count on a canceled task to end. */
static inline bool gmprt_is_outside(const gmprt_g *g, const gmprt_world *world) {
  return world && gmprt_world_or_root(g, NULL) != world;
}

/* Takes a queued task, for the caller to be responsible for. Returns false if another party has. */
bool gmprt_task_claim(gmprt_task *task);

gmprt_task_state gmprt_task_state_of(gmprt_task *task);
bool gmprt_task_is_canceled(gmprt_task *task); /* Whether it has been asked to stop. */

/* Sets the outcome from the error on top of the stack. */
void gmprt_task_catch(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task,
                      gmprt_lua_audience audience);

/* Publishes the outcome and gives up the caller's reference. `heap` is the one that the caller is
 * inside, and may be NULL unless the task failed. The caller holds no lock. */
void gmprt_task_end(gmprt_lua_heap *heap, gmprt_task *task);

/* The same for a task that is canceled before it begins. */
void gmprt_task_drop(gmprt_lua_heap *heap, gmprt_task *task);

/* Asks the task to stop. Returns true if it was queued, and then the caller must drop it. */
bool gmprt_task_interrupt(gmprt_lua_heap *heap, gmprt_task *task);

/* Of a task that has ended with a failure. */
const char *gmprt_task_traceback(const gmprt_task *task);

/* Frees the payload, when nobody will ask for it again. */
void gmprt_task_drop_payload(gmprt_task *task);

/* Reports one reference to a failure. Accepts NULL. */
void gmprt_task_traverse_failure(gmprt_traversal *traversal, gmprt_lua_failure *failure);

/* Begins a wait for the task's end. */
gmprt_status gmprt_task_wait_begin(gmprt_g *g, gmprt_task *task, bool takes_error,
                                   gmprt_time deadline);

/* Handles (handle.c). A sibling task's handle keeps its results, or its error. */

#define GMPRT_TASK_GROUP_HANDLE GMPRT_LUA_HANDLE_EXTRA /* A sibling's user value. */

/* Puts a handle to a new task at `index`. For a sibling the call, which lay from there to the
 * top, stays above it. A remote task takes a copy of the call, and the handle is the new top. */
gmprt_task *gmprt_task_insert(lua_State *L, gmprt_lua_heap *heap, int index, gmprt_task_kind kind,
                              gmprt_lua_purpose purpose);

/* The same for a pool's task whose handle is only for gmprt_task_await_or_cancel. */
gmprt_task *gmprt_task_insert_unseen(lua_State *L, gmprt_lua_heap *heap, int index);

/* A remote task that has no handle, and so the caller has its one reference. Pops the call. */
gmprt_task *gmprt_task_new_remote(lua_State *L, gmprt_lua_heap *heap, int index,
                                  gmprt_lua_purpose purpose);

/* Pushes a handle to a sibling task that was started without one. */
void gmprt_task_push_late_handle(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task);

/* Pushes the results of the ended task whose handle is at `index`, or raises its error. */
int gmprt_task_deliver(lua_State *L, int index);

/* Use as `return gmprt_task_await_or_cancel(L)`: waits for the task whose handle is on top and
 * delivers its outcome. If the caller is canceled, so is the task. */
int gmprt_task_await_or_cancel(lua_State *L);

static inline gmprt_task *gmprt_task_at(lua_State *L, int index) {
  return (gmprt_task *)gmprt_lua_handle_at(L, index)->object;
}

/* Starting (start.c) */

/* Calls `step` with `count` arguments from the top of the stack, to pass on a task that the caller
 * is responsible for. If it raises, the task ends with that error. */
void gmprt_task_hand_over(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task, lua_CFunction step,
                          int count);

/* The same, but the task stays out of the caller's family. `step` must not block. */
void gmprt_task_hand_over_outside_family(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task,
                                         lua_CFunction step, int count);

/* Steps. This one takes a handle, followed by the call for a sibling task, and starts the task in
 * this heap or a new one. */
int gmprt_task_start(lua_State *L);

/* The function of a sibling task's goroutine. It takes the task's handle, or its group's if it has
 * none, and then the call. It does nothing unless a task owns the goroutine. */
int gmprt_task_run_sibling(lua_State *L);

/* This step is for a pool's worker. It takes a task's owner as a light userdata, and starts the
 * task here. It may block while a module loads. */
int gmprt_task_start_here(lua_State *L);

/* A task's goroutine calls this first. Returns false, having set the outcome, if the task was
 * canceled before it could begin. */
bool gmprt_task_begin(gmprt_task *task, gmprt_g *g);

/* Sets a remote task's outcome once its call has ended with `status`. The stack holds the task's
 * owner, a placeholder and the results, or has the error on top. `context` is the heap. */
int gmprt_task_finish_remote(lua_State *L, int status, lua_KContext context);

/* Lets the task just started run until it blocks. As with gmprt_lua_park, this returns or `then` is
 * called later, with OK. */
void gmprt_task_yield(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_then then);

/* Task sets (task_set.c) */

/* A failure, or none. NULL stands for lack of memory, so it needs a flag. */
typedef struct gmprt_task_error {
  gmprt_lua_failure *failure; /* One reference. */
  bool failed;
} gmprt_task_error;

/* What decides whether a pool's workers stand back for one another (pool_balance.c). */
typedef struct gmprt_pool_balance {
  /* For the others to judge it by. They are hints, so it writes the atomic ones unlocked. */
  _Atomic int64_t ticks_seen; /* Its heap's `all_ticks` at its last visit. */
  _Atomic int64_t lag; /* The visits that it owes for the CPU time that it has lately used. */
  int64_t rested_at;   /* The pool's `rests` when it last found nothing to take. */
  _Atomic gmprt_time
      awaited_since;        /* 0 unless another has stood back for it since its last visit. */
  gmprt_time blocked_since; /* This and the next hold only while it is awaited. */
  int64_t blocked_below;    /* If not 0, workers with less load than this take it for blocked. */
  atomic_bool is_summoned;  /* It is new, or was woken in an idle heap, and has not come yet. */

  /* For itself, without the lock. */
  int64_t lead_base, lead_since; /* Its load, and the pool's `rests`, when its lead began. */
  gmprt_pool_worker *awaited;    /* Whom it last stood back for. */
} gmprt_pool_balance;

/* One heap of a pool. Fields without a note are guarded by the task set's lock. */
struct gmprt_pool_worker {
  gmprt_lua_owner owner; /* Of its goroutine. First, so that its address is the worker's. */
  gmprt_task_set *set;   /* Constant. It and its family have one reference each. */
  atomic_bool has_unchecked_copies; /* Its heap sets it, and whoever closes the pool clears it. */
  gmprt_heap *heap;                 /* While it runs. Only the worker writes it. */
  gmprt_g *init_g;                  /* Its goroutine, while that runs `init`. */
  gmprt_lua_family family;          /* What `init` has started. It needs no lock. */
  gmprt_link assigned;      /* Tasks that are pinned to it, have a place, and have not begun. */
  _Atomic int64_t load;     /* Anyone. Those, and the tasks that it has taken and not ended. */
  atomic_bool has_assigned; /* A hint, which it reads unlocked. */
  bool took_assigned, has_ended;
  gmprt_pool_balance balance;
  gmprt_task_error init; /* Belongs to the worker, as does the next. */
  bool holds_family;     /* It has left its family, but keeps that from ending. */

  /* For the tasks that it takes from lanes. */
  gmprt_lock lock; /* Guards the next. */
  gmprt_link running;
  _Atomic int64_t ended; /* Only its heap writes it. */
  uint64_t lanes_served; /* Its own. A bit for each lane up to the one that it last took from. */
  char padding[GMPRT_CACHE_LINE];
};

/* A group's failed tasks, on their way to its on_error (on_error.c). */
typedef struct gmprt_group_errors {
  gmprt_lua_heap *home;     /* The heap that has the function; NULL once that is gone. */
  gmprt_task *first, *last; /* Posted, with a reference each. */
  bool has_dispatcher;
  gmprt_lua_owner dispatcher_owner;
} gmprt_group_errors;

/* Its lock guards all that is not constant. A pool is always shared. A group is local until it
 * crosses, gets a remote task, or queues a task. */
struct gmprt_task_set {
  gmprt_queue queue;        /* Those in :wait(). */
  gmprt_waitq room_waiters; /* Those in :ready(). */
  gmprt_waitq starters;     /* Goroutines that start its queued tasks: workers, in a pool. */
  gmprt_link queued, running;
  int64_t queued_count, running_count, sibling_count;
  const gmprt_world *world; /* The latest that a sibling has joined from. Only compared. */
  int64_t limit;            /* Constant. */
  gmprt_task_set_kind kind; /* Constant. */
  bool canceled;            /* Until the end of this round. */
  bool closed;

  /* A round lasts until :wait() returns. In a pool, failures that task:wait() may yet take are in
   * `failed`, oldest first and without a reference; all came before `first_error`. */
  gmprt_link failed;
  gmprt_task_error first_error;
  gmprt_task_error last_error; /* Of the round before, for those who were waiting too. */
  int64_t round;

  /* What the lock's holder has to do once it has released the lock. Empty at other times. */
  gmprt_batch to_wake;
  gmprt_task *to_end;

  struct {
    gmprt_lua_owner starter_owner; /* Of starters that have not finished their lists. */
    atomic_int lost_starters;      /* That have died for lack of memory. */

    /* Constant. The group of net.serve is not canceled by a failure, and may have goroutines that
     * are not tasks, which saves a task and its handle for each idle connection. */
    bool is_server;
    gmprt_lua_owner goroutine_owner;
    gmprt_lua_site site; /* Of the call that made it, if it starts goroutines of its own. */

    bool runs_all;     /* Constant. Its first error cancels nothing, and stands for the rest. */
    bool has_on_error; /* Constant. */
    gmprt_group_errors errors;
  } group;
  struct {
    gmprt_pool_lanes *lanes; /* Constant. NULL if it has a limit. */
    int64_t dropped;         /* Tasks that have left a lane without beginning. */
    gmprt_box *init;         /* Constant, as are the next two. A call. */
    bool init_has_context;
    int size;
    int live_workers;
    int families;          /* Of its workers, that have not ended. */
    _Atomic int64_t rests; /* Times that a worker has found nothing to take. Read unlocked too. */
    bool has_canceled_inits;
    bool lost_all_workers; /* It is closed because all its heaps have died for lack of memory. */
  } pool;
  gmprt_pool_worker workers[];
};

/* Returns NULL when out of memory. */
gmprt_task_set *gmprt_task_set_new(gmprt_lua_heap *heap, gmprt_task_set_kind kind, int64_t limit,
                                   int size);

/* Adds a task that the caller is responsible for. Returns OK if it has a place and is still the
 * caller's, or PENDING if it is queued, as a pool's always is. After any other result, drop it. */
gmprt_status gmprt_task_set_join(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task);

/* Whether a sibling task that joined this group now would not be queued. */
bool gmprt_task_set_starts_at_once(gmprt_task_set *set);

/* Gives a queued task a place. Returns OK if the caller now is responsible for it, INVALID if it
 * was dropped, or else begins a wait after which to ask again. */
gmprt_status gmprt_task_set_place_begin(gmprt_g *g, gmprt_task_set *set, gmprt_task *task);

/* For task.c: the task has ended; nobody can take the error of a pool's failed task any more. */
void gmprt_task_set_leave(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task);
void gmprt_task_set_forget(gmprt_task_set *set, gmprt_task *task);

/* Whether the pool of an ended task may yet take its failure, with no reference to the task. */
bool gmprt_task_set_may_raise(gmprt_task_set *set, gmprt_task *task);

void gmprt_task_set_cancel(gmprt_lua_heap *heap, gmprt_task_set *set);

/* Refuses new tasks, and lets a pool's workers end once the queue is empty. */
void gmprt_task_set_close(gmprt_task_set *set);

/* Counts a new goroutine as running in a server's group until it ends, whatever the limit. The
 * group does not cancel it: the caller finds it by its `owner`. */
void gmprt_task_set_add_goroutine(gmprt_task_set *set, gmprt_lua_g *g);

/* Shuts the `conn` of each task that still runs in a server's group, to which no more are added. */
void gmprt_task_set_shut_conns(gmprt_task_set *set);

bool gmprt_task_set_has_room(gmprt_task_set *set);

/* Returns OK if there is room for a task, or else begins a wait after which to ask `again`. */
gmprt_status gmprt_task_set_ready_begin(gmprt_g *g, gmprt_task_set *set, bool again);

/* Ends the round and returns true if the set is local, and has no task, error or cancellation. A
 * group is usually like that by the time that its scope closes it. */
bool gmprt_task_set_end_quiet_round(gmprt_task_set *set);

/* Returns OK once the round is over, or else begins a wait after which to ask again. The round ends
 * here if the task set is empty, or has only remote tasks left at `deadline`. `*round` is 0 at
 * first. On OK, the caller must release `*error`. */
gmprt_status gmprt_task_set_wait_begin(gmprt_g *g, gmprt_task_set *set, int64_t *round,
                                       gmprt_time deadline, gmprt_task_error *error);

/* A pool's workers (pool_queue.c, pool_balance.c). The caller holds no lock. */

/* Says that `worker` has its heap, and is about to run `init` in `init_g`, or with NULL will not.
 */
void gmprt_pool_note_init(gmprt_lua_heap *heap, gmprt_pool_worker *worker, gmprt_g *init_g);

/* Says that it has finished with `init`, or with decoding a task: its heap's CPU time counts again.
 * Relaxed, since the count is a hint. */
static inline void gmprt_pool_note_prepared(gmprt_pool_worker *worker) {
  gmprt_store_relaxed(&worker->balance.ticks_seen, gmprt_load_relaxed(&worker->heap->all_ticks));
}

/* Takes a task for `worker`. Returns OK if the caller now is responsible for `*task`, CLOSED if no
 * more will come and its own have ended, or else begins a wait after which to ask again. */
gmprt_status gmprt_pool_take_begin(gmprt_g *g, gmprt_pool_worker *worker, gmprt_task **task);

/* To be called if that wait times out: finds out why the lighter heap has not come. */
void gmprt_pool_look_at_lighter(gmprt_pool_worker *worker);

/* Counts a worker out. What is pinned to it fails for lack of memory, and if it was the last, so
 * does whatever is queued. */
void gmprt_pool_lose_worker(gmprt_lua_heap *heap, gmprt_pool_worker *worker);

void gmprt_pool_count_families(gmprt_task_set *set, int change);

/* Returns OK if no family is left, or else begins a wait after which to ask again. */
gmprt_status gmprt_pool_wait_families_begin(gmprt_g *g, gmprt_task_set *set, gmprt_time deadline);

/* A group's on_error (on_error.c) */

/* Gives the new group on top of the stack the function at the absolute index `function`. */
void gmprt_group_set_on_error(lua_State *L, gmprt_lua_heap *heap, int function);

/* Whether the group whose handle is at `index` has its function in this heap. */
bool gmprt_group_has_handler_here(lua_State *L, int index);

/* If so, use as `return gmprt_group_handle_error(...)` in the sibling task whose handle is at
 * `index`, and which has failed. */
int gmprt_group_handle_error(lua_State *L, gmprt_lua_heap *heap, int index);

/* Call it before adding a remote task to the group at `index`. May raise. */
void gmprt_group_expect_errors(lua_State *L, gmprt_lua_heap *heap, int index);

/* For task.c: the task has failed, and is not handled. */
void gmprt_group_post_error(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task);

/* Methods of groups and pools alike (set_methods.c) */

/* The first is the parent of the others. */
extern const gmprt_lua_class gmprt_lua_task_set_class, gmprt_lua_group_class, gmprt_lua_pool_class;

/* The object of a pool's handle. Tasks and workers refer to the task set instead, so that the
 * pool can tell when its users are gone. A group's object is the task set itself. */
typedef struct gmprt_pool {
  gmprt_object object;
  gmprt_task_set *set; /* Constant. One reference. */
} gmprt_pool;

static inline gmprt_task_set *gmprt_task_set_at(lua_State *L, int index) {
  const gmprt_lua_handle *handle = gmprt_lua_handle_at(L, index);
  if (handle->class == &gmprt_lua_pool_class)
    return ((gmprt_pool *)handle->object)->set;
  return (gmprt_task_set *)handle->object;
}

/* A group's user value: the handle of the sibling task that failed first or, with on_error, the one
 * that keeps the function. */
#define GMPRT_GROUP_FAILED_TASK GMPRT_LUA_HANDLE_EXTRA
#define GMPRT_GROUP_ERROR_HANDLER GMPRT_LUA_HANDLE_EXTRA

int gmprt_lua_task_set_wait(lua_State *L);

/* Cancels the tasks of the set at index 1 and waits for them as a canceled caller does, but raises
 * neither their errors nor cancellation. */
int gmprt_lua_task_set_stop(lua_State *L);

/* Pushes a new group (group.c). `class` is gmprt_lua_group_class or a subclass. */
gmprt_task_set *gmprt_lua_push_group(lua_State *L, gmprt_lua_heap *heap,
                                     const gmprt_lua_class *class, int64_t limit);

/* Queues a new task in a pool (pool.c), after adding it to `group` unless that is NULL. The group
 * must have no limit. Takes over a reference to the task, even if it raises, as it does if the pool
 * is closed. */
void gmprt_pool_submit(lua_State *L, gmprt_lua_heap *heap, gmprt_task_set *pool,
                       gmprt_task_set *group, gmprt_task *task);

/* pool:map (map.c); gmprt_task_start_here for one of its tasks; and that task's end. */
int gmprt_pool_map(lua_State *L);
int gmprt_map_start_here(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task);
void gmprt_map_leave(gmprt_task *task);

/* Starts the heaps of a new pool (pool_worker.c). If it raises, the pool is closed. */
void gmprt_pool_start_workers(lua_State *L, gmprt_lua_heap *heap, gmprt_task_set *set,
                              size_t heap_limit);

/* Gives a task that only checks to each heap of a pool whose last check was not whole (pool.c).
 * Returns whether there was any. */
bool gmprt_pool_submit_checks(lua_State *L, gmprt_lua_heap *heap, gmprt_task_set *set);

#endif

/* state.h: the records of a Lua goroutine, of a heap, and of what all the heaps of a runtime share.
 *
 * Each extends its namesake in the runtime, which is its `base`. The larger two are grouped by the
 * file that owns the fields.
 */
#ifndef GMPRT_LUA_STATE_H
#define GMPRT_LUA_STATE_H

#ifndef GMPRT_LUA_STATIC
#define GMPRT_LUA_STATIC /* gmp calls its own functions directly. */
#endif
#include "base/array.h"
#include "base/blocks.h"
#include "gmprt_lua.h"
#include "heap/heap.h"
#include "platform/process.h"
#include "sched/account.h"
#include "vm/vm.h"

typedef struct gmprt_lua_heap gmprt_lua_heap;
typedef struct gmprt_lua_rt gmprt_lua_rt;
typedef struct gmprt_lua_failure gmprt_lua_failure;
struct gmprt_lua_class;

/* A line of Lua source. The name lives as long as the runtime, so a site may cross heaps. */
typedef struct gmprt_lua_site {
  const char *source; /* NULL if unknown. */
  int line;
} gmprt_lua_site;

/* Whoever is told when a goroutine ends. Embed it in a task. */
typedef struct gmprt_lua_owner {
  /* Called once from inside the heap, however the goroutine ends; afterwards that is gone. `why` is
   * OK if its function was run to its end, NOMEM if it died for lack of memory, and CLOSED if the
   * runtime is closing. Must not raise or block. */
  void (*ended)(struct gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why);
} gmprt_lua_owner;

/* The goroutines that descend from one call (family.c). Embed it in whatever cancels them. */
typedef struct gmprt_lua_family {
  gmprt_refcount heaps; /* Those that have members. */
  atomic_bool canceled;
  void (*ended)(struct gmprt_lua_family *family); /* Called once no member is left, in any heap. */
} gmprt_lua_family;

/* A million of these may exist, so it is kept small. All of it belongs to its heap. */
typedef struct gmprt_lua_g {
  gmprt_g base;
  gmprt_link link; /* In the heap's `goroutines`, or among its spares. */
  union {
    lua_State *coroutine;                /* Once started. NULL for the main goroutine. */
    struct gmprt_lua_pending_args *args; /* Until then: where its function and arguments lie. */
  };
  gmprt_lua_owner *owner;
  const char *source; /* With `line`, where it was started. */
  uint64_t id;
  int line;
  int slot; /* Of its coroutine in the heap's table of them or, until started, of its function. */
  union {
    uint32_t parked_since; /* The coarse clock when it last parked. */
    int argument_count;    /* Until started. */
  };
  union {
    uint16_t parked_at; /* The low bits of the heap's `switches` when it last parked. */
    uint16_t followers; /* Until started: how many more goroutines this record stands for. */
  };
  bool started : 1;
  bool suspended : 1;         /* Parked by lua_yieldk. */
  bool short_waiter : 1;      /* Its last wait was short. */
  bool selecting : 1;         /* Its waiters are those of a gmprt_lua_cases. */
  bool shares_state : 1;      /* It may share something mutable with a sibling: not private. */
  bool variables_checked : 1; /* Nobody else assigns a variable that it reads. */
  bool preemptible : 1;       /* Inside gmp.preemptible. */
  bool preempted : 1;         /* A sibling has been let in at the end of one of its slices. */
  bool warned : 1;            /* It has been reported for holding up its siblings. */
  bool tracked : 1;           /* It is canceled, and runaway.c is tracking its frames. */
  bool overdue : 1;           /* Cancellation has already interrupted one of its loops. */
  bool unwinding : 1;         /* It has raised an error that pcall must not stop. */
  bool no_reuse : 1;          /* Its coroutine must not serve another goroutine. */
  bool named : 1;
  bool has_context : 1; /* See context.c. */
  bool in_family : 1;   /* Of its heap's `family`. */
} gmprt_lua_g;

_Static_assert(sizeof(gmprt_lua_g) <= 184, "a goroutine must fit in malloc's 192-byte class");

_Static_assert(sizeof(gmprt_lua_g) <= GMPRT_MEMBER_OFFSET, "a world's part of the record follows");

/* The waiters of one select. */
typedef struct gmprt_lua_cases {
  struct gmprt_lua_cases *next; /* Among the heap's spares. */
  int count, room, sends;
  gmprt_waiter waiters[];
} gmprt_lua_cases;

/* The parts of a heap */

/* A coroutine, and its slot in the table that keeps it alive. */
typedef struct gmprt_lua_coroutine {
  lua_State *L;
  int slot;
} gmprt_lua_coroutine;

enum { GMPRT_LUA_SPARE_COROUTINES = 64, GMPRT_LUA_CACHED_SITES = 8 };

/* What makes starting a goroutine, and a select, cheap (goroutine.c, site.c). */
typedef struct gmprt_lua_caches {
  uint64_t next_id;          /* Its block of goroutine numbers runs from here */
  _Atomic uint64_t id_limit; /* to here. A test sets this to 0, from outside, as it begins. */
  struct gmprt_lua_pending_args *args; /* The one that is being filled. */
  int goroutine_count, coroutine_count, case_count;
  gmprt_link goroutines;
  gmprt_lua_cases *cases;
  struct {
    const void *instruction;
    gmprt_lua_site site;
  } sites[GMPRT_LUA_CACHED_SITES];
  gmprt_lua_coroutine coroutines[GMPRT_LUA_SPARE_COROUTINES];
} gmprt_lua_caches;

/* gmp's hook on one Lua thread, and the user's own that it has displaced. Shared with the signal
 * handler: whoever sets `L` from NULL owns the rest. */
typedef struct gmprt_lua_trap {
  lua_State *_Atomic L;
  lua_Hook hook;
  int mask, count;
} gmprt_lua_trap;

/* Why the hook is set now (hook.c). The atomic fields are shared with the signal handler. */
typedef struct gmprt_lua_hook {
  gmprt_lua_trap traps[2];           /* On the active coroutine; on the main thread, if need be. */
  atomic_bool changing;              /* The signal handler must leave the traps alone. */
  atomic_bool ticked;                /* It has yet to look at the end of the slice. */
  atomic_bool halts;                 /* It raises at every instruction and call: see sandbox/. */
  unsigned missed_ticks;             /* The handler's alone: ticks since it set the hook. */
  bool stays;                        /* It remains set between ticks. */
  bool cancels;                      /* It raises cancellation at the next instruction. */
  bool seeks;                        /* It is waiting for a safe point. */
  const void *frame;                 /* While it seeks: where the goroutine was last seen, */
  gmprt_vm_position position;        /* and where in that frame. */
  bool may_repeat;                   /* The next line event may be for that very instruction. */
  struct gmprt_lua_runaway *runaway; /* The running goroutine's, while the hook tracks it. */
} gmprt_lua_hook;

/* What preempt/ knows of the running goroutine. Each half holds only while its first field equals
 * the heap's `switches`. */
typedef struct gmprt_lua_preemption {
  uint32_t stall_switch;
  gmprt_time stall_since; /* When siblings began to wait; 0 if none does. */
  uint32_t privacy_switch;
  bool frames_are_private;
  gmprt_time searched_at; /* Its run time when the heap was last searched on its account. */
} gmprt_lua_preemption;

/* The references that a heap's handles hold (handle.c); NULL for an empty handle. */
typedef GMPRT_ARRAY(gmprt_object *) gmprt_lua_handle_table;

/* A map from addresses to the Lua values that are still alive (weak_map.c). Zero is empty. */
typedef struct gmprt_lua_weak_map {
  const void **keys;  /* `room` of them: zero, or a power of two. */
  const void *values; /* The address of a pinned table. */
  size_t used, room;
} gmprt_lua_weak_map;

enum { GMPRT_LUA_CACHED_CLASSES = 4 };

/* The rest of what handle.c keeps. Tables are pinned, and given by address. */
typedef struct gmprt_lua_handle_index {
  const void *weak_keys;        /* Has each handle as a key. NULL until there is one. */
  gmprt_lua_handle_table spare; /* Empty. The next sweep fills it. */
  gmprt_lua_weak_map published; /* From a shared object to its handle. */
  struct {
    const struct gmprt_lua_class *class;
    const void *metatable;
  } classes[GMPRT_LUA_CACHED_CLASSES]; /* A ring of those that were used last. */
  unsigned next_class;
} gmprt_lua_handle_index;

/* What a heap has from its parent, or from gmp.test (spawn/). */
typedef struct gmprt_lua_origin {
  struct gmprt_lua_memory *memory; /* Its allocator; NULL in the main heap. */
  const size_t *bytes_used;        /* That one's count. */
  size_t byte_limit;
  lua_CFunction body;  /* Of its first goroutine. */
  bool failed_to_open; /* Its calls raise the opener's error. */
  bool is_seeded;      /* `seed` decides its random numbers, and its children's. */
  bool is_sandbox;     /* Only data leaves it, and no module's value comes in. */
  uint64_t seed;
  unsigned allowed, passed; /* A bit for each of gmp's modules that guard.c lists. */
} gmprt_lua_origin;

/* How errors and interruptions reach the main goroutine (report.c, interrupt.c). */
typedef struct gmprt_lua_reports {
  gmprt_lua_failure *uncaught; /* To be raised in the main goroutine. */
  gmprt_lua_g *reporter;       /* The goroutine that calls on_error, while there is one. */
  bool reporter_sleeps;
  gmprt_link delivering; /* Failures that a goroutine is using, and holds a reference to. */
  bool deadlocked;
  const char *deadlocked_in; /* The wait that was interrupted for that. */
  lua_Hook hook_before_sleep;
} gmprt_lua_reports;

/* The world in which w:go or w:task is starting a goroutine, or NULL (world.c). */
typedef struct gmprt_lua_starting {
  gmprt_world *world;
  bool in_finalizer; /* The call was made in one. */
} gmprt_lua_starting;

/* How steps pace the collector (world/collector.c). Sizes are the state's, in kilobytes. */
typedef struct gmprt_lua_collector {
  int64_t live;     /* When the last cycle ended; 0 before the first. */
  int64_t begin_at; /* When steps begin the next. */
  int64_t ceiling;  /* When Lua takes over. */
  int64_t size;     /* When the last step had done its share. */
  int64_t unswept;  /* When the present sweep began, less what it has freed. */
  enum { GMPRT_LUA_RESTING, GMPRT_LUA_MARKING, GMPRT_LUA_SWEEPING } phase;
} gmprt_lua_collector;

/* What the watcher remembers of a heap from one look to the next. */
typedef struct gmprt_lua_watch {
  uint32_t switches, updates;
  gmprt_time waiting_since; /* 0 unless the running goroutine keeps others waiting. */
  bool is_settled;          /* That has been looked into. */
} gmprt_lua_watch;

/* What other threads may know of a heap (inspect/). It is written from inside, unless noted. */
typedef struct gmprt_lua_heap_stats {
  atomic_int kilobytes;
  _Atomic uint32_t seen_at; /* The coarse clock at its last tick or update. */
  atomic_uint updates;      /* Wraps. */
  atomic_int inquiry;       /* Written by a dump too. */
  gmprt_lua_watch watch;    /* The watcher's alone. */
  _Atomic uint64_t stalled; /* Set by the watcher: 1 plus `switches` in a call that it reported. */
  atomic_uint pinned;       /* Set by the watcher while it uses the running coroutine. */
  gmprt_lock names_lock;    /* A leaf; guards the next. */
  gmprt_link names;         /* Copies of its goroutines' names, for the watcher. */
} gmprt_lua_heap_stats;

/* What core/ and the layers just above it need from later ones. module.c fills it in, and each
 * function is described where it is declared. None is on a hot path. */
typedef struct gmprt_lua_upcalls {
  gmprt_heap_ops heap_ops;
  gmprt_box *(*encode)(lua_State *L, gmprt_lua_heap *heap, gmprt_account *payer, int first,
                       int count, const char *root);
  int (*decode)(lua_State *L, gmprt_lua_heap *heap, const gmprt_box *message);
  void (*traverse)(gmprt_traversal *traversal, const gmprt_box *message);
  bool (*open_state)(gmprt_lua_heap *heap, gmprt_lua_g *first);
  void (*close_state)(lua_State *L, gmprt_lua_heap *heap);
  bool (*end_slice)(lua_State *L, gmprt_lua_heap *heap);
  void (*reach_safe_point)(lua_State *L, gmprt_lua_heap *heap, lua_Debug *frame);
  bool (*note_tick)(gmprt_lua_heap *heap, lua_State *active);
  void (*sample)(gmprt_lua_heap *heap, lua_State *L);
  void (*update_stats)(gmprt_lua_heap *heap);
  void (*wake_watcher)(gmprt_lua_rt *lua_rt);
  void (*publish_name)(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_g *g);
  void (*unpublish_name)(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_g *g);
  void (*push_deadlock)(lua_State *L, gmprt_lua_heap *heap, const char *reason);
  gmprt_lua_failure *(*stall_warning)(gmprt_lua_heap *heap, const char *message);
  int (*standard_slot_of)(lua_State *L, int index);
  void (*offer_imports)(lua_State *L);
  void (*sweep_publications)(lua_State *L, gmprt_lua_heap *heap);
  void (*push_module)(lua_State *L);
  bool (*has_module)(const char *name);
  lua_CFunction load_module;
  void (*admit)(lua_State *L, const struct gmprt_lua_class *class); /* Only in a sandbox. */
} gmprt_lua_upcalls;

/* Fields belong to the thread that is inside the heap. */
struct gmprt_lua_heap {
  gmprt_heap base;
  gmprt_lua_rt *lua_rt;
  const gmprt_lua_upcalls *up;
  lua_State *L;             /* The state's main thread. */
  lua_State *anchor_thread; /* Keeps coroutines alive, and runs calls between goroutines. */
  const void *weak_table;   /* The address of a table of weak references. */
  gmprt_link goroutines;
  bool closing;
  bool fails_late;      /* Its latest error arose once the runtime was ending. */
  bool keeps_channels;  /* It is copying an error, which must not share a local channel. */
  bool lent_coroutines; /* coroutine.running has handed out a goroutine's own. */

  /* Where the running goroutine stands. */
  lua_State *_Atomic active; /* Its innermost coroutine, or NULL. The signal handler reads it. */
  int c_frames;              /* Coroutines around that one which were resumed under a C frame. */
  struct gmprt_lua_main_frames *main_frames; /* Whose frames are on top of `L`: see park.c. */
  int64_t timeouts_begun;                    /* Calls of gmp.timeout so far, by any goroutine. */

  gmprt_lua_hook hook;
  gmprt_lua_preemption preemption;
  gmprt_lua_caches caches;
  gmprt_lua_handle_table handles;
  gmprt_lua_handle_index handle_index;
  gmprt_block_cache blocks;
  struct {                 /* Belongs to part.c. */
    int table;             /* A reference in the registry; 0 until first needed. */
    size_t added, dropped; /* Entries ever made, and those left behind in earlier tables. */
  } parts;
  gmprt_account *account; /* Of its bytes outside Lua. */
  struct {
    uint64_t random;
    unsigned collections;   /* The runtime's, when this heap last collected. */
    gmprt_account *strings; /* Of those whose text the state shares. NULL before Lua 5.5. */
  } pacer;
  struct gmprt_lua_publications *publications; /* NULL until it has decoded one for several. */
  struct gmprt_lua_transfer *transfer;
  struct gmprt_lua_inherited_settings *inherited; /* NULL in the main heap. */
  gmprt_lua_origin origin;
  gmprt_lua_family *family; /* NULL unless it has members here. */
  size_t family_members;
  gmprt_lua_starting starting;
  gmprt_lua_collector collector;
  struct {                  /* For embed/test.c, which reads these from the main heap. */
    _Atomic uint64_t floor; /* Of the test that has asked; publishes the next. */
    _Atomic int64_t count;  /* Of that test's goroutines here, when it last did. */
    uint64_t seen_in;       /* The main heap's: its last search that found this heap idle. */
    /* The numbers of an ended test's goroutines, which it has yet to cancel. The main heap sets
     * them while the ceiling is 0, and that publishes the floor. */
    uint64_t late_floor;
    _Atomic uint64_t late_ceiling;
  } leftovers;
  gmprt_link error_handlers;    /* Of the groups that it made with on_error (task/on_error.c). */
  atomic_bool has_group_errors; /* Set by any heap: one of those needs a dispatcher. */
  gmprt_lua_heap_stats heap_stats;
  gmprt_lua_g finalizer_g; /* Current while finalizers may run between goroutines. Cannot block. */
  gmprt_lua_g main;        /* This and the next are used in the main heap alone. */
  gmprt_lua_reports reports;
};

/* Failures to report: now; after a delay, or at close, unless they are taken first. */
enum { GMPRT_LUA_URGENT, GMPRT_LUA_DELAYED, GMPRT_LUA_HELD, GMPRT_LUA_QUEUES };
enum { GMPRT_LUA_SOURCE_BUCKETS = 256 };

/* What all the heaps of one runtime share. It lives as long as any of them. Its atomic fields are
 * for any thread, and the others are constant unless noted. */
struct gmprt_lua_rt {
  gmprt_runtime *rt;
  gmprt_lua_heap *main;
  _Atomic uint64_t last_id;    /* Heaps take goroutine numbers from it in blocks. */
  _Atomic uint64_t test_floor; /* `last_id` when the latest test began, or gave up waiting. */
  atomic_int test_phase;       /* See embed/test.c. */
  atomic_bool preempt_all, has_on_error;
  atomic_size_t heap_limit;                /* Bytes; 0 for none. */
  atomic_bool is_ending;                   /* lua_close has begun to close the main heap. */
  atomic_bool has_stopped;                 /* It has joined the threads, or given up on them. */
  atomic_bool adapts_sockets;              /* gmp.socket.install has been called. */
  gmprt_object *_Atomic standard_files[3]; /* Of gmp.fs; each is set once. */
  gmprt_account *account;                  /* The parent of every heap's. */
  atomic_uint collections; /* Wraps. Times that every heap has been asked to collect. */
  struct gmprt_lua_inspector *inspector;
  atomic_bool unwatched;  /* Nobody is looking out for stalls: see inspect/stall.c. */
  _Atomic uint32_t clock; /* The last reading of the coarse clock. */
  struct {                /* Publishers that wait with no timer: see shared/topic.c. */
    atomic_int count;
    atomic_bool are_watched;   /* The main heap has a reminder for them, or has been asked to. */
    atomic_bool had_last_look; /* None has woken since a deadlock was put off for them. */
    gmprt_time look_at, looked_at, patience; /* The main heap's. `look_at` is 0 for never. */
  } resting;

  gmprt_block_depot blocks; /* Has its own lock. */

  gmprt_lock lock;        /* A leaf; guards the rest, but the buckets may be read without it. */
  gmprt_lua_store *named; /* What gmp.shared has made. */
  struct {
    gmprt_link queues[GMPRT_LUA_QUEUES]; /* Each has its oldest first. */
    gmprt_lua_failure *no_memory;        /* Constant. Stands for one that could not be recorded. */
    gmprt_link open_link;                /* Guarded by report.c's mutex instead. */
  } failures;
  struct {
    size_t count;
    _Atomic(struct gmprt_lua_source *) buckets[GMPRT_LUA_SOURCE_BUCKETS];
  } sources;
};

/* Finding the heap (state.c) */

/* The heap of any thread of the state. Raises once the state is closing. Costs a registry look-up;
 * a handle has it for free. */
gmprt_lua_heap *gmprt_lua_heap_of(lua_State *L);

/* A userdata that finds the heap. Its finalizer runs when the state closes, and clears it. */
typedef struct gmprt_lua_anchor {
  gmprt_lua_heap *heap;
} gmprt_lua_anchor;

/* Pushes the anchor, or nil if the state is no heap, and returns the heap if it is still open. */
gmprt_lua_heap *gmprt_lua_push_anchor(lua_State *L);

/* For a function whose first upvalue is the anchor. NULL once the state is closing. */
static inline gmprt_lua_heap *gmprt_lua_upheap_if_open(lua_State *L) {
  gmprt_lua_anchor *anchor = gmprt_vm_to_userdata(L, lua_upvalueindex(1), sizeof *anchor, 1);
  return anchor ? anchor->heap : NULL;
}

/* The same, but raises then. */
static inline gmprt_lua_heap *gmprt_lua_upheap(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap_if_open(L);
  return gmprt_likely(heap) ? heap : gmprt_lua_heap_of(L);
}

static inline gmprt_lua_g *gmprt_lua_current(const gmprt_lua_heap *heap) {
  return (gmprt_lua_g *)heap->base.current;
}

/* Returns NULL when out of memory. */
gmprt_lua_heap *gmprt_lua_heap_new(gmprt_lua_rt *lua_rt, const gmprt_lua_upcalls *up);
void gmprt_lua_heap_free(gmprt_lua_heap *heap);

/* Pushes an anchor that has no heap yet. May raise. */
void gmprt_lua_push_new_anchor(lua_State *L);

/* Pops that anchor, and makes the state this heap's. If this raises, the anchor is garbage, and its
 * finalizer closes the heap. */
void gmprt_lua_attach(lua_State *L, gmprt_lua_heap *heap);

#define GMPRT_LUA_COROUTINES 1 /* The anchor thread's one value: a table of them, by slot. */

/* The weak table has the functions of the cached sites, and then this element. */
enum { GMPRT_LUA_SENTINEL = GMPRT_LUA_CACHED_SITES + 1 };

/* Pops a value into the weak table. Allocates nothing. */
void gmprt_lua_set_weak(lua_State *L, const gmprt_lua_heap *heap, int element);

/* Calls `function` on the anchor thread, protected, with the heap and `argument` as light userdata,
 * then the table of coroutines. It may allocate but not block. Returns false if it raised. */
bool gmprt_lua_protect(gmprt_lua_heap *heap, lua_CFunction function, void *argument);

/* Pushes the table that the registry has under `key`, making it on first use. `mode` is its __mode,
 * or NULL. */
void gmprt_lua_push_table(lua_State *L, const void *key, const char *mode);

/* Pops a value, and gives the one under it a new metatable that has only that, as `name`. */
void gmprt_lua_set_metafield(lua_State *L, const char *name);

/* Pushes one of gmp's own modules, C or embedded Lua, loading it if need be: "gmp.duration". */
void gmprt_lua_require(lua_State *L, const char *name);

/* The coarse clock is real time in these units, for dumps. This reads it, and keeps the reading. */
#define GMPRT_LUA_CLOCK_UNIT (10 * GMPRT_MILLISECOND)
uint32_t gmprt_lua_read_coarse_clock(gmprt_lua_rt *lua_rt);

/* Has the watcher look out for stalls, if it has stopped. It is never a process's second thread for
 * this alone: with one, malloc takes locks, and Lua code that allocates runs up to a third slower.
 * Sequentially consistent, with the watcher: it sees the heap awake, or we see its flag. */
static inline void gmprt_lua_watch_for_stalls(gmprt_lua_heap *heap) {
  if (gmprt_unlikely(atomic_load(&heap->lua_rt->unwatched)) && !gmprt_is_single_threaded())
    heap->up->wake_watcher(heap->lua_rt);
}

#endif

/* core.h: Lua states as heaps and coroutines as goroutines; what every binding builds on.
 *
 * A blocking function is written once, in two halves:
 *
 *     static int locked(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
 *       if (status != GMPRT_OK)
 *         return gmprt_lua_raise(L, heap, status);
 *       ...push the results...
 *     }
 *     static int lock(lua_State *L) {
 *       gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &mutex_class);
 *       gmprt_g *g = gmprt_lua_blocker(L, handle->heap);
 *       return gmprt_lua_await(L, handle->heap, mutex_lock_begin(g, handle->object), locked);
 *     }
 *
 * Invariants:
 *   - Only the running goroutine allocates, on its own Lua state.
 *   - Nothing allocates in Lua under a lock, or between beginning a wait and gmprt_lua_await.
 *   - A second half reads `g->waiter` before it allocates, as a finalizer may use the goroutine.
 *   - Errors and yields skip C clean-up, and a parked stack may be dropped at close. Whatever must
 *     be freed is owned by a userdata.
 */
#ifndef GMPRT_LUA_CORE_H
#define GMPRT_LUA_CORE_H

#ifndef GMPRT_LUA_STATIC
#define GMPRT_LUA_STATIC /* gmp calls its own functions directly. */
#endif
#include "gmprt_lua.h"
#include "heap/heap.h"
#include "vm/layout.h"

typedef struct gmprt_lua_heap gmprt_lua_heap;
typedef struct gmprt_lua_g gmprt_lua_g;

typedef struct gmprt_lua_failure gmprt_lua_failure;

#define GMPRT_LUA_SOURCE_BUCKETS 256

/* What all the heaps of one runtime share. It lives as long as any of them. */
typedef struct gmprt_lua_rt {
  gmprt_runtime *rt;           /* Constant. */
  gmprt_lua_heap *main;        /* Constant. */
  _Atomic uint64_t last_id;    /* Heaps take goroutine numbers from it in blocks. */
  _Atomic uint64_t test_floor; /* Goroutines numbered above it are to be canceled; 0 for none. */
  atomic_bool preempt_all;
  atomic_bool has_on_error;
  atomic_bool is_ending;      /* lua_close has begun to release what the main heap holds. */
  atomic_bool adapts_sockets; /* gmp.socket.install has been called. */
  gmprt_object *_Atomic standard_files[3]; /* Of gmp.fs; each is set once. */
  atomic_bool unwatched;  /* Nobody is looking out for stalls: see inspect/stall.c. */
  _Atomic uint32_t clock; /* Coarse real time, for dumps: see inspect/inspect.h. */
  struct gmprt_lua_inspector *inspector; /* Constant. Belongs to inspect/. */
  atomic_size_t heap_limit;              /* Bytes; 0 for none. */
  struct gmprt_account *account;         /* Constant. The parent of every heap's. */
  atomic_uint collections;      /* Wraps. Times that every heap has been asked to collect. */
  gmprt_lua_failure *no_memory; /* Constant. Stands in for a failure that could not be recorded. */
  gmprt_lock lock;              /* A leaf; guards the rest. `sources` may be read without it. */
  gmprt_link urgent_failures;   /* That the main heap has yet to report. */
  gmprt_link failures;          /* That it will report unless they are taken; oldest first. */
  gmprt_link held_failures;     /* That it will report only at close, unless they are taken. */
  gmprt_link open_link;         /* Guarded by report.c's mutex, and not by `lock`. */
  size_t source_count;
  _Atomic(struct gmprt_lua_source *) sources[GMPRT_LUA_SOURCE_BUCKETS];
} gmprt_lua_rt;

/* A line of Lua source. The name lives as long as the Lua runtime, so a site may cross heaps. */
typedef struct gmprt_lua_site {
  const char *source; /* NULL if unknown. */
  int line;
} gmprt_lua_site;

/* Whoever answers for a goroutine. Embed it in a task. */
typedef struct gmprt_lua_owner {
  /* Called once from inside the heap, however the goroutine ends; afterwards `g` is gone. `why` is
   * OK if its function was run to its end, NOMEM if it died for lack of memory, and CLOSED if the
   * runtime is closing. Must not raise or block. */
  void (*ended)(struct gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why);
} gmprt_lua_owner;

/* A million of these may exist: keep it small. All of it belongs to the heap. */
struct gmprt_lua_g {
  gmprt_g base;
  gmprt_link link; /* In heap->goroutines, or heap->spare_goroutines. */
  union {
    lua_State *coroutine; /* Once started. NULL for the main goroutine. */
    struct gmprt_lua_pending_args
        *pending_args; /* Until then: where its function and arguments lie. */
  };
  gmprt_lua_owner *owner;
  const char *source; /* With `line`, where it was started. */
  uint64_t id;
  int line;
  int slot; /* Of its coroutine among the heap's anchors, or of its function on the
               pending-arguments stack. */
  union {
    uint32_t parked_since; /* lua_rt->clock when it last parked. */
    int argument_count;    /* Until started. */
  };
  union {
    uint16_t parked_at; /* The low bits of heap->base.switches then. */
    uint16_t twins;     /* Until started: how many more it stands for. See goroutine.c. */
  };
  bool started : 1;
  bool suspended : 1;    /* Parked by lua_yieldk. */
  bool short_waiter : 1; /* Its last wait was short. */
  bool selecting : 1;    /* Its waiters belong to select.c. */
  bool shares_state : 1; /* It may share something mutable with a sibling: not private. */
  bool preemptible : 1;  /* Inside gmp.preemptible. */
  bool unwinding : 1;    /* It has raised an error that pcall must not stop. */
  bool overdue : 1;      /* Cancellation has already interrupted one of its loops. */
  bool warned : 1;       /* It has been reported for holding up its siblings. */
  bool spent : 1;        /* Its coroutine must not be reused. */
  bool preempted : 1;    /* A sibling has been let in at the end of one of its slices. */
  bool searched : 1;     /* It is canceled, and its runaway frame is being sought. */
  bool vetted : 1;       /* Nobody else assigns a variable that it reads. */
  bool named : 1;
};

_Static_assert(sizeof(gmprt_lua_g) <= 184, "a goroutine must fit in malloc's 192-byte class");

/* A coroutine that is anchored in the anchor thread. */
typedef struct gmprt_lua_coroutine {
  lua_State *L;
  int slot;
} gmprt_lua_coroutine;

/* The hook that ends a slice, and the user's own that it stands in for. Shared with the signal
 * handler: whoever sets `L` from NULL owns the rest. */
typedef struct gmprt_lua_trap {
  lua_State *_Atomic L;
  lua_Hook hook;
  int mask, count;
} gmprt_lua_trap;

/* What the watcher remembers of a heap from one glance to the next. */
typedef struct gmprt_lua_watch {
  uint32_t switches, stocktakings;
  gmprt_time waiting_since; /* 0 unless the running goroutine keeps others waiting. */
  bool is_settled;          /* That has been looked into. */
} gmprt_lua_watch;

/* What other threads may know of a heap. It belongs to inspect/, and is written from inside. */
typedef struct gmprt_lua_heap_stats {
  atomic_int kilobytes;
  _Atomic uint32_t seen_at; /* lua_rt->clock at its last tick or stocktaking. */
  atomic_uint stocktakings; /* Wraps. */
  atomic_int inquiry;       /* Written by a dump too. */
  gmprt_lua_watch watch;    /* The watcher's alone. */
  _Atomic uint64_t stalled; /* Set by the watcher: 1 plus `switches` in a call that it reported. */
  atomic_uint pinned;    /* Set by the watcher while it uses the running goroutine's coroutine. */
  gmprt_lock names_lock; /* A leaf; guards the next. */
  gmprt_link names;      /* Copies of its goroutines' names, for the watcher. */
} gmprt_lua_heap_stats;

/* A place in a function that has started a goroutine. */
typedef struct gmprt_lua_known_site {
  const void *position;
  gmprt_lua_site site;
} gmprt_lua_known_site;

#define GMPRT_LUA_KNOWN_SITES 8
/* The references that a heap's handles hold. */
typedef struct gmprt_lua_entry {
  gmprt_object *object; /* NULL if the entry is unused, or its handle is empty. */
} gmprt_lua_entry;

typedef struct gmprt_lua_handle_table {
  gmprt_lua_entry *entries;
  size_t count, room;
  const gmprt_lua_cell *sentinel; /* A weak reference: see handle.c. */
} gmprt_lua_handle_table;

#define GMPRT_LUA_SPARE_COROUTINES 64

/* Fields belong to the thread that is inside the heap. */
struct gmprt_lua_heap {
  gmprt_heap base;
  gmprt_lua_rt *lua_rt;
  lua_State *L;             /* The state's main thread. */
  lua_State *anchor_thread; /* A thread that anchors things, and runs protected calls between
                               goroutines. */
  gmprt_lua_handle_table handle_table;
  struct gmprt_account *account;       /* Of its bytes outside Lua: see pacer.h. */
  uint64_t sample_random;              /* Belongs to the pacer, as does the next. */
  unsigned collections;                /* The Lua runtime's, when this heap last collected. */
  struct gmprt_lua_transfer *transfer; /* Belongs to transfer/. */
  struct gmprt_lua_inherited_settings
      *inherited_settings; /* Belongs to transfer/. NULL in the main heap. */
  gmprt_lua_heap_stats heap_stats;
  int64_t timeouts_begun; /* Calls of gmp.timeout so far. */
  bool closing;

  /* The rest belongs to core/. First, where the running goroutine stands. */
  lua_State *_Atomic active; /* Its innermost coroutine, or NULL. The signal handler reads it. */
  int opaque;                /* Coroutines around that one which are under a C frame. */
  struct gmprt_lua_cover *covering; /* The parked goroutine whose frames are on top of `L`. */

  gmprt_lua_trap traps[2];    /* On `active`, and on `L` if that was not enough. */
  atomic_bool handling_traps; /* The signal handler must leave them alone. */
  const void *seek_frame;     /* Where a preemptible goroutine stood one instruction ago. */
  uintptr_t seek_position;
  struct gmprt_lua_search *search; /* See runaway.c. */
  atomic_bool ticked;              /* The hook has yet to look at the end of the slice. */
  bool stopping;                   /* The hook raises cancellation at the next instruction. */
  bool seeking;
  bool standing;         /* The trap stays set between ticks. */
  bool lent_coroutines;  /* coroutine.running has handed out a goroutine's own. */
  uint32_t stall_switch; /* Siblings have waited since `stall_since`, if this is base.switches. */
  gmprt_time stall_since;
  uint32_t judged_switch; /* The next two are about the running goroutine, if this is too. */
  bool holds_nothing_shared;
  gmprt_time searched_at; /* Its run time when the heap was last searched on its account. */

  gmprt_link goroutines, spare_goroutines;
  int spare_goroutine_count, spare_coroutine_count, spare_case_count;
  uint64_t next_id, id_limit;
  gmprt_lua_known_site known_sites[GMPRT_LUA_KNOWN_SITES];
  const gmprt_lua_cell *callers;               /* The function of each, for as long as it lives. */
  struct gmprt_lua_pending_args *pending_args; /* The one being filled. */
  struct gmprt_lua_cases *spare_cases;
  gmprt_lua_coroutine spare_coroutines[GMPRT_LUA_SPARE_COROUTINES];
  gmprt_lua_g finalizer_g; /* Current while finalizers may run between goroutines. Cannot block. */

  struct gmprt_lua_memory *memory; /* A spawned heap's. */
  size_t byte_limit;
  lua_CFunction body;  /* Of its first goroutine. */
  bool failed_to_open; /* Its calls raise the error: see gmprt_lua_check_opened. */
  bool is_seeded;      /* By gmp.test: `seed` decides its random numbers, and its children's. */
  uint64_t seed;
  unsigned allowed, passed; /* A bit for each of gmp's modules that guard.c lists. */
  bool fails_late;          /* Its latest error arose once the Lua runtime was ending. */

  /* The main heap's alone. */
  gmprt_lua_g main;
  gmprt_lua_failure *uncaught; /* To be raised in the main goroutine. */
  gmprt_lua_g *reporter;       /* The goroutine that calls on_error, while there is one. */
  bool reporter_sleeps;
  gmprt_link delivering; /* Failures that a goroutine is using, and holds a reference to. */
  bool deadlocked;
  const char *deadlocked_in; /* The wait that was interrupted for that. */
  lua_Hook hook_before_sleep;
};

/* The heap of any thread of the state. Raises once the state is closing. Costs a registry look-up;
 * a handle has it for free. */
gmprt_lua_heap *gmprt_lua_heap_of(lua_State *L);

static inline gmprt_lua_g *gmprt_lua_current(const gmprt_lua_heap *heap) {
  return (gmprt_lua_g *)heap->base.current;
}

/* Blocking (park.c) */

/* Raises the error for a status: the cancellation error, a deadlock or an uncaught error for
 * INTERRUPTED, a memory error, and so on. */
int gmprt_lua_raise(lua_State *L, gmprt_lua_heap *heap, gmprt_status status);

/* The running goroutine, for an operation that may block. Raises if cancellation is due. */
static inline gmprt_g *gmprt_lua_blocker(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_g *g = heap->base.current;
  if (gmprt_unlikely(gmprt_is_canceled(heap->base.rt, g)))
    gmprt_lua_raise(L, heap, GMPRT_CANCELED);
  return g;
}

/* The second half of a blocking function. It finds the Lua stack as the first half left it. */
typedef int (*gmprt_lua_then)(lua_State *L, gmprt_lua_heap *heap, gmprt_status status);

/* Parks the running goroutine, which has begun a wait, in whichever way suits. Returns once it has
 * been woken on its C stack. Otherwise it does not return, and `then` is called later. */
void gmprt_lua_park(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_then then);

/* Use as `return gmprt_lua_await(...)`. If `begun` is PENDING, parks and ends the wait. Then
 * returns then(L, heap, status). To wait again and again, loop on gmprt_lua_park and
 * gmprt_wait_end, with a `then` that re-enters the loop: a `then` that calls this function may
 * deepen the C stack. */
static inline int gmprt_lua_await(lua_State *L, gmprt_lua_heap *heap, gmprt_status begun,
                                  gmprt_lua_then then) {
  if (begun == GMPRT_PENDING) {
    gmprt_lua_park(L, heap, then);
    begun = gmprt_wait_end(heap->base.current);
  }
  return then(L, heap, begun);
}

/* The same for code that cannot be split in two: always parks on the C stack. */
gmprt_status gmprt_lua_await_here(lua_State *L, gmprt_lua_heap *heap, gmprt_status begun);

/* Handles (handle.c): a heap's reference to a gmp object. */

typedef struct gmprt_lua_class {
  const char *name;        /* "gmp.chan" */
  const luaL_Reg *methods; /* Names that begin with "__" go in the metatable; not "__gc". */
  const struct gmprt_lua_class *parent; /* Optional: passes for it, and has its methods too. */
  bool stays;                           /* Cannot cross to another heap. */
} gmprt_lua_class;

#define GMPRT_LUA_HANDLE_VALUES 1 /* User value: table of what was sent by reference, by slot. */
#define GMPRT_LUA_HANDLE_EXTRA 2  /* User value: for the class's own use. */

typedef struct gmprt_lua_handle {
  const gmprt_lua_class *class; /* NULL once the heap has closed. */
  gmprt_object *object;         /* One reference. See gmprt_lua_handle_set. */
  gmprt_lua_heap *heap;
  const void *mark;          /* Tells a handle from other userdata of its size. */
  size_t entry;              /* In heap->handle_table. */
  int free_slot, slot_count; /* Of the table of values. */
} gmprt_lua_handle;

/* Pushes a handle whose `object` is NULL. Make the object next and set it there, so that neither
 * can leak; raise if that fails. */
gmprt_lua_handle *gmprt_lua_handle_new(lua_State *L, gmprt_lua_heap *heap,
                                       const gmprt_lua_class *class);

/* The only way to change a handle's `object`. Leaves the counts of references as they are. */
static inline void gmprt_lua_handle_set(gmprt_lua_handle *handle, void *object) {
  handle->heap->handle_table.entries[handle->entry].object = handle->object = object;
}

/* Pushes this heap's one handle to a shared object, making it (with a new reference) if need be. */
gmprt_lua_handle *gmprt_lua_handle_push(lua_State *L, gmprt_lua_heap *heap,
                                        const gmprt_lua_class *class, gmprt_object *object);

/* Records the handle at `index` as the one that gmprt_lua_handle_push gives for its object. Call it
 * before the object first leaves the heap. Harmless to repeat. May raise. */
void gmprt_lua_handle_publish(lua_State *L, int index);

extern const char gmprt_lua_handle_mark;

/* The live handle at `index`, of any class, or NULL. */
static inline gmprt_lua_handle *gmprt_lua_handle_test(lua_State *L, int index) {
  gmprt_lua_handle *handle =
      gmprt_lua_cell_bytes(gmprt_lua_cell_at(L, index), sizeof *handle, GMPRT_LUA_HANDLE_EXTRA);
  return handle && handle->mark == &gmprt_lua_handle_mark && handle->class ? handle : NULL;
}

static inline bool gmprt_lua_handle_is(const gmprt_lua_handle *handle,
                                       const gmprt_lua_class *class) {
  return handle && (handle->class == class || handle->class->parent == class);
}

void gmprt_lua_refuse_if_shared(lua_State *L, const gmprt_lua_handle *handle);

/* Raises in the child of a fork, if a thread that is gone may hold the object's lock. */
static inline void gmprt_lua_check_usable(lua_State *L, const gmprt_lua_handle *handle) {
  if (gmprt_unlikely(handle->heap->base.is_forked))
    gmprt_lua_refuse_if_shared(L, handle);
}

/* The handle at `index`, or an argument error. */
static inline gmprt_lua_handle *gmprt_lua_check(lua_State *L, int index,
                                                const gmprt_lua_class *class) {
  gmprt_lua_handle *handle = gmprt_lua_handle_test(L, index);
  if (gmprt_unlikely(!gmprt_lua_handle_is(handle, class))) {
    luaL_typeerror(L, index, class->name);
    __builtin_unreachable();
  }
  gmprt_lua_check_usable(L, handle);
  return handle;
}

/* Channels (chan.c). The object is a gmprt_chan; a GMPRT_LOCAL value is a slot in the handle's
 * table of values. Timers are a subclass. */

extern const gmprt_lua_class gmprt_lua_chan_class;

/* Forgets a value that was made for the channel whose handle is at `index`. Never raises. */
void gmprt_lua_chan_drop(lua_State *L, int index, gmprt_value value);

/* Arguments (arguments.c). gmprt_lua.h declares the checks of durations and options. */

/* The deadline that lies `duration` ahead; GMPRT_NOWAIT for 0. */
gmprt_time gmprt_lua_deadline(gmprt_lua_heap *heap, gmprt_time duration);

/* Checks that the argument is a function, or has __call. */
void gmprt_lua_check_callable(lua_State *L, int index);

/* Goroutines (goroutine.c, spawn.c) */

/* The nearest line of the user's Lua code on the stack. Never raises. */
gmprt_lua_site gmprt_lua_here(lua_State *L, gmprt_lua_heap *heap);

/* Pops a function and `count` arguments, and starts a sibling that will call it. The goroutine has
 * not run yet, so the caller may still set its `owner`. It is `shares_state` if any argument is
 * mutable. Raises when out of memory. */
gmprt_lua_g *gmprt_lua_go(lua_State *L, gmprt_lua_heap *heap, int count, gmprt_lua_site site);

/* For a goroutine whose own function is a C wrapper: says that the user's function is at `first`,
 * with `count` arguments after it. They alone now decide whether the goroutine is private. */
void gmprt_lua_adopt(lua_State *L, gmprt_lua_heap *heap, int first, int count);

/* Whether the C function at `index` is a method of some handle. May raise. */
bool gmprt_lua_is_method(lua_State *L, int index);

/* Whether the value at `index` could carry shared state: a table, a function, a coroutine, or
 * userdata other than a handle. */
bool gmprt_lua_is_mutable(lua_State *L, int index);

/* lua_pcall for a C function that takes something over unless it raises. No hook runs meanwhile:
 * one that raised as the function returned, as Ctrl-C's does, would leave the thing with two
 * owners. */
static inline bool gmprt_lua_pcall_unhooked(lua_State *L, int count) {
  gmprt_lua_thread *thread = gmprt_lua_thread_of(L);
  unsigned char allowed = thread->allows_hooks;
  thread->allows_hooks = 0;
  int status = lua_pcall(L, count, 0, 0);
  thread->allows_hooks = allowed;
  return status == LUA_OK;
}

/* Starts a new heap, whose first goroutine calls `body` with `owner` as a light userdata. Whatever
 * the body needs (a message, say) hangs on the owner, whose `ended` is called in every case unless
 * this function raises. Raises when out of memory or threads. */
void gmprt_lua_spawn(lua_State *L, gmprt_lua_heap *heap, lua_CFunction body, gmprt_lua_owner *owner,
                     gmprt_lua_site site);

/* Raises the error that the host's opener raised in this heap, if it did. A body calls this before
 * it decodes a call, so that the error goes where the call's own would. */
void gmprt_lua_raise_open_error(lua_State *L);
static inline void gmprt_lua_check_opened(lua_State *L, const gmprt_lua_heap *heap) {
  if (gmprt_unlikely(heap->failed_to_open))
    gmprt_lua_raise_open_error(L);
}

/* Cancellation (cancel.c) */

/* The cancellation error is the same value in every heap, and may be copied between them. */
void gmprt_lua_push_canceled(lua_State *L);
bool gmprt_lua_is_canceled(lua_State *L, int index);

/* Whether the cancellation that is due in the running goroutine ends a scope that the goroutine was
 * already in when `heap->timeouts_begun` had that value. */
bool gmprt_lua_cancel_unwinds(gmprt_lua_heap *heap, int64_t timeouts_begun);

/* Called as a shield ends, which began at the real time `since` or, for GMPRT_NEVER, just now. */
void gmprt_lua_leave_shield(gmprt_lua_heap *heap, gmprt_time since);

/* Whether the error at `index` is the one that gmp.exit raises. */
bool gmprt_lua_is_exit(lua_State *L, int index);

/* For a C wrapper at the bottom of a goroutine, once its lua_pcallk has left an error on top of the
 * stack: returns whether that was gmp.exit, and in any case stops the unwinding so that the wrapper
 * can finish. */
bool gmprt_lua_stop_unwinding(lua_State *L, gmprt_lua_heap *heap);

/* Failure (failure.c) */

/* A gmprt_lua_failure is an error on its way to being taken or reported. It is a counted reference,
 * and thread-safe. */

/* A message handler for lua_pcallk: leaves the error as it is, and keeps the traceback for
 * gmprt_lua_failure_new. */
int gmprt_lua_keep_traceback(lua_State *L);

/* Records the error at `index`, caught in the running goroutine, with its traceback and the place
 * that started the goroutine. Never raises; returns NULL when out of memory, and the functions
 * below take NULL to mean that error. */
gmprt_lua_failure *gmprt_lua_failure_new(lua_State *L, gmprt_lua_heap *heap, int index);

/* The same for a goroutine that died, or could not start, for lack of memory. */
gmprt_lua_failure *gmprt_lua_failure_of_memory(gmprt_lua_heap *heap);

/* Reports it (to on_error, or stderr) after `delay`, or at close, unless it is taken first. */
void gmprt_lua_failure_report(gmprt_lua_heap *heap, gmprt_lua_failure *failure, gmprt_time delay);

/* Withdraws the report, even one that is yet to be asked for: somebody has the error. */
void gmprt_lua_failure_take(gmprt_lua_failure *failure);

/* Pushes the text that says where the error first arose. */
void gmprt_lua_failure_push_origin(lua_State *L, const gmprt_lua_failure *failure);

/* Raises the error that lies under such a text, so that a traceback shows both stacks. */
int gmprt_lua_raise_again(lua_State *L, gmprt_lua_heap *heap);

/* Pushes a copy of the error value or, if that could not be copied, its text. */
void gmprt_lua_failure_push(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_failure *failure);

void gmprt_lua_failure_retain(gmprt_lua_failure *failure);
void gmprt_lua_failure_release(gmprt_lua_failure *failure);

/* An uncaught error ends the main goroutine's wait, but not one that has already succeeded. A call
 * whose success hands nothing over (a sleep, a wait group) ends with this, which raises that error.
 */
static inline void gmprt_lua_check_uncaught(lua_State *L, gmprt_lua_heap *heap) {
  if (gmprt_unlikely(heap->uncaught) && heap->base.current == heap->base.main)
    gmprt_lua_raise(L, heap, GMPRT_INTERRUPTED);
}

/* Modules (module.c) */

/* Pushes one of gmp's own modules, C or embedded Lua, loading it if need be: "gmp.duration". */
void gmprt_lua_require(lua_State *L, const char *name);

#endif

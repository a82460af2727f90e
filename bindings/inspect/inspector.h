/* inspector.h: what the files of inspect/ know of each other.
 *
 * Lock order: `dumping`, `answering`, record.c's `exit_mutex`, `recording`, `samples_mutex`, then
 * the runtime's locks. `starting` is held with none of the others here.
 */
#ifndef GMPRT_LUA_INSPECTOR_H
#define GMPRT_LUA_INSPECTOR_H

#include "base/text.h"
#include "fs/fs.h"
#include "inspect/inspect.h"
#include "platform/semaphore.h"
#include "process/signals.h"
#include "trace/trace.h"
#include "trace/view.h"

#define GMPRT_LUA_WARNINGS_KEPT 256

/* The states of `heap_stats.inquiry`. */
enum { GMPRT_LUA_UNASKED, GMPRT_LUA_ASKED, GMPRT_LUA_SILENT };

typedef struct gmprt_lua_dump_buffer gmprt_lua_dump_buffer;

/* text.c */

/* Zero is empty. Free `buffer.bytes`, which is a C string from the first print on, or NULL once
 * memory has run out. */
typedef struct gmprt_lua_output {
  gmprt_buffer buffer;
  bool failed;
} gmprt_lua_output;

void gmprt_lua_printf(gmprt_lua_output *out, const char *format, ...) GMPRT_PRINTF(2, 3);

typedef struct gmprt_lua_interned {
  uint64_t count; /* The set's owner may use it. */
  char text[];
} gmprt_lua_interned;

/* A hash table, at most half full. Zero is empty. */
typedef struct gmprt_lua_string_set {
  gmprt_lua_interned **slots;
  size_t count, room, bytes;
} gmprt_lua_string_set;

/* Returns the set's copy of `text`; or NULL if it has none, and has `most_bytes` or no memory. */
gmprt_lua_interned *gmprt_lua_intern(gmprt_lua_string_set *set, const char *text,
                                     size_t most_bytes);
void gmprt_lua_string_set_free(gmprt_lua_string_set *set);

typedef struct gmprt_lua_samples {
  FILE *file; /* NULL unless a profile is on. */
  bool as_svg;
  gmprt_lua_string_set stacks;
  uint64_t total, unrecorded;
} gmprt_lua_samples;

/* One for each Lua runtime. */
typedef struct gmprt_lua_inspector {
  gmprt_lua_rt *lua_rt; /* Constant. */
  atomic_bool closed;
  bool has_read_gmpdebug; /* The main heap's. */

  gmprt_thread_mutex starting; /* Guards the next three. */
  gmprt_thread watcher;
  bool has_watcher;
  gmprt_signal_listener dump_signal;
  gmprt_thread_semaphore wakeup;       /* The watcher sleeps on it. */
  atomic_bool signalled;               /* A dump is due. */
  _Atomic gmprt_lua_watcher_call call; /* One that is due, or NULL. */
  _Atomic gmprt_time schedtrace;       /* The interval; 0 for none. */

  gmprt_thread_mutex dumping;   /* Held throughout a dump. */
  gmprt_thread_mutex answering; /* Guards the next two. */
  gmprt_thread_cond answered;
  gmprt_lua_dump_buffer *buffer; /* Of the dump that is being made. */

  gmprt_lock warnings_lock;                 /* A leaf; guards the next two. */
  uint64_t warned[GMPRT_LUA_WARNINGS_KEPT]; /* The last goroutines reported for a stall. */
  size_t warning_count;
  bool main_is_settled; /* The watcher's: it has looked into a stall by the main goroutine. */

  gmprt_thread_mutex recording; /* Guards the next two, and is held to start, flush or stop one. */
  uint64_t serials[2];          /* Of the profile and the trace that are on, or 0. */
  uint64_t last_serial;
  gmprt_link exit_link; /* record.c's. */

  gmprt_thread_mutex samples_mutex;
  gmprt_lua_samples samples;   /* Under that mutex. */
  atomic_uint samples_outside; /* Taken in a heap, but outside its goroutines. */
} gmprt_lua_inspector;

/* watcher.c */

/* Makes sure that the watcher runs, and has it look at its duties. False if it cannot start. */
bool gmprt_lua_wake_watcher(gmprt_lua_inspector *inspector);

/* stall.c */

/* Reports the goroutines that have stalled in foreign calls, if `due`. Returns the next time. */
gmprt_time gmprt_lua_watch_stalls(gmprt_lua_inspector *inspector, gmprt_time due);

/* Called from inside the heap. If the running goroutine is back from a foreign call that has been
 * reported, gives its stack. */
void gmprt_lua_report_return(gmprt_lua_heap *heap);

/* goroutine_record.c. None of these allocates. */

/* Whether the heap's anchors can be reached: no protected call is under way on their thread. */
static inline bool gmprt_lua_anchor_thread_is_free(gmprt_lua_heap *heap) {
  lua_Debug frame;
  return heap->anchor_thread && !lua_getstack(heap->anchor_thread, 0, &frame);
}

/* `frame` has "Sln" filled in. NULL stands for `skipped` frames that were left out. */
typedef void (*gmprt_lua_frame_visitor)(const lua_Debug *frame, size_t skipped, void *context);

/* Visits the frames of a started goroutine that is in `innermost`, from there outwards. Of a stack
 * deeper than `most`, it leaves out the middle. */
void gmprt_lua_each_frame(gmprt_lua_heap *heap, const gmprt_lua_g *g, lua_State *innermost,
                          int most, gmprt_lua_frame_visitor visit, void *context);

/* "file:line" */
void gmprt_lua_add_place(gmprt_text *text, const char *source, int line, gmprt_escaping how);

typedef struct gmprt_lua_goroutine_record {
  const gmprt_lua_g *g; /* Compared, never used. */
  uint64_t id;
  int64_t heap;
  int64_t age;   /* Of its state, in units of the Lua runtime's clock; -1 if that means nothing. */
  size_t size;   /* Of the part of this struct that is in use. */
  char name[96]; /* Escaped; empty for none. */
  char context[256]; /* `key = value` for each that fits; empty for none. */
  char text[8192];   /* Its state on the first line, then its stack and where it was started. */
} gmprt_lua_goroutine_record;

/* The goroutine after `g`, or NULL. The first, after NULL, is the main one if the heap has it. */
static inline const gmprt_lua_g *gmprt_lua_next_g(const gmprt_lua_heap *heap,
                                                  const gmprt_lua_g *g) {
  if (!g && heap->base.main)
    return &heap->main;
  const gmprt_link *link = !g || g == &heap->main ? heap->goroutines.next : g->link.next;
  return link == &heap->goroutines ? NULL : gmprt_container_of(link, gmprt_lua_g, link);
}

#define gmprt_lua_each_goroutine(g, heap)                                                          \
  for (const gmprt_lua_g *(g) = gmprt_lua_next_g(heap, NULL); (g); (g) = gmprt_lua_next_g(heap, g))

/* `state`, unless it is NULL, replaces that of a running goroutine. */
void gmprt_lua_describe(gmprt_lua_goroutine_record *record, gmprt_lua_heap *heap,
                        const gmprt_lua_g *g, const char *state, uint32_t now);
void gmprt_lua_describe_all(gmprt_lua_dump_buffer *buffer, gmprt_lua_heap *heap, const char *state);

/* Describes, without its stack, a goroutine in a foreign call, of which `seen` is a copy. The heaps
 * are locked. */
void gmprt_lua_describe_stalled(gmprt_lua_goroutine_record *record, gmprt_lua_heap *heap,
                                const gmprt_lua_g *seen, uint32_t now);

extern const char gmprt_lua_foreign_call[];

/* context_text.c */

/* Adds the entries of the goroutine's context that have string keys, in order. Allocates nothing.
 */
void gmprt_lua_add_context(gmprt_text *text, gmprt_lua_heap *heap, const gmprt_lua_g *g);

/* reach.c: finding the goroutines that nobody can wake */

typedef struct gmprt_lua_reach gmprt_lua_reach;

/* The others accept NULL, which this returns when out of memory, and then find nothing. */
gmprt_lua_reach *gmprt_lua_reach_new(void);

/* Called from inside the heap. Runs none of its code. */
void gmprt_lua_reach_add(gmprt_lua_reach *reach, gmprt_lua_heap *heap);

/* After the last heap: marks the rows that are stuck, and frees the buffer's `reach`. */
void gmprt_lua_reach_finish(gmprt_lua_dump_buffer *buffer);

/* dump_buffer.c: collecting goroutine records, and printing them in groups */

/* What is kept of a record. */
typedef struct gmprt_lua_row {
  const char *text, *name, *context;
  const gmprt_lua_g *g;
  uint64_t id;
  int64_t heap, age;
  bool stuck;
} gmprt_lua_row;

/* Zero is empty. */
struct gmprt_lua_dump_buffer {
  uint32_t now;           /* On the Lua runtime's clock: what ages are measured to. */
  uint64_t floor;         /* gmprt_lua_describe_all takes the goroutines numbered above this. */
  gmprt_lua_reach *reach; /* Optional. */
  gmprt_lua_string_set texts;
  GMPRT_ARRAY(gmprt_lua_row) rows;
  bool lost;                               /* Memory ran out, and some are missing. */
  struct gmprt_lua_shared_records *shared; /* In a snapshot: where records go instead. */
};

void gmprt_lua_dump_buffer_add(gmprt_lua_dump_buffer *buffer,
                               const gmprt_lua_goroutine_record *record);

/* Calls `look` in a snapshot, and keeps what it adds to the dump buffer. Returns false if it
 * failed. */
bool gmprt_lua_dump_buffer_snapshot(gmprt_lua_dump_buffer *buffer, gmprt_runtime *rt,
                                    void (*look)(void *context), void *context);

/* Prints the groups, with blank lines between them and no newline at the end. */
void gmprt_lua_dump_buffer_print(gmprt_lua_dump_buffer *buffer, gmprt_lua_output *out);
void gmprt_lua_dump_buffer_free(gmprt_lua_dump_buffer *buffer);

/* dump.c */

/* Writes a dump to stderr. Called by the watcher. */
void gmprt_lua_print_dump(gmprt_lua_inspector *inspector);

/* profile.c. The caller holds `recording`. */

/* The first takes over `file`. The second writes it and closes it. */
void gmprt_lua_profile_start(gmprt_lua_heap *heap, FILE *file, bool as_svg);
gmprt_status gmprt_lua_profile_stop(gmprt_lua_inspector *inspector, uint64_t *total);

/* record.c */

/* Flushes the trace, if one is on. Returns when to do so again. */
gmprt_time gmprt_lua_flush_trace(gmprt_lua_inspector *inspector);

/* Once the inspector has closed: stops whatever is being recorded, and says on stderr if that
 * fails. */
void gmprt_lua_finish_recordings(gmprt_lua_inspector *inspector);

#endif

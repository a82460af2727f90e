/* trace.c: the scheduler's events, from the tracks' buffers to the file. See trace.h.
 *
 * Invariant: an event is added only by one who has seen, under the track's lock, that a trace is
 * on. So once gmprt_trace_close has passed through that lock, the track stays empty.
 */
#include "trace/trace.h"

#include "base/hash.h"
#include "base/text.h"
#include "heap/internal.h"

enum {
  MAIN_TRACK = 0,
  FIRST_P_TRACK = 1,
  FIRST_THREAD_TRACK = FIRST_P_TRACK + GMPRT_MAX_PROCS,
  THREAD_TRACKS = 1024, /* Threads share them by their ids. */
  TRACKS = FIRST_THREAD_TRACK + THREAD_TRACKS,
  TRACK_EVENTS = 16384,
  WAKE_BITS = 16,
  LONGEST_EVENT = 2048 /* With its arrow, and every byte of its label escaped. */
};

/* A slice, or a mark if `end` is 0. */
typedef struct event_record {
  gmprt_time start, end;
  const char *what;    /* Why the slice ended, or the mark's name. */
  gmprt_time woken_at; /* 0 unless a goroutine woke this one. */
  int woken_from;      /* That goroutine's track. */
  int64_t heap;        /* Its number; -1 for a C goroutine. */
  gmprt_label label;
} event_record;

typedef struct gmprt_track {
  GMPRT_ALONE atomic_bool used; /* A hint for the writer. */
  bool named;                   /* The writer's: the file has the track's name. */
  gmprt_lock lock;              /* Guards the rest. Taken before a later track's, or a wake-up's. */
  const gmprt_thread_context *thread; /* Of the open slice; NULL if there is none. */
  int thread_track;                   /* Where that slice goes on if the thread loses this P. */
  event_record slice;
  event_record *events; /* Made on first use. */
  size_t count;
  uint64_t dropped;
} gmprt_track;

/* A wake-up that waits for its goroutine to run. */
typedef struct wake_record {
  gmprt_lock lock; /* A leaf; guards the rest. */
  int track;
  const gmprt_g *g; /* Compared, never used. */
  gmprt_time time;
} wake_record;

/* Made for the first trace, and kept until the runtime ends, as a late event may still come. */
typedef struct gmprt_tracer {
  gmprt_track tracks[TRACKS];
  wake_record wakes[1 << WAKE_BITS]; /* By a hash of the goroutine's address. */

  /* The writer's. */
  FILE *file;
  gmprt_status error; /* The first. */
  gmprt_time started;
  event_record *spare; /* Swapped for each track's events in turn. */
  gmprt_trace_totals totals;
} gmprt_tracer;

/* Filling the buffers */

/* Acquire: pairs with gmprt_trace_start, which made the tracer. */
static gmprt_tracer *tracer_if_on(gmprt_runtime *rt) {
  bool on = atomic_load_explicit(&rt->tracing, memory_order_acquire) && !gmprt_is_forked(rt);
  return on ? rt->tracer : NULL;
}

/* Returns the track locked, or NULL if no trace is on. */
static gmprt_track *lock_track(gmprt_runtime *rt, int index) {
  gmprt_tracer *tracer = tracer_if_on(rt);
  if (!tracer)
    return NULL;
  gmprt_track *track = &tracer->tracks[index];
  gmprt_lock_acquire(&track->lock);
  if (gmprt_load_relaxed(&rt->tracing))
    return track;
  gmprt_lock_release(&track->lock);
  return NULL;
}

static void add(gmprt_track *track, const event_record *event) {
  if (!track->events)
    track->events = malloc(TRACK_EVENTS * sizeof *track->events);
  if (track->events && track->count < TRACK_EVENTS)
    track->events[track->count++] = *event;
  else
    track->dropped++;
  gmprt_store_relaxed(&track->used, true);
}

static void add_mark(gmprt_track *track, const char *name) {
  add(track, &(event_record){.start = gmprt_clock(), .what = name});
}

/* Ends the track's open slice, if it has one. The caller holds its lock. */
static void close_slice(gmprt_track *track, const char *why) {
  if (!track->thread)
    return;
  track->thread = NULL;
  track->slice.end = gmprt_clock();
  track->slice.what = why;
  add(track, &track->slice);
}

static void open_slice(gmprt_runtime *rt, int index, const event_record *slice,
                       const gmprt_thread_context *thread, int thread_track) {
  gmprt_track *track = lock_track(rt, index);
  if (!track)
    return;
  close_slice(track, "hand-off");
  track->thread = thread;
  track->thread_track = thread_track;
  track->slice = *slice;
  track->slice.start = gmprt_clock();
  gmprt_lock_release(&track->lock);
}

/* Finding the calling thread's track */

static int track_of_p(const gmprt_p *p) { return FIRST_P_TRACK + p->index; }

static int track_of_m(const gmprt_m *m) {
  return FIRST_THREAD_TRACK + m->thread.probe.id % THREAD_TRACKS;
}

static gmprt_track *lock_if_running(gmprt_runtime *rt, int index,
                                    const gmprt_thread_context *thread) {
  gmprt_track *track = lock_track(rt, index);
  if (!track || track->thread == thread)
    return track;
  gmprt_lock_release(&track->lock);
  return NULL;
}

/* Returns, locked, the track on which the calling thread has a slice open; or NULL. */
static gmprt_track *lock_own_track(gmprt_runtime *rt, const gmprt_heap *heap) {
  const gmprt_thread_context *thread = gmprt_this_thread();
  const gmprt_m *m = thread->m;
  if (heap && heap->main) /* Whichever thread opened it: the host may have changed threads. */
    return lock_track(rt, MAIN_TRACK);
  if (!m || m->rt != rt)
    return lock_if_running(rt, MAIN_TRACK, thread);
  gmprt_track *track = m->p ? lock_if_running(rt, track_of_p(m->p), thread) : NULL;
  return track ? track : lock_if_running(rt, track_of_m(m), thread);
}

/* Wake-ups */

static wake_record *lock_wake(gmprt_tracer *tracer, const gmprt_g *g) {
  wake_record *wake = &tracer->wakes[gmprt_hash_address(g) % (1U << WAKE_BITS)];
  gmprt_lock_acquire(&wake->lock);
  return wake;
}

static void on_wake(gmprt_runtime *rt, const gmprt_g *g) {
  gmprt_track *track = lock_own_track(rt, NULL);
  if (!track)
    return;
  if (track->thread) {
    wake_record *wake = lock_wake(rt->tracer, g);
    track->dropped += wake->g != NULL;
    wake->g = g;
    wake->track = (int)(track - rt->tracer->tracks);
    wake->time = gmprt_clock();
    gmprt_lock_release(&wake->lock);
  }
  gmprt_lock_release(&track->lock);
}

static void take_wake(gmprt_tracer *tracer, const gmprt_g *g, event_record *slice) {
  wake_record *wake = lock_wake(tracer, g);
  if (wake->g == g) {
    slice->woken_at = wake->time;
    slice->woken_from = wake->track;
    wake->g = NULL;
  }
  gmprt_lock_release(&wake->lock);
}

/* Slices and marks */

static void on_begin(gmprt_runtime *rt, gmprt_g *g) {
  gmprt_heap *heap = g->heap;
  gmprt_tracer *tracer = tracer_if_on(rt);
  if (!tracer)
    return;
  const gmprt_thread_context *thread = gmprt_this_thread();
  const gmprt_m *m = heap && heap->main ? NULL : thread->m;
  event_record slice = {.heap = heap ? heap->number : -1};
  if (heap && heap->ops->label)
    heap->ops->label(heap, g, &slice.label);
  take_wake(tracer, g, &slice);
  int thread_track = m ? track_of_m(m) : MAIN_TRACK;
  bool has_p = m && m->p && gmprt_load_relaxed(&m->p->job_m) == m;
  open_slice(rt, has_p ? track_of_p(m->p) : thread_track, &slice, thread, thread_track);
}

void gmprt_trace_relabel(gmprt_heap *heap) {
  gmprt_track *track = lock_own_track(heap->rt, heap);
  if (track) {
    heap->ops->label(heap, heap->current, &track->slice.label);
    gmprt_lock_release(&track->lock);
  }
}

static const char preempted[] = "preempted";

static void on_end(gmprt_runtime *rt, const gmprt_heap *heap, const char *why) {
  gmprt_track *track = lock_own_track(rt, heap);
  if (!track)
    return;
  close_slice(track, why);
  if (why == preempted)
    add_mark(track, "preemption");
  gmprt_lock_release(&track->lock);
}

static void on_preempt(gmprt_runtime *rt, const gmprt_heap *heap) { on_end(rt, heap, preempted); }

static void on_steal(gmprt_runtime *rt, const gmprt_p *p) {
  gmprt_track *track = lock_track(rt, track_of_p(p));
  if (track) {
    add_mark(track, "steal");
    gmprt_lock_release(&track->lock);
  }
}

/* The second slice is opened under the first track's lock, so its thread finds one or the other. */
static void on_handoff(gmprt_runtime *rt, const gmprt_p *p) {
  gmprt_track *track = lock_track(rt, track_of_p(p));
  if (!track)
    return;
  const gmprt_thread_context *thread = track->thread;
  if (thread) {
    close_slice(track, "hand-off");
    add_mark(track, "hand-off");
    track->slice.woken_at = 0;
    open_slice(rt, track->thread_track, &track->slice, thread, track->thread_track);
  }
  gmprt_lock_release(&track->lock);
}

const gmprt_trace_ops gmprt_trace_hooks = {.begin = on_begin,
                                           .end = on_end,
                                           .preempt = on_preempt,
                                           .wake = on_wake,
                                           .steal = on_steal,
                                           .handoff = on_handoff};

/* Formatting. It is done by hand, as printf would cost more than the goroutines being traced. */

static inline void add_number(gmprt_text *text, const char *prefix, uint64_t number) {
  gmprt_text_add(text, prefix);
  gmprt_text_add_number(text, number, 1);
}

static inline void add_microseconds(gmprt_text *text, const char *prefix, gmprt_time time) {
  add_number(text, prefix, (uint64_t)time / 1000);
  gmprt_text_add(text, ".");
  gmprt_text_add_number(text, (uint64_t)time % 1000, 3);
}

/* Opens an event, and leaves it to the caller to close. */
static inline void add_head(gmprt_text *text, const char *phase, int track, gmprt_time time) {
  gmprt_text_add(text, ",\n{\"ph\":\"");
  gmprt_text_add(text, phase);
  add_number(text, "\",\"pid\":1,\"tid\":", (uint64_t)track + 1);
  add_microseconds(text, ",\"ts\":", time);
}

static void add_track_name(gmprt_text *text, int track) {
  add_head(text, "M", track, 0);
  gmprt_text_add(text, ",\"name\":\"thread_name\",\"args\":{\"name\":\"");
  if (track >= FIRST_THREAD_TRACK)
    gmprt_text_add(text, "thread without a P");
  else if (track >= FIRST_P_TRACK)
    add_number(text, "P", (uint64_t)track - FIRST_P_TRACK);
  else
    gmprt_text_add(text, "main heap");
  gmprt_text_add(text, "\"}}");
}

static void add_site(gmprt_text *text, const gmprt_label *label) {
  gmprt_text_escape(text, label->source, strlen(label->source), GMPRT_AS_JSON);
  add_number(text, ":", (uint64_t)label->line);
}

static void add_slice(gmprt_text *text, const event_record *slice) {
  const gmprt_label *label = &slice->label;
  add_microseconds(text, ",\"dur\":", slice->end - slice->start);
  gmprt_text_add(text, ",\"name\":\"");
  if (label->name.length > 0)
    gmprt_text_escape(text, label->name.text, label->name.length, GMPRT_AS_JSON);
  else if (label->source)
    add_site(text, label);
  else
    gmprt_text_add(text, slice->heap < 0 ? "C goroutine" : "goroutine");
  gmprt_text_add(text, "\",\"args\":{\"ended\":\"");
  gmprt_text_add(text, slice->what);
  if (label->name.length > 0 && label->source) {
    gmprt_text_add(text, "\",\"started at\":\"");
    add_site(text, label);
  }
  gmprt_text_add(text, "\"");
  if (slice->heap >= 0) {
    add_number(text, ",\"goroutine\":", label->id);
    add_number(text, ",\"heap\":", (uint64_t)slice->heap);
  }
  gmprt_text_add(text, "}}");
}

static void add_arrow_end(gmprt_text *text, const char *phase, int track, gmprt_time time,
                          uint64_t id) {
  add_head(text, phase, track, time);
  add_number(text, ",\"name\":\"wake\",\"cat\":\"wake\",\"bp\":\"e\",\"id\":", id);
  gmprt_text_add(text, "}");
}

static void add_event(gmprt_tracer *tracer, gmprt_text *text, int track,
                      const event_record *event) {
  uint64_t serial = ++tracer->totals.events;
  gmprt_time start = event->start - tracer->started;
  if (event->end == 0) {
    add_head(text, "i", track, start);
    gmprt_text_add(text, ",\"s\":\"t\",\"name\":\"");
    gmprt_text_add(text, event->what);
    gmprt_text_add(text, "\"}");
    return;
  }
  add_head(text, "X", track, start);
  add_slice(text, event);
  if (event->woken_at >= tracer->started) {
    add_arrow_end(text, "s", event->woken_from, event->woken_at - tracer->started, serial);
    add_arrow_end(text, "f", track, start, serial);
  }
}

/* The file */

static void check(gmprt_tracer *tracer, bool succeeded) {
  if (!succeeded && tracer->error == GMPRT_OK)
    tracer->error = gmprt_last_error();
}

static void write_text(gmprt_tracer *tracer, gmprt_text *text) {
  size_t length = gmprt_text_length(text);
  check(tracer, fwrite(text->start, 1, length, tracer->file) == length);
  text->at = text->start;
}

static void write_track(gmprt_tracer *tracer, gmprt_text *text, int index) {
  gmprt_track *track = &tracer->tracks[index];
  gmprt_lock_acquire(&track->lock);
  event_record *events = track->events;
  size_t count = track->count;
  tracer->totals.dropped += track->dropped;
  track->events = tracer->spare;
  track->count = track->dropped = 0;
  gmprt_store_relaxed(&track->used, false);
  gmprt_lock_release(&track->lock);
  tracer->spare = events;
  if (!track->named)
    add_track_name(text, index);
  track->named = true;
  for (size_t i = 0; i < count; i++) {
    add_event(tracer, text, index, &events[i]);
    if (text->end - text->at < LONGEST_EVENT)
      write_text(tracer, text);
  }
}

/* Returns whether there were any. */
static bool write_events(gmprt_tracer *tracer) {
  char buffer[32 * LONGEST_EVENT];
  gmprt_text text = GMPRT_TEXT_IN(buffer);
  bool any = false;
  for (int i = 0; i < TRACKS; i++) {
    if (gmprt_load_relaxed(&tracer->tracks[i].used)) {
      write_track(tracer, &text, i);
      any = true;
    }
  }
  write_text(tracer, &text);
  return any;
}

static void write_ending(gmprt_tracer *tracer) {
  check(tracer, fprintf(tracer->file, "\n],\"otherData\":{\"dropped\":%llu}}\n",
                        (unsigned long long)tracer->totals.dropped) > 0);
}

/* Ends the file for now, in case the process is killed. The next events overwrite that ending. */
static void end_for_now(gmprt_tracer *tracer) {
  fpos_t end;
  if (fgetpos(tracer->file, &end) == 0) {
    write_ending(tracer);
    check(tracer, fsetpos(tracer->file, &end) == 0);
  }
}

void gmprt_trace_flush(gmprt_runtime *rt) {
  if (write_events(rt->tracer))
    end_for_now(rt->tracer);
}

gmprt_status gmprt_trace_start(gmprt_heap *from, FILE *file) {
  gmprt_runtime *rt = from->rt;
  if (!rt->tracer) {
    if (!(rt->tracer = gmprt_alloc_aligned(sizeof *rt->tracer)))
      return GMPRT_NOMEM;
    memset(rt->tracer, 0, sizeof *rt->tracer);
    for (int i = 0; i < TRACKS; i++)
      gmprt_lock_set_rank(&rt->tracer->tracks[i].lock, TRACK);
  }
  gmprt_tracer *tracer = rt->tracer;
  tracer->file = file;
  tracer->error = GMPRT_OK;
  tracer->totals = (gmprt_trace_totals){0};
  tracer->started = gmprt_clock();
  (void)setvbuf(file, NULL, _IONBF, 0); /* Or the child of a fork might write the buffer too. */
  (void)fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
              "{\"ph\":\"M\",\"pid\":1,\"name\":\"process_name\",\"args\":{\"name\":\"gmp\"}}",
              file);
  end_for_now(tracer);
  atomic_store(&rt->tracing, true);
  gmprt_heap_trace_run(from, from->current);
  return GMPRT_OK;
}

gmprt_status gmprt_trace_close(gmprt_runtime *rt, gmprt_trace_totals *totals) {
  gmprt_tracer *tracer = rt->tracer;
  atomic_store(&rt->tracing, false);
  for (gmprt_track *track = tracer->tracks; track < tracer->tracks + TRACKS; track++) {
    gmprt_lock_acquire(&track->lock);
    close_slice(track, "still running");
    gmprt_lock_release(&track->lock);
  }
  write_events(tracer);
  write_ending(tracer);
  check(tracer, fclose(tracer->file) == 0);
  for (gmprt_track *track = tracer->tracks; track < tracer->tracks + TRACKS; track++) {
    free(track->events);
    track->events = NULL;
    track->named = false;
  }
  free(tracer->spare);
  tracer->spare = NULL;
  for (size_t i = 0; i < sizeof tracer->wakes / sizeof *tracer->wakes; i++) {
    gmprt_lock_acquire(&tracer->wakes[i].lock);
    tracer->wakes[i].g = NULL;
    gmprt_lock_release(&tracer->wakes[i].lock);
  }
  *totals = tracer->totals;
  return tracer->error;
}

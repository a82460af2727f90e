/* timeline.c: starting and stopping a trace, and writing its events as JSON. See trace.h.
 *
 * Events are formatted by hand, as printf would cost more than the goroutines being traced.
 */
#include "base/text.h"
#include "trace/tracer.h"

enum { LONGEST_EVENT = 2048 }; /* With its arrow, and every byte of its label escaped. */

static void check(gmprt_tracer *tracer, bool succeeded) {
  if (!succeeded && tracer->error == GMPRT_OK)
    tracer->error = gmprt_last_error();
}

static void write_text(gmprt_tracer *tracer, gmprt_text *text) {
  size_t length = gmprt_text_length(text);
  check(tracer, fwrite(text->start, 1, length, tracer->file) == length);
  text->at = text->start;
}

/* One event */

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
  if (track >= GMPRT_FIRST_THREAD_TRACK)
    gmprt_text_add(text, "thread without a P");
  else if (track >= GMPRT_FIRST_P_TRACK)
    add_number(text, "P", (uint64_t)track - GMPRT_FIRST_P_TRACK);
  else
    gmprt_text_add(text, "main heap");
  gmprt_text_add(text, "\"}}");
}

static void add_site(gmprt_text *text, const gmprt_label *label) {
  gmprt_text_escape(text, label->source, strlen(label->source), GMPRT_AS_JSON);
  add_number(text, ":", (uint64_t)label->line);
}

static void add_slice(gmprt_text *text, const gmprt_event_record *slice) {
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
                      const gmprt_event_record *event) {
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

static void write_track(gmprt_tracer *tracer, gmprt_text *text, int index) {
  gmprt_track *track = &tracer->tracks[index];
  gmprt_lock_acquire(&track->lock);
  gmprt_event_record *events = track->events;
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
  for (int i = 0; i < GMPRT_TRACKS; i++) {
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
    if (!(rt->tracer = aligned_alloc(GMPRT_CACHE_LINE, sizeof *rt->tracer)))
      return GMPRT_NOMEM;
    memset(rt->tracer, 0, sizeof *rt->tracer);
    for (int i = 0; i < GMPRT_TRACKS; i++)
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
  for (gmprt_track *track = tracer->tracks; track < tracer->tracks + GMPRT_TRACKS; track++) {
    gmprt_lock_acquire(&track->lock);
    gmprt_track_close_slice(track, "still running");
    gmprt_lock_release(&track->lock);
  }
  write_events(tracer);
  write_ending(tracer);
  check(tracer, fclose(tracer->file) == 0);
  for (gmprt_track *track = tracer->tracks; track < tracer->tracks + GMPRT_TRACKS; track++) {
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

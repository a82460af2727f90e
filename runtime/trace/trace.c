/* trace.c: putting the scheduler's events in the tracks' buffers. See trace.h.
 *
 * Invariant: an event is added only by one who has seen, under the track's lock, that a trace is
 * on. So once gmprt_trace_close has passed through that lock, the track stays empty.
 */
#include "trace/tracer.h"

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

static void add(gmprt_track *track, const gmprt_event_record *event) {
  if (!track->events)
    track->events = malloc(GMPRT_TRACK_EVENTS * sizeof *track->events);
  if (track->events && track->count < GMPRT_TRACK_EVENTS)
    track->events[track->count++] = *event;
  else
    track->dropped++;
  gmprt_store_relaxed(&track->used, true);
}

static void add_mark(gmprt_track *track, const char *name) {
  add(track, &(gmprt_event_record){.start = gmprt_clock(), .what = name});
}

void gmprt_track_close_slice(gmprt_track *track, const char *why) {
  if (!track->thread)
    return;
  track->thread = NULL;
  track->slice.end = gmprt_clock();
  track->slice.what = why;
  add(track, &track->slice);
}

static void open_slice(gmprt_runtime *rt, int index, const gmprt_event_record *slice,
                       const gmprt_thread_context *thread, int thread_track) {
  gmprt_track *track = lock_track(rt, index);
  if (!track)
    return;
  gmprt_track_close_slice(track, "hand-off");
  track->thread = thread;
  track->thread_track = thread_track;
  track->slice = *slice;
  track->slice.start = gmprt_clock();
  gmprt_lock_release(&track->lock);
}

/* Finding the calling thread's track */

static int track_of_p(const gmprt_p *p) { return GMPRT_FIRST_P_TRACK + p->index; }

static int track_of_m(const gmprt_m *m) {
  return GMPRT_FIRST_THREAD_TRACK + m->thread.probe.id % GMPRT_THREAD_TRACKS;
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
    return lock_track(rt, GMPRT_MAIN_TRACK);
  if (!m || m->rt != rt)
    return lock_if_running(rt, GMPRT_MAIN_TRACK, thread);
  gmprt_track *track = m->p ? lock_if_running(rt, track_of_p(m->p), thread) : NULL;
  return track ? track : lock_if_running(rt, track_of_m(m), thread);
}

/* Wake-ups */

static gmprt_wake_record *lock_wake(gmprt_tracer *tracer, const gmprt_g *g) {
  uint64_t hash = (uint64_t)(uintptr_t)g * 0x9e3779b97f4a7c15U;
  gmprt_wake_record *wake = &tracer->wakes[hash >> (64 - GMPRT_WAKE_BITS)];
  gmprt_lock_acquire(&wake->lock);
  return wake;
}

static void on_wake(gmprt_runtime *rt, const gmprt_g *g) {
  gmprt_track *track = lock_own_track(rt, NULL);
  if (!track)
    return;
  if (track->thread) {
    gmprt_wake_record *wake = lock_wake(rt->tracer, g);
    track->dropped += wake->g != NULL;
    wake->g = g;
    wake->track = (int)(track - rt->tracer->tracks);
    wake->time = gmprt_clock();
    gmprt_lock_release(&wake->lock);
  }
  gmprt_lock_release(&track->lock);
}

static void take_wake(gmprt_tracer *tracer, const gmprt_g *g, gmprt_event_record *slice) {
  gmprt_wake_record *wake = lock_wake(tracer, g);
  if (wake->g == g) {
    slice->woken_at = wake->time;
    slice->woken_from = wake->track;
    wake->g = NULL;
  }
  gmprt_lock_release(&wake->lock);
}

/* Slices */

static void on_begin(gmprt_runtime *rt, gmprt_g *g) {
  gmprt_heap *heap = g->heap;
  gmprt_tracer *tracer = tracer_if_on(rt);
  if (!tracer)
    return;
  const gmprt_thread_context *thread = gmprt_this_thread();
  const gmprt_m *m = heap && heap->main ? NULL : thread->m;
  gmprt_event_record slice = {.heap = heap ? heap->number : -1};
  if (heap && heap->ops->label)
    heap->ops->label(heap, g, &slice.label);
  take_wake(tracer, g, &slice);
  int thread_track = m ? track_of_m(m) : GMPRT_MAIN_TRACK;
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
  gmprt_track_close_slice(track, why);
  if (why == preempted)
    add_mark(track, "preemption");
  gmprt_lock_release(&track->lock);
}

static void on_preempt(gmprt_runtime *rt, const gmprt_heap *heap) { on_end(rt, heap, preempted); }

/* Marks */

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
    gmprt_track_close_slice(track, "hand-off");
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

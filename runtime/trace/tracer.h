/* tracer.h: the buffers that trace.c fills and timeline.c writes out. */
#ifndef GMPRT_TRACER_H
#define GMPRT_TRACER_H

#include "heap/internal.h"
#include "trace/trace.h"

enum {
  GMPRT_MAIN_TRACK = 0,
  GMPRT_FIRST_P_TRACK = 1,
  GMPRT_FIRST_THREAD_TRACK = GMPRT_FIRST_P_TRACK + GMPRT_MAX_PROCS,
  GMPRT_THREAD_TRACKS = 1024, /* Threads share them by their ids. */
  GMPRT_TRACKS = GMPRT_FIRST_THREAD_TRACK + GMPRT_THREAD_TRACKS,
  GMPRT_TRACK_EVENTS = 16384,
  GMPRT_WAKE_BITS = 16
};

/* A slice, or a mark if `end` is 0. */
typedef struct gmprt_event_record {
  gmprt_time start, end;
  const char *what;    /* Why the slice ended, or the mark's name. */
  gmprt_time woken_at; /* 0 unless a goroutine woke this one. */
  int woken_from;      /* That goroutine's track. */
  int64_t heap;        /* Its number; -1 for a C goroutine. */
  gmprt_label label;
} gmprt_event_record;

typedef struct gmprt_track {
  GMPRT_ALONE atomic_bool used; /* A hint for the writer. */
  bool named;                   /* The writer's: the file has the track's name. */
  gmprt_lock lock;              /* Guards the rest. Taken before a later track's, or a wake-up's. */
  const gmprt_thread_context *thread; /* Of the open slice; NULL if there is none. */
  int thread_track;                   /* Where that slice goes on if the thread loses this P. */
  gmprt_event_record slice;
  gmprt_event_record *events; /* Made on first use. */
  size_t count;
  uint64_t dropped;
} gmprt_track;

/* A wake-up that waits for its goroutine to run. */
typedef struct gmprt_wake_record {
  gmprt_lock lock; /* A leaf; guards the rest. */
  int track;
  const gmprt_g *g; /* Compared, never used. */
  gmprt_time time;
} gmprt_wake_record;

/* Made for the first trace, and kept until the runtime ends, as a late event may still come. */
typedef struct gmprt_tracer {
  gmprt_track tracks[GMPRT_TRACKS];
  gmprt_wake_record wakes[1 << GMPRT_WAKE_BITS]; /* By a hash of the goroutine's address. */

  /* The writer's. */
  FILE *file;
  gmprt_status error; /* The first. */
  gmprt_time started;
  gmprt_event_record *spare; /* Swapped for each track's events in turn. */
  gmprt_trace_totals totals;
} gmprt_tracer;

/* Ends the track's open slice, if it has one. The caller holds its lock. */
void gmprt_track_close_slice(gmprt_track *track, const char *why);

#endif

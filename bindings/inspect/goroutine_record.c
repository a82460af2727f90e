/* goroutine_record.c: describing a heap's goroutines, from inside it or from a copy.
 *
 * Invariant: nothing here allocates or runs Lua code, and nothing that a snapshot calls locks.
 */
#include "inspect/inspector.h"

enum { MOST_FRAMES = 30 };

const char gmprt_lua_foreign_call[] = "foreign call";

static void add_frame(const lua_Debug *frame, size_t skipped, void *context) {
  gmprt_text *text = context;
  gmprt_text_add(text, "\n    ");
  if (!frame) {
    gmprt_text_add(text, "... (");
    gmprt_text_add_number(text, skipped, 1);
    gmprt_text_add(text, " more frames)");
    return;
  }
  gmprt_lua_add_place(text, frame->short_src, frame->currentline, GMPRT_AS_LINE);
  if (frame->name) {
    gmprt_text_add(text, ": in function '");
    gmprt_text_escape(text, frame->name, strnlen(frame->name, GMPRT_LONGEST_NAME), GMPRT_AS_LINE);
    gmprt_text_add(text, "'");
  } else if (frame->what[0] == 'm') {
    gmprt_text_add(text, ": in main chunk");
  } else {
    gmprt_text_add(text, ": in function <");
    gmprt_lua_add_place(text, frame->short_src, frame->linedefined, GMPRT_AS_LINE);
    gmprt_text_add(text, ">");
  }
}

/* A goroutine may have parked since the dump began. */
static int64_t age_of(uint32_t now, uint32_t since) {
  int32_t age = (int32_t)(now - since);
  return age > 0 ? age : 0;
}

/* A blocked thread gets no ticks, so the last one shows when its foreign call began. */
static int64_t age_of_run(const gmprt_lua_heap *heap, const char *state, uint32_t now) {
  int64_t busy = gmprt_heap_run_time(&heap->base) / GMPRT_LUA_CLOCK_UNIT;
  int64_t blocked = state == gmprt_lua_foreign_call
                        ? age_of(now, gmprt_load_relaxed(&heap->heap_stats.seen_at))
                        : 0;
  return blocked > 1 ? blocked : busy;
}

static const char *find_state(const gmprt_lua_heap *heap, const gmprt_lua_g *g, const char *state,
                              uint32_t now, int64_t *age) {
  *age = -1;
  if (!g->started)
    return "not started";
  if (g->base.reason && gmprt_is_waiting(&g->base)) {
    *age = age_of(now, g->parked_since);
    return g->base.reason;
  }
  if (&g->base != heap->base.current || !gmprt_load_relaxed(&heap->active))
    return "runnable";
  bool was_waiting = state && state == heap->reports.deadlocked_in;
  *age = was_waiting ? age_of(now, g->parked_since) : age_of_run(heap, state, now);
  return state ? state : "running";
}

/* Returns the place for its text. */
static gmprt_text begin_record(gmprt_lua_goroutine_record *record, const gmprt_lua_heap *heap,
                               const gmprt_lua_g *g, gmprt_short_name name) {
  record->g = g;
  record->id = g->id;
  record->heap = heap->base.number;
  gmprt_text text = GMPRT_TEXT_IN(record->name);
  text.end--;
  gmprt_text_escape(&text, name.text, name.length, GMPRT_AS_LINE);
  *text.at = '\0';
  text = GMPRT_TEXT_IN(record->text);
  text.end--;
  return text;
}

static void end_record(gmprt_lua_goroutine_record *record, const gmprt_lua_g *g, gmprt_text *text) {
  if (g->source) {
    gmprt_text_add(text, "\n    started at ");
    gmprt_lua_add_place(text, g->source, g->line, GMPRT_AS_LINE);
  }
  *text->at++ = '\0';
  record->size = (size_t)(text->at - (char *)record);
}

void gmprt_lua_describe_stalled(gmprt_lua_goroutine_record *record, gmprt_lua_heap *heap,
                                const gmprt_lua_g *seen, uint32_t now) {
  gmprt_text text = begin_record(record, heap, seen, gmprt_lua_published_name(heap, seen->id));
  record->g = NULL;
  record->age = age_of_run(heap, gmprt_lua_foreign_call, now);
  gmprt_text_add(&text, gmprt_lua_foreign_call);
  end_record(record, seen, &text);
}

void gmprt_lua_describe(gmprt_lua_goroutine_record *record, gmprt_lua_heap *heap,
                        const gmprt_lua_g *g, const char *state, uint32_t now) {
  gmprt_text text = begin_record(record, heap, g, gmprt_lua_display_name(heap, g));
  lua_State *active = &g->base == heap->base.current ? gmprt_load_relaxed(&heap->active) : NULL;
  gmprt_text_add(&text, find_state(heap, g, state, now, &record->age));
  if (g->started)
    gmprt_lua_each_frame(heap, g, active ? active : g->coroutine, MOST_FRAMES, add_frame, &text);
  end_record(record, g, &text);
}

void gmprt_lua_describe_all(gmprt_lua_dump_buffer *buffer, gmprt_lua_heap *heap,
                            const char *state) {
  gmprt_lua_goroutine_record record;
  gmprt_lua_each_goroutine(g, heap) {
    if (g->id > buffer->floor && g != heap->reports.reporter) {
      gmprt_lua_describe(&record, heap, g, state, buffer->now);
      gmprt_lua_dump_buffer_add(buffer, &record);
    }
  }
}

const char *gmprt_lua_state_from_outside(gmprt_lua_heap *heap) {
  lua_State *active = gmprt_load_relaxed(&heap->active);
  lua_Debug frame;
  if (!active || !(heap->base.main || gmprt_load_relaxed(&heap->base.entered)))
    return "runnable";
  if (!lua_getstack(active, 0, &frame))
    return "in the host";
  lua_getinfo(active, "S", &frame);
  return frame.what[0] == 'C' ? gmprt_lua_foreign_call : "running";
}

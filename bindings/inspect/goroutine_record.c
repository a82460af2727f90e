/* goroutine_record.c: describing a goroutine, from inside its heap or from a copy: its name, its
 * frames, and the record of it that a dump shows.
 *
 * Invariant: describing allocates nothing and runs no Lua code, and in a snapshot takes no lock.
 */
#include "inspect/inspector.h"

enum { MOST_FRAMES = 30 };

const char gmprt_lua_foreign_call[] = "foreign call";

/* Names. Each is a Lua string, which only its own heap may read. So it also has a copy in a list,
 * where the watcher can find that of a goroutine that is stuck in a foreign call. */

static gmprt_short_name default_name(const gmprt_lua_heap *heap, uint64_t id) {
  return (gmprt_short_name){heap->base.main && id == heap->main.id ? strlen("main") : 0, "main"};
}

/* What a goroutine is called, which may be nothing. */
static gmprt_short_name display_name(gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  size_t length;
  const char *text = gmprt_lua_name_of(heap, g, &length);
  if (!text)
    return default_name(heap, g->id);
  gmprt_short_name name = {.length =
                               length < GMPRT_LONGEST_NAME ? (uint32_t)length : GMPRT_LONGEST_NAME};
  for (int i = 0; i < 3 && (text[name.length] & 0xC0) == 0x80; i++)
    name.length--; /* The cut would split a character. */
  memcpy(name.text, text, name.length);
  return name;
}

void gmprt_lua_label(gmprt_heap *base, const gmprt_g *goroutine, gmprt_label *label) {
  const gmprt_lua_g *g = (const gmprt_lua_g *)goroutine;
  *label = (gmprt_label){g->id, g->source, g->line, display_name((gmprt_lua_heap *)base, g)};
}

/* A userdata. All of it is guarded by `names_lock`. */
typedef struct published_name {
  gmprt_link link;
  uint64_t id;
  gmprt_short_name name;
} published_name;

void gmprt_lua_publish_name(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  lua_Integer key = -(lua_Integer)g->id;
  if (g == &heap->finalizer_g)
    return;
  if (lua_rawgeti(L, -1, key) == LUA_TNIL) {
    *(published_name *)lua_newuserdatauv(L, sizeof(published_name), 0) = (published_name){0};
    lua_replace(L, -2);
    lua_pushvalue(L, -2);
    gmprt_lua_unpublish_name(L, heap, g); /* A finalizer may have named it just now. */
    lua_copy(L, -2, -1);
    lua_rawseti(L, -3, key);
  }
  published_name *entry = lua_touserdata(L, -1);
  lua_pop(L, 1);
  gmprt_short_name name = display_name(heap, g);
  gmprt_lock_acquire(&heap->heap_stats.names_lock);
  if (!gmprt_is_linked(&entry->link))
    gmprt_list_append(&heap->heap_stats.names, &entry->link);
  entry->id = g->id;
  entry->name = name;
  gmprt_lock_release(&heap->heap_stats.names_lock);
}

void gmprt_lua_unpublish_name(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  lua_Integer key = -(lua_Integer)g->id;
  lua_rawgeti(L, -1, key);
  published_name *entry = lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (!entry)
    return;
  gmprt_lock_acquire(&heap->heap_stats.names_lock);
  gmprt_list_remove(&entry->link);
  gmprt_lock_release(&heap->heap_stats.names_lock);
  lua_pushnil(L);
  lua_rawseti(L, -2, key);
}

static gmprt_short_name find_published_name(gmprt_lua_heap *heap, uint64_t id) {
  gmprt_short_name name = default_name(heap, id);
  gmprt_lock_acquire(&heap->heap_stats.names_lock);
  gmprt_list_each(link, &heap->heap_stats.names) {
    const published_name *entry = gmprt_container_of(link, published_name, link);
    name = entry->id == id ? entry->name : name;
  }
  gmprt_lock_release(&heap->heap_stats.names_lock);
  return name;
}

/* Frames. A goroutine that has resumed coroutines shows the innermost of them, then itself. */

/* The coroutine in which a started goroutine began. */
static lua_State *outermost_of(gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  if (g == &heap->main)
    return heap->L;
  if (!gmprt_lua_anchor_thread_is_free(heap))
    return g->coroutine;
  lua_rawgeti(heap->anchor_thread, GMPRT_LUA_COROUTINES, g->slot);
  lua_State *coroutine = lua_tothread(heap->anchor_thread, -1);
  lua_pop(heap->anchor_thread, 1);
  return coroutine;
}

/* On the public API each step costs time in proportion to its level, so a search is quicker. */
static int depth_of(lua_State *L) {
  lua_Debug frame;
  int depth = 0;
  if (!L || !lua_getstack(L, 0, &frame))
    return 0;
  if (!gmprt_vm_is_direct)
    return gmprt_lua_frames_below(L, GMPRT_VM_MAX_STACK) + 1;
  gmprt_vm_each_frame(L, 0, &frame) depth++;
  return depth;
}

/* A C function that has no name is one of gmp's wrappers, or the host's entry, and says nothing. */
static void visit_levels(lua_State *L, int first, int end, gmprt_lua_frame_visitor visit,
                         void *context) {
  lua_Debug frame;
  if (!L)
    return;
  gmprt_vm_each_frame(L, first, &frame) {
    if (level >= end)
      return;
    lua_getinfo(L, "Sln", &frame);
    if (frame.what[0] != 'C' || frame.name)
      visit(&frame, 0, context);
  }
}

void gmprt_lua_each_frame(gmprt_lua_heap *heap, const gmprt_lua_g *g, lua_State *innermost,
                          int most, gmprt_lua_frame_visitor visit, void *context) {
  lua_State *outermost = outermost_of(heap, g);
  innermost = innermost == outermost ? NULL : innermost;
  int inner = depth_of(innermost), outer = depth_of(outermost), depth = inner + outer;
  int gap_start = depth > most ? most / 2 : depth, gap_end = depth - most / 2;
  visit_levels(innermost, 0, gap_start, visit, context);
  visit_levels(outermost, 0, gap_start - inner, visit, context);
  if (depth <= most)
    return;
  visit(NULL, (size_t)(gap_end - gap_start), context);
  visit_levels(innermost, gap_end, inner, visit, context);
  visit_levels(outermost, gap_end > inner ? gap_end - inner : 0, outer, visit, context);
}

/* The backslashes of a path on Windows stay single, so that it can be copied and clicked. */
void gmprt_lua_add_place(gmprt_text *text, const char *source, int line, gmprt_escaping how) {
  for (const char *slash;
       GMPRT_IS_WINDOWS && how != GMPRT_AS_JSON && (slash = strchr(source, '\\'));
       source = slash + 1) {
    gmprt_text_escape(text, source, (size_t)(slash - source), how);
    gmprt_text_add(text, "\\");
  }
  gmprt_text_escape(text, source, strlen(source), how);
  if (line > 0) {
    gmprt_text_add(text, ":");
    gmprt_text_add_number(text, (uint64_t)line, 1);
  }
}

void gmprt_lua_add_frame(gmprt_text *text, const lua_Debug *frame) {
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

/* Records */

static void add_frame(const lua_Debug *frame, size_t skipped, void *context) {
  gmprt_text *text = context;
  gmprt_text_add(text, "\n    ");
  if (!frame) {
    gmprt_text_add(text, "... (");
    gmprt_text_add_number(text, skipped, 1);
    gmprt_text_add(text, " more frames)");
    return;
  }
  gmprt_lua_add_frame(text, frame);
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
  record->context[0] = '\0';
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
  gmprt_text text = begin_record(record, heap, seen, find_published_name(heap, seen->id));
  record->g = NULL;
  record->age = age_of_run(heap, gmprt_lua_foreign_call, now);
  gmprt_text_add(&text, gmprt_lua_foreign_call);
  /* A copy gives no order to the source's name, which was written under this lock. */
  gmprt_lock_acquire(&heap->lua_rt->lock);
  end_record(record, seen, &text);
  gmprt_lock_release(&heap->lua_rt->lock);
}

void gmprt_lua_describe(gmprt_lua_goroutine_record *record, gmprt_lua_heap *heap,
                        const gmprt_lua_g *g, const char *state, uint32_t now) {
  gmprt_text text = begin_record(record, heap, g, display_name(heap, g));
  gmprt_text context = GMPRT_TEXT_IN(record->context);
  context.end--;
  gmprt_lua_add_context(&context, heap, g);
  *context.at = '\0';
  lua_State *active = &g->base == heap->base.current ? gmprt_load_relaxed(&heap->active) : NULL;
  gmprt_text_add(&text, find_state(heap, g, state, now, &record->age));
  if (g->base.in_world) {
    gmprt_text_add(&text, " in world ");
    gmprt_text_add_number(&text, (uint64_t)gmprt_world_of(&g->base)->number, 1);
  }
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
      for (; record.id <= g->id + (g->started ? 0 : g->followers); record.id++)
        gmprt_lua_dump_buffer_add(buffer, &record);
    }
  }
}

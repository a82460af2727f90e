/* profile.c: sampling Lua stacks, and writing them out as folded text or a flame graph.
 *
 * The tick that ends slices is also the sampling clock, so only CPU time is counted. It cannot walk
 * a stack in its signal handler; it counts a sample and sets the hook, and the hook walks.
 *
 * Invariant: the stacks take at most MOST_BYTES. Past that, new ones are counted as one.
 */
#include <lualib.h>

#include "inspect/inspector.h"

enum { MOST_FRAMES = 128, LONGEST_FRAME = 640, LONGEST_STACK = 16384 };
#define MOST_BYTES ((size_t)32 << 20)

/* Folding a stack. Frames come innermost first, so the text grows backwards. */

typedef struct folding {
  char *first;
  bool has_line; /* The line that was running has been added, as a frame of its own. */
  char buffer[LONGEST_STACK];
} folding;

static void prepend(folding *stack, gmprt_text *frame) {
  if (*stack->first)
    gmprt_text_add(frame, ";");
  size_t length = gmprt_text_length(frame);
  if (length <= (size_t)(stack->first - stack->buffer))
    stack->first = memcpy(stack->first - length, frame->start, length);
  frame->at = frame->start;
}

static void add_function(gmprt_text *text, const lua_Debug *frame) {
  const char *name = frame->what[0] == 'm' ? "main chunk" : frame->name;
  name = name ? name : "function";
  gmprt_text_escape(text, name, strnlen(name, GMPRT_LONGEST_NAME), GMPRT_AS_FRAME);
  gmprt_text_add(text, frame->what[0] == 'C' ? " " : " (");
  gmprt_lua_add_place(text, frame->short_src, frame->linedefined, GMPRT_AS_FRAME);
  gmprt_text_add(text, frame->what[0] == 'C' ? "" : ")");
}

static void fold_frame(const lua_Debug *frame, size_t skipped, void *context) {
  folding *stack = context;
  char buffer[LONGEST_FRAME];
  gmprt_text text = GMPRT_TEXT_IN(buffer);
  (void)skipped;
  if (frame && frame->currentline > 0 && !stack->has_line) {
    stack->has_line = true;
    gmprt_lua_add_place(&text, frame->short_src, frame->currentline, GMPRT_AS_FRAME);
    prepend(stack, &text);
  }
  if (frame)
    add_function(&text, frame);
  else
    gmprt_text_add(&text, "...");
  prepend(stack, &text);
}

static const char outside[] = "(scheduler)";

static void count(gmprt_lua_samples *samples, const char *folded, unsigned weight) {
  if (!samples->file || weight == 0)
    return;
  gmprt_lua_interned *entry = gmprt_lua_intern(&samples->stacks, folded, MOST_BYTES);
  *(entry ? &entry->count : &samples->unrecorded) += weight;
  samples->total += weight;
}

void gmprt_lua_sample(gmprt_lua_heap *heap, lua_State *L) {
  if (gmprt_likely(gmprt_load_relaxed(&heap->base.samples) == 0) || gmprt_is_forked(heap->base.rt))
    return;
  gmprt_lua_inspector *inspector = heap->lua_rt->inspector;
  const gmprt_lua_g *g = gmprt_lua_current(heap);
  folding stack;
  stack.has_line = false;
  stack.first = &stack.buffer[LONGEST_STACK - 1];
  *stack.first = '\0';
  if (L && g && g->started && !heap->closing)
    gmprt_lua_each_frame(heap, g, L, MOST_FRAMES, fold_frame, &stack);
  /* Taken last, so that the ticks during the walk of a deep stack do not start another at once. */
  unsigned weight = atomic_exchange(&heap->base.samples, 0);
  gmprt_thread_lock(&inspector->samples_mutex);
  count(&inspector->samples, *stack.first ? stack.first : outside, weight);
  gmprt_thread_unlock(&inspector->samples_mutex);
}

/* Empty slots go last. */
static int compare_slots(const void *left, const void *right) {
  const gmprt_lua_interned *a = *(gmprt_lua_interned *const *)left;
  const gmprt_lua_interned *b = *(gmprt_lua_interned *const *)right;
  return a && b ? strcmp(a->text, b->text) : !a - !b;
}

/* Sorts the set, which is then fit only to be freed. */
static void print_folded(gmprt_lua_samples *samples, gmprt_lua_output *out) {
  gmprt_lua_interned **stacks = samples->stacks.slots;
  if (stacks)
    qsort((void *)stacks, samples->stacks.room, sizeof *stacks, compare_slots);
  for (size_t i = 0; stacks && i < samples->stacks.count; i++)
    gmprt_lua_printf(out, "%s %llu\n", stacks[i]->text, (unsigned long long)stacks[i]->count);
  if (samples->unrecorded > 0)
    gmprt_lua_printf(out, "(too many distinct stacks) %llu\n",
                     (unsigned long long)samples->unrecorded);
}

static int draw(lua_State *L) {
  luaL_openlibs(L);
  gmprt_lua_require(L, "gmp.flame");
  lua_pushstring(L, lua_touserdata(L, 1));
  lua_call(L, 1, 1);
  return 1;
}

/* In a state of its own, as the runtime may be closing or the process ending. */
static bool write_svg(const char *folded, FILE *file) {
  lua_State *L = luaL_newstate();
  if (!L)
    return false;
  lua_pushcfunction(L, draw);
  lua_pushlightuserdata(L, (void *)folded);
  bool drawn = lua_pcall(L, 1, 1, 0) == LUA_OK;
  (void)fputs(drawn ? lua_tostring(L, -1) : "", file);
  lua_close(L);
  return drawn;
}

static gmprt_lua_samples swap_samples(gmprt_lua_inspector *inspector, gmprt_lua_samples samples) {
  gmprt_thread_lock(&inspector->samples_mutex);
  gmprt_lua_samples earlier = inspector->samples;
  inspector->samples = samples;
  gmprt_thread_unlock(&inspector->samples_mutex);
  gmprt_set_sampling(inspector->lua_rt->rt, samples.file != NULL);
  count(&earlier, outside, atomic_exchange(&inspector->samples_outside, 0));
  return earlier;
}

void gmprt_lua_profile_start(gmprt_lua_heap *heap, FILE *file, bool as_svg) {
  swap_samples(heap->lua_rt->inspector, (gmprt_lua_samples){.file = file, .as_svg = as_svg});
  gmprt_heap_watch_thread(&heap->base);
}

gmprt_status gmprt_lua_profile_stop(gmprt_lua_inspector *inspector, uint64_t *total) {
  gmprt_lua_samples samples = swap_samples(inspector, (gmprt_lua_samples){0});
  gmprt_lua_output out = {0};
  print_folded(&samples, &out);
  const char *folded = out.buffer.bytes ? out.buffer.bytes : "";
  if (!samples.as_svg)
    (void)fputs(folded, samples.file);
  bool had_memory = !out.failed && (!samples.as_svg || write_svg(folded, samples.file));
  gmprt_status status = gmprt_stream_close(samples.file);
  *total = samples.total;
  gmprt_lua_string_set_free(&samples.stacks);
  free(out.buffer.bytes);
  return status == GMPRT_OK && !had_memory ? GMPRT_ENOMEM : status;
}

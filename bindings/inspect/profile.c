/* profile.c: sampling Lua stacks, and writing them out as folded text or a flame graph.
 *
 * The tick that ends slices is also the sampling clock, so only CPU time is counted. It cannot walk
 * a stack in its signal handler; it counts a sample and sets the hook, and the hook walks.
 *
 * Invariant: the stacks take at most MOST_BYTES. Past that, new ones are counted as one.
 */
#include <errno.h>
#include <lualib.h>
#include <search.h>

#include "inspect/inspector.h"

enum { MOST_FRAMES = 128, LONGEST_NAME = 64, LONGEST_FRAME = 640, LONGEST_STACK = 16384 };
#define MOST_BYTES ((size_t)32 << 20)

typedef struct stack_count {
  const char *folded; /* Follows this struct. */
  uint64_t count;
} stack_count;

typedef struct gmprt_lua_samples {
  FILE *file;
  bool as_svg;
  void *stacks; /* A tsearch tree. */
  size_t bytes;
  uint64_t total, unrecorded;
} gmprt_lua_samples;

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
  gmprt_text_escape(text, name, strnlen(name, LONGEST_NAME), GMPRT_AS_FRAME);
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

/* Counting */

static const char outside[] = "(scheduler)";

static int compare_stacks(const void *a, const void *b) {
  return strcmp(((const stack_count *)a)->folded, ((const stack_count *)b)->folded);
}

static stack_count *find_or_add(gmprt_lua_samples *samples, const char *folded) {
  stack_count *const *found =
      (stack_count *const *)tfind(&(stack_count){folded, 0}, &samples->stacks, compare_stacks);
  if (found)
    return *found;
  size_t size = strlen(folded) + 1;
  stack_count *entry = samples->bytes < MOST_BYTES ? malloc(sizeof *entry + size) : NULL;
  if (!entry)
    return NULL;
  *entry = (stack_count){memcpy(entry + 1, folded, size), 0};
  samples->bytes += sizeof *entry + size;
  if (tsearch(entry, &samples->stacks, compare_stacks))
    return entry;
  free(entry);
  return NULL;
}

static void count(gmprt_lua_samples *samples, const char *folded, unsigned weight) {
  if (!samples || weight == 0)
    return;
  stack_count *entry = find_or_add(samples, folded);
  *(entry ? &entry->count : &samples->unrecorded) += weight;
  samples->total += weight;
}

void gmprt_lua_sample(gmprt_lua_heap *heap, lua_State *L) {
  if (gmprt_likely(gmprt_load_relaxed(&heap->base.samples) == 0) || gmprt_is_forked(heap->base.rt))
    return;
  gmprt_lua_inspector *inspector = heap->lua_rt->inspector;
  const gmprt_lua_g *g = gmprt_lua_current(heap);
  unsigned weight = atomic_exchange(&heap->base.samples, 0);
  folding stack;
  stack.has_line = false;
  stack.first = &stack.buffer[LONGEST_STACK - 1];
  *stack.first = '\0';
  if (L && g && g->started && !heap->closing)
    gmprt_lua_each_frame(heap, g, L, MOST_FRAMES, fold_frame, &stack);
  pthread_mutex_lock(&inspector->samples_mutex);
  count(inspector->samples, *stack.first ? stack.first : outside, weight);
  pthread_mutex_unlock(&inspector->samples_mutex);
}

/* Writing */

static void print_stack(const void *node, VISIT visit, void *out) {
  const stack_count *entry = *(const stack_count *const *)node;
  if (visit == postorder || visit == leaf) /* That is, in order. */
    (void)fprintf(out, "%s %llu\n", entry->folded, (unsigned long long)entry->count);
}

static void print_folded(const gmprt_lua_samples *samples, FILE *out) {
  twalk_r(samples->stacks, print_stack, out);
  if (samples->unrecorded > 0)
    (void)fprintf(out, "(too many distinct stacks) %llu\n",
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
static bool print_svg(const gmprt_lua_samples *samples) {
  char *folded = NULL;
  size_t length;
  FILE *memory = open_memstream(&folded, &length);
  if (!memory)
    return false;
  print_folded(samples, memory);
  lua_State *L = fclose(memory) == 0 && folded ? luaL_newstate() : NULL;
  bool drawn = false;
  if (L) {
    lua_pushcfunction(L, draw);
    lua_pushlightuserdata(L, folded);
    drawn = lua_pcall(L, 1, 1, 0) == LUA_OK;
    (void)fputs(drawn ? lua_tostring(L, -1) : "", samples->file);
    lua_close(L);
  }
  free(folded);
  return drawn;
}

static gmprt_lua_samples *swap_samples(gmprt_lua_inspector *inspector, gmprt_lua_samples *samples) {
  pthread_mutex_lock(&inspector->samples_mutex);
  gmprt_lua_samples *earlier = inspector->samples;
  inspector->samples = samples;
  pthread_mutex_unlock(&inspector->samples_mutex);
  gmprt_set_sampling(inspector->lua_rt->rt, samples != NULL);
  count(earlier, outside, atomic_exchange(&inspector->samples_outside, 0));
  return earlier;
}

bool gmprt_lua_profile_start(gmprt_lua_heap *heap, FILE *file, bool as_svg) {
  gmprt_lua_samples *samples = malloc(sizeof *samples);
  if (!samples)
    return false;
  *samples = (gmprt_lua_samples){.file = file, .as_svg = as_svg};
  swap_samples(heap->lua_rt->inspector, samples);
  gmprt_heap_watch_thread(&heap->base);
  return true;
}

int gmprt_lua_profile_stop(gmprt_lua_inspector *inspector, uint64_t *total) {
  gmprt_lua_samples *samples = swap_samples(inspector, NULL);
  int error = 0;
  if (!samples->as_svg)
    print_folded(samples, samples->file);
  else if (!print_svg(samples))
    error = ENOMEM;
  if (fflush(samples->file) != 0 || ferror(samples->file))
    error = errno ? errno : EIO;
  if (fclose(samples->file) != 0 && error == 0)
    error = errno;
  *total = samples->total;
  tdestroy(samples->stacks, free);
  free(samples);
  return error;
}

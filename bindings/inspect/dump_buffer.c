/* dump_buffer.c: collecting goroutine records, and printing as one those that differ only in id,
 * name and age.
 *
 * Invariant: each distinct text is stored once, so rows are alike if their pointers are equal.
 */
#include <search.h>
#include <sys/mman.h>

#include "base/array.h"
#include "inspect/inspector.h"

enum { IDS_SHOWN = 5, SNAPSHOT_TRIES = 3, LATECOMERS = 1024 };
#define LARGEST_GALLERY ((size_t)1 << 30)

typedef struct gmprt_lua_row {
  const char *text;
  char *name; /* NULL for none. */
  const gmprt_lua_g *g;
  uint64_t id;
  int64_t heap, age;
  bool stuck;
} row;

/* Memory that a snapshot shares with us: goroutine records, each cut to its size and aligned. */
typedef struct gmprt_lua_gallery {
  size_t used, room;
  bool overflowed;
  _Alignas(gmprt_lua_goroutine_record) char goroutine_records[];
} gallery;

/* Collecting */

static size_t wall_space(const gmprt_lua_goroutine_record *goroutine_record) {
  size_t alignment = _Alignof(gmprt_lua_goroutine_record);
  return (goroutine_record->size + alignment - 1) / alignment * alignment;
}

static void hang(gallery *shared, const gmprt_lua_goroutine_record *goroutine_record) {
  if (wall_space(goroutine_record) > shared->room - shared->used) {
    shared->overflowed = true;
    return;
  }
  memcpy(shared->goroutine_records + shared->used, goroutine_record, goroutine_record->size);
  shared->used += wall_space(goroutine_record);
}

static int compare_texts(const void *a, const void *b) { return strcmp(a, b); }

static const char *intern(gmprt_lua_dump_buffer *dump_buffer, const char *text) {
  const char *const *found = (const char *const *)tfind(text, &dump_buffer->texts, compare_texts);
  if (found)
    return *found;
  char *copy = strdup(text);
  if (copy && tsearch(copy, &dump_buffer->texts, compare_texts))
    return copy;
  free(copy);
  return NULL;
}

void gmprt_lua_dump_buffer_add(gmprt_lua_dump_buffer *dump_buffer,
                               const gmprt_lua_goroutine_record *goroutine_record) {
  if (dump_buffer->gallery) {
    hang(dump_buffer->gallery, goroutine_record);
    return;
  }
  if (dump_buffer->count == dump_buffer->room)
    dump_buffer->rows = gmprt_array_grow(dump_buffer->rows, &dump_buffer->room,
                                         dump_buffer->count + 1, sizeof(row));
  const char *text =
      dump_buffer->count < dump_buffer->room ? intern(dump_buffer, goroutine_record->text) : NULL;
  dump_buffer->lost |= !text;
  if (text)
    dump_buffer->rows[dump_buffer->count++] =
        (row){.text = text,
              .name = goroutine_record->name[0] ? strdup(goroutine_record->name) : NULL,
              .g = goroutine_record->g,
              .id = goroutine_record->id,
              .heap = goroutine_record->heap,
              .age = goroutine_record->age};
}

/* A snapshot fails if it catches a thread in the middle of a change, so it is worth another try. */
static bool fill(gmprt_lua_dump_buffer *dump_buffer, gallery *shared, gmprt_runtime *rt,
                 void (*look)(void *context), void *context) {
  bool filled = false;
  dump_buffer->gallery = shared;
  for (int i = 0; i < SNAPSHOT_TRIES && !filled; i++) {
    shared->used = 0;
    filled = gmprt_snapshot(rt, look, context);
  }
  dump_buffer->gallery = NULL;
  return filled;
}

bool gmprt_lua_dump_buffer_snapshot(gmprt_lua_dump_buffer *dump_buffer, gmprt_runtime *rt,
                                    void (*look)(void *context), void *context) {
  gmprt_stats stats;
  gmprt_read_stats(rt, &stats);
  size_t size = ((size_t)stats.goroutines + LATECOMERS) * sizeof(gmprt_lua_goroutine_record);
  size = size < LARGEST_GALLERY ? size : LARGEST_GALLERY;
  gallery *shared =
      mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (shared == MAP_FAILED)
    return false;
  shared->room = size - sizeof *shared;
  bool filled = fill(dump_buffer, shared, rt, look, context);
  for (size_t at = 0; filled && at < shared->used;) {
    const gmprt_lua_goroutine_record *goroutine_record =
        (const void *)(shared->goroutine_records + at);
    gmprt_lua_dump_buffer_add(dump_buffer, goroutine_record);
    at += wall_space(goroutine_record);
  }
  dump_buffer->lost |= shared->overflowed;
  munmap(shared, size);
  return filled;
}

void gmprt_lua_dump_buffer_free(gmprt_lua_dump_buffer *dump_buffer) {
  for (size_t i = 0; i < dump_buffer->count; i++)
    free(dump_buffer->rows[i].name);
  free(dump_buffer->rows);
  tdestroy(dump_buffer->texts, free);
}

/* Grouping */

typedef struct group {
  const row *first;
  size_t count;
} group;

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static bool are_alike(const row *a, const row *b) {
  return a->text == b->text && a->stuck == b->stuck;
}

static int compare_rows(const void *left, const void *right) {
  const row *a = left, *b = right;
  if (a->text != b->text)
    return COMPARE((uintptr_t)a->text, (uintptr_t)b->text);
  return a->stuck != b->stuck ? COMPARE(a->stuck, b->stuck) : COMPARE(a->id, b->id);
}

static int compare_groups(const void *left, const void *right) {
  return COMPARE(((const group *)left)->first->id, ((const group *)right)->first->id);
}

/* Fills `groups` in the order of their oldest members, and returns their number. */
static size_t make_groups(gmprt_lua_dump_buffer *dump_buffer, group *groups) {
  size_t count = 0;
  for (size_t i = 0; i < dump_buffer->count; i++)
    dump_buffer->rows[i].stuck =
        gmprt_lua_reach_is_stuck(dump_buffer->reach, dump_buffer->rows[i].g);
  qsort(dump_buffer->rows, dump_buffer->count, sizeof(row), compare_rows);
  for (const row *r = dump_buffer->rows; r < dump_buffer->rows + dump_buffer->count; r++) {
    if (count == 0 || !are_alike(groups[count - 1].first, r))
      groups[count++] = (group){r, 0};
    groups[count - 1].count++;
  }
  qsort(groups, count, sizeof *groups, compare_groups);
  return count;
}

/* Printing */

static void print_id(const row *r, FILE *out) {
  (void)fprintf(out, "%llu", (unsigned long long)r->id);
  if (r->name)
    (void)fprintf(out, " \"%s\"", r->name);
}

static int64_t to_tenths(int64_t age) { return (age * GMPRT_LUA_CLOCK_UNIT * 10) / GMPRT_SECOND; }

static void print_age(const char *prefix, int64_t tenths, FILE *out) {
  long long seconds = tenths / 10;
  if (seconds < 60)
    (void)fprintf(out, "%s%lld.%ds", prefix, seconds, (int)(tenths % 10));
  else if (seconds < 3600)
    (void)fprintf(out, "%s%lldm%02llds", prefix, seconds / 60, seconds % 60);
  else
    (void)fprintf(out, "%s%lldh%02lldm", prefix, seconds / 3600, seconds / 60 % 60);
}

static void print_ages(group members, FILE *out) {
  int64_t least = INT64_MAX, most = -1;
  for (const row *r = members.first; r < members.first + members.count; r++) {
    least = r->age >= 0 && r->age < least ? r->age : least;
    most = r->age > most ? r->age : most;
  }
  if (most >= 0)
    print_age(", ", to_tenths(least), out);
  if (most >= 0 && to_tenths(most) != to_tenths(least))
    print_age(" to ", to_tenths(most), out);
}

static void print_heap(group members, FILE *out) {
  int64_t heap = members.first->heap;
  for (const row *r = members.first; r < members.first + members.count; r++)
    heap = r->heap == heap ? heap : -1;
  if (heap > 0)
    (void)fprintf(out, " in heap %lld:", (long long)heap);
  else
    (void)fputs(heap == 0 ? " in the main heap:" : " in several heaps:", out);
}

static void print_ids(group members, FILE *out) {
  for (size_t i = 0; i < members.count && i < IDS_SHOWN; i++) {
    (void)fputs(i == 0 ? "\n    ids " : ", ", out);
    print_id(&members.first[i], out);
  }
  if (members.count > IDS_SHOWN)
    (void)fprintf(out, " and %zu more", members.count - IDS_SHOWN);
}

static void print_group(group members, FILE *out) {
  const char *state = members.first->text;
  const char *stack = strchrnul(state, '\n');
  if (members.count == 1) {
    (void)fputs("goroutine ", out);
    print_id(members.first, out);
  } else {
    (void)fprintf(out, "%zu goroutines", members.count);
  }
  (void)fprintf(out, " [%.*s", (int)(stack - state), state);
  print_ages(members, out);
  (void)fputs(members.first->stuck ? ", deadlocked]" : "]", out);
  print_heap(members, out);
  if (members.count > 1)
    print_ids(members, out);
  if (members.first->stuck)
    (void)fputs("\n    nobody who can still run can reach the channel", out);
  (void)fputs(stack, out);
}

void gmprt_lua_dump_buffer_print(gmprt_lua_dump_buffer *dump_buffer, FILE *out) {
  group *groups = dump_buffer->count > 0 ? malloc(dump_buffer->count * sizeof *groups) : NULL;
  size_t count = groups ? make_groups(dump_buffer, groups) : 0;
  for (size_t i = 0; i < count; i++) {
    (void)fputs(i > 0 ? "\n\n" : "", out);
    print_group(groups[i], out);
  }
  if (dump_buffer->lost || (dump_buffer->count > 0 && !groups))
    (void)fputs("\n\nSome goroutines are missing: not enough memory", out);
  free(groups);
}

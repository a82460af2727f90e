/* dump_buffer.c: collecting goroutine records, and printing as one those that differ only in id,
 * name, context and age.
 *
 * Invariant: each distinct text is stored once, so rows are alike if their pointers are equal.
 */
#include "inspect/inspector.h"

enum { IDS_SHOWN = 5, SNAPSHOT_TRIES = 3, SPARE_RECORDS = 1024 };
#define MOST_SHARED_BYTES ((size_t)1 << 30)

typedef gmprt_lua_row row;

/* Memory that a snapshot shares with us: records, each cut to its size and aligned. */
typedef struct gmprt_lua_shared_records {
  size_t used, room;
  bool overflowed;
  _Alignas(gmprt_lua_goroutine_record) char bytes[];
} shared_records;

static size_t aligned_size(const gmprt_lua_goroutine_record *record) {
  size_t alignment = _Alignof(gmprt_lua_goroutine_record);
  return (record->size + alignment - 1) / alignment * alignment;
}

static void share(shared_records *shared, const gmprt_lua_goroutine_record *record) {
  if (aligned_size(record) > shared->room - shared->used) {
    shared->overflowed = true;
    return;
  }
  memcpy(shared->bytes + shared->used, record, record->size);
  shared->used += aligned_size(record);
}

void gmprt_lua_dump_buffer_add(gmprt_lua_dump_buffer *buffer,
                               const gmprt_lua_goroutine_record *record) {
  if (buffer->shared) {
    share(buffer->shared, record);
    return;
  }
  const gmprt_lua_interned *text = gmprt_lua_intern(&buffer->texts, record->text, SIZE_MAX);
  const gmprt_lua_interned *name = gmprt_lua_intern(&buffer->texts, record->name, SIZE_MAX);
  const gmprt_lua_interned *context = gmprt_lua_intern(&buffer->texts, record->context, SIZE_MAX);
  if (text && name && context && gmprt_array_reserve(&buffer->rows, 1))
    buffer->rows.items[buffer->rows.count++] =
        (row){text->text, name->text,   context->text, record->g,
              record->id, record->heap, record->age,   false};
  else
    buffer->lost = true;
}

/* A snapshot fails if it catches a thread in the middle of a change, so it is worth another try. */
bool gmprt_lua_dump_buffer_snapshot(gmprt_lua_dump_buffer *buffer, gmprt_runtime *rt,
                                    void (*look)(void *context), void *context) {
  gmprt_stats stats;
  gmprt_read_stats(rt, &stats);
  size_t size = ((size_t)stats.goroutines + SPARE_RECORDS) * sizeof(gmprt_lua_goroutine_record);
  size = size < MOST_SHARED_BYTES ? size : MOST_SHARED_BYTES;
  shared_records *shared = gmprt_map_shared(size);
  if (!shared)
    return false;
  shared->room = size - sizeof *shared;
  bool filled = false;
  buffer->shared = shared;
  for (int i = 0; i < SNAPSHOT_TRIES && !filled; i++) {
    shared->used = 0;
    filled = gmprt_snapshot(rt, look, context);
  }
  buffer->shared = NULL;
  for (size_t at = 0; filled && at < shared->used;) {
    const gmprt_lua_goroutine_record *record = (const void *)(shared->bytes + at);
    gmprt_lua_dump_buffer_add(buffer, record);
    at += aligned_size(record);
  }
  buffer->lost |= shared->overflowed;
  gmprt_unmap_shared(shared, size);
  return filled;
}

void gmprt_lua_dump_buffer_free(gmprt_lua_dump_buffer *buffer) {
  free(buffer->rows.items);
  gmprt_lua_string_set_free(&buffer->texts);
}

typedef struct group {
  const row *first;
  size_t count;
} group;

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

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
static size_t make_groups(gmprt_lua_dump_buffer *buffer, group *groups) {
  row *rows = buffer->rows.items, *end = rows + buffer->rows.count;
  size_t count = 0;
  qsort(rows, buffer->rows.count, sizeof(row), compare_rows);
  for (const row *r = rows; r < end; r++) {
    if (r == rows || r->text != r[-1].text || r->stuck != r[-1].stuck)
      groups[count++] = (group){r, 0};
    groups[count - 1].count++;
  }
  qsort(groups, count, sizeof *groups, compare_groups);
  return count;
}

static void print_id(const char *prefix, const row *r, gmprt_lua_output *out) {
  gmprt_lua_printf(out, "%s%llu", prefix, (unsigned long long)r->id);
  if (r->name[0])
    gmprt_lua_printf(out, " \"%s\"", r->name);
  if (r->context[0])
    gmprt_lua_printf(out, " {%s}", r->context);
}

static int64_t to_tenths(int64_t age) { return (age * GMPRT_LUA_CLOCK_UNIT * 10) / GMPRT_SECOND; }

static void print_age(const char *prefix, int64_t tenths, gmprt_lua_output *out) {
  long long seconds = tenths / 10;
  if (seconds < 60)
    gmprt_lua_printf(out, "%s%lld.%ds", prefix, seconds, (int)(tenths % 10));
  else if (seconds < 3600)
    gmprt_lua_printf(out, "%s%lldm%02llds", prefix, seconds / 60, seconds % 60);
  else
    gmprt_lua_printf(out, "%s%lldh%02lldm", prefix, seconds / 3600, seconds / 60 % 60);
}

/* The end of a group's first line: how long its members have been in their state, and where. */
static void print_age_and_heap(group members, gmprt_lua_output *out) {
  int64_t least = INT64_MAX, most = -1, heap = members.first->heap;
  for (const row *r = members.first; r < members.first + members.count; r++) {
    least = r->age >= 0 && r->age < least ? r->age : least;
    most = r->age > most ? r->age : most;
    heap = r->heap == heap ? heap : -1;
  }
  if (most >= 0)
    print_age(", ", to_tenths(least), out);
  if (most >= 0 && to_tenths(most) != to_tenths(least))
    print_age(" to ", to_tenths(most), out);
  gmprt_lua_printf(out, "%s", members.first->stuck ? ", deadlocked]" : "]");
  if (heap > 0)
    gmprt_lua_printf(out, " in heap %lld:", (long long)heap);
  else
    gmprt_lua_printf(out, "%s", heap == 0 ? " in the main heap:" : " in several heaps:");
}

static void print_group(group members, gmprt_lua_output *out) {
  const char *state = members.first->text;
  const char *stack = state + strcspn(state, "\n");
  if (members.count == 1)
    print_id("goroutine ", members.first, out);
  else
    gmprt_lua_printf(out, "%zu goroutines", members.count);
  gmprt_lua_printf(out, " [%.*s", (int)(stack - state), state);
  print_age_and_heap(members, out);
  for (size_t i = 0; members.count > 1 && i < members.count && i < IDS_SHOWN; i++)
    print_id(i == 0 ? "\n    ids " : ", ", &members.first[i], out);
  if (members.count > IDS_SHOWN)
    gmprt_lua_printf(out, " and %zu more", members.count - IDS_SHOWN);
  if (members.first->stuck)
    gmprt_lua_printf(out, "\n    nobody who can still run can reach the channel");
  gmprt_lua_printf(out, "%s", stack);
}

void gmprt_lua_dump_buffer_print(gmprt_lua_dump_buffer *buffer, gmprt_lua_output *out) {
  group *groups = buffer->rows.count > 0 ? malloc(buffer->rows.count * sizeof *groups) : NULL;
  size_t count = groups ? make_groups(buffer, groups) : 0;
  for (size_t i = 0; i < count; i++) {
    gmprt_lua_printf(out, "%s", i > 0 ? "\n\n" : "");
    print_group(groups[i], out);
  }
  if (buffer->lost || (buffer->rows.count > 0 && !groups))
    gmprt_lua_printf(out, "\n\nSome goroutines are missing: not enough memory");
  free(groups);
}

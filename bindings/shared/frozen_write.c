/* frozen_write.c: turning a Lua table into an image. See frozen_image.h.
 *
 * A table gets a number when it is first met, and is written later, in the order of the numbers. So
 * the walk is breadth first and uses no stack. Until the walk is over, the cell of a table holds
 * its number. A second pass puts the offsets in, and builds the indexes.
 *
 * Invariants:
 *   - Unless it raises, the walk makes only raw accesses, which run no finalizer and no metamethod.
 *     So the source cannot change meanwhile.
 *   - TABLES keeps every table that has a number alive, so its address identifies it.
 */
#include "shared/frozen_image.h"

/* The stack. TABLES lists the tables by number, and OBJECTS the handles. KNOWN has a number for the
 * address of each object, and the cell for that of each long string. */
enum { SOURCE = 1, WRITER, TABLES, KNOWN, OBJECTS, TABLE, KEY, VALUE };

enum {
  LONG_STRING = 256, /* From this length on, a string is hashed only once. */
  SMALL_LIMIT = 1 << 28,
  MAX_PATH_STEPS = 12,
  WORTH_TRIMMING = 1 << 20 /* Fewer freed bytes than this are soon used again. */
};

#define MAX_IMAGE_SIZE ((size_t)UINT32_MAX - GMPRT_FROZEN_KINDS)

/* A hash set, probed linearly. What an item is, and when two are equal, is up to its user. */
typedef struct set {
  struct set_slot {
    uint32_t hash, item; /* An empty slot has no item. */
  } * slots;
  size_t count, room;
} set;

typedef struct numbered_table {
  const void *address;
  uint32_t parent; /* The number of the table in which it was first met. */
  uint32_t offset; /* Once written. */
} numbered_table;

typedef GMPRT_ARRAY(gmprt_frozen_cell) cells;

typedef struct writer {
  lua_State *L;
  gmprt_lua_heap *heap;
  gmprt_frozen_image *image;
  GMPRT_ARRAY(numbered_table) tables;
  set numbers;        /* The cells of those tables, by address. */
  set strings;        /* Their cells, by text. */
  set shapes;         /* Their offsets plus one, by all but their indexes. */
  uint32_t current;   /* The number of the table that is being written, */
  cells keys, values; /* and what it has so far. */
} writer;

static _Noreturn void out_of_memory(writer *w) {
  gmprt_lua_raise(w->L, w->heap, GMPRT_NOMEM);
  __builtin_unreachable();
}

#define append(w, array, item)                                                                     \
  (gmprt_array_reserve(array, 1) ? (void)((array)->items[(array)->count++] = (item))               \
                                 : out_of_memory(w))

/* Refusals */

/* For a context, that is the table of its values. */
static void push_table(const writer *w, uint32_t number) {
  lua_rawgeti(w->L, TABLES, (lua_Integer)number + 1);
  gmprt_lua_context_unwrap(w->L);
}

/* Pushes the step that leads from a table to the value at `index`. */
static void push_step(const writer *w, uint32_t number, int index) {
  lua_State *L = w->L;
  int table = lua_gettop(L) + 1;
  const char *step = NULL;
  push_table(w, number);
  for (lua_pushnil(L); !step && lua_next(L, table); lua_pop(L, step ? 0 : 1))
    if (lua_rawequal(L, -1, index))
      step = gmprt_lua_push_path_key(L, table + 1);
  if (!step)
    step = lua_getmetatable(L, table) && lua_rawequal(L, -1, index) ? ".<metatable>" : ".<key>";
  lua_pushstring(L, step);
  lua_replace(L, table);
  lua_settop(L, table);
}

/* The path to the value at `index`, which is in the current table. A long one loses its middle. */
static const char *push_path(const writer *w, int index) {
  lua_State *L = w->L;
  int child = lua_gettop(L) + 1;
  lua_pushvalue(L, index);
  uint32_t number = w->current;
  for (int steps = 1;; steps++, number = w->tables.items[number].parent) {
    if (steps <= MAX_PATH_STEPS || number == 0) {
      push_step(w, number, child);
      lua_insert(L, child + 1);
    } else if (steps == MAX_PATH_STEPS + 1) {
      lua_pushliteral(L, ".<...>");
      lua_insert(L, child + 1);
    }
    if (number == 0)
      break;
    lua_rawgeti(L, TABLES, (lua_Integer)number + 1);
    lua_replace(L, child);
  }
  lua_pushliteral(L, "t");
  lua_replace(L, child);
  lua_concat(L, lua_gettop(L) - child + 1);
  return lua_tostring(L, -1);
}

static const char *push_reason(lua_State *L, int index) {
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, index);
  if (handle)
    return lua_pushfstring(L, "a %s stays in the heap that made it", handle->class->name);
  const char *what = lua_isthread(L, index) ? "coroutine" : luaL_typename(L, index);
  if (lua_isuserdata(L, index) && luaL_getmetafield(L, index, "__name") == LUA_TSTRING)
    what = lua_pushfstring(L, "userdata (%s)", lua_tostring(L, -1));
  return lua_pushfstring(L, "it is a %s, and a frozen table holds only data and gmp objects", what);
}

/* Raises the message on top of the stack, at the line that called gmp.freeze. */
static _Noreturn void raise_top(const writer *w) {
  gmprt_lua_site site = gmprt_lua_here(w->L, w->heap);
  if (site.source && site.line > 0)
    lua_pushfstring(w->L, "%s:%d: %s", site.source, site.line, lua_tostring(w->L, -1));
  lua_error(w->L);
  __builtin_unreachable();
}

static _Noreturn void refuse(const writer *w, int index) {
  luaL_checkstack(w->L, MAX_PATH_STEPS + LUA_MINSTACK, NULL);
  const char *path = push_path(w, index);
  lua_pushfstring(w->L, "cannot freeze %s: %s", path, push_reason(w->L, index));
  raise_top(w);
}

static _Noreturn void refuse_size(const writer *w) {
  lua_pushliteral(w->L, "cannot freeze more than 4 GiB at once; freeze the parts of the table "
                        "first, and then a table of those");
  raise_top(w);
}

/* Sets */

static GMPRT_NOINLINE void grow_set(writer *w, set *s) {
  size_t room = s->room ? 2 * s->room : 16;
  struct set_slot *slots = calloc(room, sizeof *slots);
  if (!slots)
    out_of_memory(w);
  for (size_t i = 0; i < s->room; i++) {
    if (!s->slots[i].item)
      continue;
    size_t place = s->slots[i].hash;
    while (slots[place & (room - 1)].item)
      place++;
    slots[place & (room - 1)] = s->slots[i];
  }
  free(s->slots);
  s->slots = slots;
  s->room = room;
}

/* Returns the place of the item that `matches` the `size` bytes at `wanted`. If that holds 0, there
 * is none, and the caller stores a new one there. */
static inline uint32_t *find_item(writer *w, set *s, const void *wanted, size_t size,
                                  bool (*matches)(const writer *w, uint32_t item,
                                                  const void *wanted, size_t size)) {
  if (gmprt_unlikely(4 * s->count >= 3 * s->room))
    grow_set(w, s);
  uint32_t hash = (uint32_t)gmprt_hash_bytes(&w->image->seed, wanted, size);
  for (size_t place = hash;; place++) {
    struct set_slot *slot = &s->slots[place & (s->room - 1)];
    if (!slot->item) {
      slot->hash = hash;
      s->count++;
      return &slot->item;
    }
    if (slot->hash == hash && matches(w, slot->item, wanted, size))
      return &slot->item;
  }
}

/* Values */

/* Adds `size` bytes to the image, and returns their offset. Other records may move. */
static inline uint32_t add_record(writer *w, size_t size) {
  size_t offset = w->image->bytes.count;
  size = (size + GMPRT_FROZEN_KINDS - 1) / GMPRT_FROZEN_KINDS * GMPRT_FROZEN_KINDS;
  if (gmprt_unlikely(size > MAX_IMAGE_SIZE - offset))
    refuse_size(w);
  if (gmprt_unlikely(!gmprt_array_reserve(&w->image->bytes, size)))
    out_of_memory(w);
  w->image->bytes.count += size;
  return (uint32_t)offset;
}

static gmprt_frozen_cell write_record(writer *w, gmprt_frozen_kind kind, const void *record,
                                      size_t size) {
  uint32_t offset = add_record(w, size);
  memcpy(gmprt_frozen_record(w->image, offset), record, size);
  return offset | kind;
}

static gmprt_frozen_cell write_integer(writer *w, lua_Integer integer) {
  if (integer >= -SMALL_LIMIT && integer < SMALL_LIMIT)
    return (uint32_t)integer * GMPRT_FROZEN_KINDS | GMPRT_FROZEN_SMALL;
  return write_record(w, GMPRT_FROZEN_INTEGER, &integer, sizeof integer);
}

static gmprt_frozen_cell write_scalar(writer *w, gmprt_value value) {
  if (value.kind == GMPRT_INTEGER)
    return write_integer(w, value.as.integer);
  if (value.kind == GMPRT_BOOLEAN)
    return value.as.integer ? GMPRT_FROZEN_TRUE : GMPRT_FROZEN_FALSE;
  if (value.kind == GMPRT_POINTER)
    return write_record(w, GMPRT_FROZEN_POINTER, (const void *)&value.as.pointer, sizeof(void *));
  lua_Number number = value.as.number;
  return write_record(w, GMPRT_FROZEN_FLOAT, &number, sizeof number);
}

static bool is_same_string(const writer *w, uint32_t cell, const void *text, size_t length) {
  const gmprt_frozen_string *string = gmprt_frozen_record(w->image, cell);
  return string->length == length && gmprt_same_bytes(string->text, text, length);
}

static gmprt_frozen_cell write_string(writer *w, const char *text, size_t length) {
  uint32_t *cell = find_item(w, &w->strings, text, length, is_same_string);
  if (!*cell) {
    *cell = add_record(w, sizeof(gmprt_frozen_string) + length) | GMPRT_FROZEN_STRING;
    gmprt_frozen_string *string = gmprt_frozen_record(w->image, *cell);
    string->length = (uint32_t)length;
    memcpy(string->text, text, length);
  }
  return *cell;
}

/* What KNOWN has for an address, or 0. */
static uint32_t recall(lua_State *L, const void *address) {
  lua_rawgetp(L, KNOWN, address);
  uint32_t number = (uint32_t)lua_tointeger(L, -1);
  lua_pop(L, 1);
  return number;
}

static uint32_t remember(lua_State *L, const void *address, uint32_t number) {
  lua_pushinteger(L, number);
  lua_rawsetp(L, KNOWN, address);
  return number;
}

static gmprt_frozen_cell write_long_string(writer *w, const char *text, size_t length) {
  gmprt_frozen_cell cell = recall(w->L, text);
  return cell ? cell : remember(w->L, text, write_string(w, text, length));
}

static bool is_same_table(const writer *w, uint32_t cell, const void *address, size_t size) {
  (void)size;
  return w->tables.items[cell / GMPRT_FROZEN_KINDS].address == *(const void *const *)address;
}

static gmprt_frozen_cell number_table(writer *w, int index) {
  const void *address = lua_topointer(w->L, index);
  uint32_t *cell = find_item(w, &w->numbers, (const void *)&address, sizeof address, is_same_table);
  if (*cell)
    return *cell;
  if (w->tables.count == MAX_IMAGE_SIZE / GMPRT_FROZEN_KINDS)
    refuse_size(w);
  *cell = (uint32_t)w->tables.count * GMPRT_FROZEN_KINDS | GMPRT_FROZEN_TABLE;
  append(w, &w->tables, ((numbered_table){.address = address, .parent = w->current}));
  lua_pushvalue(w->L, index);
  lua_rawseti(w->L, TABLES, (lua_Integer)w->tables.count);
  return *cell;
}

static GMPRT_NOINLINE gmprt_frozen_cell write_link(writer *w, int index) {
  lua_State *L = w->L;
  gmprt_frozen_image *image = w->image;
  gmprt_frozen frozen = {0};
  const gmprt_lua_handle *handle = gmprt_frozen_test(L, index, &frozen);
  if (!handle)
    handle = gmprt_lua_handle_test(L, index);
  if (!handle || handle->class->stays || !handle->object)
    refuse(w, index);
  uint32_t number = recall(L, handle->object);
  if (!number) {
    append(w, &image->objects, ((gmprt_frozen_object){handle->object, handle->class}));
    gmprt_retain(handle->object);
    number = remember(L, handle->object, (uint32_t)image->objects.count);
    lua_pushvalue(L, index);
    lua_rawseti(L, OBJECTS, number);
  }
  gmprt_frozen_link link = {frozen.table, number - 1};
  return write_record(w, GMPRT_FROZEN_LINK, &link, sizeof link);
}

/* Adds the cell for the value at the absolute `index` to a list. */
static GMPRT_NOINLINE GMPRT_HOT void write_value(writer *w, cells *list, int index) {
  size_t length;
  const char *text = gmprt_vm_to_string(w->L, index, &length);
  gmprt_value scalar;
  gmprt_frozen_cell cell;
  if (text)
    cell =
        length < LONG_STRING ? write_string(w, text, length) : write_long_string(w, text, length);
  else if (gmprt_vm_to_scalar(w->L, index, &scalar))
    cell = write_scalar(w, scalar);
  else if (gmprt_vm_type(w->L, index) == LUA_TTABLE)
    cell = number_table(w, index);
  else
    cell = write_link(w, index);
  append(w, list, cell);
}

/* Tables */

static void copy_cells(gmprt_frozen_cell *to, const cells *from) {
  if (from->count > 0)
    memcpy(to, from->items, from->count * sizeof *to);
}

/* The first word of a shape decides its size. */
static bool is_same_shape(const writer *w, uint32_t item, const void *wanted, size_t size) {
  const gmprt_frozen_shape *shape = gmprt_frozen_record(w->image, item);
  return shape->key_count == ((const gmprt_frozen_shape *)wanted)->key_count &&
         memcmp(shape, wanted, size) == 0;
}

/* Writes the shape, and takes it back if there is one like it. Its index is at most 2/3 full. */
static uint32_t write_shape(writer *w, gmprt_frozen_cell metatable, gmprt_frozen_cell length) {
  size_t count = w->keys.count, room = 1;
  while (room <= count + count / 2)
    room *= 2;
  size_t size = sizeof(gmprt_frozen_shape) + count * sizeof(gmprt_frozen_cell);
  uint32_t offset = add_record(w, size + room * sizeof(uint32_t));
  gmprt_frozen_shape *shape = gmprt_frozen_record(w->image, offset);
  *shape = (gmprt_frozen_shape){(uint32_t)count, (uint32_t)room - 1, metatable, length};
  copy_cells(shape->keys, &w->keys);
  uint32_t *item = find_item(w, &w->shapes, shape, size, is_same_shape);
  if (*item)
    w->image->bytes.count = offset;
  else
    *item = offset + 1;
  return *item - 1;
}

/* Writes the values of the keys from 1 up to the first that is absent, and then the other entries.
 * Returns the number of the former. */
static size_t write_entries(writer *w) {
  lua_State *L = w->L;
  w->keys.count = w->values.count = 0;
  for (; lua_rawgeti(L, TABLE, (lua_Integer)w->values.count + 1) != LUA_TNIL; gmprt_vm_pop(L, 1))
    write_value(w, &w->values, TABLE + 1);
  size_t array_count = w->values.count;
  if (gmprt_vm_array_length(L, TABLE) == (lua_Integer)array_count) {
    gmprt_vm_pop(L, 1);
    return array_count;
  }
  /* The nil that ended the array is the first key. */
  for (gmprt_value key; lua_next(L, TABLE); gmprt_vm_pop(L, 1)) {
    if (gmprt_vm_to_scalar(L, KEY, &key) && key.kind == GMPRT_INTEGER &&
        (uint64_t)key.as.integer - 1 < array_count)
      continue;
    write_value(w, &w->keys, KEY);
    write_value(w, &w->values, VALUE);
  }
  return array_count;
}

static void write_table(writer *w) {
  lua_State *L = w->L;
  push_table(w, w->current);
  size_t length = lua_rawlen(L, TABLE), array_count = write_entries(w);
  gmprt_frozen_cell metatable =
      lua_getmetatable(L, TABLE) ? number_table(w, TABLE + 1) : GMPRT_FROZEN_NIL;
  uint32_t shape =
      write_shape(w, metatable,
                  length == array_count ? GMPRT_FROZEN_NIL : write_integer(w, (lua_Integer)length));
  uint32_t offset =
      add_record(w, sizeof(gmprt_frozen_table) + w->values.count * sizeof(gmprt_frozen_cell));
  gmprt_frozen_table *table = gmprt_frozen_record(w->image, offset);
  *table = (gmprt_frozen_table){shape, (uint32_t)array_count};
  copy_cells(table->values, &w->values);
  w->tables.items[w->current].offset = offset;
  lua_settop(L, OBJECTS);
}

/* The second pass */

static void put_offsets(const writer *w, gmprt_frozen_cell *cell, size_t count) {
  for (; count > 0; cell++, count--)
    if (gmprt_frozen_kind_of(*cell) == GMPRT_FROZEN_TABLE)
      *cell = w->tables.items[*cell / GMPRT_FROZEN_KINDS].offset | GMPRT_FROZEN_TABLE;
}

/* Tables are hashed by address, so the image must first come to rest. */
static void finish(const writer *w) {
  gmprt_frozen_image *image = w->image;
  char *bytes = realloc(image->bytes.items, image->bytes.count);
  if (bytes) {
    image->bytes.items = bytes;
    image->bytes.room = image->bytes.count;
  }
  for (size_t i = 0; i < w->tables.count; i++) {
    gmprt_frozen_table *table = gmprt_frozen_record(image, w->tables.items[i].offset);
    const gmprt_frozen_shape *shape = gmprt_frozen_record(image, table->shape);
    put_offsets(w, table->values, (size_t)table->array_count + shape->key_count);
  }
  for (size_t i = 0; i < w->shapes.room; i++) {
    if (!w->shapes.slots[i].item)
      continue;
    gmprt_frozen_shape *shape = gmprt_frozen_record(image, w->shapes.slots[i].item);
    put_offsets(w, &shape->metatable, 1);
    put_offsets(w, shape->keys, shape->key_count);
    gmprt_frozen_build_index(image, shape);
  }
  image->root = gmprt_frozen_record(image, w->tables.items[0].offset);
}

static int write_image(lua_State *L) {
  writer *w = lua_touserdata(L, WRITER);
  while (lua_gettop(L) < OBJECTS)
    lua_newtable(L);
  for (number_table(w, SOURCE); w->current < w->tables.count; w->current++)
    write_table(w);
  finish(w);
  return 1;
}

void gmprt_frozen_write(lua_State *L, gmprt_lua_heap *heap, gmprt_frozen_image *image, int index) {
  writer w = {.L = L, .heap = heap, .image = image};
  lua_pushcfunction(L, write_image);
  lua_pushvalue(L, index);
  lua_pushlightuserdata(L, &w);
  int status = lua_pcall(L, 2, 1, 0);
  free(w.tables.items);
  free(w.numbers.slots);
  free(w.strings.slots);
  free(w.shapes.slots);
  free(w.keys.items);
  free(w.values.items);
  /* Trimming also returns the pages of the source, if that is collected soon. */
  size_t freed = (w.numbers.room + w.strings.room) * sizeof(struct set_slot);
  if (freed >= WORTH_TRIMMING)
    gmprt_count_freed(heap->base.rt, freed);
  if (status != LUA_OK)
    lua_error(L);
}

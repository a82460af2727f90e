/* buffer_pack.c: b:pack and b:unpack, with the formats of string.pack.
 *
 * Lua's own functions would need the whole buffer as a string, since a format does not say how
 * much it will read.
 *
 * Invariants:
 *   - A pack that raises has changed nothing: its bytes are put together first.
 *   - An unpack reads each byte once. So a length is used as it was checked, and a string holds no
 *     terminator, whatever another heap does meanwhile.
 *   - Alignment counts from the start of the buffer, so what is packed at a position unpacks there.
 */
#include <ctype.h>

#include "shared/buffer.h"

enum { BUFFER = 1, POSITION, FORMAT, FIRST_VALUE };
enum { WIDEST_INTEGER = 16 };

/* Reading a format */

typedef enum field_kind {
  SIGNED,
  UNSIGNED,
  FLOATING,
  FIXED_STRING,
  COUNTED_STRING, /* Its size is that of its length. */
  TERMINATED_STRING,
  PADDING,
  ALIGNMENT,
  SETTING
} field_kind;

typedef struct field {
  field_kind kind;
  size_t size;
} field;

typedef struct cursor {
  lua_State *L;
  const gmprt_lua_range *buffer;
  size_t offset; /* Never past the end of the buffer. */
  const char *format;
  size_t most_alignment;
  bool is_little_endian;
} cursor;

static bool machine_is_little_endian(void) { return *(const char *)&(int){1} == 1; }

static cursor begin(lua_State *L) {
  cursor self = {.L = L, .most_alignment = 1, .is_little_endian = machine_is_little_endian()};
  self.buffer = gmprt_lua_check_range(L, &gmprt_lua_buffer_class);
  self.offset = gmprt_lua_check_position(L, POSITION, self.buffer);
  self.format = luaL_checkstring(L, FORMAT);
  return self;
}

static bool has_count(const cursor *self) { return isdigit((unsigned char)*self->format); }

static size_t read_count(cursor *self) {
  size_t count = 0;
  while (has_count(self)) {
    luaL_argcheck(self->L, count < PTRDIFF_MAX / 16, FORMAT, "size in the format is too large");
    count = 10 * count + (size_t)(*self->format++ - '0');
  }
  return count;
}

static size_t read_width(cursor *self, size_t usual) {
  size_t width = has_count(self) ? read_count(self) : usual;
  luaL_argcheck(self->L, width >= 1 && width <= WIDEST_INTEGER, FORMAT,
                "integral size must be from 1 to 16");
  return width;
}

static field read_setting(cursor *self, char letter) {
  typedef union {
    LUAI_MAXALIGN;
  } most_aligned;
  if (letter == '!')
    self->most_alignment = read_width(self, _Alignof(most_aligned));
  else if (letter == '<' || letter == '>' || letter == '=')
    self->is_little_endian = letter == '=' ? machine_is_little_endian() : letter == '<';
  else if (letter != ' ')
    luaL_argerror(self->L, FORMAT, lua_pushfstring(self->L, "invalid format option '%c'", letter));
  return (field){SETTING, 0};
}

static field read_option(cursor *self) {
  static const field plain[UCHAR_MAX + 1] = {
      ['b'] = {SIGNED, sizeof(char)},
      ['B'] = {UNSIGNED, sizeof(char)},
      ['h'] = {SIGNED, sizeof(short)},
      ['H'] = {UNSIGNED, sizeof(short)},
      ['l'] = {SIGNED, sizeof(long)},
      ['L'] = {UNSIGNED, sizeof(long)},
      ['j'] = {SIGNED, sizeof(lua_Integer)},
      ['J'] = {UNSIGNED, sizeof(lua_Integer)},
      ['T'] = {UNSIGNED, sizeof(size_t)},
      ['f'] = {FLOATING, sizeof(float)},
      ['d'] = {FLOATING, sizeof(double)},
      ['n'] = {FLOATING, sizeof(lua_Number)},
      ['x'] = {PADDING, 1},
  };
  char letter = *self->format++;
  if (plain[(unsigned char)letter].size > 0)
    return plain[(unsigned char)letter];
  switch (letter) {
  case 'i':
  case 'I':
    return (field){letter == 'i' ? SIGNED : UNSIGNED, read_width(self, sizeof(int))};
  case 's':
    return (field){COUNTED_STRING, read_width(self, sizeof(size_t))};
  case 'c':
    luaL_argcheck(self->L, has_count(self), FORMAT, "missing size for format option 'c'");
    return (field){FIXED_STRING, read_count(self)};
  case 'z':
    return (field){TERMINATED_STRING, 0};
  case 'X':
    return (field){ALIGNMENT, 0};
  default:
    return read_setting(self, letter);
  }
}

/* Returns the next `size` bytes, and moves past them. */
static const char *advance(cursor *self, size_t size) {
  if (size > self->buffer->size - self->offset)
    luaL_error(self->L, "%I bytes at %I are out of range for a buffer of %I bytes",
               (lua_Integer)size, (lua_Integer)self->offset + 1, (lua_Integer)self->buffer->size);
  self->offset += size;
  return self->buffer->bytes + self->offset - size;
}

/* Reads an option, and moves past the padding that aligns it. */
static field next_field(cursor *self) {
  field next = read_option(self), model = next;
  if (next.kind == ALIGNMENT) {
    model = *self->format ? read_option(self) : next;
    luaL_argcheck(self->L, model.size > 0 && model.kind != FIXED_STRING, FORMAT,
                  "invalid next option for option 'X'");
  }
  size_t alignment = model.size < self->most_alignment ? model.size : self->most_alignment;
  if (alignment > 1 && model.kind != FIXED_STRING) {
    luaL_argcheck(self->L, (alignment & (alignment - 1)) == 0, FORMAT,
                  "format asks for alignment not power of 2");
    advance(self, -self->offset & (alignment - 1));
  }
  return next;
}

/* Numbers. A float travels as the integer that has the same bits. */

_Static_assert(sizeof(lua_Number) == sizeof(uint64_t) && sizeof(lua_Integer) == sizeof(uint64_t),
               "numbers have 64 bits");

typedef union number_bits {
  float narrow;
  double wide;
  uint32_t of_narrow;
  uint64_t of_wide;
} number_bits;

/* Where the byte of this significance lies among `size`. */
static size_t place_of(const cursor *self, size_t significance, size_t size) {
  return self->is_little_endian ? significance : size - 1 - significance;
}

/* The byte of this significance, with the sign extended past 64 bits. */
static unsigned char byte_of(uint64_t bits, bool is_signed, size_t significance) {
  if (significance < sizeof bits)
    return (unsigned char)(bits >> (CHAR_BIT * significance));
  return is_signed && (int64_t)bits < 0 ? UCHAR_MAX : 0;
}

/* What is left of `bits` in `size` bytes. */
static uint64_t narrowed(uint64_t bits, bool is_signed, size_t size) {
  if (size >= sizeof bits)
    return bits;
  uint64_t top = (uint64_t)1 << (CHAR_BIT * size - 1), low = bits & (2 * top - 1);
  return is_signed ? (low ^ top) - top : low;
}

/* Packing */

typedef struct packer {
  cursor cursor;
  luaL_Buffer bytes; /* Those from `start` up to the cursor, less any padding at the end. */
  size_t start;
  int argument; /* The last that was used. */
} packer;

/* Pads with zeros up to the cursor. */
static void pad(packer *self) {
  size_t size = self->cursor.offset - self->start - luaL_bufflen(&self->bytes);
  memset(luaL_prepbuffsize(&self->bytes, size), 0, size);
  luaL_addsize(&self->bytes, size);
}

static void add_bytes(packer *self, const char *bytes, size_t size) {
  advance(&self->cursor, size);
  luaL_addlstring(&self->bytes, bytes, size);
}

static void add_integer(packer *self, uint64_t bits, bool is_signed, size_t size,
                        const char *overflow) {
  char bytes[WIDEST_INTEGER];
  luaL_argcheck(self->cursor.L, narrowed(bits, is_signed, size) == bits, self->argument, overflow);
  for (size_t i = 0; i < size; i++)
    bytes[place_of(&self->cursor, i, size)] = (char)byte_of(bits, is_signed, i);
  add_bytes(self, bytes, size);
}

static void add_string(packer *self, field next) {
  lua_State *L = self->cursor.L;
  size_t size;
  const char *text = luaL_checklstring(L, ++self->argument, &size);
  if (next.kind == COUNTED_STRING) {
    add_integer(self, size, false, next.size, "string length does not fit in given size");
    add_bytes(self, text, size);
  } else if (next.kind == TERMINATED_STRING) {
    luaL_argcheck(L, strlen(text) == size, self->argument, "string contains zeros");
    add_bytes(self, text, size + 1);
  } else {
    luaL_argcheck(L, size <= next.size, self->argument, "string longer than given size");
    add_bytes(self, text, size);
    advance(&self->cursor, next.size - size);
  }
}

static void add_field(packer *self, field next) {
  lua_State *L = self->cursor.L;
  if (next.kind == SIGNED || next.kind == UNSIGNED) {
    add_integer(self, (uint64_t)luaL_checkinteger(L, ++self->argument), next.kind == SIGNED,
                next.size, next.kind == SIGNED ? "integer overflow" : "unsigned overflow");
  } else if (next.kind == FLOATING) {
    lua_Number number = luaL_checknumber(L, ++self->argument);
    uint64_t bits = next.size == sizeof(float) ? (number_bits){.narrow = (float)number}.of_narrow
                                               : (number_bits){.wide = number}.of_wide;
    add_integer(self, bits, false, next.size, NULL);
  } else if (next.kind < PADDING) {
    add_string(self, next);
  } else {
    advance(&self->cursor, next.size);
  }
}

int gmprt_lua_buffer_pack(lua_State *L) {
  packer self;
  self.cursor = begin(L);
  self.start = self.cursor.offset;
  self.argument = FIRST_VALUE - 1;
  lua_pushnil(L); /* A missing value must not be taken from what luaL_Buffer pushes. */
  luaL_buffinit(L, &self.bytes);
  while (*self.cursor.format) {
    field next = next_field(&self.cursor);
    pad(&self);
    add_field(&self, next);
  }
  pad(&self);
  gmprt_lua_copy_bytes(self.cursor.buffer->bytes + self.start, luaL_buffaddr(&self.bytes),
                       luaL_bufflen(&self.bytes));
  lua_pushinteger(L, (lua_Integer)self.cursor.offset + 1);
  return 1;
}

/* Unpacking */

static uint64_t take_integer(cursor *self, bool is_signed, size_t size) {
  unsigned char bytes[WIDEST_INTEGER];
  uint64_t bits = 0;
  gmprt_lua_copy_bytes(bytes, advance(self, size), size);
  for (size_t i = 0; i < size; i++) {
    unsigned char byte = bytes[place_of(self, i, size)];
    if (i < sizeof bits)
      bits |= (uint64_t)byte << (CHAR_BIT * i);
    else if (byte != byte_of(bits, is_signed, i))
      luaL_error(self->L, "%d-byte integer does not fit into Lua Integer", (int)size);
  }
  return narrowed(bits, is_signed, size);
}

/* The terminator is looked for in the copy. */
static void push_terminated(cursor *self) {
  enum { STEP = 128 };
  luaL_Buffer text;
  luaL_buffinit(self->L, &text);
  for (const char *end = NULL; !end;) {
    size_t left = self->buffer->size - self->offset, size = left < STEP ? left : STEP;
    luaL_argcheck(self->L, size > 0, BUFFER, "unfinished string for format 'z'");
    char *copy = luaL_prepbuffsize(&text, size);
    gmprt_lua_copy_bytes(copy, self->buffer->bytes + self->offset, size);
    end = memchr(copy, '\0', size);
    size = end ? (size_t)(end - copy) : size;
    luaL_addsize(&text, size);
    advance(self, size + (end != NULL));
  }
  luaL_pushresult(&text);
}

static void push_field(cursor *self, field next) {
  lua_State *L = self->L;
  if (next.kind == SIGNED || next.kind == UNSIGNED) {
    lua_pushinteger(L, (lua_Integer)take_integer(self, next.kind == SIGNED, next.size));
  } else if (next.kind == FLOATING) {
    uint64_t bits = take_integer(self, false, next.size);
    lua_pushnumber(L, next.size == sizeof(float) ? (number_bits){.of_narrow = (uint32_t)bits}.narrow
                                                 : (number_bits){.of_wide = bits}.wide);
  } else if (next.kind == TERMINATED_STRING) {
    push_terminated(self);
  } else if (next.kind < PADDING) {
    size_t size = next.kind == FIXED_STRING ? next.size : take_integer(self, false, next.size);
    gmprt_lua_push_bytes(L, advance(self, size), size);
  } else {
    advance(self, next.size);
  }
}

int gmprt_lua_buffer_unpack(lua_State *L) {
  cursor self = begin(L);
  lua_settop(L, FORMAT);
  while (*self.format) {
    luaL_checkstack(L, LUA_MINSTACK, "too many results");
    push_field(&self, next_field(&self));
  }
  lua_pushinteger(L, (lua_Integer)self.offset + 1);
  return lua_gettop(L) - FORMAT;
}

/* state.h: what a heap remembers about the values that have crossed, and how to get at it.
 *
 * Its Lua tables are the upvalues of one C closure, in which gmprt_lua_transfer_try runs a body.
 * Functions marked "Inside" may be called only from such a body, and may raise.
 */
#ifndef GMPRT_LUA_TRANSFER_STATE_H
#define GMPRT_LUA_TRANSFER_STATE_H

#include "transfer/message.h"
#include "transfer/standard.h"

/* Weak keys. One of Lua's or gmp's values to its name, in the form of a NAME node; a module's value
 * to its packed place; or a table to its gmprt_lua_record. */
#define GMPRT_KNOWN lua_upvalueindex(1)
/* Weak values. An identity to this heap's table; a record's address to its image; a prototype's
 * address to a closure of it. */
#define GMPRT_LIVING lua_upvalueindex(2)
/* A prototype's address to its code; a code's address to its factory. */
#define GMPRT_CODES lua_upvalueindex(3)
/* Tables that came from other heaps and may well come again, to their records. */
#define GMPRT_PINNED lua_upvalueindex(4)
#define GMPRT_MODULES lua_upvalueindex(5) /* See modules.c. */
#define GMPRT_NAMES lua_upvalueindex(6)   /* See module_names.c. */
#define GMPRT_NEEDS lua_upvalueindex(7)   /* See needs.c. */
#define GMPRT_LOADED lua_upvalueindex(8)
#define GMPRT_INDEX_KEY lua_upvalueindex(9) /* The strings "__index", "__call" and "__gc". */
#define GMPRT_CALL_KEY lua_upvalueindex(10)
#define GMPRT_GC_KEY lua_upvalueindex(11)
/* Weak keys. A table that has a record to its image. Were that the record's user value, it would
 * outlast a collection for the sake of the record's finalizer. */
#define GMPRT_IMAGES lua_upvalueindex(12)
/* The hash of a place in a module to the fingerprint that this heap and a sender last agreed on. */
#define GMPRT_AGREED lua_upvalueindex(13)
/* The keys of records that have arrived, by their hash. */
#define GMPRT_KEYS lua_upvalueindex(14)

enum { GMPRT_LUA_CACHED_KEYS = 64 };
enum { GMPRT_LUA_RECENT_COPIES = 16, GMPRT_LUA_MET_NEEDS = 16, GMPRT_LUA_MAX_INDEX_CHAIN = 32 };

typedef struct gmprt_lua_record gmprt_lua_record;

/* All of it belongs to the heap. */
typedef struct gmprt_lua_transfer {
  gmprt_lua_heap *heap;
  int closure;      /* A reference in the registry; 0 until first needed. */
  const void *keys; /* GMPRT_KEYS, pinned. */
  int loss;         /* In the registry: the error for a message that is lost for lack of memory. */
  GMPRT_ARRAY(gmprt_lua_code *) codes; /* A reference to each that GMPRT_CODES mentions. */
  size_t code_bytes;
  gmprt_link encoders;             /* All, so that none is lost if its goroutine never returns. */
  struct gmprt_lua_encoder *spare; /* One of them that is not in use. */
  gmprt_link consuming;            /* Messages, for the same reason. */
  gmprt_lua_inherited_settings *child_settings; /* What the last child inherited. */
  lua_CFunction opener;

  struct {                             /* Const tables and classes */
    uint64_t clock;                    /* Gives stamps, and numbers to walks and sends. */
    uint64_t retaken_images;           /* Each may have changed some record's whole shape. */
    size_t pinned_bytes, pinned_limit; /* The weight pinned since the last sweep, and its bound. */
    gmprt_lua_record *recent_copies[GMPRT_LUA_RECENT_COPIES]; /* A ring. They may have gone. */
    size_t arrivals;                                          /* In that ring, ever. */
    gmprt_time copies_due;
    unsigned sends; /* Since the copies were last looked at on a send's account. */
    bool has_shapes, has_unverified, has_unchecked_copies;
  };
  struct { /* Modules */
    GMPRT_ARRAY(struct gmprt_lua_module) modules;
    gmprt_lua_catalog *catalog; /* Of this heap's modules, or NULL if they have changed since. */
    gmprt_lua_catalog *offered; /* The last sender's. One reference each. */
    uint64_t module_changes, retirements; /* Modules added or unloaded; only the latter. */
    uint64_t named_retirements;           /* The same, when GMPRT_NAMES was made. */
    uint64_t changed_imports; /* How often a loading module has required one that had changed. */
    int loads;                /* That have begun and not ended. One that raised never ends. */
    bool modules_scanned;     /* No module is known to have been loaded unseen since. */
    bool is_reloading;   /* The last call to arrive wants files as they are now, not the offer. */
    bool has_new_opener; /* No script has required gmp since it was set. */
  };
  struct {                                /* Needs */
    GMPRT_ARRAY(gmprt_lua_needs *) needs; /* A reference to each that GMPRT_NEEDS mentions. */
    size_t need_cells;                    /* In their images. */
    uint64_t need_changes;                /* `module_changes`, when they were found. */
    uint64_t met_needs[GMPRT_LUA_MET_NEEDS];
  };
} gmprt_lua_transfer;

typedef int (*gmprt_lua_transfer_body)(lua_State *L, gmprt_lua_heap *heap, void *context);

/* Calls `body` with copies of the `count` values from `first` on. Returns false, with the error on
 * the stack, if that raised; or else true, with its results there. Never raises. */
bool gmprt_lua_transfer_try(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_transfer_body body,
                            void *context, int first, int count);

/* lua_error, declared for what it is. */
static inline _Noreturn void gmprt_lua_throw(lua_State *L) {
  lua_error(L);
  __builtin_unreachable();
}

/* Raises Lua's own memory error. */
_Noreturn void gmprt_lua_out_of_memory(lua_State *L);

/* Whether that error is on top of the stack. */
bool gmprt_lua_is_out_of_memory(lua_State *L);

/* Returns the result of an allocation, or raises if that is NULL. */
static inline void *gmprt_lua_allocated(lua_State *L, void *block) {
  if (gmprt_unlikely(!block))
    gmprt_lua_out_of_memory(L);
  return block;
}

/* Adds an item to a GMPRT_ARRAY, or raises. */
#define gmprt_lua_append(L, array, item)                                                           \
  (gmprt_array_reserve(array, 1) ? (void)((array)->items[(array)->count++] = (item))               \
                                 : gmprt_lua_out_of_memory(L))

void gmprt_lua_set_offered(gmprt_lua_transfer *transfer, gmprt_lua_catalog *catalog);

/* Pushes a shallow copy of the table at the absolute `index`. */
void gmprt_lua_push_copy(lua_State *L, int index);

/* As lua_getfield, but raw. `index` is not relative to the top. */
static inline int gmprt_lua_raw_field(lua_State *L, int index, const char *name) {
  lua_pushstring(L, name);
  return lua_rawget(L, index);
}

/* codes.c */

/* Inside. Stores in `*out` a reference to the code of the Lua function at `index`. Returns false if
 * this heap has not looked at that prototype lately. */
bool gmprt_lua_code_of(lua_State *L, gmprt_lua_transfer *transfer, int index, gmprt_lua_code **out);

/* Inside. Pushes a new closure of `code`, whose upvalues have yet to be set. */
void gmprt_lua_push_closure(lua_State *L, gmprt_lua_transfer *transfer, gmprt_lua_code *code);

void gmprt_lua_codes_release(gmprt_lua_transfer *transfer);

/* identity.c. Inside; `index` is absolute. */

/* Whether a table is a class by its looks: it is its own __index or has a function there, or else
 * it is callable and holds such a table. */
bool gmprt_lua_is_class(lua_State *L, int index);

/* Whether a table has a field that only a metatable or a class would. */
bool gmprt_lua_has_metamethod(lua_State *L, int index);

/* names.c */

/* Where a value lies in the image of a module. */
typedef struct gmprt_lua_place {
  uint32_t module; /* From 1; or 0 for none. */
  uint32_t start;  /* Of its section. */
  bool is_named;   /* The path to it means the same in every heap. */
} gmprt_lua_place;

static inline lua_Integer gmprt_lua_place_pack(gmprt_lua_place place) {
  return (lua_Integer)place.module << 32 | (lua_Integer)place.start << 1 | place.is_named;
}

static inline gmprt_lua_place gmprt_lua_place_unpack(lua_Integer bits) {
  return (gmprt_lua_place){(uint32_t)(bits >> 32), (uint32_t)bits >> 1, bits & 1};
}

/* What is known of a table, a function or a userdata. */
typedef struct gmprt_lua_known {
  const char *module, *field; /* If it is Lua's or gmp's; "" for the module itself. */
  gmprt_lua_record *record;
  gmprt_lua_place place;
  uint32_t former; /* The module that it had a place in, if that has been unloaded. */
} gmprt_lua_known;

static inline bool gmprt_lua_has_name(gmprt_lua_known known) {
  return known.module || (known.place.is_named && !known.record);
}

/* Inside. `index` is not relative to the top. */
gmprt_lua_known gmprt_lua_look_up(lua_State *L, gmprt_lua_transfer *transfer, int index);

/* The same without asking whether its module is still loaded, or looking for new ones. Unless
 * `thorough`, it may miss the name of a C function that is not one of Lua's originals. */
gmprt_lua_known gmprt_lua_recall(lua_State *L, const gmprt_lua_transfer *transfer, int index,
                                 bool thorough);

void gmprt_lua_set_place(lua_State *L, int index, gmprt_lua_place place);

/* Inside. Learns the names in those of Lua's and gmp's modules that are new or, if `thorough`, in
 * all. Returns whether it learnt anything. */
bool gmprt_lua_scan_built_in(lua_State *L, bool thorough);

/* A body. Learns the names of the standard C functions, so that they outlast being replaced. */
int gmprt_lua_scan_standard(lua_State *L, gmprt_lua_heap *heap, void *unused);

/* Inside. Pushes this heap's own of such a module, or field of one. A `field` other than "" lies in
 * a name, as a NAME node holds it. May block. */
void gmprt_lua_push_named(lua_State *L, const char *module, const char *field);

/* Pushes a module, as a script's `require` would. May block. */
void gmprt_lua_require_for_message(lua_State *L, const char *module);

/* The string at `index`, or NULL if it is none or could not be written as a C string. */
const char *gmprt_lua_as_name(lua_State *L, int index);

/* Whether the Lua function at `index` is from one of gmp's own modules. */
bool gmprt_lua_is_own_code(lua_State *L, int index);

/* Whether a global is Lua's, or the command line, which libraries read only as a default. */
bool gmprt_lua_is_common_global(const char *name);

bool gmprt_lua_is_own_module(const char *module);
bool gmprt_lua_is_in_every_heap(const char *module);

/* Inside. Names the function on top of the stack, unless it has a name. */
void gmprt_lua_give_name(lua_State *L, const char *module, const char *field);

/* capture.c */

/* Inside. Whether the upvalue that `variable` describes, whose value is at `index`, is an _ENV. */
bool gmprt_lua_is_environment(lua_State *L, const gmprt_lua_use *variable, int index);

/* Inside. Pushes what a function would read under `name` in the environment at `index`. */
int gmprt_lua_push_global(lua_State *L, int index, const char *name, size_t length);

/* encode.c */

void gmprt_lua_encoders_free(gmprt_lua_transfer *transfer);

/* pending_message.c. The registered type of the userdata at the absolute `index`, or NULL. */
const gmprt_lua_type *gmprt_lua_type_of(lua_State *L, int index);

/* modules.c and needs.c */
void gmprt_lua_modules_free(gmprt_lua_transfer *transfer);
void gmprt_lua_forget_needs(gmprt_lua_transfer *transfer);

#endif

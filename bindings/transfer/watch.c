/* watch.c: comparing const tables and classes with their images, and acting on what has changed.
 *
 * The heap that has the original may change a class, which then gets a new snapshot. A heap that
 * has a copy may only add to it, since the original would never see the change. Nobody may change a
 * const table.
 *
 * Invariant: a walk runs no Lua code and no finalizer, so it may keep its queue in the records.
 */
#include "transfer/identity.h"

/* In cells of an image. A record costs some even if it is tiny, and a large one gets a quick look.
 */
enum { LEAST_COST = 32, QUICK_LOOK = 128 };

typedef struct walk {
  lua_State *L;
  gmprt_lua_transfer *transfer;
  uint64_t serial, occasion;
  lua_Integer allowance;
  gmprt_lua_record *last; /* Of the queue. */
  int updates;            /* The index of the root's updates, if it is being sent and has any. */
  bool is_sending, is_incomplete;
  gmprt_lua_offence offence;
} walk;

/* Judging a change */

static bool is_code(lua_State *L, int key, int value) {
  return lua_isfunction(L, value) ||
         (lua_type(L, key) == LUA_TSTRING && strncmp(lua_tostring(L, key), "__", 2) == 0);
}

/* Whether a heap that has a copy may put `now` where `old` was, under the key below them. */
static bool is_allowed(lua_State *L, gmprt_lua_role role, int subject, int old) {
  int key = old - 1, now = old + 1;
  if (role == GMPRT_ROLE_CONST)
    return false;
  bool is_entry = lua_istable(L, subject) && lua_touserdata(L, key) != &gmprt_lua_metatable_key;
  if (lua_isnil(L, old))
    return role != GMPRT_ROLE_NAMESPACE || !is_entry || is_code(L, key, now);
  return is_entry && is_code(L, key, old) && is_code(L, key, now);
}

/* It counts entries, as finding which were added would allocate. */
static bool is_offence(lua_State *L, int image, gmprt_vm_section section, gmprt_lua_role role) {
  lua_rawgeti(L, image, section.start);
  int subject = lua_gettop(L), key = subject + 1;
  bool is = role == GMPRT_ROLE_CONST;
  lua_Integer data = 0;
  for (lua_Integer i = 0; !is && i < gmprt_lua_entry_count(section); i++, lua_settop(L, subject)) {
    gmprt_lua_image_push_entry(L, image, section, i);
    gmprt_lua_push_current(L, subject, key);
    is = !gmprt_lua_is_same(L, key + 1, key + 2) && !is_allowed(L, role, subject, key + 1);
    data += i > 0 && !is_code(L, key, key + 1);
  }
  if (!is && role == GMPRT_ROLE_NAMESPACE && section.kind == GMPRT_SECTION_TABLE)
    for (lua_pushnil(L); !is && lua_next(L, subject); lua_pop(L, 1))
      is = (data -= !is_code(L, key, key + 1)) < 0;
  lua_settop(L, subject - 1);
  return is;
}

/* Compares the sections before `limit`. Returns whether the snapshot is out of date. */
static bool compare(walk *w, gmprt_lua_record *record, lua_Integer limit) {
  lua_State *L = w->L;
  bool is_stale = lua_rawgetp(L, GMPRT_LIVING, record) != LUA_TTABLE;
  int image = lua_gettop(L);
  for (lua_Integer start = is_stale ? limit : 1;
       !w->offence.record &&
       (start = gmprt_lua_image_find_change(L, image, start, limit)) < limit;) {
    gmprt_vm_section section = gmprt_lua_image_section(L, image, start);
    if (section.end > limit)
      break;
    /* The variables that an original's functions read are its own heap's to change. */
    bool is_bound = record->is_original
                        ? record->role == GMPRT_ROLE_CONST && section.kind == GMPRT_SECTION_TABLE
                        : section.kind != GMPRT_SECTION_ENTRY;
    if (is_bound && is_offence(L, image, section, record->role))
      w->offence = (gmprt_lua_offence){record, start};
    is_stale |= record->is_original;
    start = section.end;
  }
  lua_pop(L, 1);
  return is_stale && !w->offence.record;
}

/* Walking */

static void enqueue(walk *w, gmprt_lua_record *record) {
  if (record->visited == w->serial)
    return;
  record->visited = w->serial;
  record->next = NULL;
  if (w->last)
    w->last->next = record;
  w->last = record;
}

static void add_update(const walk *w, const gmprt_lua_record *record) {
  if (lua_rawgetp(w->L, GMPRT_LIVING, record->identity) == LUA_TTABLE && w->updates) {
    lua_pushboolean(w->L, true);
    lua_rawset(w->L, w->updates);
  } else {
    lua_pop(w->L, 1);
  }
}

static void visit(walk *w, gmprt_lua_record *record) {
  /* A snapshot's other tables may have names in a module that has gone. */
  bool is_stale = record->retirements != w->transfer->retirements && record->snapshot &&
                  gmprt_lua_modules_node(record->snapshot->message);
  if (record->snapshot && record->compared != w->occasion) {
    bool fits = record->end <= w->allowance;
    lua_Integer limit = fits || record->end < QUICK_LOOK ? record->end : QUICK_LOOK;
    is_stale |= compare(w, record, limit);
    record->compared = limit == record->end ? w->occasion : record->compared;
    w->is_incomplete |= limit < record->end;
    w->allowance -= limit;
  }
  w->allowance -= LEAST_COST;
  if (is_stale && w->is_sending && !w->offence.record)
    gmprt_lua_record_set_snapshot(record, NULL);
}

static void walk_from(walk *w, gmprt_lua_record *first) {
  for (gmprt_lua_record *record = first; record && !w->offence.record; record = record->next) {
    if (w->allowance <= 0) {
      w->is_incomplete = true;
      return;
    }
    visit(w, record);
    if (!record->snapshot && record != first)
      add_update(w, record);
    size_t count = record->snapshot ? record->children.count : 0;
    for (size_t i = 0; i < count; i++) {
      w->is_incomplete |= (lua_Integer)i * LEAST_COST > w->allowance;
      if ((lua_Integer)i * LEAST_COST > w->allowance)
        break;
      if (record->children.items[i]->stamp > record->stamp)
        add_update(w, record->children.items[i]);
      enqueue(w, record->children.items[i]);
    }
  }
}

static void restart(walk *w, lua_Integer allowance) {
  w->serial = ++w->transfer->clock;
  w->allowance = allowance;
  w->last = NULL;
  w->is_incomplete = false;
}

static void walk_one(walk *w, gmprt_lua_record *record, lua_Integer allowance) {
  restart(w, allowance);
  enqueue(w, record);
  walk_from(w, record);
}

/* Whether the record's snapshot would make a receiver load modules for tables that the walk, which
 * was whole, has not reached. They are in it only because they first crossed in the same message.
 */
static bool brings_strangers(const gmprt_lua_record *root) {
  const gmprt_lua_node *modules = gmprt_lua_modules_node(root->snapshot->message);
  size_t reached = 0;
  for (const gmprt_lua_record *record = root; modules && record; record = record->next)
    reached += record->snapshot == root->snapshot;
  return modules && modules->catalog && reached < root->snapshot->table_count;
}

gmprt_lua_offence gmprt_lua_refresh(lua_State *L, gmprt_lua_transfer *transfer, int index,
                                    gmprt_lua_record *record, gmprt_lua_purpose purpose,
                                    uint64_t occasion) {
  int top = lua_gettop(L);
  walk w = {L, transfer, .occasion = occasion, .is_sending = true};
  if (record->children.count > 0 && gmprt_lua_push_updates(L, index))
    w.updates = top + 1;
  walk_one(&w, record, GMPRT_LUA_ALLOWANCE);
  gmprt_time now = w.is_incomplete ? gmprt_clock() : 0;
  if (w.is_incomplete && (now >= record->due || gmprt_lua_is_for_new_heap(purpose))) {
    walk_one(&w, record, LUA_MAXINTEGER);
    record->due = w.offence.record ? 0 : gmprt_lua_next_comparison(now);
  }
  if (!w.is_incomplete && !w.offence.record && record->is_original && record->snapshot &&
      brings_strangers(record))
    gmprt_lua_record_set_snapshot(record, NULL);
  record->is_unverified = w.is_incomplete;
  transfer->has_unverified |= w.is_incomplete && record->is_original;
  lua_settop(L, top);
  return w.offence;
}

uint64_t gmprt_lua_whole_shape(gmprt_lua_transfer *transfer, gmprt_lua_record *record) {
  if (!transfer->has_shapes || record->whole_shape_at == transfer->retaken_images + 1)
    return record->whole_shape;
  walk w = {.transfer = transfer};
  restart(&w, 0);
  enqueue(&w, record);
  record->whole_shape = 0;
  record->whole_shape_at = transfer->retaken_images + 1;
  for (gmprt_lua_record *next = record; next; next = next->next) {
    bool is_known = next != record && next->whole_shape_at == record->whole_shape_at;
    uint64_t shape = is_known ? next->whole_shape : next->shape;
    record->whole_shape = (record->whole_shape + shape) | (shape != 0);
    for (size_t i = 0; !is_known && i < next->children.count; i++)
      enqueue(&w, next->children.items[i]);
  }
  return record->whole_shape;
}

/* Offences */

/* Pushes a key under which the section's subject has an offending change. */
static void push_offending_key(lua_State *L, int image, gmprt_vm_section section, int changes,
                               const gmprt_lua_record *record) {
  lua_rawgeti(L, image, section.start);
  int subject = lua_gettop(L), key = subject + 1;
  for (lua_Integer i = 0; i < gmprt_lua_entry_count(section); i++, lua_settop(L, subject)) {
    gmprt_lua_image_push_entry(L, image, section, i);
    gmprt_lua_push_current(L, subject, key);
    if (!gmprt_lua_is_same(L, key + 1, key + 2) && !is_allowed(L, record->role, subject, key + 1))
      break;
  }
  if (lua_gettop(L) == subject) {
    for (lua_pushnil(L); lua_next(L, changes); lua_settop(L, key)) {
      gmprt_lua_push_current(L, subject, key);
      if (record->role == GMPRT_ROLE_CONST || !is_code(L, key, key + 2))
        break;
    }
  }
  lua_settop(L, key);
  lua_remove(L, subject);
}

static void assign(lua_State *L, int subject, int key) {
  if (lua_isfunction(L, subject)) {
    lua_setupvalue(L, subject, (int)lua_tointeger(L, key));
  } else if (lua_touserdata(L, key) == &gmprt_lua_metatable_key) {
    lua_setmetatable(L, subject);
  } else {
    lua_pushvalue(L, key);
    lua_insert(L, -2);
    lua_rawset(L, subject);
  }
}

static void restore(lua_State *L, int image, gmprt_vm_section section, gmprt_lua_role role) {
  gmprt_lua_image_push_changes(L, image, section.start);
  lua_rawgeti(L, image, section.start);
  int subject = lua_gettop(L), key = subject + 1;
  for (lua_pushnil(L); lua_next(L, subject - 1); lua_settop(L, key)) {
    gmprt_lua_push_current(L, subject, key);
    lua_pushnil(L);
    if (role == GMPRT_ROLE_CONST || (role == GMPRT_ROLE_NAMESPACE && !is_code(L, key, key + 2)))
      assign(L, subject, key);
  }
  for (lua_Integer i = 0; i < gmprt_lua_entry_count(section); i++, lua_settop(L, subject)) {
    gmprt_lua_image_push_entry(L, image, section, i);
    if (role == GMPRT_ROLE_CONST || !lua_isnil(L, key + 1))
      assign(L, subject, key);
  }
  lua_pop(L, 2);
}

static void restore_all(lua_State *L, int image, gmprt_lua_role role) {
  lua_Integer end = gmprt_lua_image_end(L, image);
  for (lua_Integer start = 1; (start = gmprt_lua_image_find_change(L, image, start, end)) < end;) {
    gmprt_vm_section section = gmprt_lua_image_section(L, image, start);
    if (section.kind != GMPRT_SECTION_ENTRY && is_offence(L, image, section, role))
      restore(L, image, section, role);
    start = section.end;
  }
}

const char *gmprt_lua_push_offence(lua_State *L, gmprt_lua_offence offence) {
  static const char *const nouns[] = {"captured table", "captured table", "class", "class",
                                      "const table"};
  const gmprt_lua_record *record = offence.record;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  lua_rawgetp(L, GMPRT_LIVING, record); /* Through its root, it keeps the record alive. */
  int image = lua_gettop(L), changes = image + 1;
  gmprt_lua_image_push_changes(L, image, offence.start);
  push_offending_key(L, image, gmprt_lua_image_section(L, image, offence.start), changes, record);
  const char *label = record->identity->label;
  const char *path = gmprt_lua_image_push_path(L, image, offence.start, changes + 1, label);
  if (record->is_original)
    return lua_pushfstring(L,
                           "the const table '%s' has been changed at '%s' since it first crossed, "
                           "and other heaps have it as it was; use gmp.freeze to make it "
                           "immutable, or keep what changes in a gmp.store",
                           label, path);
  restore_all(L, image, record->role);
  return lua_pushfstring(L,
                         "this heap has changed '%s' in its copy of the %s '%s', and no other heap "
                         "would see that; return the value, keep it in a gmp.store, or use "
                         "gmp.freeze to make the table immutable",
                         path, nouns[record->role], label);
}

/* Checking a heap's own tables */

void gmprt_lua_note_arrival(gmprt_lua_transfer *transfer, gmprt_lua_record *record) {
  if (record->is_original)
    return;
  for (size_t i = 0; i < GMPRT_LUA_RECENT_COPIES; i++)
    if (transfer->recent_copies[i] == record)
      return;
  transfer->recent_copies[transfer->arrivals++ % GMPRT_LUA_RECENT_COPIES] = record;
  if (record->end > GMPRT_LUA_ALLOWANCE) /* Decoding it has cost more than a comparison will. */
    transfer->copies_due = 0;
}

/* The address of a record that has gone is never followed, since its image has gone too. */
static void walk_recent(walk *w) {
  gmprt_lua_transfer *transfer = w->transfer;
  gmprt_lua_record *first = NULL;
  restart(w, GMPRT_LUA_ALLOWANCE);
  for (size_t age = 1; age <= GMPRT_LUA_RECENT_COPIES && age <= transfer->arrivals; age++) {
    gmprt_lua_record **slot =
        &transfer->recent_copies[(transfer->arrivals - age) % GMPRT_LUA_RECENT_COPIES];
    if (lua_rawgetp(w->L, GMPRT_LIVING, *slot) == LUA_TTABLE &&
        lua_rawgeti(w->L, -1, 1) == LUA_TTABLE &&
        gmprt_lua_recall(w->L, transfer, lua_gettop(w->L), false).record == *slot) {
      first = first ? first : *slot;
      enqueue(w, *slot);
    } else {
      *slot = NULL;
    }
    lua_settop(w->L, 0);
  }
  walk_from(w, first);
  w->is_incomplete |= transfer->arrivals > GMPRT_LUA_RECENT_COPIES;
}

/* Walks from every copy or, with `originals`, from each original that went out uncompared. */
static void walk_all(walk *w, bool originals) {
  lua_State *L = w->L;
  gmprt_lua_record *first = NULL;
  restart(w, LUA_MAXINTEGER);
  for (lua_pushnil(L); lua_next(L, GMPRT_LIVING); lua_pop(L, 1)) {
    gmprt_lua_record *record =
        lua_istable(L, -1) ? gmprt_lua_recall(L, w->transfer, lua_gettop(L), false).record : NULL;
    if (record &&
        (originals ? record->is_original && record->is_unverified : !record->is_original)) {
      record->is_unverified = false;
      first = first ? first : record;
      enqueue(w, record);
    }
  }
  walk_from(w, first);
}

/* After one copy has been put back. The next task must not be blamed for the others. */
static void restore_others(walk *w) {
  int top = lua_gettop(w->L);
  while (!w->offence.record->is_original) {
    w->offence.record = NULL;
    walk_all(w, false);
    if (!w->offence.record)
      return;
    gmprt_lua_push_offence(w->L, w->offence);
    lua_settop(w->L, top);
  }
}

static int check(lua_State *L, gmprt_lua_heap *heap, void *context) {
  gmprt_lua_check_kind kind = *(const gmprt_lua_check_kind *)context;
  gmprt_lua_transfer *transfer = heap->transfer;
  walk w = {L, transfer, .occasion = ++transfer->clock};
  if (kind == GMPRT_LUA_CHECK_ALL && transfer->has_unverified) {
    transfer->has_unverified = false;
    walk_all(&w, true);
  }
  if (kind == GMPRT_LUA_CHECK_RECENT)
    walk_recent(&w);
  transfer->has_unchecked_copies = w.is_incomplete || kind != GMPRT_LUA_CHECK_RECENT;
  gmprt_time now = transfer->has_unchecked_copies ? gmprt_clock() : 0;
  if (transfer->has_unchecked_copies && !w.offence.record &&
      (kind == GMPRT_LUA_CHECK_ALL || now >= transfer->copies_due)) {
    walk_all(&w, false);
    transfer->copies_due = w.offence.record ? 0 : gmprt_lua_next_comparison(now);
    transfer->has_unchecked_copies = w.offence.record;
  }
  if (!w.offence.record)
    return 0;
  gmprt_lua_push_offence(L, w.offence);
  restore_others(&w);
  return lua_error(L);
}

bool gmprt_lua_check_tables(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_check_kind kind) {
  return !gmprt_lua_may_have_changed_tables(heap) ||
         gmprt_lua_transfer_try(L, heap, check, &kind, 0, 0);
}

bool gmprt_lua_may_have_changed_tables(const gmprt_lua_heap *heap) {
  return heap->transfer->arrivals > 0 || heap->transfer->has_unverified;
}

bool gmprt_lua_has_unchecked_copies(const gmprt_lua_heap *heap) {
  return heap->transfer->has_unchecked_copies;
}

/* goroutine.c: a Lua goroutine from `go` to its end.
 *
 * A loop may start a million at once, and fresh memory for their records would more than double
 * the cost. So one record stands for up to 64 from one line: its own goroutine, and its followers.
 *
 * Invariants:
 *   - A goroutine that has started has a coroutine, which the anchor thread keeps alive. At the
 *     bottom of its stack lies its root: the function that decides whether it is private.
 *   - A coroutine is reused only if it returned normally, with no hook set and unknown to Lua code.
 *   - A goroutine is in `heap->goroutines` from `go` to its end, and once abandoned at close.
 */
#include "core/world.h"
#include "trace/trace.h"

enum { SPARE_GOROUTINES = 2048, ID_BLOCK = 256, MOST_FOLLOWERS = 63 };

static const char names_key = 0;

/* A member's record is longer than the spares may be, but can join them afterwards. */
static inline gmprt_lua_g *allocate(gmprt_lua_caches *caches, gmprt_lua_site site, bool is_member) {
  gmprt_lua_g *g;
  if (caches->goroutine_count > 0 && !is_member) {
    g = gmprt_container_of(caches->goroutines.next, gmprt_lua_g, link);
    gmprt_list_remove(&g->link);
    caches->goroutine_count--;
  } else if (!(g = malloc(is_member ? GMPRT_MEMBER_SIZE : sizeof *g))) {
    return NULL;
  }
  g->followers = 0;
  g->source = site.source;
  g->line = site.line;
  g->owner = NULL;
  g->started = g->suspended = g->short_waiter = g->selecting = g->shares_state = false;
  g->variables_checked = g->preemptible = g->preempted = g->warned = g->tracked = false;
  g->overdue = g->unwinding = g->no_reuse = g->named = g->has_context = g->in_family = false;
  return g;
}

/* Sequentially consistent, with a test that begins: it clears our limit, or we see its floor. */
static GMPRT_NOINLINE void take_ids(gmprt_lua_heap *heap) {
  gmprt_lua_caches *caches = &heap->caches;
  do {
    caches->next_id = atomic_fetch_add(&heap->lua_rt->last_id, ID_BLOCK) + 1;
    atomic_store(&caches->id_limit, caches->next_id + ID_BLOCK);
  } while (caches->next_id <= atomic_load(&heap->lua_rt->test_floor));
}

static inline gmprt_lua_g *new_g(gmprt_lua_heap *parent, gmprt_lua_site site, bool is_member) {
  gmprt_lua_caches *caches = &parent->caches;
  if (gmprt_unlikely(caches->next_id >= gmprt_load_relaxed(&caches->id_limit)))
    take_ids(parent);
  gmprt_lua_g *g = allocate(caches, site, is_member);
  if (g)
    g->id = caches->next_id++;
  return g;
}

gmprt_lua_g *gmprt_lua_g_new(gmprt_lua_heap *parent, gmprt_lua_site site) {
  return new_g(parent, site, false);
}

bool gmprt_lua_is_mutable(lua_State *L, int index) {
  int type = gmprt_vm_type(L, index);
  if (type != LUA_TUSERDATA)
    return type > LUA_TSTRING;
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, index);
  return handle ? handle->class->is_mutable : !gmprt_lua_part_test(L, index);
}

static bool any_is_mutable(lua_State *L, int first, int count) {
  for (int i = 0; i < count; i++)
    if (gmprt_lua_is_mutable(L, first + i))
      return true;
  return false;
}

static bool has_inheritance(const gmprt_lua_g *g) {
  return g->has_context || g->in_family || g->base.in_world;
}

/* This may raise, so `g` waits among the spares meanwhile. It runs no finalizer. */
static GMPRT_NOINLINE void inherit_context(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_g *g) {
  gmprt_list_append(&heap->caches.goroutines, &g->link);
  heap->caches.goroutine_count++;
  luaL_checkstack(L, 3, NULL);
  gmprt_lua_context_push(L, gmprt_lua_current(heap));
  gmprt_lua_context_set(L, g);
  heap->caches.goroutine_count--;
  gmprt_list_remove(&g->link);
}

/* Without `has_worlds`, the heap has only its root. Only with `inherits` may the goroutine join
 * another. */
static inline gmprt_lua_g *go(lua_State *L, gmprt_lua_heap *heap, int count, gmprt_lua_site site,
                              bool has_worlds, bool inherits) {
  if (gmprt_unlikely(heap->closing))
    luaL_error(L, "cannot start a goroutine: the heap is closing");
  if (gmprt_unlikely(!heap->base.has_preempt_timer) && !gmprt_heap_watch_thread(&heap->base))
    gmprt_lua_raise(L, heap, GMPRT_EXHAUSTED);
  gmprt_lua_args_reserve(L, heap, count + 1);
  gmprt_world *world = inherits ? gmprt_lua_world_of_children(heap) : &heap->base.root;
  gmprt_lua_g *g = new_g(heap, site, world != &heap->base.root);
  if (!g) {
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    __builtin_unreachable();
  }
  gmprt_lua_g *parent = gmprt_lua_current(heap);
  if (parent && gmprt_unlikely(parent->has_context))
    inherit_context(L, heap, g);
  g->argument_count = count;
  g->shares_state = any_is_mutable(L, -count, count);
  gmprt_lua_args_store(L, heap, g);
  gmprt_list_append(&heap->goroutines, &g->link);
  if (has_worlds)
    gmprt_world_start(world, &g->base);
  else
    gmprt_heap_start(&heap->base, &g->base);
  if (world != &heap->base.root)
    gmprt_lua_world_joined(g, parent);
  if (parent) {
    parent->shares_state = true; /* The function that it handed over may share its variables. */
    if (gmprt_unlikely(parent->in_family) && gmprt_lua_family_of_children(heap))
      gmprt_lua_family_add(heap, g);
  }
  gmprt_lua_watch_for_stalls(heap);
  return g;
}

static GMPRT_NOINLINE gmprt_lua_g *go_among_worlds(lua_State *L, gmprt_lua_heap *heap, int count,
                                                   gmprt_lua_site site) {
  return go(L, heap, count, site, true, true);
}

gmprt_lua_g *gmprt_lua_go_outside_worlds(lua_State *L, gmprt_lua_heap *heap, int count,
                                         gmprt_lua_site site) {
  return go(L, heap, count, site, true, false);
}

gmprt_lua_g *gmprt_lua_go(lua_State *L, gmprt_lua_heap *heap, int count, gmprt_lua_site site) {
  return gmprt_unlikely(heap->base.worlds.count > 0) ? go_among_worlds(L, heap, count, site)
                                                     : go(L, heap, count, site, false, false);
}

/* A test shuffles and cancels its goroutines one by one, so they have no followers. Nor has one
 * that inherits anything. */
static bool follow(lua_State *L, gmprt_lua_heap *heap, int count, gmprt_lua_site site) {
  gmprt_lua_g *g = (gmprt_lua_g *)gmprt_heap_youngest(&heap->base);
  uint64_t id = heap->caches.next_id;
  if (!g || g->id + g->followers + 1 != id || id >= gmprt_load_relaxed(&heap->caches.id_limit) ||
      g->owner || g->line != site.line || g->source != site.source || g->argument_count != count ||
      g->followers == MOST_FOLLOWERS || g->shares_state != any_is_mutable(L, -count, count) ||
      has_inheritance(g) || has_inheritance(gmprt_lua_current(heap)) || heap->closing ||
      gmprt_clock_is_testing(heap->base.rt) || !gmprt_lua_args_store_follower(L, heap, g))
    return false;
  g->followers++;
  heap->caches.next_id++;
  gmprt_counter_add(&heap->base.goroutines, 1);
  return true;
}

/* Leaves `g` to stand for itself alone, and has its followers run next. Without memory for their
 * record, its goroutine dies and the first of them takes its place. */
static void split(gmprt_lua_heap *heap, gmprt_lua_g *g) {
  for (; g->followers > 0; g->followers--, g->id++, g->slot += g->argument_count + 1) {
    gmprt_lua_g *rest = allocate(&heap->caches, (gmprt_lua_site){g->source, g->line}, false);
    if (gmprt_likely(rest)) {
      rest->id = g->id + 1;
      rest->args = g->args;
      rest->slot = g->slot + g->argument_count + 1;
      rest->argument_count = g->argument_count;
      rest->shares_state = g->shares_state;
      rest->followers = g->followers - 1;
      gmprt_list_insert_after(&g->link, &rest->link);
      gmprt_heap_start_next(&heap->base, &rest->base);
      g->followers = 0;
      return;
    }
    gmprt_lua_args_fetch(heap, g, NULL);
    gmprt_heap_retire(&heap->base);
    gmprt_lua_report_no_memory(heap);
  }
}

GMPRT_HOT int gmprt_lua_go_function(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_lua_check_callable(L, 1);
  gmprt_lua_site site = gmprt_lua_here(L, heap);
  if (!follow(L, heap, gmprt_vm_top(L) - 1, site))
    gmprt_lua_go(L, heap, gmprt_vm_top(L) - 1, site);
  return 0;
}

void gmprt_lua_adopt(lua_State *L, gmprt_lua_heap *heap, int first, int count) {
  first = lua_absindex(L, first);
  gmprt_lua_current(heap)->shares_state = any_is_mutable(L, first + 1, count);
  lua_pushvalue(L, first);
  gmprt_vm_set_root(L, L);
}

/* Coroutines */

static int make_coroutine(lua_State *L) {
  gmprt_lua_coroutine *made = lua_touserdata(L, 2);
  lua_State *coroutine = lua_newthread(L);
  made->slot = luaL_ref(L, 3);
  made->L = coroutine;
  return 0;
}

/* `L` is NULL when out of memory. */
static gmprt_lua_coroutine take_coroutine(gmprt_lua_heap *heap) {
  gmprt_lua_coroutine made = {0};
  if (gmprt_likely(heap->caches.coroutine_count > 0))
    return heap->caches.coroutines[--heap->caches.coroutine_count];
  gmprt_lua_protect(heap, make_coroutine, &made);
  return made;
}

/* The watcher may be writing to a stalled coroutine. Both sides change `pinned` atomically, so it
 * sees that the goroutine has stopped, or we see that it is using the coroutine. */
static void await_unpinned(gmprt_lua_heap *heap) {
  unsigned rounds = 0;
  while (!gmprt_is_single_threaded() && atomic_fetch_or(&heap->heap_stats.pinned, 0))
    gmprt_back_off(&rounds);
}

static void give_coroutine(gmprt_lua_heap *heap, gmprt_lua_coroutine coroutine, bool reusable) {
  if (reusable && heap->caches.coroutine_count < GMPRT_LUA_SPARE_COROUTINES) {
    heap->caches.coroutines[heap->caches.coroutine_count++] = coroutine;
  } else {
    await_unpinned(heap);
    luaL_unref(heap->anchor_thread, GMPRT_LUA_COROUTINES, coroutine.slot);
  }
}

/* debug.sethook keeps the Lua function of each thread's hook in this table of the registry. */
static int inherit_hook(lua_State *L) {
  gmprt_lua_heap *heap = lua_touserdata(L, 1);
  gmprt_lua_g *g = lua_touserdata(L, 2);
  lua_sethook(g->coroutine, lua_gethook(heap->L), lua_gethookmask(heap->L),
              lua_gethookcount(heap->L));
  if (lua_getfield(L, LUA_REGISTRYINDEX, "_HOOKKEY") == LUA_TTABLE) {
    lua_rawgeti(L, 3, g->slot);
    lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
    lua_rawget(L, -3);
    lua_rawset(L, -3);
  }
  return 0;
}

static int note_root(lua_State *L) {
  lua_State *coroutine = lua_touserdata(L, 2);
  gmprt_vm_xcopy(coroutine, 1, L, false);
  gmprt_vm_set_root(L, coroutine);
  return 0;
}

/* Gives `g` a coroutine, with its root, function and arguments. False when out of memory. */
static bool start(gmprt_lua_heap *heap, gmprt_lua_g *g) {
  if (gmprt_unlikely(!heap->L)) {
    if (!heap->up->open_state(heap, g))
      return false;
    heap->up->update_stats(heap);
  }
  split(heap, g);
  gmprt_lua_coroutine coroutine = take_coroutine(heap);
  bool fits = coroutine.L && (g->argument_count + 3 <= LUA_MINSTACK ||
                              lua_checkstack(coroutine.L, g->argument_count + 3));
  gmprt_lua_args_fetch(heap, g, fits ? coroutine.L : NULL);
  g->started = coroutine.L != NULL;
  g->coroutine = coroutine.L;
  g->slot = coroutine.slot;
  fits = fits && (GMPRT_VM_DIRECT || gmprt_lua_protect(heap, note_root, coroutine.L));
  if (gmprt_unlikely(gmprt_lua_has_user_hook(heap->L)) && fits &&
      !(gmprt_lua_check_interrupt(heap) && gmprt_lua_has_saved_interrupt(heap)))
    gmprt_lua_protect(heap, inherit_hook, g);
  return fits;
}

/* Ending */

static GMPRT_NOINLINE void forget_name(gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  lua_rawgetp(heap->anchor_thread, LUA_REGISTRYINDEX, &names_key);
  heap->up->unpublish_name(heap->anchor_thread, heap, g);
  lua_pushnil(heap->anchor_thread);
  lua_rawseti(heap->anchor_thread, -2, (lua_Integer)g->id);
  lua_pop(heap->anchor_thread, 1);
}

static GMPRT_NOINLINE void forget_inheritance(gmprt_lua_heap *heap, gmprt_lua_g *g) {
  if (g->has_context)
    gmprt_lua_context_clear(heap->anchor_thread, g);
  gmprt_lua_family_remove(heap, g);
  if (g->base.in_world)
    gmprt_lua_world_leave(heap, g);
}

static void finish(gmprt_lua_heap *heap, gmprt_lua_g *g, gmprt_status why) {
  if (g->started) {
    if (gmprt_likely(!g->no_reuse)) { /* It has returned, and left nothing to close. */
      gmprt_vm_pop(g->coroutine, gmprt_vm_top(g->coroutine));
    } else {
      lua_settop(g->coroutine, 0);
      gmprt_lua_disown(heap, g->slot);
    }
    give_coroutine(heap, (gmprt_lua_coroutine){g->coroutine, g->slot},
                   !g->no_reuse && !gmprt_lua_has_user_hook(g->coroutine));
  }
  if (gmprt_unlikely(g->named))
    forget_name(heap, g);
  if (gmprt_unlikely(g->tracked))
    gmprt_lua_runaway_end(heap, g);
  if (g->owner)
    g->owner->ended(g->owner, heap, why);
  else if (gmprt_unlikely(why != GMPRT_OK))
    gmprt_lua_report_no_memory(heap);
  if (gmprt_unlikely(has_inheritance(g)))
    forget_inheritance(heap, g);
  gmprt_heap_retire(&heap->base);
  gmprt_list_remove(&g->link);
  if (heap->caches.goroutine_count < SPARE_GOROUTINES) {
    gmprt_list_insert_after(&heap->caches.goroutines, &g->link);
    heap->caches.goroutine_count++;
  } else {
    heap->base.current = NULL; /* The next switch may look at it. */
    free(g);
  }
}

static void report(lua_State *L, gmprt_lua_heap *heap, int index, lua_State *dead) {
  if (heap->base.current->in_world)
    gmprt_lua_world_catch(L, heap, index, dead);
  else
    gmprt_lua_report_uncaught(L, heap, index, dead);
}

/* Runs on a second coroutine, as one that has raised can call nothing. The report comes first,
 * while the stack is still there to trace. */
static int report_and_close(lua_State *L) {
  gmprt_lua_heap *heap = lua_touserdata(L, 1);
  lua_State *dead = gmprt_lua_current(heap)->coroutine;
  lua_pushvalue(dead, -1);
  lua_xmove(dead, L, 1);
  if (!gmprt_lua_is_exit(L, 2) &&
      !(gmprt_lua_is_canceled(L, 2) && gmprt_load_relaxed(&heap->base.current->canceled)))
    report(L, heap, 2, dead);
  gmprt_lua_reset_hook(dead);
  gmprt_lua_activate(heap, dead);
  int status = gmprt_vm_close_thread(dead, L);
  gmprt_lua_activate(heap, L);
  if (status != LUA_OK) {
    lua_xmove(dead, L, 1);
    if (!lua_rawequal(L, 2, 3) && !gmprt_lua_is_exit(L, 3))
      report(L, heap, 3, NULL);
  }
  return 0;
}

static GMPRT_NOINLINE gmprt_status die(gmprt_lua_heap *heap, gmprt_lua_g *g) {
  gmprt_lua_coroutine second = take_coroutine(heap);
  int status = LUA_ERRMEM;
  g->no_reuse = true;
  gmprt_lua_runaway_end(heap, g);
  if (second.L && lua_checkstack(g->coroutine, 2)) {
    gmprt_lua_activate(heap, second.L);
    lua_pushcfunction(second.L, report_and_close);
    lua_pushlightuserdata(second.L, heap);
    status = lua_pcall(second.L, 1, 0, 0);
    gmprt_lua_activate(heap, NULL);
  }
  if (second.L)
    give_coroutine(heap, second, false);
  if (lua_status(g->coroutine) != LUA_OK)
    gmprt_vm_close_thread(g->coroutine, NULL);
  return status == LUA_OK ? GMPRT_OK : GMPRT_NOMEM;
}

static GMPRT_NOINLINE void abandon(gmprt_lua_g *g) {
  gmprt_wait_abandon(&g->base);
  if (g->selecting)
    free(gmprt_container_of(g->base.waiters, gmprt_lua_cases, waiters));
  g->selecting = false;
}

void gmprt_lua_abandon_all(gmprt_lua_heap *heap) {
  heap->closing = true;
  gmprt_lua_activate(heap, NULL);
  heap->base.current = &heap->finalizer_g.base;
  abandon(&heap->main);
  gmprt_list_each(link, &heap->goroutines) {
    gmprt_lua_g *g = gmprt_container_of(link, gmprt_lua_g, link);
    abandon(g);
    if (g->owner)
      g->owner->ended(g->owner, heap, GMPRT_CLOSED);
    gmprt_lua_family_remove(heap, g);
  }
  gmprt_lua_worlds_close(heap);
}

/* Running */

/* A bare coroutine.yield has no second half to raise cancellation from, so the hook does it. */
static GMPRT_NOINLINE void resume_after_bare_yield(gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  if (gmprt_is_canceled(heap->base.rt, &g->base)) {
    heap->hook.cancels = true;
    gmprt_lua_arm(heap);
  } else {
    gmprt_lua_restore_hook(heap, g);
  }
}

/* When many wake together, resuming each is a chain of cache misses: the goroutine, its coroutine,
 * its frame and its stack. So each resume fetches one link of that chain for each of the next few.
 */
static inline void look_ahead(const gmprt_g_link *link) {
  for (int ahead = 1; link && ahead <= GMPRT_VM_PREFETCH_STAGES; ahead++, link = link->next)
    if (((const gmprt_lua_g *)link)->suspended)
      gmprt_vm_prefetch(((const gmprt_lua_g *)link)->coroutine, ahead);
  if (link)
    gmprt_prefetch(link, sizeof(gmprt_lua_g));
}

static inline void run(gmprt_lua_heap *heap, gmprt_lua_g *g) {
  gmprt_heap *base = &heap->base;
  bool is_new = !g->started;
  int count = is_new ? g->argument_count : 0;
  if (is_new && !start(heap, g)) {
    finish(heap, g, GMPRT_NOMEM);
    return;
  }
  if (!is_new && gmprt_unlikely(gmprt_vm_status(g->coroutine) != LUA_YIELD)) {
    /* C code has closed its coroutine. */
    abandon(g);
    g->no_reuse = true;
    finish(heap, g, GMPRT_OK);
    return;
  }
  gmprt_lua_activate(heap, g->coroutine);
  if (g->suspended) {
    look_ahead(base->job.ready.head);
    gmprt_lua_note_wake(heap, g);
  } else if (!is_new) {
    resume_after_bare_yield(heap, g);
  }
  int status = lua_resume(g->coroutine, NULL, count, &count);
  gmprt_lua_activate(heap, NULL);
  if (status != LUA_YIELD) {
    finish(heap, g, gmprt_likely(status == LUA_OK) ? GMPRT_OK : die(heap, g));
  } else if (!g->suspended) {
    lua_pop(g->coroutine, count);
    gmprt_heap_requeue(base);
  }
}

GMPRT_HOT void gmprt_lua_run_g(gmprt_heap *base, gmprt_g *g) {
  do
    run((gmprt_lua_heap *)base, (gmprt_lua_g *)g);
  while ((g = gmprt_heap_pick_stackless(base)));
}

/* gmp.yield, gmp.id and gmp.name */

static int yielded(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  (void)status;
  gmprt_lua_blocker(L, heap);
  gmprt_lua_check_uncaught(L, heap);
  return 0;
}

int gmprt_lua_yield(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_g *g = gmprt_lua_blocker(L, heap);
  gmprt_status status = gmprt_heap_may_park(&heap->base);
  if (status != GMPRT_PENDING)
    return gmprt_lua_raise(L, heap, status);
  if (gmprt_unlikely(g->cancel_at != GMPRT_NEVER) && !gmprt_heap_is_stepping(g->heap))
    gmprt_lua_watch_spin(L, heap);
  gmprt_heap_requeue(g->heap);
  gmprt_lua_park(L, heap, yielded);
  return yielded(L, heap, GMPRT_OK);
}

int gmprt_lua_id(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)gmprt_lua_current(gmprt_lua_upheap(L))->id);
  return 1;
}

const char *gmprt_lua_name_of(gmprt_lua_heap *heap, const gmprt_lua_g *g, size_t *length) {
  if (!g->named)
    return NULL;
  lua_rawgetp(heap->anchor_thread, LUA_REGISTRYINDEX, &names_key);
  lua_rawgeti(heap->anchor_thread, -1, (lua_Integer)g->id);
  const char *name = lua_tolstring(heap->anchor_thread, -1, length);
  lua_pop(heap->anchor_thread, 2);
  return name;
}

int gmprt_lua_name(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_lua_g *g = gmprt_lua_current(heap);
  bool sets = luaL_optstring(L, 1, NULL) != NULL;
  gmprt_lua_push_table(L, &names_key, NULL);
  if (sets) {
    lua_pushvalue(L, 1);
    lua_rawseti(L, -2, (lua_Integer)g->id);
    g->named = true;
    heap->up->publish_name(L, heap, g);
    gmprt_trace_relabel(g->base.heap);
  }
  lua_rawgeti(L, -1, (lua_Integer)g->id);
  return 1;
}

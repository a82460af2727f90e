/* runtime.c: setting the scheduler up, configuring it, starting its threads and freeing it.
 *
 * Threads start on first need, so a script that never leaves its main heap has none. Closing only
 * stops all activity. The memory goes with the last reference, which may be held by a host's
 * channel or by a thread that was stuck in a foreign call.
 */
#include "sched/scheduler.h"

/* At Lua's own limit on nested C calls, lpeg needs over 2 MiB. */
#define LUA_STACK_SIZE ((size_t)8 << 20)

/* Every C goroutine has a stack from its start, so a thread may need many at once. */
enum { CACHED_LUA_STACKS = 64, CACHED_C_STACKS = 1024 };

/* Returns 0 if GMPMAXPROCS is not a whole number in range. */
static int default_procs(int cpus) {
  const char *text = getenv("GMPMAXPROCS");
  if (!text || text[strspn(text, " \t\r\n")] == '\0')
    return cpus < GMPRT_MAX_PROCS ? cpus : GMPRT_MAX_PROCS;
  char *rest;
  long procs = strtol(text, &rest, 10);
  bool is_whole = rest[strspn(rest, " \t\r\n")] == '\0';
  return is_whole && procs >= 1 && procs <= GMPRT_MAX_PROCS ? (int)procs : 0;
}

void gmprt_sched_init(gmprt_runtime *rt, const gmprt_hooks *hooks, size_t stack_size) {
  rt->hooks = *hooks;
  rt->cpus = gmprt_usable_cpus();
  atomic_init(&rt->procs, default_procs(rt->cpus));
  atomic_init(&rt->max_threads, GMPRT_MAX_THREADS);
  atomic_init(&rt->slice, 10 * GMPRT_MILLISECOND);
  atomic_init(&rt->clock.offset, GMPRT_PROGRAM_EPOCH);
  gmprt_lock_set_rank(&rt->sched.lock, SCHEDULER);
  gmprt_lock_set_rank(&rt->stacks.lock, STACK_CACHE);
  gmprt_list_init(&rt->sched.ms);
  gmprt_list_init(&rt->sched.idle_ms);
  gmprt_objects_init(rt);
  gmprt_stack_pool_init(&rt->stacks.lua, LUA_STACK_SIZE, CACHED_LUA_STACKS,
                        hooks->heap->stack_entry);
  gmprt_stack_pool_init(&rt->stacks.c, stack_size, CACHED_C_STACKS, gmprt_c_goroutine_entry);
  rt->stacks.c_cache.pool = &rt->stacks.c;
  rt->threads.start_mutex = (gmprt_thread_mutex)GMPRT_THREAD_MUTEX_INIT;
  gmprt_note_init(&rt->threads.sysmon_note);
  gmprt_note_init(&rt->threads.exit_note);
}

gmprt_status gmprt_configure(gmprt_runtime *rt, gmprt_config *config) {
  if (config->procs < 0 || config->procs > GMPRT_MAX_PROCS || config->max_threads < 0 ||
      config->max_threads > GMPRT_MAX_THREADS ||
      (config->slice != 0 && (config->slice < GMPRT_MIN_SLICE || config->slice > GMPRT_MAX_SLICE)))
    return GMPRT_INVALID;
  if (config->procs)
    atomic_store(&rt->procs, config->procs);
  if (config->max_threads)
    gmprt_store_relaxed(&rt->max_threads, config->max_threads);
  if (config->slice)
    gmprt_store_relaxed(&rt->slice, config->slice);
  /* Jobs may have been waiting for a P or a thread that is now allowed. */
  if (atomic_load(&rt->started) && !gmprt_is_forked(rt) && gmprt_has_queued_jobs(rt))
    gmprt_wake_p(rt);
  *config = (gmprt_config){.procs = gmprt_load_relaxed(&rt->procs),
                           .max_threads = gmprt_load_relaxed(&rt->max_threads),
                           .slice = gmprt_load_relaxed(&rt->slice),
                           .stack_size = rt->stacks.c.size};
  return GMPRT_OK;
}

static bool start_sysmon(gmprt_runtime *rt) {
  gmprt_signal_mask_get(&rt->threads.signal_mask);
  return rt->threads.has_sysmon = gmprt_thread_start(&rt->threads.sysmon, 0, gmprt_sysmon, rt);
}

/* Later Ps may fail to be made, and the work then waits for this one. */
static bool make_first_p(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->sched.lock);
  gmprt_p *p = gmprt_idle_p_get(rt);
  if (p)
    gmprt_idle_p_put(rt, p);
  gmprt_lock_release(&rt->sched.lock);
  return p != NULL;
}

/* What was made before a failure is kept for the next attempt. */
static GMPRT_NOINLINE bool start_threads(gmprt_runtime *rt) {
  gmprt_thread_lock(&rt->threads.start_mutex);
  bool started =
      atomic_load(&rt->started) ||
      ((gmprt_load_relaxed(&rt->poller_count) > 0 || gmprt_add_poller(rt)) && make_first_p(rt) &&
       (rt->threads.has_sysmon || start_sysmon(rt)) && gmprt_add_idle_m(rt));
  atomic_store(&rt->started, started);
  gmprt_thread_unlock(&rt->threads.start_mutex);
  return started;
}

gmprt_status gmprt_sched_start(gmprt_runtime *rt) {
  if (gmprt_unlikely(gmprt_is_forked(rt)))
    return GMPRT_FORKED;
  if (gmprt_unlikely(gmprt_is_closing(rt)))
    return GMPRT_CLOSED;
  return gmprt_likely(atomic_load(&rt->started)) || start_threads(rt) ? GMPRT_OK : GMPRT_EXHAUSTED;
}

/* Gives an inherited runtime a poller of its own. If none can be had, the next call tries again. */
static GMPRT_NOINLINE bool adopt(gmprt_runtime *rt) {
  gmprt_thread_lock(&rt->threads.start_mutex);
  if (gmprt_load_relaxed(&rt->fork_state) == GMPRT_INHERITED &&
      (rt->host_poller = rt->hooks.netpoll->open()))
    atomic_store(&rt->fork_state, GMPRT_OWN);
  gmprt_thread_unlock(&rt->threads.start_mutex);
  return atomic_load(&rt->fork_state) == GMPRT_OWN;
}

/* Acquire: a thread that finds the runtime adopted sees its new poller. */
bool gmprt_is_forked(gmprt_runtime *rt) {
  gmprt_fork_state state = atomic_load_explicit(&rt->fork_state, memory_order_acquire);
  return gmprt_unlikely(state != GMPRT_OWN) && (state == GMPRT_ABANDONED || !adopt(rt));
}

void gmprt_sched_destroy(gmprt_runtime *rt) {
  for (int i = gmprt_load_relaxed(&rt->p_count); i-- > 0;) {
    gmprt_timers_free(&rt->ps[i]->timers.set);
    gmprt_free_aligned(rt->ps[i]);
  }
  gmprt_stack_pool_destroy(&rt->stacks.lua);
  gmprt_stack_pool_destroy(&rt->stacks.c);
  gmprt_thread_mutex_destroy(&rt->threads.start_mutex);
  gmprt_note_destroy(&rt->threads.sysmon_note);
  gmprt_note_destroy(&rt->threads.exit_note);
}

void gmprt_runtime_release(gmprt_runtime *rt) {
  if (gmprt_refcount_release(&rt->references))
    rt->hooks.destroy(rt);
}

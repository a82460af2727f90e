/* gmprt_imports.h: the part of gmprt_lua.h that finds gmp at run time. Include that header instead.
 *
 * Lua loads gmp.so with its symbols hidden from other libraries, and a host may have linked it
 * statically. So each heap's registry holds a table of gmp's functions, and macros call through it.
 *
 * Invariant: the table only ever grows at its end, so a module works with any later release.
 */
#ifndef GMPRT_IMPORTS_H
#define GMPRT_IMPORTS_H

#define GMPRT_IMPORTS_KEY "gmprt.imports"

/* clang-format off */
#define GMPRT_IMPORTS(X) \
  X(gmprt_lua_runtime) X(gmprt_lua_set_opener) X(gmprt_lua_report) X(gmprt_lua_check_duration) \
  X(gmprt_lua_option_duration) X(gmprt_lua_check_options) X(gmprt_lua_register_type) \
  X(gmprt_lua_make_string) X(gmprt_lua_make_object) X(gmprt_lua_as_string) X(gmprt_lua_as_object) \
  X(gmprt_lua_get_field) X(gmprt_lua_get_element) X(gmprt_lua_to_value) X(gmprt_lua_push_value) \
  X(gmprt_lua_discard) X(gmprt_lua_new_chan) X(gmprt_lua_check_chan) X(gmprt_lua_push_chan) \
  X(gmprt_lua_chan_data) X(gmprt_lua_hold_chan) X(gmprt_lua_drop_chan) X(gmprt_lua_wait_fd) \
  X(gmprt_lua_block) X(gmprt_lua_new_ticket) X(gmprt_lua_wait_ticket) X(gmprt_lua_complete) \
  X(gmprt_lua_fail) X(gmprt_lua_is_awaited) X(gmprt_lua_new_job) X(gmprt_lua_run_job) \
  X(gmprt_strerror) X(gmprt_open) X(gmprt_close) X(gmprt_configure) X(gmprt_read_stats) \
  X(gmprt_now) X(gmprt_go) X(gmprt_yield) X(gmprt_sleep_until) X(gmprt_blocking) X(gmprt_retain) \
  X(gmprt_release) X(gmprt_chan_new) X(gmprt_timer_new) X(gmprt_timer_reset) X(gmprt_chan_send) \
  X(gmprt_chan_recv) X(gmprt_chan_close) X(gmprt_chan_len) X(gmprt_chan_cap) X(gmprt_select) \
  X(gmprt_waitgroup_new) X(gmprt_waitgroup_add) X(gmprt_waitgroup_wait) X(gmprt_mutex_new) \
  X(gmprt_mutex_lock) X(gmprt_mutex_unlock) X(gmprt_mutex_rlock) X(gmprt_mutex_runlock) \
  X(gmprt_cond_new) X(gmprt_cond_wait) X(gmprt_cond_signal) X(gmprt_cond_broadcast) \
  X(gmprt_semaphore_new) X(gmprt_semaphore_acquire) X(gmprt_semaphore_release) X(gmprt_rate_new) \
  X(gmprt_rate_wait) X(gmprt_rate_allow) X(gmprt_listen) X(gmprt_dial) X(gmprt_udp_open) \
  X(gmprt_accept) X(gmprt_conn_recv) X(gmprt_conn_read) X(gmprt_conn_read_until) \
  X(gmprt_conn_write) X(gmprt_conn_shutdown) X(gmprt_conn_peer) X(gmprt_udp_send) \
  X(gmprt_udp_recv) X(gmprt_socket_name) X(gmprt_socket_close) X(gmprt_wait_fd) \
  X(gmprt_lua_wrap_object) X(gmprt_lua_allow) X(gmprt_lua_resume)
/* clang-format on */

typedef struct gmprt_imports {
  size_t size; /* Of this struct, as gmp was built. */
  /* Pushes the table `gmp`, and keeps the library that holds `address` from being unloaded. */
  void (*open)(lua_State *L, const void *address);
#define GMPRT_MEMBER(name) __typeof__(name) *to_##name;
  GMPRT_IMPORTS(GMPRT_MEMBER)
#undef GMPRT_MEMBER
} gmprt_imports;

#ifdef GMPRT_LUA_STATIC

GMPRT_API int luaopen_gmp(lua_State *L);

static inline void gmprt_lua_open(lua_State *L) { luaL_requiref(L, "gmp", luaopen_gmp, 0); }

#else

/* One for all the files of a library or a program. Set once. */
__attribute__((weak, visibility("hidden"))) const gmprt_imports *gmprt_imported;

static inline const gmprt_imports *gmprt_find_imports(lua_State *L) {
  lua_getfield(L, LUA_REGISTRYINDEX, GMPRT_IMPORTS_KEY);
  const gmprt_imports *imports = (const gmprt_imports *)lua_touserdata(L, -1);
  lua_pop(L, 1);
  return imports;
}

/* Sequentially consistent, as heaps on several threads may open the module at once. Once it is set
 * nothing writes it, so the macros below read it plainly. */
static inline bool gmprt_adopt_imports(const gmprt_imports *imports) {
  const gmprt_imports *earlier = __atomic_load_n(&gmprt_imported, __ATOMIC_SEQ_CST);
  if (!earlier)
    __atomic_compare_exchange_n(&gmprt_imported, &earlier, imports, false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
  return !earlier || earlier == imports;
}

static inline void gmprt_lua_open(lua_State *L) {
  if (!gmprt_find_imports(L)) {
    if (lua_getglobal(L, "require") == LUA_TNIL)
      luaL_error(L, "cannot load gmp: this state has no 'require'");
    lua_pushliteral(L, "gmp");
    lua_call(L, 1, 0);
  }
  const gmprt_imports *imports = gmprt_find_imports(L);
  if (!imports || imports->size < sizeof *imports)
    luaL_error(L, "the module 'gmp' is older than the header that this code was built with");
  else if (!gmprt_adopt_imports(imports))
    luaL_error(L, "this code is in use with another copy of gmp");
  else
    imports->open(L, &gmprt_imported);
}

#define gmprt_lua_runtime (gmprt_imported->to_gmprt_lua_runtime)
#define gmprt_lua_set_opener (gmprt_imported->to_gmprt_lua_set_opener)
#define gmprt_lua_report (gmprt_imported->to_gmprt_lua_report)
#define gmprt_lua_check_duration (gmprt_imported->to_gmprt_lua_check_duration)
#define gmprt_lua_option_duration (gmprt_imported->to_gmprt_lua_option_duration)
#define gmprt_lua_check_options (gmprt_imported->to_gmprt_lua_check_options)
#define gmprt_lua_register_type (gmprt_imported->to_gmprt_lua_register_type)
#define gmprt_lua_make_string (gmprt_imported->to_gmprt_lua_make_string)
#define gmprt_lua_make_object (gmprt_imported->to_gmprt_lua_make_object)
#define gmprt_lua_as_string (gmprt_imported->to_gmprt_lua_as_string)
#define gmprt_lua_as_object (gmprt_imported->to_gmprt_lua_as_object)
#define gmprt_lua_get_field (gmprt_imported->to_gmprt_lua_get_field)
#define gmprt_lua_get_element (gmprt_imported->to_gmprt_lua_get_element)
#define gmprt_lua_to_value (gmprt_imported->to_gmprt_lua_to_value)
#define gmprt_lua_push_value (gmprt_imported->to_gmprt_lua_push_value)
#define gmprt_lua_discard (gmprt_imported->to_gmprt_lua_discard)
#define gmprt_lua_new_chan (gmprt_imported->to_gmprt_lua_new_chan)
#define gmprt_lua_check_chan (gmprt_imported->to_gmprt_lua_check_chan)
#define gmprt_lua_push_chan (gmprt_imported->to_gmprt_lua_push_chan)
#define gmprt_lua_chan_data (gmprt_imported->to_gmprt_lua_chan_data)
#define gmprt_lua_hold_chan (gmprt_imported->to_gmprt_lua_hold_chan)
#define gmprt_lua_drop_chan (gmprt_imported->to_gmprt_lua_drop_chan)
#define gmprt_lua_wait_fd (gmprt_imported->to_gmprt_lua_wait_fd)
#define gmprt_lua_block (gmprt_imported->to_gmprt_lua_block)
#define gmprt_lua_new_ticket (gmprt_imported->to_gmprt_lua_new_ticket)
#define gmprt_lua_wait_ticket (gmprt_imported->to_gmprt_lua_wait_ticket)
#define gmprt_lua_complete (gmprt_imported->to_gmprt_lua_complete)
#define gmprt_lua_fail (gmprt_imported->to_gmprt_lua_fail)
#define gmprt_lua_is_awaited (gmprt_imported->to_gmprt_lua_is_awaited)
#define gmprt_lua_new_job (gmprt_imported->to_gmprt_lua_new_job)
#define gmprt_lua_run_job (gmprt_imported->to_gmprt_lua_run_job)
#define gmprt_strerror (gmprt_imported->to_gmprt_strerror)
#define gmprt_open (gmprt_imported->to_gmprt_open)
#define gmprt_close (gmprt_imported->to_gmprt_close)
#define gmprt_configure (gmprt_imported->to_gmprt_configure)
#define gmprt_read_stats (gmprt_imported->to_gmprt_read_stats)
#define gmprt_now (gmprt_imported->to_gmprt_now)
#define gmprt_go (gmprt_imported->to_gmprt_go)
#define gmprt_yield (gmprt_imported->to_gmprt_yield)
#define gmprt_sleep_until (gmprt_imported->to_gmprt_sleep_until)
#define gmprt_blocking (gmprt_imported->to_gmprt_blocking)
#define gmprt_retain (gmprt_imported->to_gmprt_retain)
#define gmprt_release (gmprt_imported->to_gmprt_release)
#define gmprt_chan_new (gmprt_imported->to_gmprt_chan_new)
#define gmprt_timer_new (gmprt_imported->to_gmprt_timer_new)
#define gmprt_timer_reset (gmprt_imported->to_gmprt_timer_reset)
#define gmprt_chan_send (gmprt_imported->to_gmprt_chan_send)
#define gmprt_chan_recv (gmprt_imported->to_gmprt_chan_recv)
#define gmprt_chan_close (gmprt_imported->to_gmprt_chan_close)
#define gmprt_chan_len (gmprt_imported->to_gmprt_chan_len)
#define gmprt_chan_cap (gmprt_imported->to_gmprt_chan_cap)
#define gmprt_select (gmprt_imported->to_gmprt_select)
#define gmprt_waitgroup_new (gmprt_imported->to_gmprt_waitgroup_new)
#define gmprt_waitgroup_add (gmprt_imported->to_gmprt_waitgroup_add)
#define gmprt_waitgroup_wait (gmprt_imported->to_gmprt_waitgroup_wait)
#define gmprt_mutex_new (gmprt_imported->to_gmprt_mutex_new)
#define gmprt_mutex_lock (gmprt_imported->to_gmprt_mutex_lock)
#define gmprt_mutex_unlock (gmprt_imported->to_gmprt_mutex_unlock)
#define gmprt_mutex_rlock (gmprt_imported->to_gmprt_mutex_rlock)
#define gmprt_mutex_runlock (gmprt_imported->to_gmprt_mutex_runlock)
#define gmprt_cond_new (gmprt_imported->to_gmprt_cond_new)
#define gmprt_cond_wait (gmprt_imported->to_gmprt_cond_wait)
#define gmprt_cond_signal (gmprt_imported->to_gmprt_cond_signal)
#define gmprt_cond_broadcast (gmprt_imported->to_gmprt_cond_broadcast)
#define gmprt_semaphore_new (gmprt_imported->to_gmprt_semaphore_new)
#define gmprt_semaphore_acquire (gmprt_imported->to_gmprt_semaphore_acquire)
#define gmprt_semaphore_release (gmprt_imported->to_gmprt_semaphore_release)
#define gmprt_rate_new (gmprt_imported->to_gmprt_rate_new)
#define gmprt_rate_wait (gmprt_imported->to_gmprt_rate_wait)
#define gmprt_rate_allow (gmprt_imported->to_gmprt_rate_allow)
#define gmprt_listen (gmprt_imported->to_gmprt_listen)
#define gmprt_dial (gmprt_imported->to_gmprt_dial)
#define gmprt_udp_open (gmprt_imported->to_gmprt_udp_open)
#define gmprt_accept (gmprt_imported->to_gmprt_accept)
#define gmprt_conn_recv (gmprt_imported->to_gmprt_conn_recv)
#define gmprt_conn_read (gmprt_imported->to_gmprt_conn_read)
#define gmprt_conn_read_until (gmprt_imported->to_gmprt_conn_read_until)
#define gmprt_conn_write (gmprt_imported->to_gmprt_conn_write)
#define gmprt_conn_shutdown (gmprt_imported->to_gmprt_conn_shutdown)
#define gmprt_conn_peer (gmprt_imported->to_gmprt_conn_peer)
#define gmprt_udp_send (gmprt_imported->to_gmprt_udp_send)
#define gmprt_udp_recv (gmprt_imported->to_gmprt_udp_recv)
#define gmprt_socket_name (gmprt_imported->to_gmprt_socket_name)
#define gmprt_socket_close (gmprt_imported->to_gmprt_socket_close)
#define gmprt_wait_fd (gmprt_imported->to_gmprt_wait_fd)
#define gmprt_lua_wrap_object (gmprt_imported->to_gmprt_lua_wrap_object)
#define gmprt_lua_allow (gmprt_imported->to_gmprt_lua_allow)
#define gmprt_lua_resume (gmprt_imported->to_gmprt_lua_resume)

#endif
#endif

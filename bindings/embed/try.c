/* try.c: the forms of the blocking calls that return a status, for callers with destructors.
 *
 * Each makes the ordinary call under lua_pcall. That stops an error, and also keeps the goroutine
 * from parking by lua_yieldk, which would unwind the caller's frame just as an error does.
 */
#include "embed/embed.h"

/* The arguments and results of any of the calls. */
typedef struct request {
  int (*make)(lua_State *L, struct request *request); /* Returns how many values it has pushed. */
  gmprt_status status;
  gmprt_time timeout;
  int fd;
  bool writable;
  gmprt_status (*call)(void *argument);
  const gmprt_lua_job_type *job_type;
  void *pointer; /* The argument of `call`, or what was made. */
  gmprt_value value;
} request;

static int make_call(lua_State *L) {
  request *self = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return self->make(L, self);
}

/* The value at `index`, unless that is 0, is at 1 during the call. `results` may be NULL. */
static gmprt_status protect(lua_State *L, request *self, int index, int *results) {
  int top = lua_gettop(L), outcome = LUA_ERRMEM;
  if (lua_checkstack(L, 3)) {
    index = index ? lua_absindex(L, index) : 0;
    lua_pushcfunction(L, make_call);
    if (index)
      lua_pushvalue(L, index);
    lua_pushlightuserdata(L, self);
    outcome = lua_pcall(L, index ? 2 : 1, LUA_MULTRET, 0);
  } else {
    lua_pushliteral(L, "not enough memory"); /* Lua keeps this string, so it allocates nothing. */
  }
  if (results)
    *results = outcome == LUA_OK ? lua_gettop(L) - top : 0;
  if (outcome == LUA_OK)
    return self->status;
  return lua_checkstack(L, 1) && gmprt_lua_is_canceled(L, -1) ? GMPRT_CANCELED : GMPRT_RAISED;
}

static int wait_fd(lua_State *L, request *self) {
  self->status = gmprt_lua_wait_fd(L, self->fd, self->writable, self->timeout);
  return 0;
}

gmprt_status gmprt_lua_try_wait_fd(lua_State *L, int fd, bool writable, gmprt_time timeout) {
  return protect(L, &(request){wait_fd, .fd = fd, .writable = writable, .timeout = timeout}, 0,
                 NULL);
}

static int block(lua_State *L, request *self) {
  self->status = gmprt_lua_block(L, self->call, self->pointer);
  return 0;
}

gmprt_status gmprt_lua_try_block(lua_State *L, gmprt_status (*call)(void *argument),
                                 void *argument) {
  return protect(L, &(request){block, .call = call, .pointer = argument}, 0, NULL);
}

static int new_ticket(lua_State *L, request *self) {
  self->pointer = gmprt_lua_new_ticket(L);
  return 1;
}

gmprt_status gmprt_lua_try_new_ticket(lua_State *L, gmprt_lua_ticket **out) {
  request self = {new_ticket};
  gmprt_status status = protect(L, &self, 0, NULL);
  if (status != GMPRT_OK && self.pointer) /* A hook raised as the call returned. */
    gmprt_lua_complete(self.pointer, gmprt_boolean(false));
  *out = status == GMPRT_OK ? self.pointer : NULL;
  return status;
}

static int wait_ticket(lua_State *L, request *self) {
  return gmprt_lua_wait_ticket_here(L, 1, self->timeout, &self->status);
}

gmprt_status gmprt_lua_try_wait_ticket(lua_State *L, int index, gmprt_time timeout, int *results) {
  return protect(L, &(request){wait_ticket, .timeout = timeout}, index, results);
}

static int new_job(lua_State *L, request *self) {
  self->pointer = gmprt_lua_new_job(L, self->job_type);
  return 1;
}

gmprt_status gmprt_lua_try_new_job(lua_State *L, const gmprt_lua_job_type *type, void **data) {
  request self = {new_job, .job_type = type};
  gmprt_status status = protect(L, &self, 0, NULL);
  *data = status == GMPRT_OK ? self.pointer : NULL;
  return status;
}

static int run_job(lua_State *L, request *self) {
  return gmprt_lua_run_job_here(L, 1, self->timeout, &self->status);
}

gmprt_status gmprt_lua_try_run_job(lua_State *L, int index, gmprt_time timeout, int *results) {
  return protect(L, &(request){run_job, .timeout = timeout}, index, results);
}

static int push_value(lua_State *L, request *self) {
  gmprt_value value = self->value;
  self->value.kind = GMPRT_NONE;
  gmprt_lua_push_value(L, value);
  return 1;
}

gmprt_status gmprt_lua_try_push_value(lua_State *L, gmprt_value value) {
  request self = {push_value, .value = value};
  gmprt_status status = protect(L, &self, 0, NULL);
  gmprt_lua_discard(self.value); /* It is still here if the call could not begin. */
  return status;
}

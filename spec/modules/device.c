/* device.c: a C module that knows only gmprt_lua.h, and links nothing. Its threads stand for a
 * host's loader or audio thread. */
#include <gmprt_lua.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A pipe's ends go by the numbers that gmp knows them by, which on Windows are handles. */
#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

static int open_pipe(int ends[2]) {
  HANDLE handles[2];
  bool is_made = CreatePipe(&handles[0], &handles[1], NULL, 0);
  ends[0] = HandleToLong(handles[0]);
  ends[1] = HandleToLong(handles[1]);
  return is_made ? 0 : -1;
}

#define pipe open_pipe
#define read(fd, byte, size) ReadFile(LongToHandle(fd), byte, size, &(DWORD){0}, NULL)
#define write(fd, byte, size) WriteFile(LongToHandle(fd), byte, size, &(DWORD){0}, NULL)
#endif

static atomic_int live; /* Payloads, channel data and job data that are yet to be freed. */

/* Threads */

typedef struct work {
  gmprt_chan *in, *out;
  gmprt_lua_ticket *ticket;
  gmprt_runtime *rt;
} work;

static void start(lua_State *L, void *(*function)(void *), work arguments) {
  work *copy = malloc(sizeof *copy);
  pthread_t thread;
  if (!copy)
    abort();
  *copy = arguments;
  copy->rt = gmprt_lua_runtime(L);
  if (pthread_create(&thread, NULL, function, copy) != 0)
    abort();
  pthread_detach(thread);
}

static void *finish(work *self) {
  if (self->in)
    gmprt_lua_drop_chan(self->in);
  if (self->out)
    gmprt_lua_drop_chan(self->out);
  free(self);
  return NULL;
}

static gmprt_chan *hold(lua_State *L, int index) {
  return gmprt_lua_hold_chan(gmprt_lua_check_chan(L, index, NULL));
}

/* Points: payloads that Lua receives as a table, and as userdata that crosses heaps. */

static void *new_point(lua_Integer x) {
  lua_Integer *point = malloc(sizeof *point);
  if (point) {
    *point = x;
    live++;
  }
  return point;
}

static void release_point(void *point) {
  live--;
  free(point);
}

static void push_table(lua_State *L, void *point) {
  lua_newtable(L);
  lua_pushinteger(L, *(lua_Integer *)point);
  lua_setfield(L, -2, "x");
}

static void *pack_point(lua_State *L, int index) {
  return new_point(*(lua_Integer *)lua_touserdata(L, index));
}

static void push_point(lua_State *L, void *point) {
  *(lua_Integer *)lua_newuserdatauv(L, sizeof(lua_Integer), 0) = *(lua_Integer *)point;
  luaL_setmetatable(L, "device.point");
}

static const gmprt_lua_type table_type = {"table", NULL, NULL, push_table, release_point};
static const gmprt_lua_type point_type = {"device.point", "device", pack_point, push_point,
                                          release_point};

static int point(lua_State *L) {
  lua_Integer x = luaL_checkinteger(L, 1);
  push_point(L, &x);
  return 1;
}

static int point_x(lua_State *L) {
  lua_pushinteger(L, *(lua_Integer *)luaL_checkudata(L, 1, "device.point"));
  return 1;
}

/* device.relay(in, out): a thread answers each value, and closes `out` after `in`. A string comes
 * back copied, a point as a table, and a table as what it has under its field "want". */

static gmprt_status answer(gmprt_value question, gmprt_value *out) {
  size_t size;
  const char *text = gmprt_lua_as_string(question, &size);
  const lua_Integer *x = gmprt_lua_as_object(question, &point_type);
  gmprt_value want;
  if (text)
    return gmprt_lua_make_string(text, size, out);
  if (x)
    return gmprt_lua_make_object(&table_type, new_point(*x), out);
  gmprt_status status = gmprt_lua_get_field(question, "want", &want);
  if (status != GMPRT_OK || want.kind == GMPRT_INTEGER)
    return status == GMPRT_OK ? gmprt_lua_get_element(question, want.as.integer, out) : status;
  char name[64] = "";
  if ((text = gmprt_lua_as_string(want, &size)) && size < sizeof name)
    memcpy(name, text, size);
  gmprt_lua_discard(want);
  return gmprt_lua_get_field(question, name, out);
}

static void *run_relay(void *argument) {
  work *self = argument;
  for (gmprt_value question; gmprt_chan_recv(self->in, &question, GMPRT_NEVER) == GMPRT_OK;) {
    gmprt_value reply = question;
    gmprt_status status = question.kind == GMPRT_BOX ? answer(question, &reply) : GMPRT_OK;
    const char *word = status == GMPRT_OK ? "nothing" : gmprt_strerror(status);
    gmprt_lua_discard(question);
    if ((status != GMPRT_OK || reply.kind == GMPRT_NONE) &&
        gmprt_lua_make_string(word, strlen(word), &reply) != GMPRT_OK)
      abort();
    if (gmprt_chan_send(self->out, reply, GMPRT_NEVER) != GMPRT_OK)
      gmprt_lua_discard(reply);
  }
  gmprt_chan_close(self->out);
  return finish(self);
}

static int relay(lua_State *L) {
  gmprt_lua_check_chan(L, 1, NULL);
  gmprt_lua_check_chan(L, 2, NULL);
  start(L, run_relay, (work){.in = hold(L, 1), .out = hold(L, 2)});
  return 0;
}

/* device.counter(capacity): a channel on which a thread counts, as fast as there is room. */

static int counter_sent(lua_State *L);
static int counter_stop(lua_State *L);
static void clean_counter(void *data) { (void)data, live--; }

static const luaL_Reg counter_methods[] = {{"sent", counter_sent}, {"stop", counter_stop}, {0}};
static gmprt_lua_chan_type counter_type = {"device.counter", counter_methods, sizeof(atomic_int),
                                           clean_counter, NULL};

static int counter_sent(lua_State *L) {
  lua_pushinteger(L, *(atomic_int *)gmprt_lua_chan_data(gmprt_lua_check_chan(L, 1, &counter_type)));
  return 1;
}

static int counter_stop(lua_State *L) {
  gmprt_chan_close(gmprt_lua_check_chan(L, 1, &counter_type));
  return 0;
}

static void *run_counter(void *argument) {
  work *self = argument;
  atomic_int *sent = gmprt_lua_chan_data(self->out);
  while (gmprt_chan_send(self->out, gmprt_integer(*sent + 1), GMPRT_NEVER) == GMPRT_OK)
    ++*sent;
  return finish(self);
}

static int counter(lua_State *L) {
  gmprt_chan *ch = gmprt_lua_new_chan(L, (size_t)luaL_checkinteger(L, 1), &counter_type);
  live++;
  start(L, run_counter, (work){.out = gmprt_lua_hold_chan(ch)});
  return 1;
}

/* device.ask(answers, outcomes[, timeout]): a thread completes a ticket with the next of `answers`,
 * or fails it once they are closed. It then sends to `outcomes` whether anybody still waited. */

static void *run_ask(void *argument) {
  work *self = argument;
  gmprt_value value;
  bool has_answer = gmprt_chan_recv(self->in, &value, GMPRT_NEVER) == GMPRT_OK;
  bool is_awaited = gmprt_lua_is_awaited(self->ticket);
  bool is_taken = has_answer ? gmprt_lua_complete(self->ticket, value)
                             : gmprt_lua_fail(self->ticket, "no answer");
  gmprt_chan_send(self->out, gmprt_boolean(is_awaited && is_taken), GMPRT_NEVER);
  return finish(self);
}

static int ask(lua_State *L) {
  gmprt_time timeout = lua_isnoneornil(L, 3) ? GMPRT_NEVER : gmprt_lua_check_duration(L, 3);
  gmprt_lua_check_chan(L, 1, NULL);
  gmprt_lua_check_chan(L, 2, NULL);
  gmprt_lua_ticket *ticket = gmprt_lua_new_ticket(L);
  start(L, run_ask, (work){.ticket = ticket, .in = hold(L, 1), .out = hold(L, 2)});
  return gmprt_lua_wait_ticket(L, -1, timeout);
}

/* device.complain(): a thread reports. */

static void *run_complaint(void *argument) {
  work *self = argument;
  gmprt_lua_report(self->rt, "the device is on fire", "the device's thread");
  return finish(self);
}

static int complain(lua_State *L) {
  start(L, run_complaint, (work){.in = gmprt_lua_hold_chan(gmprt_lua_new_chan(L, 0, NULL))});
  return 0;
}

/* device.read(fd[, {timeout = d}]): a job reads one byte. */

typedef struct reading {
  int fd;
  char byte;
  ssize_t count;
} reading;

static void run_read(void *data) {
  reading *job = data;
  job->count = read(job->fd, &job->byte, 1);
}

static int push_read(lua_State *L, void *data) {
  reading *job = data;
  lua_pushlstring(L, &job->byte, job->count == 1);
  lua_pushinteger(L, job->count);
  return 2;
}

static int read_byte(lua_State *L) {
  static const gmprt_lua_job_type type = {sizeof(reading), run_read, push_read, clean_counter};
  int fd = (int)luaL_checkinteger(L, 1);
  gmprt_time timeout = GMPRT_NEVER;
  if (gmprt_lua_check_options(L, 2, (const char *const[]){"timeout", NULL}) &&
      lua_getfield(L, 2, "timeout") != LUA_TNIL)
    timeout = gmprt_lua_option_duration(L, -1, 2, "timeout");
  reading *job = gmprt_lua_new_job(L, &type);
  live++;
  job->fd = fd;
  return gmprt_lua_run_job(L, -1, timeout);
}

/* The rest run on the caller's thread. */

static int make_pipe(lua_State *L) {
  int ends[2];
  if (pipe(ends) != 0)
    return luaL_error(L, "no pipe");
  lua_pushinteger(L, ends[0]);
  lua_pushinteger(L, ends[1]);
  return 2;
}

static int write_byte(lua_State *L) {
  lua_pushinteger(L, write((int)luaL_checkinteger(L, 1), luaL_checkstring(L, 2), 1));
  return 1;
}

static int wait_readable(lua_State *L) {
  gmprt_time timeout = lua_isnoneornil(L, 2) ? GMPRT_NEVER : gmprt_lua_check_duration(L, 2);
  gmprt_status status = gmprt_lua_wait_fd(L, (int)luaL_checkinteger(L, 1), false, timeout);
  lua_pushstring(L, status == GMPRT_OK ? "ready" : gmprt_strerror(status));
  return 1;
}

static gmprt_status select_one(void *only_case) {
  size_t index;
  return gmprt_select(only_case, 1, GMPRT_NEVER, &index);
}

/* device.recv(ch): receives with a blocking function of gmprt.h. */
static int recv(lua_State *L) {
  gmprt_case only_case = {.chan = gmprt_lua_check_chan(L, 1, NULL)};
  if (gmprt_lua_block(L, select_one, &only_case) != GMPRT_OK)
    return 0;
  gmprt_lua_push_value(L, only_case.value);
  return 1;
}

/* device.boxed(v): a channel that was made in C, with a copy of `v` in it. */
static int boxed(lua_State *L) {
  gmprt_value value = gmprt_lua_to_value(L, 1);
  gmprt_chan *ch = gmprt_chan_new(gmprt_lua_runtime(L), 1);
  if (!ch || gmprt_chan_send(ch, value, GMPRT_NOWAIT) != GMPRT_OK)
    abort();
  gmprt_lua_push_chan(L, ch);
  gmprt_release(ch);
  return 1;
}

static int same(lua_State *L) {
  gmprt_lua_push_chan(L, gmprt_lua_check_chan(L, 1, NULL));
  return 1;
}

static int count_live(lua_State *L) {
  lua_pushinteger(L, live);
  return 1;
}

int luaopen_device(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"point", point},      {"x", point_x},          {"relay", relay},    {"counter", counter},
      {"ask", ask},          {"complain", complain},  {"read", read_byte}, {"pipe", make_pipe},
      {"write", write_byte}, {"wait", wait_readable}, {"recv", recv},      {"boxed", boxed},
      {"same", same},        {"live", count_live},    {NULL, NULL}};
  gmprt_lua_open(L);
  luaL_newmetatable(L, point_type.name);
  gmprt_lua_register_type(L, &point_type);
  luaL_newlib(L, functions);
  return 1;
}

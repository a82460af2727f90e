// cxx_destructors.cpp: a C++ host on a Lua that is built as C, so that errors are longjmps. Its
// waits return a status, and so every destructor runs. It prints 338350.
#include <gmprt_lua.h>
#include <lua.hpp>

#include <atomic>
#include <cstdio>
#include <thread>
#include <unistd.h>

namespace {

std::atomic<int> constructed, destroyed;
int silent_pipe[2];

struct guard {
  guard() { constructed++; }
  ~guard() { destroyed++; }
};

// Raises only once `body` has returned, and its objects are gone.
template <gmprt_status (*body)(lua_State *, int *)> int bound(lua_State *L) {
  int results = 0;
  return gmprt_lua_must_raise(body(L, &results)) ? lua_error(L) : results;
}

// square(n): answers from a thread. Without `n`, the answer comes too late.
gmprt_status square(lua_State *L, int *results) {
  guard alive;
  lua_Integer n = lua_tointeger(L, 1);
  gmprt_lua_ticket *ticket;
  gmprt_status status = gmprt_lua_try_new_ticket(L, &ticket);
  if (status != GMPRT_OK)
    return status;
  std::thread worker([=] { n == 0 || gmprt_lua_complete(ticket, gmprt_integer(n * n)); });
  status = gmprt_lua_try_wait_ticket(L, -1, GMPRT_NEVER, results);
  worker.join();
  if (n == 0)
    gmprt_lua_fail(ticket, "too late");
  return status;
}

// failing_job(): a job whose results cannot be pushed.
gmprt_status failing_job(lua_State *L, int *results) {
  static const gmprt_lua_job_type type = {
      1, [](void *) {}, [](lua_State *state, void *) { return luaL_error(state, "boom"); },
      nullptr};
  guard alive;
  void *data;
  gmprt_status status = gmprt_lua_try_new_job(L, &type, &data);
  return status == GMPRT_OK ? gmprt_lua_try_run_job(L, -1, GMPRT_NEVER, results) : status;
}

gmprt_status read_forever(lua_State *L, int *) {
  guard alive;
  return gmprt_lua_try_wait_fd(L, silent_pipe[0], false, GMPRT_NEVER);
}

gmprt_status sleep_forever(lua_State *L, int *) {
  guard alive;
  auto sleep = [](void *rt) {
    return gmprt_sleep_until(static_cast<gmprt_runtime *>(rt), GMPRT_NEVER);
  };
  return gmprt_lua_try_block(L, sleep, gmprt_lua_runtime(L));
}

int open_heap(lua_State *L) {
  gmprt_lua_open(L);
  lua_setglobal(L, "gmp");
  lua_register(L, "square", bound<square>);
  lua_register(L, "failing_job", bound<failing_job>);
  lua_register(L, "read_forever", bound<read_forever>);
  lua_register(L, "sleep_forever", bound<sleep_forever>);
  return 0;
}

// So many goroutines wait at once that the raising forms would park by lua_yieldk.
const char script[] = R"(
  local function work(n)
    for _, wait in ipairs { square, read_forever, sleep_forever, failing_job } do
      assert(gmp.timeout(0, wait) == false)
    end
    for _, wait in ipairs { square, read_forever, sleep_forever } do
      assert(gmp.timeout(0.001, wait) == false)
    end
    assert(select(2, pcall(failing_job)) == "boom")
    local task = gmp.task(square)
    gmp.yield()
    task:cancel()
    assert(gmp.canceled(select(2, pcall(task.wait, task))))
    return square(n)
  end
  local group, tasks, sum = gmp.group(), {}, work(100)
  for n = 1, 99 do
    tasks[n] = n % 10 == 0 and group:spawn(work, n) or group:go(work, n)
  end
  for _, task in ipairs(tasks) do sum = sum + task:wait() end
  print(sum)
)";

} // namespace

int main() {
  if (pipe(silent_pipe) != 0)
    return 1;
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  open_heap(L);
  gmprt_lua_set_opener(L, open_heap);
  int failed = luaL_dostring(L, script);
  if (failed)
    std::fprintf(stderr, "%s\n", luaL_tolstring(L, -1, nullptr));
  lua_close(L);
  bool is_clean = constructed >= 100 * 9 && destroyed == constructed;
  if (!is_clean)
    std::fprintf(stderr, "%d made, %d destroyed\n", constructed.load(), destroyed.load());
  return failed || !is_clean;
}

// cxx_host.cpp: a C++ host, with Lua built as C or, under LUA_IS_CXX, as C++. In that case Lua's
// errors are exceptions: they cross gmp's frames and stacks, and run destructors. It prints 338350.
#include <gmprt_lua.h>
#include <lua.hpp>

#include <atomic>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <thread>

namespace {

std::atomic<int> guards;

struct guard {
  guard() { guards++; }
  ~guard() { guards--; }
};

// guarded(fn): calls fn, which may park, move to another thread, and raise.
int guarded(lua_State *L) {
#ifdef LUA_IS_CXX
  guard alive;
#endif
  lua_call(L, 0, 0);
  return 0;
}

// catching(text, fn): calls fn in a handler, and returns the text of the exception, thrown again.
int catching(lua_State *L) {
  try {
    try {
      throw std::runtime_error(luaL_checkstring(L, 1));
    } catch (...) {
      lua_call(L, 0, 0);
      throw;
    }
  } catch (const std::runtime_error &error) {
    lua_pushstring(L, error.what());
  }
  return 1;
}

// square(n): answers from a thread.
int square(lua_State *L) {
  lua_Integer n = luaL_checkinteger(L, 1);
  gmprt_lua_ticket *ticket = gmprt_lua_new_ticket(L);
  std::thread([=] { gmprt_lua_complete(ticket, gmprt_integer(n * n)); }).detach();
  return gmprt_lua_wait_ticket(L, -1, GMPRT_NEVER);
}

int open_heap(lua_State *L) {
  gmprt_lua_open(L);
  lua_setglobal(L, "gmp");
  lua_register(L, "guarded", guarded);
  lua_register(L, "catching", catching);
  lua_register(L, "square", square);
  return 0;
}

const char script[] = R"(
  local function work(n)
    local ok, err = pcall(guarded, function() gmp.sleep(0.001) error("boom", 0) end)
    assert(not ok and err == "boom")
    assert(gmp.timeout(0.001, guarded, function() gmp.sleep(100) end) == false)
    if n % 25 == 0 then
      assert(gmp.timeout(0.001, guarded, function() while true do end end) == false)
    end
    gmp.run(guarded, gmp.exit)
    assert(catching("mine " .. n, function() gmp.sleep(0.001 * (n % 3)) end) == "mine " .. n)
    return square(n)
  end
  local group, tasks, sum = gmp.group(), {}, work(100)
  for n = 1, 99 do
    tasks[n] = n % 2 == 0 and group:go(work, n) or group:spawn(work, n)
  end
  for _, task in ipairs(tasks) do sum = sum + task:wait() end
  gmp.spawn(function() while true do end end)
  for _ = 1, 20 do gmp.go(gmp.sleep, 100) end
  gmp.yield()
  print(sum)
)";

} // namespace

int main() {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  open_heap(L);
  gmprt_lua_set_opener(L, open_heap);
  int failed = luaL_dostring(L, script);
  if (failed)
    std::fprintf(stderr, "%s\n", luaL_tolstring(L, -1, nullptr));
  lua_close(L);
  return failed || guards != 0;
}

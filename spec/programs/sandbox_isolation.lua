-- sandbox_isolation.lua: what a sandbox has, and what may enter and leave it. It prints nothing if
-- all is as documented.
local gmp = require "gmp"

local box <close> = gmp.sandbox { cpu = 3600, memory = 256 << 20 }

local function run(source, ...)
  return select(2, assert(box:run(source, ...)))
end

local function fails(text, source, ...)
  local ok, why = box:run(source, ...)
  assert(not ok and why:find(text, 1, true), ("%s: %s"):format(source, why))
end

-- What it has

local function keys(name)
  local source = "local l = {} for k in pairs(%s) do l[#l + 1] = k end table.sort(l) return l"
  return table.concat(run(source:format(name)), " ")
end

assert(
  keys "_G"
    == "_G _VERSION assert collectgarbage coroutine error getmetatable gmp ipairs load math next "
      .. "pairs pcall rawequal rawget rawlen rawset select setmetatable string table tonumber "
      .. "tostring type utf8 xpcall"
)
assert(
  keys "gmp"
    == "after canceled chan defer go now real select shield sleep sleep_until ticker timeout yield"
)
assert(run "return gmp.fs == nil and getmetatable(gmp) == nil and ('').dump == nil")

local bytecode = string.dump(function() end)
fails("attempt to load a binary chunk", bytecode)
for _, mode in ipairs { "nil", "'b'", "'bt'" } do
  fails("attempt to load a binary chunk", ("assert(load(..., 'x', %s))"):format(mode), bytecode)
end
assert(run "x = 1 return load 'return x'() + load('return x', 'x', 't', { x = 2 })()" == 3)
for _, option in ipairs { "stop", "generational", "incremental", "setpause" } do
  fails("invalid option", "collectgarbage(...)", option)
end

run "getmetatable('').__index.upper = nil"
assert(("a"):upper() == "A")
assert(run "return getmetatable(gmp.chan())" == "gmp.chan")
assert(run "return getmetatable(gmp.defer(type))" == "gmp.defer")
assert(run("return type(getmetatable((...)[1]))", gmp.freeze { {} }) ~= "table")
assert(run [[
  local _, _, caught = gmp.timeout(0, function() return pcall(gmp.sleep, 1) end)
  return gmp.canceled(caught) and type(getmetatable(caught))
]] == "string")

-- Deep recursion is an error, and never a crash.

fails("stack overflow", "local function f(...) return 1 + f(1, 2, 3, ...) end f()")
fails("stack overflow", "local function f() string.gsub('x', '.', f) end f()")
fails("stack overflow", "local function f() coroutine.wrap(f)() end f()")
fails("overflow", ("("):rep(1000))
fails(
  "stack overflow",
  [[
    local last = coroutine.create(type)
    for _ = 1, 1e4 do
      local inner = last
      last = coroutine.create(function()
        local _ <close> = gmp.defer(function() error(select(2, coroutine.close(inner)), 0) end)
        coroutine.yield()
      end)
      coroutine.resume(last)
    end
    assert(coroutine.close(last))
  ]]
)

-- What may leave

for value, text in pairs {
  ["function() end"] = "only data",
  ["load"] = "only data",
  ["string"] = "only data",
  ["gmp.chan().send"] = "only data",
  ["coroutine.create(type)"] = "only data",
  ["{ [function() end] = true }"] = "only data",
  ["setmetatable({}, {})"] = "metatable",
  ["{ { setmetatable({}, { __index = string }) } }"] = "metatable",
} do
  fails(text, "return " .. value)
  fails(text, "local out = ... out:send(" .. value .. ")", gmp.chan(1))
  fails(text, "local out = ... gmp.select { { out, " .. value .. " } }", gmp.chan(1))
  fails(text, "local c = gmp.chan(1) c:send(" .. value .. ") return c")
  assert(type(select(2, box:run("error(" .. value .. ")"))) == "string")
end
fails("cannot send results[2].on.hit", "return 1, { on = { hit = type } }")
local keyed = "local t = {} for i = 1, 1000 do t[%s] = i end return t"
fails("keys collide", keyed:format "i * 1023")
fails("keys collide", keyed:format "0.5 + i * 2^-50")
assert(run(keyed:format "i * 1024")[2048] == 2 and run(keyed:format "i + 0.5")[2.5] == 2)
local cycle = run "local t = { c = gmp.chan(1) } t.self = t t.c:send { 5 } return t"
assert(cycle.self == cycle and cycle.c:recv()[1] == 5)

-- What may enter

local Point = {}
Point.__index = Point
function Point:sum()
  return self[1] + self[2]
end
local log, count, bytes = gmp.chan(1), gmp.atomic(), gmp.buffer(4)
local own <close> = gmp.sandbox {
  globals = {
    point = setmetatable({ 1, 2 }, Point),
    map = gmp.freeze { { 7 } },
    count = count,
    bytes = bytes,
    floor = math.floor,
    say = function(...)
      gmp.yield()
      log:send(table.concat({ ... }, " "))
    end,
    peek = function()
      return io, os, package, require
    end,
  },
}
assert(own:run "say(point:sum(), map[1][1], floor(1.5)) count:add(1) bytes:view 'u8'[1] = 65")
assert(log:recv() == "3 7 1" and count:load() == 1 and bytes:string(1, 1) == "A")
assert(own:run "assert(not next { peek() })")
assert(own:run "getmetatable(point).sum = nil" and Point.sum)
assert(select(2, own:run "return point"):find "metatable")

package.preload.helpers = function()
  return { data = { 1, 2 }, act = function() end }
end
local helpers = require "helpers"
assert(run("return #...", helpers.data) == 2)
for _, module in ipairs { "_G", "coroutine", "string", "gmp" } do
  for name, value in pairs(package.loaded[module]) do
    local ok, is_own = box:run("local m, k, v = ... return _G[m][k] == v", module, name, value)
    assert(type(value) ~= "function" or not ok or is_own, name)
  end
end
assert(run("return load == ...", load))

local pool <close> = gmp.pool { size = 1 }
local open = io.open
local refused = {
  io,
  os,
  debug,
  package,
  io.open,
  os.execute,
  require,
  dofile,
  loadfile,
  print,
  warn,
  string.dump,
  gmp.spawn,
  gmp.config,
  gmp.sandbox,
  gmp.fs,
  gmp.fs.open,
  gmp.fs.stdout,
  helpers.act,
  pool,
  pool.run,
  box,
  gmp.store(),
  gmp.topic(),
  gmp.mutex(),
  require "lpeg",
  function(...)
    return open(...)
  end,
}
for i, value in ipairs(refused) do
  local ok, why = pcall(gmp.sandbox, { globals = { value = value } })
  assert(not ok and why:find "cannot open a sandbox: .*cannot receive", ("%d: %s"):format(i, why))
  fails("cannot receive", "", value)
  local events = gmp.chan(1)
  events:send { value }
  fails("cannot receive", "(...):recv()", events)
end
fails("cannot receive a gmp.pool", "return (...).pool.run", gmp.freeze { pool = pool })

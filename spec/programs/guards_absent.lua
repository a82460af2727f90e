-- The host replaces each guarded function with one that cannot cross, so a new heap must lack it.
-- guards_spec.lua runs this after its own tools.
-- luacheck: read globals gmp everywhere fails, globals os

local guarded = {
  _G = { "dofile", "load", "loadfile", "require" },
  string = { "dump" },
  package = { "loadlib", "searchpath" },
  io = { "close", "input", "lines", "open", "output", "popen", "read", "tmpfile" },
  os = { "execute", "exit", "getenv", "remove", "rename", "setlocale", "tmpname" },
  debug = { "getinfo", "getregistry", "getupvalue", "sethook", "setmetatable" },
}
local calls = 0
local function call(library, name)
  fails(name .. " is absent.*opener", _G[library][name])
end
local spy = setmetatable({}, { __call = print })
local in_c = require("keeper").refuser()
for _, guard in ipairs {
  in_c,
  function()
    calls = calls + 1
  end,
  spy,
} do
  for library, names in pairs(guarded) do
    for _, name in ipairs(names) do
      local original = _G[library][name]
      _G[library][name] = guard
      gmp.offload(gmp.offload, call, library, name)
      _G[library][name] = original
    end
  end
end
os.remove = function()
  calls = calls + 1
end
everywhere(function()
  fails("assigns to the captured variable 'calls'", os.remove)
end)

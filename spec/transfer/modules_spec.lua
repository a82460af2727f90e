-- Each heap has its own modules: with the sender's code, and with state that is checked.
local support = require "spec.support"

local PRELUDE = [[
  local folder = assert(gmp.fs.tempdir())
  local _ <close> = gmp.defer(gmp.fs.remove, folder, { recursive = true })
  package.path = folder .. "/?.lua;" .. package.path
  local function write(name, text) assert(gmp.fs.write(folder .. "/" .. name .. ".lua", text)) end
  local function define(name, source) write(name, source) return (require(name)) end
  local function reload(name) package.loaded[name] = nil return (require(name)) end
  local refuses = require("spec.support.values").refuses
]]

local function check(source)
  return support.check(PRELUDE .. source)
end

local CONFIG = [[
  local config = define("config", [=[
    local M, hidden = { rate = 1, db = { port = 1 }, hosts = {} }, 1
    function M.load() M.rate, M.db.port, M.hosts[1], M.added, hidden = 2, 2, 2, 2, 2 end
    function M.hidden() return hidden end
    return M]=])
]]

describe("a module's state", function()
  local reads = {
    ["config.rate"] = "config.rate",
    ["config.db.port"] = "require('config').db.port",
    ["config.hosts[1]"] = "tonumber(table.concat(config.hosts))",
    ["config.added"] = "config.added",
    ["'config.rate'"] = "rawget(config, 'rate')",
    ["'config.added'"] = "(function() local _, m = pcall(require, 'config') return m.added end)()",
    ["db.port"] = "next({ [config.db] = true }).port",
    ["'hidden'"] = "config.hidden()",
    ["'config.db.port'"] = "(function(db) return db.port end)(config.db)",
  }
  for path, read in pairs(reads) do
    it("is refused at " .. path .. " if only the sender has changed it", function()
      check(CONFIG .. ([[
        local shop = define("shop", "local config = require 'config'\n" .. %q)
        config.load()
        refuses({ %q, "init", "gmp.shared" }, gmp.offload, shop.read)
        local pool <close> = gmp.pool { size = 1, init = config.load }
        assert(pool:run(shop.read) == 2)
        assert(gmp.offload(function() config.load() return shop.read() end) == 2)
      ]]):format("return { read = function() return " .. read .. " end }", path))
    end)
  end

  it("is refused again when the receiver has not kept up with a later change", function()
    check(CONFIG .. [[
      local function set(rate) config.rate, config.db = rate, { port = { rate } } end
      local function read() return config.rate + config.db.port[1] end
      local pool <close> = gmp.pool { size = 1, init = set, args = { 2 } }
      set(2)
      assert(pool:run(read) == 4)
      set(3)
      refuses("pool:each", pool.run, pool, read)
      config.rate = 2
      refuses("config.db", pool.run, pool, read)
      set(3)
      pool:each(set, 3)
      assert(pool:run(read) == 6)
    ]])
  end)

  it("includes the methods of a class that keeps them in a dictionary", function()
    check [[
      local Entity = define("entity", [=[
        local Entity = require "spec.support.classes.dictionary"("Entity")
        function Entity:setup() end
        function Entity:speed() return 1 end
        return Entity]=])
      local function speed(entity) return entity:speed() end
      assert(gmp.offload(speed, Entity()) == 1)
      function Entity:speed() return 2 end
      refuses("speed", gmp.offload, speed, Entity())
    ]]
  end)

  it("is checked for the methods that pool:map calls on its items", function()
    check(CONFIG .. [[
      local Item = define("item", [=[
        local config, Item = require "config", {}
        Item.__index = Item
        function Item:price() return config.rate end
        function Item:name() return "item" end
        return Item]=])
      local pool <close>, items = gmp.pool { size = 1 }, { setmetatable({}, Item) }
      config.load()
      refuses("config.rate", pool.map, pool, function(item) return item:price() end, items)
      assert(pool:map(function(item) return item:name() end, items)[1] == "item")
    ]])
  end)

  it("is checked though the module was loaded and changed before gmp", function()
    local script <close> = support.temporary [[
      local shapes = require "spec.support.shapes"
      shapes.square(1)
      assert(select(2, pcall(require("gmp").offload, shapes.made)):find "made.count")
    ]]
    support.succeeded(support.execute { support.lua, script.path })
  end)

  it("is checked when another module kept it while loading", function()
    check(CONFIG .. [[
      config.load()
      local shop = define("shop", [=[
        local rate = require("config").rate
        return function() return rate end]=])
      refuses("'rate'", gmp.offload, shop)
      local pool <close> = gmp.pool { size = 1, init = config.load }
      assert(pool:run(shop) == 2)
    ]])
  end)

  it("includes what it made of a script's globals while loading", function()
    check [[
      RATE = 5
      function LOG() return "script" end
      local M = define("kept", [=[
        local rate = RATE or 1
        return { rate = function() return rate end, log = LOG or function() return "own" end }]=])
      refuses("'rate'", gmp.offload, M.rate)
      assert(gmp.offload(LOG) == "script")
    ]]
  end)

  it("includes metamethods and metatables", function()
    check [[
      local M = define("events", "local C = {} C.__index = C return { C = C, settings = {} }")
      function M.C.__len() return 1 end
      refuses("__len", gmp.offload, function(object) return #object end, setmetatable({}, M.C))
      local function level() return M.settings.level end
      assert(gmp.offload(level) == nil)
      setmetatable(M.settings, { __index = { level = 1 } })
      refuses("settings.level", gmp.offload, level)
    ]]
  end)

  it("includes the globals that its code reads", function()
    check [[
      local level = define("level", "return function() return LEVEL or 0 end")
      assert(gmp.offload(level) == 0)
      LEVEL = 3
      refuses("the global 'LEVEL'", gmp.offload, level)
      local pool <close> = gmp.pool { size = 1, init = function() _G.LEVEL = 3 end }
      assert(pool:run(level) == 3)
    ]]
  end)

  it("includes what the constructor of a Penlight class reads", function()
    check [[
      local shop = define("shop", [=[
        local M, Item = { rate = 1 }, require "pl.class"()
        function Item:_init() self.price = M.rate end
        function M.price() return Item().price end
        return M]=])
      assert(gmp.offload(shop.price) == 1)
      shop.rate = 5
      refuses("shop.rate", gmp.offload, shop.price)
    ]]
  end)

  it("may differ in a field that __index fills in, but not in the others", function()
    check [[
      local M = define("lazy", [=[
        local function fill(t, k) rawset(t, k, 2) return 2 end
        local M = setmetatable({ rate = 1 }, { __index = fill })
        function M.filled() return M.x end
        function M.fixed() return M.rate end
        return M]=])
      M.filled()
      M.rate = 5
      assert(gmp.offload(M.filled) == 2)
      refuses("lazy.rate", gmp.offload, M.fixed)
    ]]
  end)

  it("may differ in what the code assigns, and in what each load makes anew", function()
    check [[
      local M = define("stats", [=[
        local M, cache, calls, lazy, nonce = { log = {} }, {}, 0, nil, math.random()
        local function remember(t, key) t[key] = t[key] or key return t[key] end
        function M:use(key)
          calls, lazy, self.last = calls + 1, lazy or {}, self.last or key
          table.insert(self.log, key)
          return remember(cache, key), calls, #self.log, nonce
        end
        return M]=])
      M:use "a"
      local key, calls, logged = gmp.offload(function() return M:use "b" end)
      assert(key == "b" and calls == 1 and logged == 1)
    ]]
  end)
end)

describe("a module's gmp object", function()
  it("is refused to the function that is sent, unless all heaps have the same", function()
    check [[
      local limits = define("limits", [=[
        local gmp = require "gmp"
        local bytes = gmp.shared("bytes", gmp.buffer, 1):view "u8"
        return { own = gmp.atomic(), all = gmp.shared("all", gmp.atomic), bytes = bytes,
          fixed = gmp.freeze { 7 } }]=])
      refuses({ "limits.own", "gmp.shared" }, gmp.offload, function() limits.own:add() end)
      gmp.offload(function() limits.bytes[1] = limits.all:add(limits.fixed[1]) end)
      gmp.offload(function(own) own:add() end, limits.own)
      assert(limits.all:load() == 7 and limits.bytes[1] == 7 and limits.own:load() == 1)
    ]]
  end)

  it("is refused to the code that it calls only if it is meant for all heaps", function()
    check [[
      local guard = define("guard", [=[
        local gmp = require "gmp"
        local lock, logins = gmp.mutex(), gmp.rate(5)
        return { lock = function() return lock:trylock() end, allow = function() return logins end }
      ]=])
      assert(gmp.offload(function() return guard.lock() end))
      refuses({ "'logins'", "gmp.shared" }, gmp.offload, function() return guard.allow() end)
      local ids = define("ids", [=[
        local last = require("gmp").atomic()
        return function() return last:add() end]=])
      refuses({ "'last'", "gmp.shared" }, gmp.offload, function() return ids() end)
    ]]
  end)

  it("is refused to a function that is an argument, as a server's handler is", function()
    check [[
      local handler = define("handler", [=[
        local jobs = require("gmp").chan(1)
        return function() jobs:send(1) end]=])
      refuses({ "'jobs'", "gmp.shared" }, gmp.offload, pcall, handler)
      refuses({ "'jobs'", "gmp.shared" }, gmp.offload, type, { route = handler })
    ]]
  end)
end)

describe("a module's value", function()
  it("crosses by name only if the module made it while loading", function()
    check [[
      local ops = define("ops", [=[
        local Private = {}
        local function scaler(k) return function(x) return x * k end end
        return { scaler = scaler, scale = scaler(1), null = {}, RED = { name = "red" },
          new = function() return setmetatable({}, Private) end,
          is = function(value) return getmetatable(value) == Private end }]=])
      local original = ops.scale
      ops.scale = ops.scaler(10)
      assert(gmp.offload(ops.scale, 2) == 20 and gmp.offload(original, 2) == 2)
      assert(gmp.offload(ops.is, ops.new()) and ops.is(gmp.offload(ops.new)))
      local function are_own(row) return row[1] == ops.null and row[2] == ops.RED end
      assert(gmp.offload(are_own, { ops.null, ops.RED }))
    ]]
  end)
end)

describe("a class whose constructor makes it its own __index", function()
  it("has that in each heap that gets an instance, from a module or a script", function()
    check [=[
      local SOURCE = [[
        local Account = {}
        function Account:new() self.__index = self return setmetatable({}, self) end
        function Account:balance() return 7 end
        return Account]]
      for _, Account in ipairs { define("account", SOURCE), load(SOURCE)() } do
        local account = gmp.offload(function() return Account:new() end)
        assert(account:balance() == 7 and gmp.offload(function(a) return a:balance() end, account))
      end
    ]=]
  end)
end)

describe("a loader in package.preload", function()
  it("reaches each new heap with what it captures by then", function()
    check [[
      local level
      function package.preload.settings() return level end
      for next_level = 1, 3 do
        level = next_level
        assert(gmp.offload(require, "settings") == level)
      end
    ]]
  end)
end)

describe("a module's code", function()
  local VERSIONS = [[
    local function deploy(n)
      write("logic", "return { version = function() return " .. n .. " end }")
    end
    local function ask() return require("logic").version() end
    local pool <close> = gmp.pool { size = 2 }
    deploy(1)
    local logic = require "logic"
  ]]

  it("is what the sender loaded, in new heaps and in old ones", function()
    check(VERSIONS .. [[
      deploy(2)
      assert(gmp.offload(logic.version) == 1 and gmp.offload(gmp.offload, ask) == 1)
      assert(table.concat(pool:each(ask)) == "11")
    ]])
  end)

  it("is refused by a heap that has the old, until that reloads too", function()
    check(VERSIONS .. [[
      pool:each(ask)
      deploy(2)
      local new = reload "logic"
      refuses({ "'logic'", "pool:each" }, pool.run, pool, new.version)
      refuses("'logic'", pool.run, pool, ask)
      assert(gmp.offload(ask) == 2 and pool:run(logic.version) == 1)
      pool:each(function() reload "logic" end)
      assert(pool:run(new.version) == 2 and pool:run(ask) == 2)
    ]])
  end)

  it("comes from disk for a reload, in a heap that had not loaded it too", function()
    check(VERSIONS .. [[
      pool:run(logic.version)
      deploy(2)
      assert(table.concat(pool:each(function() return reload("logic").version() end)) == "22")
      assert(table.concat(pool:each(ask)) == "22")
    ]])
  end)
end)

describe("a searcher that a script added", function()
  it("serves new heaps and theirs, with the tables that it captures", function()
    check [[
      local pack = { ai = "return 7" }
      table.insert(package.searchers, 2, function(name) return pack[name] and load(pack[name]) end)
      assert(gmp.offload(gmp.offload, require, "ai") == 7)
      pack.ai = "return 8"
      assert(gmp.offload(require, "ai") == 8)
    ]]
  end)

  it("says why if it cannot cross, and hides no other", function()
    check [[
      local archive = io.stdin
      table.insert(package.searchers, 1, function() return archive and nil end)
      write("plain", "return 1")
      assert(gmp.offload(require, "plain") == 1)
      refuses({ "package.searchers[1]", "'archive'", "FILE*" }, gmp.offload, require, "absent")
    ]]
  end)
end)

describe("what a host's opener sets", function()
  it("crosses by name, however the script got it", function()
    check [[
      require "engine"
      local physics, answer, device = engine.physics, engine.answer, screen
      assert(gmp.offload(function(class)
        return engine.answer() + physics.answer() + answer() + Vec() + KEYS.up + ask() == 176
          and class == _G.Vec and device == _G.screen and type(print) == "function"
      end, Vec))
    ]]
  end)

  it("is state like a module's, and the script's own globals are not taken for it", function()
    check [[
      require "engine"
      require "gmp"
      engine.speed, scores = 2, {}
      refuses("engine.speed", gmp.offload, function() return engine.speed end)
      refuses("global table 'scores'", gmp.spawn, function() return scores end)
    ]]
  end)
end)

-- Loads each module once, though its loader may block and a sibling may ask for it meanwhile.
-- The sibling waits for the first load. If that fails, it tries for itself.
local gmp = require "gmp"

---@class gmp.Load
---@field name string
---@field loader integer The goroutine that is running it.
---@field repeated? boolean Its own goroutine has asked for it again.
---@field ended? gmp.Chan Closes at its end; made when somebody waits.

---@type table<string, gmp.Load>
local loads = {}

---What each goroutine is waiting for.
---@type table<integer, gmp.Load>
local awaited = {}

local Load = {}

function Load:__close()
  loads[self.name] = nil
  if self.ended then
    self.ended:close()
  end
end

---Raises if `load` cannot end before goroutine `id` goes on.
---@param load gmp.Load
---@param id integer
local function refuse_cycle(load, id)
  local chain = "'" .. load.name .. "'"
  ---@type gmp.Load?
  local step = awaited[load.loader]
  while step and loads[step.name] == step do
    chain = chain .. " requires '" .. step.name .. "'"
    if step.loader == id then
      error("cycle in require: " .. chain .. ", which requires '" .. load.name .. "'", 0)
    end
    step = awaited[step.loader]
  end
end

---@param load gmp.Load
---@param id integer
local function await(load, id)
  refuse_cycle(load, id)
  load.ended = load.ended or gmp.chan()
  awaited[id] = load
  local _ <close> = gmp.defer(rawset, awaited, id, nil)
  load.ended:recv()
end

---@param require fun(name: string): any, any The function that gmp stands in for.
---@param name string
---@return any module, any data
return function(require, name)
  local id = gmp.id()
  while loads[name] do
    if loads[name].loader == id then
      -- Once is no cycle: a preload entry may remove itself and ask again.
      if loads[name].repeated then
        error("cycle in require: '" .. name .. "' requires itself", 0)
      end
      loads[name].repeated = true
      return require(name)
    end
    await(loads[name], id)
  end
  local load <close> = setmetatable({ name = name, loader = id }, Load)
  loads[name] = load
  return require(name)
end

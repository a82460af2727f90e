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

---@class gmp.Load
local Load = {}
Load.__index = Load

function Load:__close()
  if loads[self.name] == self then
    loads[self.name] = nil
  end
  if self.ended then
    self.ended:close()
  end
end

---Describes the cycle, if `load` cannot end before goroutine `id` goes on.
---@param load gmp.Load
---@param id integer
---@return string?
local function find_cycle(load, id)
  local chain = "'" .. load.name .. "'"
  ---@type gmp.Load?
  local step = awaited[load.loader]
  while step and loads[step.name] == step do
    chain = chain .. " requires '" .. step.name .. "'"
    if step.loader == id then
      return chain .. ", which requires '" .. load.name .. "'"
    end
    step = awaited[step.loader]
  end
end

---@param load gmp.Load
---@param id integer
local function await(load, id)
  load.ended = load.ended or gmp.chan()
  awaited[id] = load
  local _ <close> = gmp.defer(rawset, awaited, id, nil)
  load.ended:recv()
end

---Waits for other loads of the module, and then marks this one until it is closed.
---@return string? cycle
function Load:begin()
  local name, id = self.name, self.loader
  while loads[name] do
    local other = loads[name]
    if other.loader == id then
      -- Once is no cycle: a preload entry may remove itself and ask again.
      local cycle = other.repeated and "'" .. name .. "' requires itself" or nil
      other.repeated = true
      return cycle
    end
    local cycle = find_cycle(other, id)
    if cycle then
      return cycle
    end
    await(other, id)
  end
  loads[name] = self
end

---@param name string
---@return gmp.Load
return function(name)
  return setmetatable({ name = name, loader = gmp.id() }, Load)
end

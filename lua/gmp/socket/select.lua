-- The adapter of socket.select. The real one gives every answer; this only waits between them.
local gmp = require "gmp"
local native = require "gmp.socket.native"
local record = require "gmp.socket.record"

--- Anything with a getfd method may be selected.
---@param object any
---@param mode "r"|"w"
---@param timeout number
local function watch(object, mode, timeout)
  local _, reason, errno
  if native.is_socket(object) then
    _, reason, errno = record.of(object):watch(mode, timeout)
  elseif object:getfd() >= 0 then
    _, reason, errno = require("gmp.net").wait(object:getfd(), mode, timeout)
  end
  if errno then
    error("select failed: " .. reason, 0)
  end
end

---@param readers? any[]
---@param writers? any[]
---@param timeout number
local function watch_all(readers, writers, timeout)
  local cases = {}
  for i, objects in ipairs { readers or {}, writers or {} } do
    for _, object in ipairs(objects) do
      if object.getfd and (tonumber(object:getfd()) or -1) >= 0 then
        cases[#cases + 1] = { object = object, mode = i == 1 and "r" or "w" }
      end
    end
  end
  if #cases == 0 then
    return gmp.sleep(timeout)
  elseif #cases == 1 then
    return watch(cases[1].object, cases[1].mode, timeout)
  end
  local watchers <close> = gmp.group()
  for _, case in ipairs(cases) do
    watchers:go(function()
      watch(case.object, case.mode, timeout)
      watchers:cancel()
    end)
  end
end

--- A to-be-closed value that holds a call's readers. They stay open if it is canceled, so one
--- whose request the cancellation unwinds is left with a reply that nobody expects.
local Guard = {}

function Guard:__close(err)
  for _, object in ipairs(gmp.canceled(err) and type(self[1]) == "table" and self[1] or {}) do
    local found = record.find(object)
    if found and found.writer == gmp.id() and native.cancel_unwinds(found.scope) then
      found.has_unread_reply = true
    end
  end
end

--- The heap's count of switches when a poll last found nothing ready, by the poll's first object.
---@type table<any, integer>
local idle_at = setmetatable({}, { __mode = "k" })

---@param select function
---@param readers? any[]
---@param writers? any[]
---@param timeout? number
---@return any[] readable
---@return any[] writable
---@return string? reason
return function(select, readers, writers, timeout)
  local seconds = tonumber(timeout or -1)
  local _ <close> = setmetatable({ readers }, Guard)
  if not seconds then
    return select(readers, writers, timeout)
  end
  local first = type(readers) == "table" and readers[1] or type(writers) == "table" and writers[1]
  local poll = seconds == 0 and (first or select)
  local deadline = seconds < 0 and math.huge or native.real_time() + seconds
  record.yield_if_due(idle_at[poll])
  while true do
    local readable, writable, reason = select(readers, writers, 0)
    local remaining = deadline - native.real_time()
    if not reason then
      return readable, writable
    elseif remaining <= 0 then
      idle_at[poll] = poll and native.switches() or nil
      return readable, writable, reason
    end
    watch_all(readers, writers, remaining)
  end
end

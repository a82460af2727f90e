-- http.events: a reply of server-sent events.
--
-- Invariant: no text that is sent can end its event, or add a field to it.
local checks = require "gmp.http.checks"
local duration = require "gmp.duration"
local problem_with = require "gmp.options"

---@class gmp.http.EventOptions
---@field event? string Its name. Default: "message".
---@field id? string|integer What the client sends as Last-Event-ID when it connects again.
---@field retry? gmp.Duration How long it waits before that.

--- Without data or options it sends a comment, which keeps a proxy from closing a quiet stream.
---@alias gmp.http.Send fun(data?: string|number, options?: gmp.http.EventOptions): true?, string?

---@param value any
---@return boolean
local function is_text(value)
  return type(value) == "string" or type(value) == "number"
end

---@param options gmp.http.EventOptions
---@return string? lines
---@return string? problem
local function lines_for(options)
  local lines = ""
  for _, name in ipairs { "event", "id" } do
    local value = options[name]
    if value ~= nil and (not is_text(value) or tostring(value):find "[\r\n\0]") then
      return nil, ("option '%s' must be one line of text"):format(name)
    end
    lines = value and ("%s%s: %s\n"):format(lines, name, value) or lines
  end
  local retry, problem = options.retry, nil
  if type(retry) == "string" then
    retry, problem = duration.parse(retry)
  end
  if options.retry ~= nil and not (math.type(retry) and retry >= 0 and retry < 1e12) then
    return nil, "option 'retry': " .. (problem or "duration expected")
  end
  return retry and ("%sretry: %d\n"):format(lines, math.floor(retry * 1000 + 0.5)) or lines
end

---@param write gmp.http.Write
---@return gmp.http.Send
local function sender(write)
  return function(data, options)
    local is_data = data == nil or is_text(data)
    checks.refuse_if("send", 1, not is_data and "string expected, got " .. type(data))
    checks.refuse_if("send", 2, problem_with(options, "event", "id", "retry"))
    local lines, problem = "", nil ---@type string?, string?
    if options then
      lines, problem = lines_for(options)
    end
    checks.refuse_if("send", 2, problem)
    if data == nil and not (options and options.event) then
      return write(lines == "" and ":\n\n" or lines .. "\n")
    end
    local data_lines = tostring(data or ""):gsub("\r\n?", "\n"):gsub("\n", "\ndata: ")
    return write(lines .. "data: " .. data_lines .. "\n\n")
  end
end

---@param produce fun(send: gmp.http.Send)
---@param extra? gmp.http.Headers
return function(produce, extra)
  checks.refuse_if("events", 1, checks.callable(produce))
  local headers = {
    ["content-type"] = "text/event-stream",
    ["cache-control"] = "no-cache",
    ["x-accel-buffering"] = "no", -- Or nginx would hold the events back.
  }
  for name, value in pairs(checks.thaw(extra) or {}) do
    headers[type(name) == "string" and name:lower() or name] = value
  end
  local function stream(write)
    return produce(sender(write))
  end
  return 200, stream, headers
end

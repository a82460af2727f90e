-- Counters with labels, for the whole service: one key of a store for each series.
local gmp = require "gmp"

local series = gmp.shared("service.metrics", gmp.store)

local metrics = {}

--- A series lasts for ever, so a label's value must never be text that a client chose.
---@param name string
---@param labels? table<string, string>
function metrics.count(name, labels)
  local words = {}
  for label, value in pairs(labels or {}) do
    words[#words + 1] = ("%s=%q"):format(label, value)
  end
  table.sort(words)
  series:incr(labels and ("%s{%s}"):format(name, table.concat(words, ",")) or name)
end

--- A line for each series, in Prometheus's text format.
---@return string[]
function metrics.lines()
  local lines = series:keys()
  table.sort(lines)
  for index, key in ipairs(lines) do
    lines[index] = key .. " " .. series:get(key)
  end
  return lines
end

return metrics

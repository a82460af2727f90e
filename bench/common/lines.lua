local measure = require "measure"

local COUNT = 1000000

--- Writes a log, and times a loop that reads it.
---@param lines fun(path: string): function As `io.lines`.
return function(lines)
  local path = os.tmpname()
  local log = assert(io.open(path, "w"))
  for i = 1, measure.scaled(COUNT) do
    log:write("10.0.0.", i % 256, ' - "GET /items/', i, ' HTTP/1.1" 200 ', i % 9973, "\n")
  end
  local size = log:seek()
  log:close()
  measure.time_each(COUNT, function(count)
    local total = 0
    for line in lines(path) do
      total = total + #line
    end
    assert(total + count == size)
  end)
  os.remove(path)
end

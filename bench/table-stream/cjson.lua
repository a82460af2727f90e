local json = require "cjson"
local measure = require "measure"
local record = require "bench.table-stream.record"

measure.time_each(400000, function(count)
  local message, total = record.new(), 0
  for id = 1, count do
    message.id = id
    total = total + json.decode(json.encode(message)).id
  end
  assert(total == count * (count + 1) // 2)
end)

local gmp = require "gmp"
local measure = require "measure"
local record = require "bench.table-stream.record"

measure.time_each(2000000, function(count)
  local records, totals = gmp.chan(1024), gmp.chan()
  gmp.spawn(function()
    local total = 0
    for copy in records:iter() do
      total = total + copy.id
    end
    totals:send(total)
  end)
  local message = record.new()
  for id = 1, count do
    message.id = id
    records:send(message)
  end
  records:close()
  assert(totals:recv() == count * (count + 1) // 2)
end)

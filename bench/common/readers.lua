-- Times reads of one store that some heaps share out between them.
local gmp = require "gmp"
local keys = require "keys"
local measure = require "measure"

---@param heaps integer
---@param options? table For gmp.store.
return function(heaps, options)
  gmp.config { procs = 2 }
  local store = keys.fill(gmp.store(options))
  measure.time_each(40000000, function(count)
    local group <close> = gmp.group()
    for _ = 1, heaps do
      group:spawn(keys.get, store, count // heaps)
    end
    group:wait()
  end)
end

local gmp = require "gmp"
local measure = require "measure"

local CALLERS = 100
local pool <close> = gmp.pool()

local function greet(user)
  return { text = "hello, " .. user.name, id = user.id }
end

measure.time_each(300000, function(count)
  local callers = gmp.group()
  for _ = 1, CALLERS do
    callers:go(function()
      for id = 1, count // CALLERS do
        assert(pool:run(greet, { id = id, name = "ada" }).id == id)
      end
    end)
  end
  callers:wait()
end)

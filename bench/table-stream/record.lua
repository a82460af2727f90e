-- The table that both programs send. A module's own table would cross by name, so this makes one.
local record = {}

function record.new()
  return {
    id = 0,
    kind = "move",
    player = "Ada Lovelace",
    x = 103.25,
    y = -48.5,
    z = 7.125,
    health = 87,
    alive = true,
    zone = "northern forest",
    tick = 1234567,
    team = 2,
  }
end

return record

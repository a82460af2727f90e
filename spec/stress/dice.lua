-- Seeded choices. Each goroutine has its own, so its choices do not depend on the schedule.
local Dice = {}
Dice.__index = Dice

function Dice.new(seed)
  return setmetatable({ state = seed }, Dice)
end

-- A whole number from 1 to `sides`.
function Dice:roll(sides)
  self.state = self.state * 6364136223846793005 + 1442695040888963407
  return (self.state >> 33) % sides + 1
end

function Dice:pick(list)
  return list[self:roll(#list)]
end

function Dice:fork()
  return Dice.new(self:roll(1 << 30))
end

-- Seconds: about as long as another thread needs to get somewhere.
function Dice:moment()
  return self:roll(self:pick { 10, 100, 1000 }) / 1e6
end

return Dice

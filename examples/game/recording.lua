-- A recorded game is a text file: "0 seed N", then "TICK ACTION NUMBER..." for each input, and
-- last "TICK end SCORE".
local recording = {}

---@param path string
---@return fun(tick: integer, input: table) write
function recording.writer(path)
  local file = assert(io.open(path, "w"))
  return function(tick, input)
    assert(file:write(tick, " ", table.concat(input, " "), "\n"))
    assert(file:flush())
  end
end

---@param path string
---@return { seed: integer, ticks: integer, score: integer, inputs: table<integer, table[]> }
function recording.read(path)
  local game = { inputs = {} }
  for line in io.lines(path) do
    local digits, action, rest = line:match "^(%d+) (%l+)([ %d]+)\r?$"
    local tick, input = assert(tonumber(digits), path .. " has a bad line: " .. line), { action }
    for number in rest:gmatch "%d+" do
      input[#input + 1] = tonumber(number)
    end
    if action == "seed" then
      game.seed = input[2]
    elseif action == "end" then
      game.ticks, game.score = tick, input[2]
    else
      game.inputs[tick] = game.inputs[tick] or {}
      table.insert(game.inputs[tick], input)
    end
  end
  assert(game.seed and game.ticks, path .. " is not a whole recording")
  return game
end

return recording

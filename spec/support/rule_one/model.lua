-- What the generators of random programs share: seeded choices, and a model of what a call reads.
--
-- The model is a graph. A node stands for a variable, a field or a piece of code, and its `parts`
-- are the nodes that it may read. It errs on one side only: a call that reaches no changed node
-- certainly reads nothing that gmp has a reason to refuse.
local model = {}

--- A source of choices that repeats for a seed, whatever else uses math.random.
function model.chooser(seed)
  local state, choose = seed, {}

  function choose.number(limit)
    state = state * 6364136223846793005 + 1442695040888963407
    return ((state ~ state >> 29) * 0x2545F4914F6CDD1D >> 33) % limit + 1
  end

  function choose.one_in(n)
    return choose.number(n) == 1
  end

  function choose.from(list)
    return list[choose.number(#list)]
  end

  return choose
end

--- Returns a function that picks one of `kinds`, a list of `{ name, weight, action }`, and returns
--- its action. It leaves out the names that are in the set `skipped`.
function model.weighted(kinds, skipped)
  local actions = {}
  for _, kind in ipairs(kinds) do
    for _ = 1, skipped[kind[1]] and 0 or kind[2] do
      actions[#actions + 1] = kind[3]
    end
  end
  return function(choose)
    return choose.from(actions)
  end
end

function model.node(...)
  return { parts = { ... } }
end

--- Whether gmp may refuse a call that reads `node`. Only the heaps of a pool can hold the code that
--- a module had before it was reloaded.
function model.may_refuse(node, is_pool, seen)
  seen = seen or {}
  if seen[node] then
    return false
  end
  seen[node] = true
  if node.changed or is_pool and node.reloaded then
    return true
  end
  for _, part in pairs(node.parts) do
    if model.may_refuse(part, is_pool, seen) then
      return true
    end
  end
  return false
end

--- Puts `text` for each `mark` in `code`. "@" marks a module, and "$" a value that is being used.
function model.fill(code, mark, text)
  return (code:gsub("%" .. mark, function()
    return text
  end))
end

return model

-- Compares a value with what should be an exact copy of it.

local function compare(expected, actual, path, seen)
  if type(expected) ~= "table" or type(actual) ~= "table" then
    if not rawequal(expected, actual) or math.type(expected) ~= math.type(actual) then
      return ("%s is %s, not %s"):format(path, tostring(actual), tostring(expected))
    end
    return nil
  elseif seen[expected] then
    return not rawequal(seen[expected], actual) and path .. " is no longer shared" or nil
  end
  seen[expected] = actual
  if rawequal(expected, actual) then
    return nil
  elseif not rawequal(debug.getmetatable(expected), debug.getmetatable(actual)) then
    return path .. " has another metatable"
  elseif rawlen(expected) ~= rawlen(actual) then
    return ("#%s is %d, not %d"):format(path, rawlen(actual), rawlen(expected))
  end
  for _, keys in ipairs { expected, actual } do
    for key in next, keys do
      local place = ("%s[%s]"):format(path, tostring(key))
      local found = compare(rawget(expected, key), rawget(actual, key), place, seen)
      if found then
        return found
      end
    end
  end
end

--- Describes the first difference between two results of `table.pack`, or returns nil. Lengths,
--- shared parts and the identity of metatables all count.
return function(expected, actual)
  if expected.n ~= actual.n then
    return ("there are %d results, not %d"):format(actual.n, expected.n)
  end
  local seen = {}
  for i = 1, expected.n do
    local found = compare(expected[i], actual[i], "result" .. i, seen)
    if found then
      return found
    end
  end
end

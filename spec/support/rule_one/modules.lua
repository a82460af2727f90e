-- Writes a random module, and describes what can be read, passed around and changed in it.
--
-- A term is an expression in `x` that gives an integer. No term's result depends on a counter, a
-- cache or a lazy field, because each heap rightly has its own of those.
local model = require "spec.support.rule_one.model"

local fill, node = model.fill, model.node

local Module = {}
Module.__index = Module

function Module:line(format, ...)
  table.insert(self.lines, format:format(...))
end

-- With `same_names`, unrelated modules have fields of one name, as real ones do.
function Module:name_for(word)
  self.counts[word] = (self.counts[word] or 0) + 1
  return word .. self.counts[word] .. self.suffix
end

function Module:number()
  return self.choose.number(9) + 10 * self.version
end

function Module:node(...)
  return node(self.root, ...)
end

function Module:private(code, reads)
  table.insert(self.inner, { code = code, node = reads })
end

function Module:public(code, reads)
  self:private(fill(code, "@", "M"), reads)
  table.insert(self.terms, { code = code, node = reads })
end

-- A table or function to pass around. `use` is a term in which "$" is that value.
function Module:value(code, use, reads, is_field)
  table.insert(self.values, { code = code, use = use, node = reads, is_field = is_field })
end

-- `format` is a statement that takes one number, and changes `target` for good.
function Module:change(target, format)
  table.insert(self.changes, function(choose)
    target.changed = true
    return format:format(1000 + choose.number(1000))
  end)
end

-- A number that the script sets, and sometimes sets back to what it was.
function Module:setting(target, format, initial)
  table.insert(self.changes, function(choose)
    target.changed = not (target.changed and choose.one_in(2))
    return format:format(target.changed and 1000 + choose.number(1000) or initial)
  end)
end

-- The sum of one or two terms, most often recent ones, so that chains of calls grow long.
function Module:sum()
  local choose, inner = self.choose, self.inner
  local first = inner[math.max(choose.number(#inner), choose.number(#inner))]
  local second = choose.one_in(2) and choose.from(inner) or inner[1]
  return first.code .. " + " .. second.code, self:node(first.node, second.node)
end

function Module:export(body, reads)
  local name, slot = self:name_for "compute", self:node(reads)
  self:line("function M.%s(x) return %s end", name, body)
  self:public(("@.%s(x)"):format(name), slot)
  self:value("@." .. name, "$(x)", slot, true)
  table.insert(self.functions, { code = "@." .. name, node = slot })
  if not self.skipped.patches then
    local patch = self.choose.from {
      "@.NAME = function(x) return x + %d end",
      "do local old = @.NAME; @.NAME = function(x) return old(x) + %d end end",
    }
    self:change(slot, (patch:gsub("NAME", name)))
  end
end

-- Picks a module that this one uses, and gives an expression for it.
function Module:dependency(at_load)
  if #self.earlier == 0 then
    return nil
  end
  local other = self.choose.from(self.earlier)
  table.insert(self.root.parts, other.root)
  local call = ("require(%q)"):format(other.name)
  if not at_load and self.choose.one_in(3) and not self.skipped.inner_requires then
    return other, call
  end
  local name = self:name_for "other"
  self:line("local %s = %s", name, call)
  return other, name
end

local function field(self)
  local name, initial, cell = self:name_for "level", self:number(), self:node()
  if self.choose.one_in(3) then
    self:public(("(@.%s or %d)"):format(name, initial), cell)
    initial = "nil"
  else
    self:line("M.%s = %d", name, initial)
    self:public("@." .. name, cell)
  end
  self:setting(cell, "@." .. name .. " = %s", initial)
end

local function config(self)
  local name, rate, max = self:name_for "config", self:name_for "rate", self:name_for "max"
  local a, b, slot = self:number(), self:number(), self:node()
  local inner_slot = node(slot)
  local rate_cell, max_cell = node(slot), node(inner_slot)
  local whole, path = node(rate_cell, max_cell), "@." .. name
  self:line("M.%s = { %s = %d, limits = { %s = %d } }", name, rate, a, max, b)
  self:public(("%s.%s"):format(path, rate), rate_cell)
  self:public(("%s.limits.%s"):format(path, max), max_cell)
  if self.choose.one_in(2) then
    local alias = self:name_for "limits"
    self:line("local %s = M.%s.limits", alias, name)
    self:private(alias .. "." .. max, max_cell)
  elseif not self.skipped.computed_keys then
    self:public(('%s[("%s"):lower()]'):format(path, rate:upper()), whole)
  end
  self:value(path, "$." .. rate, whole, true)
  self:value(path .. ".limits", "$." .. max, max_cell)
  self:setting(rate_cell, ("%s.%s = %%d"):format(path, rate), a)
  self:setting(max_cell, ("%s.limits.%s = %%d"):format(path, max), b)
  self:change(inner_slot, ("%s.limits = { %s = %%d }"):format(path, max))
  self:change(slot, ("%s = { %s = %%d, limits = { %s = 0 } }"):format(path, rate, max))
end

local function upvalue(self)
  local name, initial, cell = self:name_for "secret", self:number(), self:node()
  local place = name
  if self.choose.one_in(2) then
    self:line("local %s = %d", name, initial)
  else
    place = name .. "." .. self:name_for "depth"
    self:line("local %s = {}\n%s = %d", name, place, initial)
  end
  self:line("function M.set_%s(value) %s = value end", name, place)
  self:setting(cell, "@.set_" .. name .. "(%d)", initial)
  self:export(place .. " * x", cell)
end

local function list(self)
  local name, cell = self:name_for "list", self:node()
  self:line("M.%s = { %d, %d }", name, self:number(), self:number())
  local body = self.choose.from {
    "local sum = x; for _, n in ipairs(M.%s) do sum = sum + n end; return sum",
    "local sum = x; for _, n in pairs(M.%s) do sum = sum + n end; return sum",
    "return x + #table.concat(M.%s)",
    "return x + #M.%s",
  }
  self:line("local function measure_%s(x) %s end", name, body:format(name))
  self:export(("measure_%s(x)"):format(name), cell)
  self:change(cell, "table.insert(@." .. name .. ", %d)")
end

-- State that its own readers assign. The script's use of it must never cause a refusal.
local function bookkeeping(word, initial, bodies)
  return function(self)
    local name = self:name_for(word)
    local is_local = self.choose.one_in(2)
    local place = is_local and name or "M." .. name
    self:line("%s%s = %s", is_local and "local " or "", place, initial)
    self:line("function M.use_%s(x) %s end", name, fill(self.choose.from(bodies), "$", place))
    self:public(("@.use_%s(x)"):format(name), self:node())
    self:change(node(), "@.use_" .. name .. "(%d)")
  end
end

local counter = bookkeeping("count", "0", { "$ = $ + 1; return $ > 0 and x or -1" })

local cache = bookkeeping("cache", "{}", {
  "if not $[x] then $[x] = x * x end; return $[x]",
  "local t = $; local hit = t[x] or { square = x * x }; t[x] = hit; return hit.square",
  "$.uses = ($.uses or 0) + 1; return x",
})

local lazy = bookkeeping("lazy", "nil", {
  "$ = $ or 7; return $ + x",
  "if not $ then $ = { size = 7 } end; return $.size + x",
})

local function handlers(self)
  local name = self:name_for "handlers"
  local even, even_reads = self:sum()
  local odd, odd_reads = self:sum()
  local cell = self:node(even_reads, odd_reads)
  self:line("local %s = {}", name)
  self:line("function %s.even(x) return %s end", name, even)
  self:line("function %s.odd(x) return %s end", name, odd)
  self:line("function M.add_%s(kind, handler) %s[kind] = handler end", name, name)
  self:export(name .. '[x % 2 == 0 and "even" or "odd"](x)', cell)
  self:change(cell, "@.add_" .. name .. '("odd", function() return %d end)')
end

local function class(self)
  local name, method, data = self:name_for "Class", self:name_for "total", self:name_for "base"
  local body, reads = self:sum()
  local initial, cell, slot = self:number(), self:node(), self:node(reads)
  local whole = node(cell, slot)
  local other, reference = self:dependency(true)
  local parent = other and other.classes[1]
  self:line("local %s = { %s = %d }\n%s.__index = %s", name, data, initial, name, name)
  if parent then
    self:line("setmetatable(%s, %s)", name, fill(parent.code, "@", reference))
    table.insert(whole.parts, parent.node)
    -- A method that has its parent's name would call itself.
    method = method .. "_" .. self.index
    body = ("%s + self:%s(x)"):format(body, parent.method)
  end
  self:line("function %s:%s(x) return self.n + self.%s + %s end", name, method, data, body)
  self:line("function M.new_%s(n) return setmetatable({ n = n }, %s) end", name, name)
  self:public(("@.new_%s(x):%s(x)"):format(name, method), whole)
  local instance, use = ("@.new_%s(3)"):format(name), ("$:%s(x)"):format(method)
  if self.choose.one_in(4) then
    -- No name leads to this class, so its methods cross as copies, and may be refused as such.
    self:value(instance, use, { changed = true, parts = {} })
    return
  end
  self:line("M.%s = %s", name, name)
  self:value(instance, use, whole)
  table.insert(self.classes, { code = "@." .. name, method = method, node = whole })
  self:setting(cell, ("@.%s.%s = %%d"):format(name, data), initial)
  self:change(slot, ("function @.%s:%s() return %%d end"):format(name, method))
end

local function sentinel(self)
  local name, reads = self:name_for "null", self:node()
  self:line("M.%s = %s", name, self.choose.from { "{}", 'setmetatable({}, { __name = "null" })' })
  self:line("function M.is_%s(value) return value == M.%s and 1 or 0 end", name, name)
  self:value("@." .. name, ("@.is_%s($)"):format(name), reads, true)
  self:value(("{ item = @.%s }"):format(name), ("($.item == @.%s and 1 or 0)"):format(name), reads)
  table.insert(self.identities, { code = "@." .. name, node = reads })
end

local function factory(self)
  local name, slot = self:name_for "scale", self:node()
  self:line("function M.make_%s(k) return function(x) return x * k end end", name)
  self:line("M.%s = M.make_%s(%d)", name, name, self:number())
  self:public(("@.%s(x)"):format(name), slot)
  table.insert(self.functions, { code = "@." .. name, node = slot })
  table.insert(self.functions, { code = ("@.make_%s(77)"):format(name), node = self:node() })
  self:change(slot, ("@.%s = @.make_%s(%%d)"):format(name, name))
end

local function call_across(self)
  local other, reference = self:dependency()
  if other then
    local term = self.choose.from(other.terms)
    self:export(fill(term.code, "@", reference), term.node)
  end
end

-- A value reaches the code that reads it as an argument or as a result.
local function pass_along(self)
  local other, reference = self:dependency()
  if not other or self.choose.one_in(3) then
    other, reference = self, "M"
  end
  local value, name = self.choose.from(other.values), self:name_for "pass"
  local code, use = fill(value.code, "@", reference), fill(value.use, "@", reference)
  if self.choose.one_in(2) then
    self:line("function M.%s(value, x) return %s end", name, fill(use, "$", "value"))
    self:export(("M.%s(%s, x)"):format(name, code), value.node)
  else
    self:line("function M.%s() return %s end", name, code)
    self:export(fill(use, "$", ("M.%s()"):format(name)), value.node)
  end
end

-- Keeps what another module had while this one loaded, which the script may have changed by then.
local function kept_at_load(list_name, format, use)
  return function(self)
    local other, reference = self:dependency(true)
    if other then
      local kept, name = self.choose.from(other[list_name]), self:name_for "kept"
      self:line(format, name, fill(kept.code, "@", reference))
      self.root.changed = self.root.changed or model.may_refuse(kept.node)
      table.insert(self.root.parts, kept.node)
      self:export(name .. use, kept.node)
    end
  end
end

local function plain_function(self)
  self:export(self:sum())
end

local FEATURES = {
  { "fields", 2, field },
  { "configs", 3, config },
  { "upvalues", 2, upvalue },
  { "lists", 1, list },
  { "counters", 1, counter },
  { "caches", 1, cache },
  { "lazy_fields", 1, lazy },
  { "handlers", 1, handlers },
  { "module_classes", 3, class },
  { "sentinels", 1, sentinel },
  { "factories", 1, factory },
  { "calls_across", 4, call_across },
  { "passed_values", 2, pass_along },
  { "kept_functions", 1, kept_at_load("functions", "local %s = %s", "(x)") },
  { "kept_values", 1, kept_at_load("terms", "local %s = (function(x) return %s end)(1)", "") },
  { "functions", 3, plain_function },
}

--- Makes one version of a module. All versions for a `plan.seed` have the same fields, and differ
--- in their numbers. `earlier` lists the modules that it may require.
return function(plan, version, earlier, skipped)
  local self = setmetatable({
    name = plan.name,
    index = plan.index,
    suffix = plan.suffix,
    version = version,
    earlier = earlier,
    skipped = skipped,
    choose = model.chooser(plan.seed),
    root = node(),
    lines = { "local M = {}" },
    counts = {},
    inner = {},
    terms = {},
    values = {},
    functions = {},
    classes = {},
    identities = {},
    changes = {},
  }, Module)
  self:private(tostring(self:number()), self.root)
  local pick_feature = model.weighted(FEATURES, skipped)
  self:export("x + " .. self:number(), self.root)
  for _ = 1, 1 + self.choose.number(4) do
    pick_feature(self.choose)(self)
  end
  plain_function(self)
  self:line "return M"
  self.source = table.concat(self.lines, "\n")
  return self
end

-- Writes a random script that defines modules, classes, consts and tables, changes them, and makes
-- calls in other heaps. Its chunk takes the `test` object of spec/programs/rule_one.lua.
--
-- Each call says what it expects: "answer", "answer or refusal", or "refusal".
local make_module = require "spec.support.rule_one.modules"
local model = require "spec.support.rule_one.model"

local fill, node = model.fill, model.node

local STEPS, MAX_MODULES = 40, 4

local Script = {}
Script.__index = Script

function Script:line(format, ...)
  table.insert(self.lines, format:format(...))
end

function Script:name_for(word)
  self.count = self.count + 1
  return word .. self.count
end

function Script:number()
  return self.choose.number(1000)
end

function Script:install(plan, version)
  local earlier = table.move(self.modules, 1, plan.index - 1, 1, {})
  local module = make_module(plan, version, earlier, self.skipped)
  local source = ("\n" .. module.source):gsub("\n", "\n  ")
  if plan.is_file then
    self:line("test.write(%q, [==[%s\n]==])", plan.name, source)
  else
    self:line("package.preload[%q] = function()%s\nend", plan.name, source)
  end
  return module
end

function Script:load(plan, version)
  local module = self:install(plan, version)
  module.plan, module.variable = plan, self:name_for "module"
  module.root.reloaded = version > 0
  self.modules[plan.index] = module
  self:line("local %s = require %q", module.variable, plan.name)
end

-- A term that calls no method of the script's classes, so that a method can use it.
function Script:simple_term()
  local choose = self.choose
  if choose.one_in(2) then
    return choose.from(self.terms)
  end
  local module = choose.from(self.modules)
  local term = module.terms[math.max(choose.number(#module.terms), choose.number(#module.terms))]
  local is_required = choose.one_in(4) and not self.skipped.inner_requires
  local reference = is_required and ("require(%q)"):format(module.name) or module.variable
  return { code = fill(term.code, "@", reference), node = term.node }
end

function Script:define_method(class, name)
  local term = self:simple_term()
  local inherited = name == "value" and class.inherited or "0"
  local body = ("self.n + self.weight + %s + %s"):format(term.code, inherited)
  self:line("function %s:%s(x) return %s end", class.name, name, body)
  class.node.parts[name] = term.node
end

local function add_module(self)
  local index = #self.modules + 1
  if index <= MAX_MODULES then
    local name = ("generated_%d_%d"):format(self.seed, index)
    table.insert(self.module_names, name)
    self:load({
      name = name,
      index = index,
      seed = self.choose.number(1 << 30),
      suffix = self.has_same_names and "" or string.char(96 + index),
      is_file = self.choose.one_in(2),
    }, 0)
  end
end

local function change_module(self)
  local module = self.choose.from(self.modules)
  if #module.changes > 0 then
    self:line("%s", fill(self.choose.from(module.changes)(self.choose), "@", module.variable))
  end
end

local function reload(self)
  local old = self.choose.from(self.modules)
  old.root.changed = true
  self:line("package.loaded[%q] = nil", old.name)
  self:load(old.plan, old.version + 1)
end

-- New code that the script never loads must not run anywhere.
local function deploy(self)
  self:install(self.choose.from(self.modules).plan, 50)
end

local function add_variable(self)
  local name = self:name_for "variable"
  if self.choose.one_in(3) and not self.skipped.globals then
    name = ("GLOBAL_%d_%s"):format(self.seed, name)
    table.insert(self.global_names, name)
    self:line("%s = %d", name, self:number())
  else
    self:line("local %s = %d", name, self:number())
  end
  table.insert(self.variables, name)
  table.insert(self.terms, { code = name, node = node() })
end

local function change_variable(self)
  self:line("%s = %d", self.choose.from(self.variables), self:number())
end

local function add_helper(self)
  local name, term = self:name_for "helper", self:simple_term()
  self:line("local function %s(x) return 1 + %s end", name, term.code)
  table.insert(self.terms, { code = name .. "(x)", node = term.node })
end

local function add_alias(self)
  local module = self.choose.from(self.modules)
  local value, name = self.choose.from(module.values), self:name_for "alias"
  if value.is_field then
    self:line("local %s = %s", name, fill(value.code, "@", module.variable))
    -- What a field held while it was changed has no name in another heap, even if it is set back.
    local reads = { parts = { value.node }, changed = model.may_refuse(value.node) }
    local code = fill(fill(value.use, "$", name), "@", module.variable)
    table.insert(self.terms, { code = code, node = reads })
  end
end

local function add_const(self)
  local const = { name = self:name_for "const", node = node() }
  local format = "local %s = gmp.const { size = %d, rows = { { %d } } }"
  self:line(format, const.name, self:number(), self:number())
  table.insert(self.consts, const)
  for _, path in ipairs { "$.size", "$.rows[1][1]", "#$.rows" } do
    table.insert(self.terms, { code = fill(path, "$", const.name), node = const.node })
  end
end

-- Returns a statement that changes some const.
function Script:const_change()
  local const = self.choose.from(self.consts)
  local format = self.choose.from { "$.size = %d", "$.rows[1][1] = %d", "table.insert($.rows, %d)" }
  const.node.changed, self.may_refuse_close = true, true
  self.count = self.count + 1
  return fill(format, "$", const.name):format(-self.count)
end

local function change_const(self)
  if #self.consts > 0 then
    self:line("%s", self:const_change())
  end
end

local function add_class(self)
  local choose, name = self.choose, self:name_for "Class"
  local class, module = { name = name, node = node() }, choose.from(self.modules)
  self:line("local %s = { weight = %d }\n%s.__index = %s", name, self:number(), name, name)
  if #self.classes > 0 and choose.one_in(2) then
    local parent = choose.from(self.classes)
    self:line(
      choose.from { "setmetatable(%s, %s)", "setmetatable(%s, { __index = %s })" },
      name,
      parent.name
    )
    class.inherited, class.node.parts.parent = parent.name .. ".value(self, x)", parent.node
  elseif #module.classes > 0 and choose.one_in(2) then
    local parent = choose.from(module.classes)
    self:line("setmetatable(%s, %s)", name, fill(parent.code, "@", module.variable))
    class.inherited, class.node.parts.parent = ("self:%s(x)"):format(parent.method), parent.node
  end
  self:line("function %s.new(n) return setmetatable({ n = n }, %s) end", name, name)
  self:define_method(class, "value")
  table.insert(self.classes, class)
end

local function change_class(self)
  local class, kind = self.choose.from(self.classes), self.choose.number(4)
  if kind == 1 then
    self:line("%s.weight = %d", class.name, self:number())
  elseif kind == 2 then
    self:line("%s.extra = nil", class.name)
    class.node.parts.extra = nil
  else
    self:define_method(class, kind == 3 and "value" or "extra")
  end
end

local TABLES = { "{}", "{ 1, nil, 3 }", "{ nil, 2 }", "{ nil, nil, nil, 4 }", "{ __index = 1 }" }

local function add_table(self)
  local name = self:name_for "data"
  self:line("local %s = %s", name, self.choose.from(TABLES))
  table.insert(self.tables, name)
end

local function change_table(self)
  local choose = self.choose
  local key = choose.from { "[1]", "[2]", "[3]", "[4]", "[6]", ".__index", ".__index", ".next" }
  local value = choose.from { "nil", self:number(), self:number(), choose.from(self.tables) }
  local changed = choose.from(self.tables)
  if key ~= ".__index" or value ~= changed then -- That would make it a class.
    self:line("%s%s = %s", changed, key, value)
  end
end

local USE_OF_INSTANCE = "$:value(x) + ($.extra and $:extra(x) or 0)"
local USE_OF_TABLE = "#$ + (tonumber($.__index) or 0) + (tonumber($.next and $[2]) or 0)"

-- An argument, a term that uses it as "$", and what that term reads.
function Script:argument()
  local choose = self.choose
  local kind, module = choose.number(5), choose.from(self.modules)
  if kind == 1 then
    return choose.from(self.tables), USE_OF_TABLE, node(), true
  elseif kind == 2 then
    local class = choose.from(self.classes)
    return class.name .. ".new(5)", USE_OF_INSTANCE, class.node, true
  elseif kind == 3 then
    local term = choose.from(module.terms)
    return module.variable, fill(term.code, "@", "$"), term.node
  elseif kind == 4 then
    local value = choose.from(module.values)
    return fill(value.code, "@", module.variable), fill(value.use, "@", module.variable), value.node
  end
  local class = choose.from(self.classes)
  return "0", fill(USE_OF_INSTANCE, "$", class.name .. ".new(x)"), class.node
end

function Script:call(reads, code, expectation)
  local way = self.choose.from { "offload", "pool", "pool", "pair" }
  if not expectation then
    expectation = model.may_refuse(reads, way ~= "offload") and "answer or refusal" or "answer"
  end
  self:line("test.call(%q, %q, %s)", way, expectation, code)
end

-- The function returns a number, a value that comes back as a copy, and one that stays itself.
local function call_script_function(self)
  local choose = self.choose
  local term = choose.one_in(3) and self.terms[1] or self:simple_term()
  local argument, use, reads, is_returned = "0", "$", node(), false
  if choose.one_in(2) or term == self.terms[1] then
    argument, use, reads, is_returned = self:argument()
  end
  local module, identity = choose.from(self.modules), { code = "nil", node = node() }
  if #module.identities > 0 and choose.one_in(3) then
    identity = choose.from(module.identities)
  elseif choose.one_in(8) then
    local named = choose.from(#self.consts > 0 and choose.one_in(2) and self.consts or self.classes)
    identity = { code = named.name, node = named.node }
  end
  local code = ("function(x, v) return %s + %s, %s, %s end, %d, %s"):format(
    term.code,
    fill(use, "$", "v"),
    is_returned and "v" or "nil",
    fill(identity.code, "@", module.variable),
    choose.number(9),
    argument
  )
  self:call(node(term.node, reads, identity.node), code)
end

local function call_module_function(self)
  local module = self.choose.from(self.modules)
  local target = self.choose.from(module.functions)
  self:call(target.node, fill(target.code, "@", module.variable) .. ", " .. self.choose.number(9))
end

-- A write that would change only the receiver's copy must not vanish in silence.
local function write_in_receiver(self)
  if #self.consts > 0 and self.choose.one_in(2) then
    self:call(nil, ("function() %s end"):format(self:const_change()), "refusal")
  else
    local class = self.choose.from(self.classes)
    class.node.changed, self.may_refuse_close = true, true
    local code = 'function() rawset(%s, "weight", %s.weight + 1) end'
    self:call(nil, code:format(class.name, class.name), "refusal")
  end
end

local STEP_KINDS = {
  { "late_modules", 2, add_module },
  { "module_changes", 12, change_module },
  { "reloads", 1, reload },
  { "deploys", 1, deploy },
  { "variables", 1, add_variable },
  { "variable_changes", 4, change_variable },
  { "helpers", 2, add_helper },
  { "aliases", 2, add_alias },
  { "consts", 2, add_const },
  { "const_changes", 1, change_const },
  { "classes", 2, add_class },
  { "class_changes", 6, change_class },
  { "tables", 1, add_table },
  { "table_changes", 8, change_table },
  { "receiver_writes", 1, write_in_receiver },
  { "script_calls", 32, call_script_function },
  { "module_calls", 10, call_module_function },
}

--- Returns the script for `seed`, without the features whose names are in the set `skipped`.
return function(seed, skipped)
  local self = setmetatable({
    seed = seed,
    skipped = skipped,
    choose = model.chooser(seed),
    count = 0,
    lines = { 'local gmp, test = require "gmp", ...' },
    terms = { { code = "x", node = node() } },
    modules = {},
    variables = {},
    consts = {},
    classes = {},
    tables = {},
    module_names = {},
    global_names = {},
  }, Script)
  self.has_same_names = self.choose.one_in(4) and not skipped.same_names
  for _ = 1, self.choose.number(3) do
    add_module(self)
  end
  add_variable(self)
  add_class(self)
  add_table(self)
  local pick_step = model.weighted(STEP_KINDS, skipped)
  for _ = 1, STEPS do
    pick_step(self.choose)(self)
  end
  self.source = table.concat(self.lines, "\n")
  return self
end

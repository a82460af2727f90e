-- argparse, with a parser that a task makes and one that a module keeps.
local argparse = require "argparse"

package.preload.command_line = function()
  local parser = require "argparse"("tool", "Does things.")
  parser:argument "input"
  parser:option("-n --count", "How many.", "1"):convert(tonumber)
  parser:flag("-v --verbose"):count "*"
  return {
    parse = function(words)
      return parser:pparse(words)
    end,
    help = function()
      return parser:get_help()
    end,
  }
end
local command_line = require "command_line"

local heaps <close> = require("spec.support.across").open()

local _, options = heaps:same(command_line.parse, { "in.txt", "-vv", "--count", "3" })
assert(options.input == "in.txt" and options.count == 3 and options.verbose == 2)
assert(heaps:same(command_line.parse, { "--cuont" }) == false)
heaps:same(command_line.help)

heaps:same(function(words)
  local parser = argparse "store"
  parser:command_target "command"
  parser:command("add"):argument("files"):args "+"
  parser:command "list"
  return parser:get_usage(), parser:pparse(words)
end, { "add", "a", "b" })

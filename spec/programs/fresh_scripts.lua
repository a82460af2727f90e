-- Goroutines write scripts and run them at once. A child that is starting has a copy of every
-- descriptor, so without care some of the scripts are "busy".
local gmp = require "gmp"

local folder = assert(gmp.fs.tempdir())
local _ <close> = gmp.defer(gmp.fs.remove, folder, { recursive = true })

local function write_and_run(id)
  for round = 1, 30 do
    local path = ("%s/%d-%d"):format(folder, id, round)
    local argv = { path }
    if round % 3 == 0 then
      local file <close> = assert(io.open(path, "w"))
      assert(file:write "#!/bin/sh\n")
    else
      assert(gmp.fs.write(path, "#!/bin/sh\n"))
      argv = round % 3 == 1 and argv or { "sh", "-c", path }
    end
    assert(gmp.fs.chmod(path, "755"))
    local result = assert(gmp.process.run(argv))
    assert(result.status == 0, result.stderr)
  end
end

local group <close> = gmp.group()
for id = 1, 8 do
  group:spawn(write_and_run, id)
end
group:wait()

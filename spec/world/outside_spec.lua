-- What a world owes to the code around it, and must not take from it.
local gmp = require "gmp"
local support = require "spec.support"

local ALL = math.huge

local function idle()
  while gmp.frame() do
  end
end

describe("a sleep on a clock that moves by hand", function()
  -- Starts sleepers with `go`, and calls `frame(seconds)` for ten seconds of frames.
  local check_frames = [[
    local function check_frames(rate, go, frame)
      local origin, count, finished = nil, 0, 0
      local function sleeper(sleep)
        go(function()
          origin = origin or gmp.now()
          for n = 1, 10 * rate do
            local time = sleep(n)
            assert(count == n, ("sleep %d ended in frame %d"):format(n, count))
            assert(gmp.now() >= (time or 0), "the time has not come")
          end
          finished = finished + 1
        end)
      end
      local function sleep_until(time)
        gmp.sleep_until(time)
        return time
      end
      sleeper(function(n) return sleep_until(origin + n / rate) end)
      sleeper(function() return sleep_until(gmp.now() + 1 / rate) end)
      sleeper(function() gmp.sleep(1 / rate) end)
      frame(0)
      for n = 1, 10 * rate do
        count = n
        frame(1 / rate)
      end
      assert(finished == 3)
    end
  ]]

  it("ends in the frame that it names, and not before its time, in a world", function()
    support.check(check_frames .. [[
      for _, rate in ipairs { 7, 30, 60, 90, 144 } do
        local w <close> = gmp.world()
        check_frames(rate, function(fn) w:go(fn) end, function(seconds)
          w:advance(seconds)
          w:step(math.huge)
          assert(w:now() < 10.000001)
        end)
      end
    ]])
  end)

  it("does so on the manual clock", function()
    support.check(check_frames .. [[
      gmp.config { clock = "manual" }
      check_frames(60, gmp.go, function(seconds)
        gmp.advance(seconds)
        gmp.step(math.huge)
      end)
    ]])
  end)

  it("reaches its time in a test", function()
    gmp.test(function()
      gmp.sleep_until(1 / 3)
      assert.equal(1 / 3, gmp.now())
      gmp.sleep_until(1)
      gmp.sleep(1)
      assert.equal(2, gmp.now())
    end)
  end)
end)

describe("the code that steps a world", function()
  it("can close one of its tasks, which cleans up in the next step", function()
    local w <close>, is_clean = gmp.world(), false
    do
      local _ <close> = w:task(function()
        local _ <close> = gmp.defer(function()
          is_clean = true
        end)
        idle()
      end)
      w:step(ALL)
    end
    assert.is_false(is_clean)
    w:step(ALL)
    assert.is_true(is_clean)
  end)

  it("can time out of a wait for a group of its tasks", function()
    local w <close> = gmp.world()
    local with_handle, without = gmp.group(), gmp.group()
    w:go(function()
      assert(with_handle:go(idle))
      without:go(idle)
    end)
    w:step(ALL)
    for _, group in ipairs { with_handle, without } do
      assert.same({ false, "timeout" }, { gmp.timeout(0.001, group.wait, group) })
    end
    assert.equal(math.huge, w:step(ALL))
  end)

  it("learns that a step was cut short, even if only timers were due", function()
    local w <close> = gmp.world { seed = 1 }
    w:go(function()
      while true do
        gmp.sleep_until(0)
      end
    end)
    w:step(0)
    assert.equal(1, w:overruns())
    assert.same({ false, "timeout" }, { gmp.timeout(0.001, w.step, w, ALL) })
    assert.equal(2, w:overruns())
  end)

  it("lets its siblings run, even if it never waits", function()
    support.check [[
      local function match(has_ended)
        local w <close> = gmp.world { seed = 1 }
        w:go(function() while gmp.frame() do end end)
        repeat w:step(math.huge) until has_ended:load() == 1
      end
      local pool <close> = gmp.pool { size = 1 }
      for _, go in ipairs { gmp.task, function(...) return pool:go(...) end } do
        local has_ended = gmp.atomic(0)
        local task = go(match, has_ended)
        go(function() gmp.sleep(0.001) has_ended:store(1) end)
        task:wait()
      end
    ]]
  end)

  it("changes no order among blocked publishers by being slow", function()
    local w <close>, topic, order = gmp.world { seed = 1 }, gmp.topic(), {}
    local subscription <close> = topic:subscribe { capacity = 1 }
    topic:publish(0)
    for n = 1, 4 do
      w:go(topic.publish, topic, n)
      w:step(ALL)
      gmp.sleep(0.006) -- Any other publisher looks for dropped subscriptions after 10 ms.
    end
    for n = 1, 5 do
      order[n] = subscription:recv(0)
      w:step(ALL)
    end
    assert.same({ 0, 1, 2, 3, 4 }, order)
  end)
end)

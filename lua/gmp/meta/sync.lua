---@meta _
--- Wait groups, locks and their kin, for editors. docs/sync.md has the details.

---@class gmp
local gmp = {}

---@class gmp.WaitGroup
local WaitGroup = {}

--- Adds to the counter. Raises if that would make it negative.
---@param n? integer Default: 1.
function WaitGroup:add(n) end

--- Takes one from the counter.
function WaitGroup:done() end

--- Blocks until the counter is zero.
function WaitGroup:wait() end

---@return gmp.WaitGroup
function gmp.waitgroup() end

--- For a `<close>` variable. Releases its hold, unless that has been released already.
---@class gmp.Guard
local Guard = {}

function Guard:close() end

---@class gmp.Mutex
local Mutex = {}

--- Blocks until the caller alone holds it.
---@return gmp.Guard
function Mutex:lock() end

--- Locks it only if that needs no wait.
---@return boolean locked
function Mutex:trylock() end

--- Any goroutine may unlock it. Raises if it is not locked.
function Mutex:unlock() end

---@return gmp.Mutex
function gmp.mutex() end

---@class gmp.RWMutex: gmp.Mutex
local RWMutex = {}

--- Blocks while a writer holds it or waits ahead of the caller.
---@return gmp.Guard
function RWMutex:rlock() end

---@return boolean locked
function RWMutex:tryrlock() end

--- Raises if it has no reader.
function RWMutex:runlock() end

---@return gmp.RWMutex
function gmp.rwmutex() end

---@class gmp.Cond
local Cond = {}

--- Unlocks the mutex, blocks until signalled, and locks it again, also when canceled.
function Cond:wait() end

--- Wakes the oldest waiter, if there is one.
function Cond:signal() end

--- Wakes every waiter.
function Cond:broadcast() end

---@param mutex gmp.Mutex
---@return gmp.Cond
function gmp.cond(mutex) end

---@class gmp.Once
local Once = {}

--- Calls `fn` the first time. Every caller gets its results; if it raised, later ones get
--- `nil, err`.
---@param fn function
---@param ... any
---@return any ...
function Once:call(fn, ...) end

---@return gmp.Once
function gmp.once() end

---@class gmp.Semaphore
local Semaphore = {}

--- Blocks until it has a permit.
---@return gmp.Guard
function Semaphore:acquire() end

---@return boolean acquired
function Semaphore:tryacquire() end

--- Raises if no permit is out.
function Semaphore:release() end

---@param permits integer
---@return gmp.Semaphore
function gmp.semaphore(permits) end

---@class gmp.Rate
local Rate = {}

--- Blocks until it has a token.
function Rate:wait() end

--- Takes a token if there is one and nobody is waiting.
---@return boolean allowed
function Rate:allow() end

--- A token bucket, full at first.
---@param per_second number
---@param burst? integer The bucket's size. Default: 1.
---@return gmp.Rate
function gmp.rate(per_second, burst) end

---@class gmp.Atomic
local Atomic = {}

---@return integer
function Atomic:load() end

---@param n integer
function Atomic:store(n) end

---@param n? integer Default: 1.
---@return integer sum The new value.
function Atomic:add(n) end

--- Stores `new` if the value is `old`.
---@param old integer
---@param new integer
---@return boolean swapped
function Atomic:cas(old, new) end

--- An integer that every heap may read and change.
---@param n? integer Default: 0.
---@return gmp.Atomic
function gmp.atomic(n) end

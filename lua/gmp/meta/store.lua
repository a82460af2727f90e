---@meta _
--- Named objects and stores, for editors. docs/shared.md has the details.

---@class gmp
local gmp = {}

--- The runtime's one gmp object of that name. The first caller, in any heap, runs `make(...)`, and
--- the others wait for it. If it raises, the next caller tries.
---@generic T
---@param name string
---@param make fun(...): T
---@param ... any
---@return T
function gmp.shared(name, make, ...) end

---@alias gmp.StoreKey string|integer

--- A map for all heaps. `#store` is the number of live keys.
---@class gmp.Store
---@operator len: integer
local Store = {}

--- A copy of the value, or nil. Never waits for a writer's function.
---@param key gmp.StoreKey
---@return any
function Store:get(key) end

--- Stores a copy of the value, or deletes the key. Raises if the value could never fit.
---@param key gmp.StoreKey
---@param value any
---@param ttl? gmp.Duration Default: it never expires.
---@return true
function Store:set(key, value, ttl) end

--- Stores only if the key is absent, and says whether it did.
---@param key gmp.StoreKey
---@param value any
---@param ttl? gmp.Duration
---@return boolean
function Store:add(key, value, ttl) end

--- Adds to a number, absent being 0, and returns the sum.
---@param key gmp.StoreKey
---@param n? number Default: 1.
---@param ttl? gmp.Duration For a new key only.
---@return number
function Store:incr(key, n, ttl) end

--- Atomically replaces the value with `fn(value)`, and returns that. `fn` runs once and may block.
---@generic T
---@param key gmp.StoreKey
---@param fn fun(value: any): T
---@param ttl? gmp.Duration Default: the key expires when it would have.
---@return T
function Store:update(key, fn, ttl) end

--- The value, or `fn(key)` stored. Of all who miss at once, in any heap, one runs `fn`.
--- Its `nil, reason` is returned, and not stored.
---@param key gmp.StoreKey
---@param fn fun(key: gmp.StoreKey): any, any?
---@param ttl? gmp.Duration
---@return any value
---@return any? reason
function Store:fetch(key, fn, ttl) end

--- The seconds that the key has left: `math.huge` if it never expires, and nil if it is absent.
---@param key gmp.StoreKey
---@return number?
function Store:ttl(key) end

--- A list of the live keys.
---@return gmp.StoreKey[]
function Store:keys() end

--- What the live entries count for toward `max_bytes`.
---@return integer
function Store:bytes() end

--- Deletes every key.
function Store:clear() end

--- With `max_bytes` it evicts the least recently used. Without, it never evicts.
---@param options? { max_bytes?: integer }
---@return gmp.Store
function gmp.store(options) end

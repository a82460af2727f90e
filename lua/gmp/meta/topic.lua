---@meta _
--- Topics and subscriptions, for editors. docs/shared.md has the details.

---@class gmp
local gmp = {}

--- Sends each value to all its subscriptions, in one order for all. `#` is their number.
---@class gmp.Topic
---@operator len: integer
local Topic = {}

--- Blocks while a subscription that blocks is full. Raises on nil, and if the topic is closed.
---@param value any
function Topic:publish(value) end

--- As `publish`, but gives up if there is no room in time. Then no subscription gets the value.
---@param value any
---@param timeout? gmp.Duration Default: 0.
---@return boolean published
function Topic:trypublish(value, timeout) end

---@class gmp.Topic.SubscribeOptions
---@field capacity? integer Default: 64.
---@field on_full? "block"|"drop"|"close" Default: "block".

--- A channel of what is published from now on.
---@param options? gmp.Topic.SubscribeOptions
---@return gmp.Subscription
function Topic:subscribe(options) end

--- Closes every subscription too. Blocked publishers raise. Harmless to repeat.
function Topic:close() end

--- A channel on which only its topic sends. Subscribers in one heap get the same table.
---@class gmp.Subscription: gmp.Chan
local Subscription = {}

--- The number of values that it had no room for.
---@return integer
function Subscription:missed() end

--- Unsubscribes. What it holds can still be received. Harmless to repeat.
function Subscription:close() end

---@return gmp.Topic
function gmp.topic() end

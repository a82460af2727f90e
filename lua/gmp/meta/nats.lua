---@meta gmp.nats
-- Channels and work queues across machines, from the rock gmp-nats: see docs/clustering.md.

---@class gmp
---@field nats gmp.nats

---@class gmp.nats
---@field Message gmp.nats.Message The metatable of messages.
---@field Job gmp.nats.Job The metatable of jobs.
local nats = {}

---@alias gmp.nats.Value boolean|number|string|table

---@class gmp.nats.Format
---@field raw? boolean Values are strings, sent as they are and not as MessagePack.
---@field max_size? integer The most bytes of one message. Default: 16 MiB.

---@class gmp.nats.Tls
---@field cafile? string A PEM file with the only authorities to trust. Default: the system's.
---@field cert? string A PEM file with our certificate, and then its chain.
---@field key? string A PEM file with its key. Default: `cert`.
---@field host? string The name that the server's certificate must have. Default: the URL's.

---@class gmp.nats.ConnectOptions: gmp.nats.Format
---@field name? string Shown in the server's monitoring.
---@field user? string
---@field password? string
---@field token? string
---@field credentials? string The path of a .creds file, or of a JWT.
---@field nkey? string A public NKey.
---@field seed? string The path of the seed of `nkey` or of the JWT.
---@field tls? boolean|gmp.nats.Tls
---@field timeout? gmp.Duration For connect, subscribe, request, flush and close. Default: 5 s.

---@class gmp.nats.SubscribeOptions: gmp.nats.Format
---@field group? string Each message goes to one member of the group.
---@field capacity? integer Messages that may wait. Default: 65,536.
---@field max_bytes? integer Bytes that may wait. Default: 64 MiB.

---@class gmp.nats.QueueOptions: gmp.nats.Format
---@field ack_wait? gmp.Duration After this, an unanswered job is delivered again. At first: 30 s.
---@field prefetch? integer The capacity of the queue's channel. Default: 1.
---@field replicas? integer Of a new queue. Default: 3 in a cluster, otherwise 1.
---@field timeout? gmp.Duration For opening, put, size and delete. Default: 30 s.

---@class gmp.nats.Message
---@field subject string
---@field value any
---@field missed? integer How many messages were dropped just before this one.
---@field requester? userdata Present in a request.
local Message = {}

---@param value? gmp.nats.Value
---@return true? ok
---@return string? reason
function Message:reply(value) end

--- A channel of gmp.nats.Message.
---@class gmp.nats.Subscription: gmp.Chan
local Subscription = {}

---@return integer dropped For lack of room.
---@return integer skipped As malformed, too deep or too large.
function Subscription:missed() end

--- Unsubscribes, and closes the channel. May be repeated.
function Subscription:close() end

---@class gmp.nats.Job
---@field value any
---@field attempt integer The server's count of its deliveries, from 1.
---@field receipt userdata
local Job = {}

--- Removes the job from the queue.
---@return true? ok
---@return string? reason
function Job:ack() end

--- Has the job delivered again, at once or after `delay`.
---@param delay? gmp.Duration
---@return true? ok
---@return string? reason
function Job:retry(delay) end

--- Starts the job's ack_wait afresh.
---@return true? ok
---@return string? reason
function Job:touch() end

---@class gmp.nats.Queue
local Queue = {}

--- Returns once the server has stored the job.
---@param value gmp.nats.Value
---@param timeout? gmp.Duration
---@return true? ok
---@return string? reason
function Queue:put(value, timeout) end

--- The queue's channel of gmp.nats.Job: the same one, until it is closed.
---@return gmp.Chan jobs
function Queue:chan() end

--- The jobs that are stored, those being worked on included.
---@return integer? count
---@return string? reason
function Queue:size() end

--- Closes the channel, and gives back the jobs in it. The queue stays on the server.
function Queue:close() end

--- Closes, and removes the queue and its jobs from the server.
---@return true? ok
---@return string? reason
function Queue:delete() end

---@class gmp.nats.Connection
local Connection = {}

--- At most once. Blocks only while the connection's outbox is full.
---@param subject string
---@param value gmp.nats.Value
---@param options? gmp.nats.Format
---@return true? ok
---@return string? reason
function Connection:publish(subject, value, options) end

---@param subject string
---@param options? gmp.nats.SubscribeOptions
---@return gmp.nats.Subscription? subscription
---@return string? reason
function Connection:subscribe(subject, options) end

---@param subject string
---@param value? gmp.nats.Value
---@param timeout? gmp.Duration
---@param options? gmp.nats.Format
---@return any reply
---@return string? reason
function Connection:request(subject, value, timeout, options) end

--- Opens a durable work queue, creating it if need be.
---@param name string
---@param options? gmp.nats.QueueOptions
---@return gmp.nats.Queue? queue
---@return string? reason
function Connection:queue(name, options) end

--- Waits until the server has all that was published or acknowledged before.
---@return true? ok
---@return string? reason
function Connection:flush() end

--- False while it is reconnecting, and once it is closed.
---@return boolean
function Connection:connected() end

--- Closes its subscriptions and queues, and waits for what is unsent.
---@return true? ok
---@return string? reason
function Connection:close() end

---@param url string|string[] One server or several, in a list or separated by commas.
---@param options? gmp.nats.ConnectOptions
---@return gmp.nats.Connection? connection
---@return string? reason
function nats.connect(url, options) end

return nats

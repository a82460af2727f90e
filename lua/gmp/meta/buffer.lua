---@meta _
--- Buffers and views, for editors. docs/shared.md has the details.

--- Bytes of a fixed size that every heap may read and change. Positions count from 1, and one that
--- is out of range raises.
---@class gmp.Buffer
---@operator len: integer
local Buffer = {}

--- A buffer's bytes as an array of numbers, from 1, in the machine's byte order.
---@class gmp.View
---@field [integer] number
---@operator len: integer

--- A copy of the bytes from `i` to `j`.
---@param i? integer Default: 1.
---@param j? integer Default: the last.
---@return string
function Buffer:string(i, j) end

--- A buffer over the same bytes, from `i` to `j`.
---@param i? integer Default: 1.
---@param j? integer Default: the last.
---@return gmp.Buffer
function Buffer:slice(i, j) end

--- Writes `bytes` at `i`. They may overlap the place that they go to.
---@param i integer
---@param bytes string|gmp.Buffer
---@return integer next The position after them.
function Buffer:put(i, bytes) end

--- Sets each byte from `i` to `j`.
---@param byte integer From 0 to 255.
---@param i? integer Default: 1.
---@param j? integer Default: the last.
function Buffer:fill(byte, i, j) end

--- Writes at `i` what `string.pack` would return. If it raises, it has written nothing.
---@param i integer
---@param format string
---@param ... number|string
---@return integer next The position after the last field.
function Buffer:pack(i, format, ...) end

--- As `string.unpack`: the values at `i`, and then the position after them.
---@param i integer
---@param format string
---@return any ...
function Buffer:unpack(i, format) end

--- Bytes after the last whole element are left out.
---@param type "i8"|"u8"|"i16"|"u16"|"i32"|"u32"|"i64"|"f32"|"f64"
---@return gmp.View
function Buffer:view(type) end

---@class gmp
local gmp = {}

--- Makes a buffer of that many zeros, or with a copy of the bytes.
---@param contents integer|string|gmp.Buffer
---@return gmp.Buffer
function gmp.buffer(contents) end

---@meta gmp.fs.native
-- The part of gmp.fs that is in C, and its files: see docs/system.md.

---@class gmp.fs.Info
---@field type "file"|"directory"|"link"|"fifo"|"socket"|"device"
---@field size integer
---@field permissions string In octal: "644".
---@field modified number Seconds since 1970, as are the next two.
---@field accessed number
---@field changed number
---@field uid integer
---@field gid integer
---@field links integer
---@field device integer
---@field inode integer

---@alias gmp.fs.Flush fun(self: gmp.File): file: gmp.File?, reason: string?, errno: integer?

---@class gmp.File
---@field flush gmp.fs.Flush
---@field sync gmp.fs.Flush Also waits until the data is on the disk.
local File = {}

--- Takes the formats of `io.read`. Gives nil at the end, or `nil, reason[, errno]`.
---@param ... string|integer
---@return any ...
function File:read(...) end

---@param ... string|integer
---@return fun(): any, ...
function File:lines(...) end

--- As `read(#buffer)`, but puts the bytes at the start of the buffer.
---@param buffer gmp.Buffer
---@return integer? count Nil at the end of the file.
---@return string? reason
---@return integer? errno
function File:read_into(buffer) end

---@param ... string|number|gmp.Buffer
---@return gmp.File? file
---@return string? reason
---@return integer? errno
function File:write(...) end

---@param origin? "set"|"cur"|"end"
---@param offset? integer
---@return integer? position
---@return string? reason
---@return integer? errno
function File:seek(origin, offset) end

---@param mode "no"|"line"|"full"
---@return true
function File:setvbuf(mode) end

--- The most that one format may read.
---@param bytes number
---@return true
function File:setlimit(bytes) end

--- The bytes that writes have taken so far.
---@return integer
function File:written() end

---@return integer? descriptor
---@return string? reason
---@return integer? errno
function File:fd() end

---@return true? ok
---@return string? reason
---@return integer? errno
function File:close() end

---@alias gmp.fs.Stat fun(path: string): info: gmp.fs.Info?, reason: string?, errno: integer?
---@alias gmp.fs.Lookup fun(path: string): path: string?, reason: string?, errno: integer?
---@alias gmp.fs.Change fun(path: string): ok: true?, reason: string?, errno: integer?
---@alias gmp.fs.Write fun(path: string, data: string|gmp.Buffer): true?, string?, integer?

---@class gmp.fs.native
---@field IS_WINDOWS boolean
---@field stdin gmp.File
---@field stdout gmp.File
---@field stderr gmp.File
---@field ENOENT integer
---@field ENOTDIR integer
---@field EEXIST integer
---@field write gmp.fs.Write Makes `data` the whole of the file.
---@field append gmp.fs.Write
---@field stat gmp.fs.Stat
---@field lstat gmp.fs.Stat As `stat`, but describes a link itself.
---@field readlink gmp.fs.Lookup
---@field realpath gmp.fs.Lookup
---@field mkdtemp gmp.fs.Lookup
---@field mkdir gmp.fs.Change
---@field remove gmp.fs.Change
local native = {}

---@param path string
---@param mode? string As for `io.open`; "wx" fails if the file exists.
---@return gmp.File? file
---@return string? reason
---@return integer? errno
function native.open(path, mode) end

--- Opens and empties a file, which is no more readable than `source`.
---@param path string
---@param source gmp.File
---@return gmp.File? file
---@return string? reason
---@return integer? errno
function native.open_copy(path, source) end

--- As `file:lines`, but the iterator closes the file at its end.
---@param file gmp.File
---@param ... string|integer Formats.
---@return fun(): any, ...
function native.lines(file, ...) end

--- The names in a folder, sorted, without "." and "..".
---@param path string
---@return string[]? names
---@return string? reason
---@return integer? errno
function native.list(path) end

---@param from string
---@param to string
---@return true? ok
---@return string? reason
---@return integer? errno
function native.rename(from, to) end

---@param target string
---@param path string
---@return true? ok
---@return string? reason
---@return integer? errno
function native.symlink(target, path) end

---@param path string
---@param permissions string In octal: "644".
---@return true? ok
---@return string? reason
---@return integer? errno
function native.chmod(path, permissions) end

return native

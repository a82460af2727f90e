-- gmp.fs: files and folders. The single system calls are in C, and this builds the rest from them.
local native = require "gmp.fs.native"
local problem_with = require "gmp.options"

---@class gmp.fs
local fs = {
  open = native.open,
  write = native.write,
  append = native.append,
  stat = native.stat,
  lstat = native.lstat,
  list = native.list,
  rename = native.rename,
  symlink = native.symlink,
  readlink = native.readlink,
  realpath = native.realpath,
  chmod = native.chmod,
  stdin = native.stdin,
  stdout = native.stdout,
  stderr = native.stderr,
}

local COPY_STEP = 1 << 20

-- The separator that gmp writes, and patterns for any separator and for any other character.
local SEPARATOR, SLASH, OTHER = "/", "/", "[^/]"
if native.IS_WINDOWS then
  SEPARATOR, SLASH, OTHER = "\\", "[/\\]", "[^/\\]"
end

-- The roots of Windows, in lower case with backslashes: a share, a device or volume, and a drive.
local WINDOWS_ROOTS = { [[^\\[?.]\+unc\+[^\]*\*[^\]*()]], [[^\\+[^\]*\*[^\]*()]], "^%a:()" }

--- Splits off the drive or the share that a path begins with. Only Windows has those.
---@param path string
---@return string root
---@return string rest
local function split_root(path)
  for _, pattern in ipairs(native.IS_WINDOWS and WINDOWS_ROOTS or {}) do
    local after = path:lower():gsub("/", "\\"):match(pattern)
    if after then
      return path:sub(1, after - 1), path:sub(after)
    end
  end
  return "", path
end

--- Whether a name stands for a folder above it. Windows drops the dots and spaces at a name's end.
---@param name string
---@return boolean
local function leads_up(name)
  return name:find(native.IS_WINDOWS and "^[. ]+$" or "^%.%.?$") ~= nil
end

---@param name string Of the function.
---@param position integer
---@param path any
local function check_path(name, position, path)
  local why
  if type(path) ~= "string" and type(path) ~= "number" then
    why = "string expected, got " .. type(path)
  elseif tostring(path):find("\0", 1, true) then
    why = "contains a zero byte"
  end
  if why then
    error(("bad argument #%d to '%s' (%s)"):format(position, name, why), 3)
  end
end

--- Reads the table of options of a function that has just one.
---@param name string Of the function.
---@param options any
---@param key string
---@return boolean
local function check_flag(name, options, key)
  local why = problem_with(options, key)
  local value = not why and options and options[key]
  if value and value ~= true then
    why = ("option '%s' must be true or false"):format(key)
  end
  if why then
    error(("bad argument #2 to '%s' (%s)"):format(name, why), 3)
  end
  return value == true
end

--- Passes a result on, and puts the path in front of a failure's message.
---@param path string
---@param result any
---@param reason? string
---@param errno? integer
---@return any ...
local function with_path(path, result, reason, errno)
  if result then
    return result
  end
  return nil, errno and path .. ": " .. reason or reason, errno
end

--- The whole of a file.
---@param path string
---@return string? data
---@return string? reason
---@return integer? errno
function fs.read(path)
  check_path("read", 1, path)
  local file <close>, reason, errno = fs.open(path)
  if not file then
    return nil, reason, errno
  end
  return with_path(path, file:read "a")
end

--- As `io.lines`: raises if the file cannot be opened, and closes it when the loop ends.
---@param path string
---@param ... string|integer Formats.
---@return fun(): any, ...
---@return nil
---@return nil
---@return gmp.File
function fs.lines(path, ...)
  check_path("lines", 1, path)
  local file, reason = fs.open(path)
  if not file then
    error(reason, 2)
  end
  local valid, step = pcall(native.lines, file, ...)
  if not valid then
    file:close()
    -- The file stood where the path does, so only the function's name is wrong.
    error(type(step) == "string" and step:gsub("to '[^']*'", "to 'lines'", 1) or step, 2)
  end
  return step, nil, nil, file
end

--- Whether the path leads to something. If that cannot be told, the answer is a failure.
---@param path string
---@return boolean? exists
---@return string? reason
---@return integer? errno
function fs.exists(path)
  check_path("exists", 1, path)
  local found, reason, errno = fs.stat(path)
  if found or errno == native.ENOENT or errno == native.ENOTDIR then
    return found ~= nil
  end
  return nil, reason, errno
end

---@param path string
---@return true? ok
---@return string? reason
---@return integer? errno
local function make_with_parents(path)
  local made, reason, errno = native.mkdir(path)
  local root, rest = split_root(path)
  local parent = errno == native.ENOENT
    and rest:match("^(.*" .. OTHER .. ")" .. SLASH .. "+" .. OTHER)
  if parent then
    made, reason, errno = make_with_parents(root .. parent)
    if made then
      made, reason, errno = native.mkdir(path)
    end
  end
  if made or errno == native.EEXIST and (fs.stat(path) or {}).type == "directory" then
    return true
  end
  return nil, reason, errno
end

--- Makes a folder. With `parents`, also those above it, and it may exist already.
---@param path string
---@param options? { parents?: boolean }
---@return true? ok
---@return string? reason
---@return integer? errno
function fs.mkdir(path, options)
  check_path("mkdir", 1, path)
  local make = check_flag("mkdir", options, "parents") and make_with_parents or native.mkdir
  return make(tostring(path))
end

--- Makes a new folder that only this user can enter, and returns its path.
---@param parent? string Default: TMPDIR, or /tmp. On Windows, TMP or TEMP.
---@return string? path
---@return string? reason
---@return integer? errno
function fs.tempdir(parent)
  if not parent and native.IS_WINDOWS then
    return native.mkdtemp "gmp-XXXXXX"
  end
  parent = parent or (os and os.getenv and os.getenv "TMPDIR" or ""):match ".+" or "/tmp"
  check_path("tempdir", 1, parent)
  if parent == "" then
    error("bad argument #1 to 'tempdir' (the path is empty)", 2)
  end
  return native.mkdtemp(parent .. SEPARATOR .. "gmp-XXXXXX")
end

--- What somebody else removes meanwhile is no failure.
---@param path string
---@return true? ok
---@return string? reason
---@return integer? errno
local function remove_tree(path)
  local found, reason, errno = fs.lstat(path)
  local names
  if found and found.type == "directory" then
    names, reason, errno = fs.list(path)
  end
  for _, name in ipairs(names or {}) do
    if not leads_up(name) then
      reason, errno = select(2, remove_tree(path .. SEPARATOR .. name))
    end
    if reason then
      break
    end
  end
  if not reason then
    reason, errno = select(2, native.remove(path))
  end
  if reason and errno ~= native.ENOENT then
    return nil, reason, errno
  end
  return true
end

--- Removes a file, a link or an empty folder. With `recursive`, a folder and all that it holds, and
--- the path need not exist. No link is followed.
---@param path string
---@param options? { recursive?: boolean }
---@return true? ok
---@return string? reason
---@return integer? errno
function fs.remove(path, options)
  check_path("remove", 1, path)
  if not check_flag("remove", options, "recursive") then
    return native.remove(path)
  end
  -- A slash at the end would lead through a link.
  local root, rest = split_root(tostring(path))
  local bare = rest:match("^.*" .. OTHER)
  if not bare or leads_up(("/" .. bare):match("^.*" .. SLASH .. "(.*)")) then
    error(("bad argument #1 to 'remove' (will not empty '%s')"):format(path), 2)
  end
  return remove_tree(root .. bare)
end

--- Copies a file. The copy is at no moment readable by a user who cannot read the original.
---@param from string
---@param to string
---@return true? ok
---@return string? reason
---@return integer? errno
function fs.copy(from, to)
  check_path("copy", 1, from)
  check_path("copy", 2, to)
  local source <close>, reason, errno = fs.open(from)
  if not source then
    return nil, reason, errno
  end
  local one, other = fs.stat(from), fs.stat(to)
  if one and other and one.device == other.device and one.inode == other.inode then
    return nil, ("%s and %s are the same file"):format(from, to)
  end
  -- Read before the target is emptied, so that a source that is a folder leaves it as it was.
  local data
  data, reason, errno = source:read(COPY_STEP)
  if reason then
    return with_path(from, nil, reason, errno)
  end
  local target <close>, why, code = native.open_copy(to, source)
  if not target then
    return nil, why, code
  end
  while data do
    why, code = select(2, target:write(data))
    if why then
      target:close()
      return with_path(to, nil, why, code)
    end
    data, reason, errno = source:read(COPY_STEP)
  end
  if reason then
    return with_path(from, nil, reason, errno)
  end
  return with_path(to, target:close())
end

return fs

---@meta gmp.options

---For gmp's own modules: says why `options` is neither nil nor a table with only these keys.
---@param options any
---@param ... string The names of the options.
---@return string? problem
local function problem_with(options, ...) end

return problem_with

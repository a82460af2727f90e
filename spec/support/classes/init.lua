-- Lets one program define its classes either in the script or in a module.
local classes = {}

--- Returns the result of `define()`. If the program's argument is "module", that is a module.
function classes.place(define)
  if arg[1] == "module" then
    package.preload.defined = define
    return (require "defined")
  end
  return define()
end

return classes

# Defines the target gmprt_lua_headers, for code that uses Lua's C API. It links no Lua: a module
# takes that from its host. gmp must be compiled with the very headers that the host's Lua was, so
# they come from GMP_LUA_TARGET, or else LUA_INCLUDE_DIR, or else the system.

# Sets lua_minor, of Lua 5, by the headers in those folders. It names folders and programs, and
# decides nothing in the code.
function(find_lua_minor)
  set(lua_minor 4 PARENT_SCOPE)
  foreach(folder IN LISTS ARGN)
    string(REGEX REPLACE "^\\$<BUILD_INTERFACE:|>$" "" folder "${folder}")
    if(EXISTS "${folder}/lua.h")
      file(STRINGS "${folder}/lua.h" is_55 REGEX "define[ \t]+LUA_VERSION_MINOR_N[ \t]+5")
      if(is_55)
        set(lua_minor 5 PARENT_SCOPE)
      endif()
      return()
    endif()
  endforeach()
endfunction()

# On Windows, links a module to the host's Lua: GMP_LUA_TARGET, or else LUA_LIBRARY, which is the DLL
# itself or its import library.
function(link_hosts_lua target)
  if(WIN32 AND GMP_LUA_TARGET)
    target_link_libraries(${target} PRIVATE ${GMP_LUA_TARGET})
  elseif(WIN32)
    set(CMAKE_FIND_LIBRARY_SUFFIXES .dll .dll.a .lib) # Never a static library: Lua would be there twice.
    find_library(LUA_LIBRARY NAMES lua5${lua_minor} lua5.${lua_minor} lua NAMES_PER_DIR REQUIRED
      HINTS ${LUA_INCLUDE_DIR}/.. ${LUA_INCLUDE_DIR}/../.. PATH_SUFFIXES bin lib)
    target_link_libraries(${target} PRIVATE ${LUA_LIBRARY})
  endif()
endfunction()

add_library(gmprt_lua_headers INTERFACE)
target_include_directories(gmprt_lua_headers INTERFACE runtime bindings ${public_include_dir})

if(GMP_LUA_TARGET)
  if(NOT TARGET ${GMP_LUA_TARGET})
    message(FATAL_ERROR "GMP_LUA_TARGET is '${GMP_LUA_TARGET}', which is not a target. Define it "
      "before adding gmp's folder.")
  endif()
  get_target_property(is_imported ${GMP_LUA_TARGET} IMPORTED)
  get_target_property(folders ${GMP_LUA_TARGET} INTERFACE_INCLUDE_DIRECTORIES)
  find_lua_minor(${folders})
  get_target_property(libraries ${GMP_LUA_TARGET} INTERFACE_LINK_LIBRARIES)
  foreach(library IN LISTS libraries)
    if(TARGET ${library})
      set(folders TRUE) # It may have them from there.
    endif()
  endforeach()
  if(NOT is_imported AND NOT folders)
    message(FATAL_ERROR "The target '${GMP_LUA_TARGET}' does not say where lua.h is. Add "
      "target_include_directories(${GMP_LUA_TARGET} PUBLIC folder).")
  endif()
  target_include_directories(gmprt_lua_headers SYSTEM INTERFACE
    $<TARGET_PROPERTY:${GMP_LUA_TARGET},INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(gmprt_lua_headers INTERFACE
    $<TARGET_PROPERTY:${GMP_LUA_TARGET},INTERFACE_COMPILE_DEFINITIONS>)
  return() # The folders are not known yet, so it is left to gmprt_lua.h to refuse a wrong release.
endif()

if(NOT LUA_INCLUDE_DIR)
  # Under a name of our own, so that the guess does not decide an enclosing project's FindLua.
  find_path(GMP_SYSTEM_LUA_INCLUDE_DIR lua.h
    PATH_SUFFIXES lua5.4 lua54 lua-5.4 lua5.5 lua55 lua-5.5)
  set(LUA_INCLUDE_DIR ${GMP_SYSTEM_LUA_INCLUDE_DIR})
  if(LUA_INCLUDE_DIR AND NOT top_level)
    message(WARNING "gmp was not told which Lua this project uses, and takes the headers in "
      "${LUA_INCLUDE_DIR}. Before adding its folder, set GMP_LUA_TARGET to your Lua's target, or "
      "LUA_INCLUDE_DIR to its headers, or GMP_LUA to OFF for the C library alone.")
  endif()
endif()

unset(gmp_lua_fits CACHE)
if(LUA_INCLUDE_DIR)
  include(CheckIncludeFile)
  set(CMAKE_REQUIRED_INCLUDES ${public_include_dir} ${LUA_INCLUDE_DIR})
  set(CMAKE_REQUIRED_QUIET ON)
  check_include_file(gmprt_lua.h gmp_lua_fits)
endif()
if(NOT gmp_lua_fits)
  message(FATAL_ERROR "gmp needs Lua 5.4.4 or a later 5.4 release, or Lua 5.5, and found no "
    "headers of one (${LUA_INCLUDE_DIR}). It cannot run on LuaJIT or on Lua 5.1 to 5.3. Set "
    "LUA_INCLUDE_DIR or GMP_LUA_TARGET, or pass --lua-version=5.4 to luarocks.")
endif()
find_lua_minor(${LUA_INCLUDE_DIR})
target_include_directories(gmprt_lua_headers SYSTEM INTERFACE ${LUA_INCLUDE_DIR})

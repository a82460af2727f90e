# Gathers the public headers in include/ of the build folder, so that an enclosing project sees them
# alone, as it would once they are installed. Sets `public_headers`, for installing.
#
# The declarations in gmprt_lua.h and gmprt.h are the one list of the public functions, from which
# gmprt_imports.h is written. Its table has them in the order of their declarations, except that those
# marked GMPRT_APPENDED(n) come last, by n.

set(public_include_dir ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${public_include_dir})
file(GLOB public_headers CONFIGURE_DEPENDS runtime/gmprt*.h bindings/gmprt*.h)
foreach(header IN LISTS public_headers)
  get_filename_component(name ${header} NAME)
  file(CREATE_LINK ${header} ${public_include_dir}/${name} SYMBOLIC COPY_ON_ERROR)
endforeach()

function(write_imports_header output)
  set(names)
  set(appended)
  foreach(header IN LISTS ARGN)
    file(READ ${header} text)
    string(REPLACE ";" "@" text "${text}") # CMake would take each semicolon for a list's.
    string(REGEX MATCHALL "\n[A-Za-z][^\n(]*[ *]gmprt_[a-z0-9_]+\\([^@{]*@" declarations "${text}")
    list(FILTER declarations EXCLUDE REGEX "^\n(static|typedef) ")
    foreach(declaration IN LISTS declarations)
      string(REGEX MATCH "(gmprt_[a-z0-9_]+)\\(" _ "${declaration}")
      set(name ${CMAKE_MATCH_1})
      string(REGEX REPLACE "^\n(GMPRT_API )?|[ \n]*(GMPRT_APPENDED\\([0-9]+\\))?@$" "" member "${declaration}")
      string(REGEX REPLACE "\n +" " " member "${member}")
      string(REPLACE "${name}(" "(*to_${name})(" member_${name} "${member}")
      if(declaration MATCHES "GMPRT_APPENDED\\(([0-9]+)\\)")
        list(APPEND appended "${CMAKE_MATCH_1} ${name}")
      else()
        list(APPEND names ${name})
      endif()
    endforeach()
  endforeach()
  list(SORT appended COMPARE NATURAL)
  list(TRANSFORM appended REPLACE "^[0-9]+ " "")

  set(import_list)
  set(import_members)
  set(import_macros)
  foreach(name IN LISTS names appended)
    string(APPEND import_list " \\\n  X(${name})")
    string(APPEND import_members "  ${member_${name}};\n")
    string(APPEND import_macros "\n#define ${name} (gmprt_imported->to_${name})")
  endforeach()
  configure_file(${PROJECT_SOURCE_DIR}/bindings/gmprt_imports.h.in ${output} @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
endfunction()

write_imports_header(${public_include_dir}/gmprt_imports.h
  ${PROJECT_SOURCE_DIR}/bindings/gmprt_lua.h ${PROJECT_SOURCE_DIR}/runtime/gmprt.h)
list(APPEND public_headers ${public_include_dir}/gmprt_imports.h)

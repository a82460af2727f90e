# The rock gmp-http. Each folder of bindings/http/ is a C module of its own, so that a server loads no
# libcurl: bindings/http/NAME/ is gmp.http.native.NAME. The files beside those folders are in all of
# them. The rock's Lua files are installed as they are, and are not part of gmp.so.

get_filename_component(lua_release ${GMP_MODULE_DIR} NAME)
set(GMP_SCRIPT_DIR share/lua/${lua_release} CACHE STRING "Where gmp-http's Lua files are installed")

# llhttp is a library on newer systems. Debian 12 has its sources, in node-llhttp.
find_path(LLHTTP_INCLUDE_DIR llhttp.h PATH_SUFFIXES llhttp share/include/llhttp REQUIRED)
find_library(LLHTTP_LIBRARY llhttp)
if(LLHTTP_LIBRARY)
  add_library(http_server_parser INTERFACE)
  target_link_libraries(http_server_parser INTERFACE ${LLHTTP_LIBRARY})
else()
  find_path(LLHTTP_SOURCE_DIR llhttp.c PATH_SUFFIXES share/llhttp REQUIRED)
  file(GLOB llhttp_sources ${LLHTTP_SOURCE_DIR}/*.c)
  add_library(http_server_parser STATIC ${llhttp_sources})
  target_include_directories(http_server_parser PRIVATE ${LLHTTP_INCLUDE_DIR})
  target_compile_definitions(http_server_parser PRIVATE LLHTTP_STRICT_MODE=1)
  target_compile_options(http_server_parser PRIVATE -w)
  if(sanitizer) # It keeps its callbacks, and the numbers of its states, as plain pointers.
    target_compile_options(http_server_parser PRIVATE -fno-sanitize=undefined)
  endif()
  set_target_properties(http_server_parser PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
target_include_directories(http_server_parser SYSTEM INTERFACE ${LLHTTP_INCLUDE_DIR})

find_package(CURL 7.87 REQUIRED)
find_package(OpenSSL 3 REQUIRED)

find_path(WSLAY_INCLUDE_DIR wslay/wslay.h REQUIRED)
find_library(WSLAY_LIBRARY wslay REQUIRED)
add_library(http_frames INTERFACE)
target_include_directories(http_frames SYSTEM INTERFACE ${WSLAY_INCLUDE_DIR})
target_link_libraries(http_frames INTERFACE ${WSLAY_LIBRARY})

# add_http_module(NAME LIBRARY...)
function(add_http_module name)
  file(GLOB own CONFIGURE_DEPENDS bindings/http/${name}/*.c)
  file(GLOB common CONFIGURE_DEPENDS bindings/http/*.c)
  if(NOT own)
    return()
  endif()
  set(target gmp_http_${name})
  add_library(${target} MODULE ${own} ${common} ${stateless_sources})
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY gmp/http/native EXCLUDE_FROM_ALL OFF)
  target_link_libraries(${target} PRIVATE gmprt_lua_headers Threads::Threads ${ARGN})
  target_link_options(${target} PRIVATE ${shared_link_options})
  install(TARGETS ${target} LIBRARY DESTINATION ${GMP_MODULE_DIR}/gmp/http/native COMPONENT lua)
endfunction()

add_http_module(server http_server_parser)
add_http_module(client CURL::libcurl OpenSSL::Crypto)
add_http_module(websocket http_frames http_server_parser OpenSSL::Crypto)

# The build's `lua` finds the Lua files through links, so that an edit needs no build.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/gmp)
foreach(name http websocket.lua)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/lua/gmp/${name} ${PROJECT_BINARY_DIR}/share/gmp/${name}
    SYMBOLIC)
endforeach()
install(DIRECTORY lua/gmp/http DESTINATION ${GMP_SCRIPT_DIR}/gmp COMPONENT lua)
install(FILES lua/gmp/websocket.lua DESTINATION ${GMP_SCRIPT_DIR}/gmp COMPONENT lua OPTIONAL)

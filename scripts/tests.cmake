# Everything that the tests need, each built from one C file:
#   csrc-tests/NAME.c        a cmocka program that ctest runs, linked with libgmprt
#   csrc-tests/hosts/NAME.c  hosts/NAME, a program linked with liblua that a spec runs
#   spec/modules/NAME.c      modules/NAME.so, a Lua module that a spec loads
#   bench/WORKLOAD/NAME.c    bench/WORKLOAD/NAME, with GMP_BENCH; linked with libgmprt and liblua
#   csrc-tests/fuzz/NAME.c   fuzz/NAME, a libFuzzer target, with GMP_FUZZ; see scripts/fuzz
# A C file that is about POSIX or Windows alone is in a subfolder, posix/ or windows/.
# It also writes `lua`, a script that starts the right interpreter with this build on its path.

find_path(CMOCKA_INCLUDE_DIR cmocka.h REQUIRED)
find_library(CMOCKA_LIBRARY cmocka REQUIRED)

# Sets `sources` to the C files of a folder that are for this system.
macro(find_sources folder)
  if(WIN32)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c ${folder}/windows/*.c)
  else()
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c ${folder}/posix/*.c)
  endif()
endmacro()

if(WIN32)
  link_libraries(-l:libwinpthread.dll.a ws2_32 shell32) # The tests start threads of their own.
endif()

find_sources(csrc-tests)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(test_${name} ${source})
  set_target_properties(test_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY tests)
  target_include_directories(test_${name} PRIVATE runtime csrc-tests ${CMOCKA_INCLUDE_DIR})
  target_link_libraries(test_${name} PRIVATE gmprt ${CMOCKA_LIBRARY})
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 120
    ENVIRONMENT "ASAN_OPTIONS=allocator_may_return_null=1;TSAN_OPTIONS=allocator_may_return_null=1")
endforeach()

if(NOT GMP_LUA)
  return()
endif()

set(lua_names lua5.${lua_minor} lua5${lua_minor} lua-5.${lua_minor} lua)
find_program(LUA_EXECUTABLE NAMES ${lua_names} NAMES_PER_DIR REQUIRED)
find_library(LUA_LIBRARY NAMES ${lua_names} NAMES_PER_DIR PATH_SUFFIXES lua5.${lua_minor} REQUIRED)
add_library(lua_headers INTERFACE)
target_link_libraries(lua_headers INTERFACE gmprt_lua_headers ${runtime_libraries})

find_sources(spec/modules)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_library(module_${name} MODULE ${source})
  set_target_properties(module_${name} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY modules C_VISIBILITY_PRESET default)
  target_link_libraries(module_${name} PRIVATE gmprt_lua_headers)
  link_hosts_lua(module_${name})
  if(APPLE)
    target_link_options(module_${name} PRIVATE ${shared_link_options})
  endif()
endforeach()
foreach(name stuck_resolver interrupted_pipe) # Preloaded, into programs that have no sanitizer too.
  if(TARGET module_${name})
    target_compile_options(module_${name} PRIVATE -fno-sanitize=all)
    target_link_options(module_${name} PRIVATE -fno-sanitize=all)
  endif()
endforeach()

find_sources(csrc-tests/hosts)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(host_${name} ${source})
  set_target_properties(host_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY hosts)
  target_include_directories(host_${name} PRIVATE csrc-tests/hosts)
  target_link_libraries(host_${name} PRIVATE gmprt_lua_headers ${LUA_LIBRARY})
  if(GMP_TSAN)
    target_sources(host_${name} PRIVATE csrc-tests/support/longjmp.c)
    target_link_options(host_${name} PRIVATE LINKER:--export-dynamic-symbol=__longjmp_chk)
  endif()
endforeach()

if(GMP_BENCH)
  file(GLOB sources CONFIGURE_DEPENDS bench/*/*.c)
  foreach(source IN LISTS sources)
    string(REGEX MATCH "([^/]+)/([^/]+)\\.c$" _ ${source})
    set(target bench_${CMAKE_MATCH_1}_${CMAKE_MATCH_2})
    add_executable(${target} ${source})
    set_target_properties(${target} PROPERTIES
      OUTPUT_NAME ${CMAKE_MATCH_2} RUNTIME_OUTPUT_DIRECTORY bench/${CMAKE_MATCH_1})
    target_include_directories(${target} PRIVATE bench/common)
    target_link_libraries(${target} PRIVATE gmprt lua_headers ${LUA_LIBRARY})
    if(target MATCHES "^bench_nats")
      target_link_libraries(${target} PRIVATE nats_client msgpackc)
    endif()
  endforeach()
endif()

if(WIN32)
  target_link_libraries(host_resolver PRIVATE gmprt_lua ${LUA_LIBRARY})
  configure_file(scripts/lua-wine.in lua @ONLY)
  return()
endif()

# The module again, linked so that each call named in wrappers.c can be made to fail.
set(wrappers ${PROJECT_SOURCE_DIR}/csrc-tests/faults/wrappers.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${wrappers})
file(READ ${wrappers} text)
string(REGEX MATCHALL "(\nFALLIBLE\\(|\nCOUNTED\\(| \\*?__wrap_)[a-zA-Z0-9_]+" wrapped "${text}")
list(TRANSFORM wrapped REPLACE ".*(\\(|__wrap_)" "LINKER:--wrap=")
file(GLOB sources CONFIGURE_DEPENDS csrc-tests/faults/*.c)
add_executable(host_faults ${sources} ${module_objects})
if(NOT system STREQUAL "linux") # It wraps Linux's calls.
  set_target_properties(host_faults PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
set_target_properties(host_faults PROPERTIES
  OUTPUT_NAME faults RUNTIME_OUTPUT_DIRECTORY hosts C_VISIBILITY_PRESET default)
target_link_libraries(host_faults PRIVATE gmprt_lua_headers ${LUA_LIBRARY} ${runtime_libraries})
target_link_options(host_faults PRIVATE ${wrapped})
if(GMP_TSAN)
  target_sources(host_faults PRIVATE csrc-tests/support/longjmp.c)
  target_link_options(host_faults PRIVATE LINKER:--export-dynamic-symbol=__longjmp_chk)
endif()

if(sanitizer)
  set(interpreter ${PROJECT_BINARY_DIR}/hosts/interpreter)
else()
  set(interpreter ${LUA_EXECUTABLE})
endif()
configure_file(scripts/lua.in lua @ONLY)

if(GMP_FUZZ)
  file(GLOB sources CONFIGURE_DEPENDS csrc-tests/fuzz/*.c)
  foreach(source IN LISTS sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(fuzz_${name} ${source})
    if(name STREQUAL bytecode)
      target_sources(fuzz_${name} PRIVATE bindings/vm/dump.c bindings/vm/paths.c)
    endif()
    if(name STREQUAL websocket)
      target_sources(fuzz_${name} PRIVATE bindings/http/websocket/frames.c runtime/base/buffer.c)
      target_link_libraries(fuzz_${name} PRIVATE http_frames)
    endif()
    set_target_properties(fuzz_${name} PROPERTIES
      OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY fuzz ENABLE_EXPORTS ON)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    target_link_libraries(fuzz_${name} PRIVATE gmprt_lua_headers ${LUA_LIBRARY})
  endforeach()
endif()

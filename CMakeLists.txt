# The one description of the build: libgmprt, the Lua module gmp.so, and their tests.
# Sources are found by folder, so a new file needs no edit here.
cmake_minimum_required(VERSION 3.18)
project(gmp VERSION 0.1.0 LANGUAGES C ASM)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
option(GMP_LUA "Build the Lua module as well as the C library" ON)
option(GMP_IO "Build sockets, files and processes; off for a console" ON)
set(tests_by_default OFF)
if(top_level AND GMP_IO)
  set(tests_by_default ON)
endif()
option(GMP_TESTS "Build the tests and what the specs load" ${tests_by_default})
option(GMP_FUZZ "With the tests, build the libFuzzer targets" OFF)
option(GMP_BENCH "With the tests, build the C programs of the benchmarks" OFF)
option(GMP_CORE "Build the C library and gmp.so; off for the other rocks" ON)
option(GMP_LIBRARIES "Build and install the libraries for C programs; off for the rock" ON)
option(GMP_INSTALL "Build and install everything, and not only what a target links" ${top_level})
set(rocks_by_default OFF)
if(GMP_TESTS AND NOT WIN32)
  set(rocks_by_default ON)
endif()
option(GMP_TLS "Build gmp/openssl.so, which gmp.tls needs" ${rocks_by_default})
option(GMP_NATS "Build gmp/nats.so, the module gmp.nats" ${rocks_by_default})
option(GMP_HTTP "Build gmp.http and gmp.websocket" ${rocks_by_default})
option(GMP_WERROR "Treat warnings as errors" ${GMP_TESTS})
option(GMP_LTO "Optimise across files" ON)
option(GMP_ASAN "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(GMP_TSAN "Build with ThreadSanitizer" OFF)
option(GMP_STRESS "Check the lock order and changes of state, and allow disturbed schedules" OFF)
option(GMP_PORTABLE "On Linux, use the layer that macOS and FreeBSD are built from" OFF)
set(GMPRT_POLLER epoll CACHE STRING "On Linux, the netpoller's back end: epoll or libevent")
# An enclosing project sets GMP_LUA_TARGET to the target of its own Lua: see scripts/lua.cmake.

if(NOT GMP_INSTALL)
  set_directory_properties(PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

if(top_level AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(top_level)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes)
add_compile_options(-Wno-missing-field-initializers) # A table's optional functions may be left out.
if(GMP_WERROR)
  add_compile_options(-Werror)
elseif(NOT top_level)
  add_compile_options(-w) # The enclosing project's warnings are for its own code.
endif()

if(GMP_ASAN AND GMP_TSAN)
  message(FATAL_ERROR "GMP_ASAN and GMP_TSAN cannot be combined: use two build folders")
elseif(GMP_ASAN)
  set(sanitizer address,undefined)
elseif(GMP_TSAN)
  set(sanitizer thread)
endif()
if(sanitizer)
  add_compile_options(-fsanitize=${sanitizer} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${sanitizer})
endif()

if(GMP_STRESS)
  add_compile_definitions(GMPRT_STRESS)
endif()

include(GNUInstallDirs)

include(scripts/headers.cmake)
include(scripts/platform.cmake)
include(scripts/io.cmake)
if(GMP_LUA)
  include(scripts/lua.cmake)
  set(GMP_MODULE_DIR lib/lua/5.${lua_minor} CACHE STRING "Where gmp.so is installed")
endif()

# The other rocks call gmp through its public headers. They also have a copy of the few parts of the
# runtime that keep no state.
set(stateless_sources runtime/base/buffer.c runtime/base/fatal.c runtime/platform/posix/thread.c)

# TLS: a module of its own, so that the core needs no OpenSSL

if(GMP_LUA AND GMP_TLS)
  find_package(OpenSSL 3 REQUIRED)
  file(GLOB tls_sources CONFIGURE_DEPENDS bindings/tls/*.c)
  add_library(gmp_tls MODULE ${tls_sources} ${stateless_sources})
  set_target_properties(gmp_tls PROPERTIES
    PREFIX "" OUTPUT_NAME openssl LIBRARY_OUTPUT_DIRECTORY gmp EXCLUDE_FROM_ALL OFF)
  target_link_libraries(gmp_tls PRIVATE gmprt_lua_headers OpenSSL::SSL Threads::Threads)
  target_link_options(gmp_tls PRIVATE ${shared_link_options})
  install(TARGETS gmp_tls LIBRARY DESTINATION ${GMP_MODULE_DIR}/gmp COMPONENT lua)
endif()

# NATS: a module that knows only the public headers. Of msgpack-c it needs no more than headers.

if(GMP_LUA AND GMP_NATS)
  find_path(NATS_INCLUDE_DIR nats/nats.h REQUIRED)
  find_library(NATS_LIBRARY nats REQUIRED)
  find_path(MSGPACK_INCLUDE_DIR msgpack/pack.h REQUIRED)
  find_package(OpenSSL 3 REQUIRED)
  add_library(nats_client INTERFACE)
  target_include_directories(nats_client SYSTEM INTERFACE ${NATS_INCLUDE_DIR} ${MSGPACK_INCLUDE_DIR})
  target_link_libraries(nats_client INTERFACE ${NATS_LIBRARY} Threads::Threads)

  file(GLOB nats_sources CONFIGURE_DEPENDS bindings/nats/*.c)
  add_library(gmp_nats MODULE ${nats_sources} ${stateless_sources})
  set_target_properties(gmp_nats PROPERTIES
    PREFIX "" OUTPUT_NAME nats LIBRARY_OUTPUT_DIRECTORY gmp EXCLUDE_FROM_ALL OFF)
  target_link_libraries(gmp_nats PRIVATE gmprt_lua_headers nats_client OpenSSL::SSL)
  target_link_options(gmp_nats PRIVATE ${shared_link_options})
  install(TARGETS gmp_nats LIBRARY DESTINATION ${GMP_MODULE_DIR}/gmp COMPONENT lua)
endif()

if(GMP_LUA AND GMP_HTTP)
  include(scripts/http.cmake)
endif()

if(NOT GMP_CORE)
  return()
endif()

# The runtime

set(runtime_libraries ${platform_libraries})

file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS runtime/*.c)
list(FILTER runtime_sources EXCLUDE REGEX "/runtime/platform/([^/]+/)?[^/]+$")
list(APPEND runtime_sources ${platform_sources})
choose_io(runtime_sources)

add_library(gmprt_objects OBJECT EXCLUDE_FROM_ALL ${runtime_sources})
target_include_directories(gmprt_objects PRIVATE runtime)
target_link_libraries(gmprt_objects PRIVATE ${runtime_libraries})
set(runtime_objects $<TARGET_OBJECTS:gmprt_objects>)

if(GMP_LTO AND NOT sanitizer)
  include(CheckIPOSupported)
  check_ipo_supported(RESULT has_lto LANGUAGES C)
endif()
set(optimise_across_files OFF)
if(GMP_LTO AND NOT sanitizer AND has_lto)
  set(optimise_across_files ON)
endif()

# Only this compiler could read its own unfinished objects in a static library. GCC can finish them
# into one ordinary object.
if(optimise_across_files AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  set_target_properties(gmprt_objects PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
  set(runtime_objects ${PROJECT_BINARY_DIR}/gmprt.o)
  add_custom_command(OUTPUT ${runtime_objects}
    COMMAND ${CMAKE_C_COMPILER} -r -fPIC -flto -flto-partition=one -flinker-output=nolto-rel
            $<TARGET_OBJECTS:gmprt_objects> -o ${runtime_objects}
    DEPENDS gmprt_objects $<TARGET_OBJECTS:gmprt_objects>
    COMMAND_EXPAND_LISTS VERBATIM)
  set(unfinished_runtime $<TARGET_OBJECTS:gmprt_objects>)
else()
  set(unfinished_runtime ${runtime_sources})
endif()
add_custom_target(gmprt_runtime DEPENDS ${runtime_objects}) # So that two never write it at once.
add_dependencies(gmprt_runtime gmprt_objects)

# The Lua module

if(GMP_LUA)
  file(GLOB_RECURSE scripts CONFIGURE_DEPENDS lua/gmp/*.lua)
  list(FILTER scripts EXCLUDE REGEX "/lua/gmp/(meta/|http/|websocket\\.lua$)")
  choose_io(scripts)
  add_custom_command(OUTPUT scripts.c
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/lua "-DSCRIPTS=${scripts}"
            -DOUTPUT=scripts.c -P ${PROJECT_SOURCE_DIR}/scripts/embed.cmake
    DEPENDS ${scripts} scripts/embed.cmake
    VERBATIM)

  add_custom_target(gmprt_scripts DEPENDS scripts.c) # So that two targets never write it at once.

  file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS bindings/*.c)
  list(FILTER binding_sources EXCLUDE REGEX "/bindings/(tls|nats|http)/")
  choose_io(binding_sources)
  # The inline code of bindings/vm/ reads Lua's objects through structs of its own.
  set_property(SOURCE ${binding_sources} APPEND PROPERTY COMPILE_OPTIONS -fno-strict-aliasing)
  set_property(SOURCE bindings/module.c APPEND PROPERTY
    COMPILE_DEFINITIONS "GMPRT_VERSION=\"${PROJECT_VERSION}\"")
  list(APPEND binding_sources ${PROJECT_BINARY_DIR}/scripts.c)
  add_library(gmprt_bindings OBJECT EXCLUDE_FROM_ALL ${binding_sources})
  set(module_objects ${runtime_objects} $<TARGET_OBJECTS:gmprt_bindings>)

  if(top_level)
    set(module gmp)
  else()
    set(module gmprt_module) # An enclosing project may have a target for GNU MP.
  endif()
  if(optimise_across_files)
    add_library(${module} MODULE ${unfinished_runtime} ${binding_sources})
    set_target_properties(${module} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
    # Or clang-tidy would check each file twice.
    set_target_properties(gmprt_bindings PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  else()
    add_library(${module} MODULE ${module_objects})
  endif()

  # The Lua API comes from the host, so liblua is not linked. A DLL must name the host's.
  foreach(target gmprt_bindings ${module})
    add_dependencies(${target} gmprt_scripts)
    target_link_libraries(${target} PRIVATE gmprt_lua_headers ${runtime_libraries})
  endforeach()
  set_target_properties(${module} PROPERTIES PREFIX "" OUTPUT_NAME gmp)
  link_hosts_lua(${module})
  target_link_options(${module} PRIVATE ${shared_link_options})
  install(TARGETS ${module} LIBRARY DESTINATION ${GMP_MODULE_DIR} COMPONENT lua)
endif()

install(FILES ${public_headers} TYPE INCLUDE)
if(GMP_LIBRARIES)
  include(scripts/libraries.cmake)
endif()

if(GMP_TESTS)
  enable_testing()
  include(scripts/tests.cmake)
endif()

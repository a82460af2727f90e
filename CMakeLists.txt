# The one description of the build: libgmprt, the Lua module gmp.so, and their tests.
# Sources are found by folder, so a new file needs no edit here.
cmake_minimum_required(VERSION 3.18)
project(gmp VERSION 0.1.0 LANGUAGES C ASM)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
option(GMP_LUA "Build the Lua module as well as the C library" ON)
option(GMP_TESTS "Build the tests and what the specs load" ${top_level})
option(GMP_FUZZ "With the tests, build the libFuzzer targets" OFF)
option(GMP_BENCH "With the tests, build the C programs of the benchmarks" OFF)
option(GMP_CORE "Build the C library and gmp.so; off for the rock gmp-tls" ON)
option(GMP_TLS "Build gmp/openssl.so, which gmp.tls needs" ${GMP_TESTS})
option(GMP_WERROR "Treat warnings as errors" ${GMP_TESTS})
option(GMP_LTO "Optimise the Lua module across files" ON)
option(GMP_ASAN "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(GMP_TSAN "Build with ThreadSanitizer" OFF)
set(GMPRT_POLLER epoll CACHE STRING "The netpoller's back end: epoll or libevent")

if(top_level AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -fno-plt -fno-semantic-interposition)
if(GMP_WERROR)
  add_compile_options(-Werror)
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

include(GNUInstallDirs)

find_package(Threads REQUIRED)
if(GMP_LUA)
  find_path(LUA_INCLUDE_DIR lua.h PATH_SUFFIXES lua5.4 lua54 lua-5.4 REQUIRED)
  set(GMP_MODULE_DIR lib/lua/5.4 CACHE STRING "Where gmp.so is installed")
endif()

# A thread that is stuck in a foreign call may come back after its runtime has closed, so the code
# is never unloaded.
set(shared_link_options LINKER:-z,nodelete LINKER:-Bsymbolic-functions)

# TLS: a module of its own, so that the core needs no OpenSSL

if(GMP_LUA AND GMP_TLS)
  find_package(OpenSSL 3 REQUIRED)
  file(GLOB tls_sources CONFIGURE_DEPENDS bindings/tls/*.c)
  add_library(gmp_tls MODULE ${tls_sources})
  set_target_properties(gmp_tls PROPERTIES
    PREFIX "" OUTPUT_NAME openssl LIBRARY_OUTPUT_DIRECTORY gmp)
  target_include_directories(gmp_tls PRIVATE runtime bindings)
  target_include_directories(gmp_tls SYSTEM PRIVATE ${LUA_INCLUDE_DIR})
  target_link_libraries(gmp_tls PRIVATE OpenSSL::SSL Threads::Threads)
  target_link_options(gmp_tls PRIVATE ${shared_link_options})
  install(TARGETS gmp_tls LIBRARY DESTINATION ${GMP_MODULE_DIR}/gmp COMPONENT lua)
endif()

if(NOT GMP_CORE)
  return()
endif()

# The runtime

set(runtime_libraries Threads::Threads m ${CMAKE_DL_LIBS})

file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS runtime/*.c runtime/*.S)
if(GMPRT_POLLER STREQUAL "epoll")
  list(FILTER runtime_sources EXCLUDE REGEX "/poll/libevent\\.c$")
elseif(GMPRT_POLLER STREQUAL "libevent")
  list(FILTER runtime_sources EXCLUDE REGEX "/poll/epoll\\.c$")
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(libevent REQUIRED IMPORTED_TARGET libevent_core libevent_pthreads)
  list(APPEND runtime_libraries PkgConfig::libevent)
else()
  message(FATAL_ERROR "GMPRT_POLLER must be epoll or libevent, not '${GMPRT_POLLER}'")
endif()

add_library(gmprt_objects OBJECT ${runtime_sources})
add_library(gmprt STATIC $<TARGET_OBJECTS:gmprt_objects>)
add_library(gmprt_shared SHARED $<TARGET_OBJECTS:gmprt_objects>)
foreach(library gmprt_objects gmprt gmprt_shared)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime>)
  target_link_libraries(${library} PRIVATE ${runtime_libraries})
endforeach()
set_target_properties(gmprt_shared PROPERTIES
  OUTPUT_NAME gmprt VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_options(gmprt_shared PRIVATE ${shared_link_options})

# The Lua module

if(GMP_LUA)
  file(GLOB_RECURSE scripts CONFIGURE_DEPENDS lua/gmp/*.lua)
  list(FILTER scripts EXCLUDE REGEX "/lua/gmp/meta/")
  add_custom_command(OUTPUT scripts.c
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/lua "-DSCRIPTS=${scripts}"
            -DOUTPUT=scripts.c -P ${PROJECT_SOURCE_DIR}/scripts/embed.cmake
    DEPENDS ${scripts} scripts/embed.cmake
    VERBATIM)

  # The Lua API comes from the host, so liblua is not linked. The runtime's sources are compiled
  # again here, for link-time optimisation to inline them into the bindings.
  file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS bindings/*.c)
  list(FILTER binding_sources EXCLUDE REGEX "/bindings/tls/")
  add_library(gmp MODULE ${runtime_sources} ${binding_sources} ${PROJECT_BINARY_DIR}/scripts.c)
  set_target_properties(gmp PROPERTIES PREFIX "")
  target_include_directories(gmp PRIVATE runtime bindings)
  target_include_directories(gmp SYSTEM PRIVATE ${LUA_INCLUDE_DIR})
  target_link_libraries(gmp PRIVATE ${runtime_libraries})
  target_link_options(gmp PRIVATE ${shared_link_options})
  if(GMP_LTO AND NOT sanitizer)
    include(CheckIPOSupported)
    check_ipo_supported(RESULT has_lto LANGUAGES C)
    set_target_properties(gmp PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${has_lto})
  endif()

  install(TARGETS gmp LIBRARY DESTINATION ${GMP_MODULE_DIR} COMPONENT lua)
endif()

if(GMP_TESTS)
  enable_testing()
  include(scripts/tests.cmake)
endif()

# Which files of runtime/platform/ a build has. Each has those at its top, and these folders:
#
#   Linux                     sockets/  posix/  linux/
#   macOS                     sockets/  posix/  portable/  darwin/
#   FreeBSD                   sockets/  posix/  portable/  freebsd/
#   Linux with GMP_PORTABLE   sockets/  posix/  portable/  and of linux/, only what those two have
#   Windows                   sockets/  windows/  and of portable/, the preemption timer
#
# Sets platform_sources, platform_libraries and shared_link_options.

include(CheckSymbolExists)

set(platform ${PROJECT_SOURCE_DIR}/runtime/platform)
string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
if(NOT system MATCHES "^(linux|darwin|freebsd|windows)$")
  message(FATAL_ERROR "gmp builds on Linux, macOS, FreeBSD and Windows, and not on ${CMAKE_SYSTEM_NAME}")
endif()
include_directories(${platform}/${system})

function(add_platform_sources)
  list(TRANSFORM ARGN PREPEND ${platform}/)
  file(GLOB found CONFIGURE_DEPENDS ${ARGN})
  set(platform_sources ${platform_sources} ${found} PARENT_SCOPE)
endfunction()

set(platform_sources "")
add_platform_sources(*.c *.S sockets/*.c)

if(WIN32)
  if(NOT MINGW OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8 OR NOT GMP_IO)
    message(FATAL_ERROR "On Windows, gmp is built for x64 with MinGW-w64's GCC, and with GMP_IO. A host "
      "that MSVC builds can use the result.")
  endif()
  foreach(path GMP_MODULE_DIR LUA_INCLUDE_DIR LUA_LIBRARY) # LuaRocks writes them with backslashes.
    if(${path} MATCHES "\\\\")
      string(REPLACE "\\" "/" ${path} "${${path}}")
      set(${path} "${${path}}" CACHE STRING "" FORCE)
    endif()
  endforeach()
  add_platform_sources(windows/*.c portable/preempt_timer.c)
  add_compile_definitions(GMPRT_PORTABLE "GMPRT_API=__declspec(dllexport)")
  add_link_options(-static) # Or gmp.dll would need MinGW's own DLLs beside it.
  if(GMP_TLS OR GMP_NATS OR GMP_HTTP OR GMP_STRESS)
    message(FATAL_ERROR "GMP_TLS, GMP_NATS, GMP_HTTP and GMP_STRESS are not available on Windows")
  endif()
  set(platform_libraries ws2_32 ntdll bcrypt)
  set(pc_libraries "-lws2_32 -lntdll -lbcrypt")
  return()
endif()

include_directories(${platform}/posix)
find_package(Threads REQUIRED)

if(GMP_PORTABLE OR NOT system STREQUAL "linux")
  set(is_portable ON)
  set(GMPRT_POLLER libevent)
  add_compile_definitions(GMPRT_PORTABLE)
elseif(NOT GMPRT_POLLER MATCHES "^(epoll|libevent)$")
  message(FATAL_ERROR "GMPRT_POLLER must be epoll or libevent, not '${GMPRT_POLLER}'")
endif()

macro(leave_out name)
  list(FILTER platform_sources EXCLUDE REGEX "/${name}\\.c$")
endmacro()

add_platform_sources(posix/*.c)
if(NOT is_portable)
  add_platform_sources(linux/*.c portable/poller_libevent.c portable/semaphore_pipe.c)
  if(GMP_IO)
    leave_out(no_procfs)
  endif()
elseif(system STREQUAL "linux")
  add_platform_sources(portable/*.c linux/cpu.c linux/no_procfs.c linux/spawn_vfork.c)
else()
  add_platform_sources(portable/*.c ${system}/*.c)
endif()

if(GMPRT_POLLER STREQUAL "epoll")
  leave_out(poller_libevent)
else()
  leave_out(poller_epoll)
endif()

# The portable layer on Linux does as macOS must, so that the tests run that code.
if(APPLE OR (is_portable AND system STREQUAL "linux"))
  leave_out(open_atomic)
else()
  leave_out(open_fcntl)
endif()

if(system STREQUAL "linux")
  set(CMAKE_REQUIRED_DEFINITIONS -D_GNU_SOURCE)
  set(CMAKE_REQUIRED_QUIET ON)
  check_symbol_exists(posix_spawn_file_actions_addclosefrom_np spawn.h gmp_spawn_can_close)
  if(gmp_spawn_can_close)
    leave_out(spawn_vfork)
  else()
    leave_out(spawn_posix)
  endif()
  check_symbol_exists(sem_clockwait semaphore.h gmp_semaphore_has_clock)
  if(gmp_semaphore_has_clock AND NOT is_portable)
    leave_out(semaphore_pipe)
  else()
    leave_out(semaphore_native)
  endif()
  unset(CMAKE_REQUIRED_DEFINITIONS)
endif()

# glibc before 2.34 keeps its timers in librt.
set(platform_libraries Threads::Threads m ${CMAKE_DL_LIBS})
if(NOT is_portable AND NOT gmp_spawn_can_close)
  list(APPEND platform_libraries rt)
  set(pc_libraries -lrt)
endif()

if(GMPRT_POLLER STREQUAL "libevent" AND GMP_CORE)
  find_path(LIBEVENT_INCLUDE_DIR event2/thread.h)
  find_library(LIBEVENT_CORE_LIBRARY event_core)
  find_library(LIBEVENT_PTHREADS_LIBRARY event_pthreads)
  if(NOT (LIBEVENT_INCLUDE_DIR AND LIBEVENT_CORE_LIBRARY AND LIBEVENT_PTHREADS_LIBRARY))
    message(FATAL_ERROR "This build of gmp needs libevent 2.1 or later. Install it (brew install "
      "libevent, pkg install libevent), or add its prefix to CMAKE_PREFIX_PATH.")
  endif()
  set_property(SOURCE ${platform}/portable/poller_libevent.c APPEND PROPERTY
    COMPILE_OPTIONS -idirafter ${LIBEVENT_INCLUDE_DIR})
  list(APPEND platform_libraries ${LIBEVENT_PTHREADS_LIBRARY} ${LIBEVENT_CORE_LIBRARY})
  set(pc_requires "libevent_core libevent_pthreads")
endif()

# A thread that is stuck in a foreign call may come back after its runtime has closed, so the code
# is never unloaded; posix/thread.c sees to that on macOS. There, a module must be allowed to leave
# Lua's functions to its host, and a program to leave open the weak symbol that stack.c uses.
if(APPLE)
  set(shared_link_options LINKER:-undefined,dynamic_lookup)
  set(pc_libraries -Wl,-U,___cxa_get_globals)
  list(APPEND platform_libraries ${pc_libraries})
else()
  add_compile_options(-fno-plt -fno-semantic-interposition)
  set(shared_link_options LINKER:-z,nodelete LINKER:-Bsymbolic)
endif()

# GMP_IO: which files make up sockets, files and processes. A build has either those, or the files
# named no_io.c, which stand in for them.

set(io_patterns
  "runtime/(net|process)/"
  "runtime/platform/([a-z]+/)?(address|file|process|procfs|resolver|signal|snapshot)\\.c"
  "runtime/platform/[a-z]+/(socket|spawn_.*)\\.c"
  "runtime/trace/trace\\.c"
  "bindings/(fs|luasocket|net|process)/"
  "bindings/inspect/(dump_on|profile|record)\\.c"
  "bindings/io_modules\\.c"
  "lua/gmp/(net|socket)/"
  "lua/gmp/(flame|fs|process|tls)\\.lua")
if(gmp_semaphore_has_clock) # Otherwise a pipe stands in for it.
  list(APPEND io_patterns "runtime/platform/posix/open_.*\\.c")
endif()

if(NOT GMP_IO AND (GMP_TESTS OR GMP_TLS OR GMP_NATS OR GMP_HTTP OR
    NOT GMPRT_POLLER STREQUAL "epoll"))
  message(FATAL_ERROR
    "GMP_IO=OFF needs GMP_TESTS, GMP_TLS, GMP_NATS and GMP_HTTP off, and Linux's epoll poller")
endif()

# Removes what this build leaves out from the list of paths named `files`.
function(choose_io files)
  set(left_out "(.*/)?no_io\\.c")
  if(NOT GMP_IO)
    list(JOIN io_patterns "|" left_out)
  endif()
  foreach(path IN LISTS ${files})
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${path})
    if(NOT name MATCHES "^(${left_out})")
      list(APPEND kept ${path})
    endif()
  endforeach()
  set(${files} ${kept} PARENT_SCOPE)
endfunction()

# Somebody else's project that uses gmp: installed or, given GMP_SOURCE, as a subdirectory.
# scripts/test-install builds it.
cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES C CXX)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)

add_library(gmp INTERFACE) # GNU MP, whose name gmp must leave free.
target_link_libraries(gmp INTERFACE -lgmp)

if(GMP_SOURCE)
  add_subdirectory(${GMP_SOURCE} gmp-lua EXCLUDE_FROM_ALL)
else()
  find_package(gmprt 0.1 REQUIRED)
endif()
find_package(PkgConfig REQUIRED)
pkg_check_modules(lua REQUIRED IMPORTED_TARGET lua5.4)
pkg_check_modules(lua_cxx REQUIRED IMPORTED_TARGET lua5.4-c++)

add_executable(plain_static plain.c)
target_link_libraries(plain_static gmprt::gmprt)
add_executable(plain_shared plain.c)
target_link_libraries(plain_shared gmprt::shared)

add_executable(static_host static_host.c)
target_link_libraries(static_host gmprt::lua PkgConfig::lua lua5.4-lpeg gmp)

add_executable(cxx_host cxx_host.cpp)
target_link_libraries(cxx_host gmprt::lua PkgConfig::lua)
add_executable(cxx_lua_host cxx_host.cpp)
target_compile_definitions(cxx_lua_host PRIVATE LUA_IS_CXX)
target_link_libraries(cxx_lua_host gmprt::lua PkgConfig::lua_cxx)
add_executable(cxx_destructors cxx_destructors.cpp)
target_link_libraries(cxx_destructors gmprt::lua PkgConfig::lua)

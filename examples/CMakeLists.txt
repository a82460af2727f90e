# The examples that are C hosts, as a project of their own that uses an installed gmp.
# scripts/test-examples builds and runs them.
cmake_minimum_required(VERSION 3.18)
project(gmp_examples LANGUAGES C)
add_compile_options(-Wall -Wextra)

find_package(gmprt REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(lua REQUIRED IMPORTED_TARGET lua5.4)
pkg_check_modules(sdl REQUIRED IMPORTED_TARGET sdl2)
pkg_check_modules(uv REQUIRED IMPORTED_TARGET libuv)

add_executable(game game/main.c)
target_link_libraries(game gmprt::lua PkgConfig::lua PkgConfig::sdl)

add_executable(uv_server libuv/main.c)
target_link_libraries(uv_server gmprt::lua PkgConfig::lua PkgConfig::uv)

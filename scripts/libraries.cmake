# The libraries for C programs, and what finds them once they are installed:
#   gmprt::gmprt   libgmprt.a       pkg-config gmprt, with --static
#   gmprt::shared  libgmprt.so      pkg-config gmprt
#   gmprt::lua     libgmprt_lua.a   pkg-config gmprt-lua; the Lua module, with the runtime in it
# The host supplies Lua itself; gmprt::lua links GMP_LUA_TARGET, if that is set.

include(CMakePackageConfigHelpers)

function(add_public_library target public_name)
  add_library(${target} ${ARGN})
  add_dependencies(${target} gmprt_runtime)
  add_library(gmprt::${public_name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${public_name} LINKER_LANGUAGE C)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${public_include_dir}>)
  target_link_libraries(${target} PRIVATE ${runtime_libraries})
  install(TARGETS ${target} EXPORT gmprt INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endfunction()

add_public_library(gmprt gmprt STATIC ${runtime_objects})
add_public_library(gmprt_shared shared SHARED ${runtime_objects})
set_target_properties(gmprt_shared PROPERTIES
  OUTPUT_NAME gmprt VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_options(gmprt_shared PRIVATE ${shared_link_options})
set(packages gmprt)

if(GMP_LUA)
  add_public_library(gmprt_lua lua STATIC ${module_objects})
  target_compile_definitions(gmprt_lua INTERFACE GMPRT_LUA_STATIC)
  if(GMP_LUA_TARGET)
    target_link_libraries(gmprt_lua INTERFACE $<BUILD_INTERFACE:${GMP_LUA_TARGET}>)
  endif()
  list(APPEND packages gmprt-lua)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/gmprt)
configure_file(scripts/package/gmprt-config.cmake.in gmprt-config.cmake @ONLY)
write_basic_package_version_file(gmprt-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT gmprt NAMESPACE gmprt:: FILE gmprt-targets.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/gmprt-config.cmake
  ${PROJECT_BINARY_DIR}/gmprt-config-version.cmake DESTINATION ${package_folder})

# Paths are relative to the .pc file, so that the prefix may be chosen at installation.
file(RELATIVE_PATH pc_to_include
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(package IN LISTS packages)
  configure_file(scripts/package/${package}.pc.in ${package}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${package}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

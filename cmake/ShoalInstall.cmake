# What `cmake --install` and a wheel hold.

set(libraries shoal_privacy)
if(SHOAL_WITH_TORCH)
  list(APPEND libraries shoal)
endif()
set_target_properties(${libraries} PROPERTIES INSTALL_RPATH "$ORIGIN")

# A Highway outside the system's directories must still be found. CMake's own list of linked
# directories leaves out those inside the checkout, such as .deps/.
get_target_property(highway hwy::hwy LOCATION)
cmake_path(GET highway PARENT_PATH highway_directory)
if(NOT highway_directory IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
  set_property(TARGET ${libraries} APPEND PROPERTY INSTALL_RPATH ${highway_directory})
endif()

if(SKBUILD)
  # LibTorch is on no path here: the package imports torch before it loads these.
  set_target_properties(shoal_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS ${libraries} shoal_cli
    LIBRARY DESTINATION shoal/lib COMPONENT wheel RUNTIME DESTINATION shoal/bin COMPONENT wheel)
  return()
endif()

file(RELATIVE_PATH from_bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(shoal_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${from_bin_to_lib}")
set_target_properties(${libraries} shoal_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS shoal_cli)

# One export for each library, so that shoal::privacy can be found where there is no LibTorch.
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/shoal)
foreach(library IN LISTS libraries)
  install(TARGETS ${library} EXPORT ${library}_targets)
  install(EXPORT ${library}_targets NAMESPACE shoal:: DESTINATION ${package_directory})
endforeach()
if(SHOAL_WITH_TORCH)
  install(DIRECTORY include/shoal TYPE INCLUDE)
else()
  install(DIRECTORY include/shoal/privacy DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/shoal)
endif()

include(CMakePackageConfigHelpers)
configure_file(cmake/shoalConfig.cmake.in package/shoalConfig.cmake @ONLY)
write_basic_package_version_file(package/shoalConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_directory})

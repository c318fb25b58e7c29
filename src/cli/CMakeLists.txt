# The shoal command. It links no LibTorch, so it starts at once.
find_package(CLI11 2.1 REQUIRED)

shoal_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_executable(shoal_cli ${sources})
set_target_properties(shoal_cli PROPERTIES OUTPUT_NAME shoal)
shoal_configure_target(shoal_cli)
target_compile_definitions(shoal_cli PRIVATE SHOAL_VERSION="${PROJECT_VERSION}")
target_compile_options(shoal_cli PRIVATE -O1)
target_link_libraries(shoal_cli PRIVATE shoal::privacy CLI11::CLI11)

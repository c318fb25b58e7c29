find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
find_package(Threads REQUIRED)
find_path(SHOAL_BOOST_INCLUDE_DIR boost/math/special_functions/beta.hpp REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.11 REQUIRED)

shoal_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
# Shared, so that a process has one warning handler however many modules link to it.
add_library(shoal_privacy SHARED ${sources})
add_library(shoal::privacy ALIAS shoal_privacy)
set_target_properties(shoal_privacy PROPERTIES EXPORT_NAME privacy)
shoal_configure_target(shoal_privacy)
target_compile_features(shoal_privacy PUBLIC cxx_std_20)
target_include_directories(shoal_privacy PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(shoal_privacy PRIVATE
  OpenSSL::Crypto Threads::Threads $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_link_libraries(shoal_privacy PRIVATE $<BUILD_INTERFACE:shoal_simd>)
set_source_files_properties(noise/noise.cpp PROPERTIES COMPILE_OPTIONS "${SHOAL_NOISE_OPTIONS}")
target_link_libraries(shoal_privacy PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)
target_include_directories(shoal_privacy SYSTEM PRIVATE ${SHOAL_BOOST_INCLUDE_DIR})

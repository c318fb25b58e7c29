find_package(Catch2 3 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# Each suite is one program, build/bin/test_<name>, made of every source in tests/<name>/.
function(shoal_test_suite name)
  shoal_sources(sources ${CMAKE_CURRENT_SOURCE_DIR}/${name})
  if(NOT sources)
    return()
  endif()
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE Catch2::Catch2WithMain nlohmann_json::nlohmann_json)
  add_test(NAME ${name} COMMAND test_${name})
  if(ARGN STREQUAL "TORCH")
    shoal_torch_program(test_${name})
  else()
    shoal_configure_target(test_${name})
    target_link_libraries(test_${name} PRIVATE shoal::privacy)
    target_compile_options(test_${name} PRIVATE -O1)
  endif()
endfunction()

foreach(name random noise sampling accounting ledger audit cli kernels)
  shoal_test_suite(${name})
endforeach()
target_link_libraries(test_noise PRIVATE shoal_simd)
target_include_directories(test_noise SYSTEM PRIVATE ${SHOAL_BOOST_INCLUDE_DIR})
# They compile the noise's core, whose arithmetic must be the library's.
target_compile_options(test_noise PRIVATE -ffp-contract=off)
target_link_libraries(test_kernels PRIVATE shoal_simd shoal_kernels)
find_package(Eigen3 REQUIRED NO_MODULE)
target_link_libraries(test_accounting PRIVATE Eigen3::Eigen)

include(sampling/compile_checks.cmake)

if(SHOAL_WITH_TORCH)
  foreach(name clipping mechanism distributed engine compatibility)
    shoal_test_suite(${name} TORCH)
  endforeach()
  add_test(NAME clipping_on_device_backend COMMAND test_clipping)
  set_tests_properties(clipping_on_device_backend PROPERTIES ENVIRONMENT SHOAL_BACKEND=device)
endif()

# tests/support/paths.h finds the test data through this link, beside bin/.
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/data ${PROJECT_BINARY_DIR}/test_data SYMBOLIC)

if(TARGET test_cli)
  add_dependencies(test_cli shoal_cli)
endif()

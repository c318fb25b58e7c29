# The C++ benchmarks.

find_package(nlohmann_json 3.11 REQUIRED)

foreach(name audit ledger sampling)
  add_executable(bench_${name} bench_${name}.cpp)
  shoal_configure_target(bench_${name})
  target_link_libraries(bench_${name} PRIVATE shoal::privacy nlohmann_json::nlohmann_json)
endforeach()

if(SHOAL_WITH_TORCH)
  add_executable(bench_noise bench_noise.cpp)
  shoal_torch_program(bench_noise)
  target_link_libraries(bench_noise PRIVATE shoal_simd)

  find_package(Catch2 3 REQUIRED)
  # It starts its ranks as the tests do.
  add_executable(bench_step bench_step.cpp)
  shoal_torch_program(bench_step)
  target_link_libraries(bench_step PRIVATE Catch2::Catch2WithMain nlohmann_json::nlohmann_json)
endif()

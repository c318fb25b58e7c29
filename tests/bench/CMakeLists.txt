# The C++ benchmarks.

foreach(name audit sampling)
  add_executable(bench_${name} bench_${name}.cpp)
  shoal_configure_target(bench_${name})
  target_link_libraries(bench_${name} PRIVATE shoal::privacy)
endforeach()

if(SHOAL_WITH_TORCH)
  add_executable(bench_noise bench_noise.cpp)
  shoal_torch_program(bench_noise)
endif()

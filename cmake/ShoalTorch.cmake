# Finds LibTorch, and precompiles its headers, which otherwise dominate every file's build time.

if(SHOAL_TORCH_FROM_PYTHON)
  shoal_import_python_torch()
else()
  find_package(Torch QUIET)
endif()
if(NOT Torch_FOUND)
  message(FATAL_ERROR
    "LibTorch was not found. Name its directory in CMAKE_PREFIX_PATH, run `make build` to have it "
    "installed, or pass -DSHOAL_WITH_TORCH=OFF to build only shoal::privacy and the command.")
elseif(Torch_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "shoal needs LibTorch 2.11 or later, but ${Torch_DIR} has ${Torch_VERSION}.")
endif()

function(shoal_precompile_torch target)
  target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<torch/torch.h$<ANGLE-R>>")
endfunction()

# Tests, examples and benchmarks share one precompiled header. They are compiled without
# optimisation, which halves their build time: their work is done inside the libraries.
function(shoal_torch_program target)
  if(NOT TARGET shoal_program_headers)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/program_headers.cpp CONTENT "")
    add_library(shoal_program_headers OBJECT ${PROJECT_BINARY_DIR}/program_headers.cpp)
    target_link_libraries(shoal_program_headers PRIVATE torch)
    target_compile_options(shoal_program_headers PRIVATE -O0)
    shoal_precompile_torch(shoal_program_headers)
  endif()
  shoal_configure_target(${target})
  target_link_libraries(${target} PRIVATE shoal::shoal)
  # The header is compiled as position-independent code, and so must its users be.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${target} PRIVATE -O0 -fPIC)
  target_precompile_headers(${target} REUSE_FROM shoal_program_headers)
endfunction()

# Settings for a build against the torch that Python has, as pip's and the bundle's are.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

function(shoal_ask_python result script)
  execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/scripts/${script}
    OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} ${answer} PARENT_SCOPE)
endfunction()

# Ninja goes by cores alone, which would exhaust the memory of many machines.
shoal_ask_python(jobs jobs.py)
set_property(GLOBAL APPEND PROPERTY JOB_POOLS compilers=${jobs})
set(CMAKE_JOB_POOL_COMPILE compilers)

# Stands in for find_package(Torch), which for PyPI's torch demands a CUDA toolkit. shoal reaches
# the GPU through LibTorch's dispatcher, so it needs none.
macro(shoal_import_python_torch)
  shoal_ask_python(installed_torch wheel_torch.py)
  list(GET installed_torch 0 Torch_VERSION)
  list(GET installed_torch 1 TORCH_INSTALL_PREFIX)
  # Generating the stubs imports this torch, which pip hides from the build with all that it needs.
  list(SUBLIST installed_torch 2 -1 SHOAL_TORCH_PYTHON_PATH)
  find_path(SHOAL_TORCH_HEADERS ATen/ATen.h HINTS ${TORCH_INSTALL_PREFIX}/include
    # conda keeps them outside the Python package.
    ${TORCH_INSTALL_PREFIX}/../../../../include NO_DEFAULT_PATH REQUIRED)
  add_library(torch INTERFACE IMPORTED)
  target_include_directories(torch INTERFACE
    ${SHOAL_TORCH_HEADERS} ${SHOAL_TORCH_HEADERS}/torch/csrc/api/include)
  target_compile_definitions(torch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
  target_link_libraries(torch INTERFACE
    ${TORCH_INSTALL_PREFIX}/lib/libtorch_cpu.so ${TORCH_INSTALL_PREFIX}/lib/libc10.so)
  set(Torch_FOUND TRUE)
endmacro()

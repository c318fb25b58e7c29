shoal_sources(sources compat model distributed mechanism clipping independence checkpoint engine
  federated statistics canaries)
list(REMOVE_ITEM sources ${kernel_sources})
add_library(shoal SHARED ${sources})
add_library(shoal::shoal ALIAS shoal)
shoal_configure_target(shoal)
target_link_libraries(shoal PUBLIC shoal::privacy torch)
# This code steers LibTorch's kernels; more optimisation only lengthens the build.
target_compile_options(shoal PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O1>)
# GCC raises this falsely for a coroutine's local variables, in a file that a group includes.
target_compile_options(shoal PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
shoal_precompile_torch(shoal)
target_link_libraries(shoal PRIVATE $<BUILD_INTERFACE:shoal_kernels>)

find_package(nlohmann_json 3.11 REQUIRED)
target_link_libraries(shoal PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
# LibTorch's header for Gloo includes Gloo's own, which its packages leave out.
find_path(SHOAL_GLOO_INCLUDE gloo/context.h HINTS ${TORCH_INSTALL_PREFIX}/include NO_DEFAULT_PATH)
if(NOT SHOAL_GLOO_INCLUDE)
  set(SHOAL_GLOO_INCLUDE ${CMAKE_CURRENT_SOURCE_DIR}/compat/gloo_names)
endif()
set_source_files_properties(compat/rendezvous.cpp PROPERTIES
  COMPILE_OPTIONS "-isystem;${SHOAL_GLOO_INCLUDE}")
if(TARGET torch_cuda)
  # CUDA's toolkit has no NCCL, and LibTorch's types must see the version that it was built with.
  find_path(SHOAL_NCCL_INCLUDE nccl.h HINTS ${TORCH_INSTALL_PREFIX}/../nvidia/nccl/include REQUIRED)
  target_include_directories(shoal SYSTEM BEFORE PRIVATE ${SHOAL_NCCL_INCLUDE})
  # The linker, too, must take the wheel's libraries before any older ones on the system.
  file(GLOB wheel_libraries ${TORCH_INSTALL_PREFIX}/../nvidia/*/lib)
  list(TRANSFORM wheel_libraries PREPEND "LINKER:-rpath-link,")
  target_link_options(shoal PUBLIC ${wheel_libraries})
endif()

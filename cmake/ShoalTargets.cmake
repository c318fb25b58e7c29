# Settings that every target of this project shares.

# A conda environment's libraries need its own C++ runtime, which is newer than the compiler's.
find_library(SHOAL_PREFIX_RUNTIME NAMES libstdc++.so NO_CMAKE_SYSTEM_PATH NO_SYSTEM_ENVIRONMENT_PATH)
if(SHOAL_PREFIX_RUNTIME)
  cmake_path(GET SHOAL_PREFIX_RUNTIME PARENT_PATH SHOAL_RUNTIME_DIRECTORY)
  link_directories(${SHOAL_RUNTIME_DIRECTORY})
endif()

if(SHOAL_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  # Assertions stay on.
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -fno-omit-frame-pointer")
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitizers}>")
  add_link_options(${sanitizers})
endif()

add_library(shoal_warnings INTERFACE)
target_compile_options(shoal_warnings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${SHOAL_WERROR}>>:-Werror>"
  # GCC 12 raises these falsely inside the standard library when it optimises.
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict;-Wno-maybe-uninitialized;-Wno-array-bounds>")

# Internal headers are included by their path from the root: "privacy/random/stream.h".
function(shoal_configure_target target)
  # Even precompiled, LibTorch's headers cost GCC ten seconds a file, which a group pays once.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SHOAL_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 16)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:shoal_warnings>)
endfunction()

# Sets `result` to the C++ sources in and below the given directories.
function(shoal_sources result)
  list(TRANSFORM ARGN APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${patterns})
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# The Python package, assembled in <build>/python/shoal. `_privacy` needs no LibTorch, so planning
# and auditing never import torch; `_training` does.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 3 CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/shoal)

set(modules "")
set(stubs "")

# The module shoal._<name>, made of every source in bindings/<name>/. It joins both lists.
function(shoal_python_module name)
  set(target shoal_python_${name})
  shoal_sources(sources ${CMAKE_CURRENT_SOURCE_DIR}/bindings/${name})
  Python_add_library(${target} MODULE WITH_SOABI ${sources})
  shoal_configure_target(${target})
  # pybind11 comes first: torch ships another version, and both modules must use the same one.
  target_link_libraries(${target} PRIVATE pybind11::headers ${ARGN})
  # Optimising the bindings' templates lengthens the build, and pays only where a step calls them.
  target_compile_options(${target} PRIVATE $<IF:$<STREQUAL:${name},training>,-O1,-O0>)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME _${name} LIBRARY_OUTPUT_DIRECTORY ${package} CXX_VISIBILITY_PRESET hidden
    INSTALL_RPATH "$ORIGIN/lib")
  if(NOT SHOAL_UNITY_BUILD)
    target_precompile_headers(${target} PRIVATE bindings/${name}/libraries.h)
  endif()
  set(modules ${modules} $<TARGET_FILE:${target}> PARENT_SCOPE)
  set(stubs ${stubs} ${package}/_${name}.pyi PARENT_SCOPE)
  if(SKBUILD)
    install(TARGETS ${target} DESTINATION shoal COMPONENT wheel)
  endif()
endfunction()

shoal_python_module(privacy shoal::privacy)
if(SHOAL_WITH_TORCH)
  find_library(SHOAL_TORCH_PYTHON_LIBRARY torch_python HINTS ${TORCH_INSTALL_PREFIX}/lib REQUIRED)
  shoal_python_module(training shoal::shoal ${SHOAL_TORCH_PYTHON_LIBRARY})
  set(built_for_torch ${Torch_VERSION})
  set(stub_options --torch ${SHOAL_TORCH_PYTHON_PATH})
endif()
target_compile_definitions(shoal_python_privacy PRIVATE
  SHOAL_PACKAGE_VERSION="${PROJECT_VERSION}" SHOAL_BUILT_FOR_TORCH="${built_for_torch}")

if(SHOAL_PYTHON_STUBS)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import pybind11_stubgen" COMMAND_ERROR_IS_FATAL ANY)
  set(generator ${PROJECT_SOURCE_DIR}/scripts/generate_stubs.py)
  add_custom_command(OUTPUT ${stubs}
    COMMAND Python::Interpreter ${generator} ${modules} ${stub_options}
    DEPENDS ${generator} ${modules} COMMENT "Generating the Python stubs" VERBATIM)
else()
  set(stubs "")
endif()
add_custom_target(shoal_python ALL DEPENDS ${modules} ${stubs})
add_dependencies(shoal_python shoal_cli)
if(SKBUILD)
  install(FILES ${stubs} DESTINATION shoal COMPONENT wheel)
endif()

# Links rather than copies, so that an edit to a Python file needs no build.
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/shoal
  shoal/*.py shoal/py.typed)
foreach(file IN LISTS files)
  cmake_path(GET file PARENT_PATH directory)
  file(MAKE_DIRECTORY ${package}/${directory})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/shoal/${file} ${package}/${file} SYMBOLIC)
endforeach()
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/shoal ${package}/bin/shoal SYMBOLIC)

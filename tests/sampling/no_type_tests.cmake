# Fails where the product asks which sampler it has: a new one would silently take the other branch.
# Run as `cmake -P`.
file(REAL_PATH ${CMAKE_CURRENT_LIST_DIR}/../.. root)

file(READ ${root}/include/shoal/privacy/sampling.h header)
if(NOT header MATCHES "using Sampling =[ \n]+std::variant<([^>]+)>")
  message(FATAL_ERROR "sampling.h no longer lists the samplers as this check expects")
endif()
string(REGEX REPLACE ",[ \n]*" "|" samplers "${CMAKE_MATCH_1}")
set(type_test "(holds_alternative|get_if|get|is_same_v|same_as)<([^<>]*[ :])?(${samplers})[,>]")

file(GLOB_RECURSE sources ${root}/include/*.h ${root}/privacy/*.h ${root}/privacy/*.cpp
  ${root}/src/*.h ${root}/src/*.cpp)
foreach(source IN LISTS sources)
  file(READ ${source} code)
  if(code MATCHES "${type_test}|sampling(_|\\(\\))?\\.index\\(\\)")
    message(SEND_ERROR "${source} has ${CMAKE_MATCH_0}; ask traits_of(), or use visit_cases()")
  endif()
endforeach()

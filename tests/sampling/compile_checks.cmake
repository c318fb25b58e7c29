# A sampler that lacks a part, or a visit that lacks a sampler, does not compile.
set(check_sixth_sampler ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -I${PROJECT_SOURCE_DIR}
  -I${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_LIST_DIR}/sixth_sampler.cpp)
add_test(NAME sampler_complete COMMAND ${check_sixth_sampler})
add_test(NAME sampler_without_part COMMAND ${check_sixth_sampler} -DLEAVE_OUT_PART)
add_test(NAME sampler_without_case COMMAND ${check_sixth_sampler} -DLEAVE_OUT_CASE)
set_tests_properties(sampler_without_part PROPERTIES
  PASS_REGULAR_EXPRESSION "error: [^\n]*definition lacks a part")
set_tests_properties(sampler_without_case PROPERTIES
  PASS_REGULAR_EXPRESSION "error: no matching function for call to [^\n]*visit_cases")

add_test(NAME sampler_type_tests
  COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_LIST_DIR}/no_type_tests.cmake)

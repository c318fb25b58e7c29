# libFuzzer instruments only what it compiles, so the readers' sources are built in again.
find_package(nlohmann_json 3.11 REQUIRED)

# The program fuzz_<name>, from <name>.cpp and the given sources.
function(shoal_fuzzer name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE sources)
  add_executable(fuzz_${name} ${name}.cpp ${sources})
  shoal_configure_target(fuzz_${name})
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  target_compile_options(fuzz_${name} PRIVATE -O1 -UNDEBUG ${sanitizers})
  target_link_options(fuzz_${name} PRIVATE ${sanitizers})
  target_link_libraries(fuzz_${name} PRIVATE shoal::privacy nlohmann_json::nlohmann_json)
endfunction()

shoal_fuzzer(readers
  privacy/accounting/plan_json.cpp
  privacy/ledger/contents.cpp
  privacy/ledger/entry.cpp
  privacy/ledger/position.cpp
  src/checkpoint/file.cpp
  src/checkpoint/record.cpp
  src/checkpoint/replace.cpp)

shoal_fuzzer(audit
  privacy/audit/line_reader.cpp
  privacy/audit/numbers.cpp
  privacy/audit/scores_reader.cpp
  privacy/audit/table_reader.cpp
  privacy/audit/tail_bounds.cpp
  privacy/audit/trace_freshness.cpp
  privacy/audit/trace_laws.cpp
  privacy/audit/trace_reader.cpp
  privacy/audit/trace_rules.cpp
  privacy/audit/trace_summary.cpp)

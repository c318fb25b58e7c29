# libFuzzer instruments only what it compiles, so the readers' sources are built in again.
find_package(nlohmann_json 3.11 REQUIRED)

set(readers
  privacy/accounting/plan_json.cpp
  privacy/ledger/contents.cpp
  privacy/ledger/entry.cpp
  privacy/ledger/position.cpp
  src/engine/checkpoint_file.cpp
  src/engine/checkpoint_record.cpp
  src/engine/checkpoint_replace.cpp)
list(TRANSFORM readers PREPEND ${PROJECT_SOURCE_DIR}/)
add_executable(fuzz_readers readers.cpp ${readers})
shoal_configure_target(fuzz_readers)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz_readers PRIVATE -O1 -UNDEBUG ${sanitizers})
target_link_options(fuzz_readers PRIVATE ${sanitizers})
target_link_libraries(fuzz_readers PRIVATE shoal::privacy nlohmann_json::nlohmann_json)

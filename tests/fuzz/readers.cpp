// Feeds each input to the readers of ledgers and of checkpoints. They may throw FileError, and
// nothing else. docs/checkpoints.md says how to run it.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "privacy/ledger/contents.h"
#include "shoal/privacy/errors.h"
#include "src/checkpoint/record.h"

namespace {

void expect(bool holds) {
  if (!holds) {
    std::abort();
  }
}

// Replaying goes on past a wrong checksum, so no checksum keeps the fuzzer out.
void read_as_ledger(std::string_view bytes) {
  shoal::ledger::Contents contents("input");
  contents.read(bytes.substr(0, bytes.size() / 2));
  contents.read(bytes.substr(bytes.size() / 2));
  contents.finish();
  for (const shoal::ledger::Entry& entry : contents.recovery()) {
    contents.apply(entry);
  }
  for (const shoal::ledger::RunRecord& run : contents.runs()) {
    expect(0 <= run.used && run.used <= run.charged && run.charged <= run.info.plan.steps());
  }
}

void read_as_checkpoint_file(std::string_view bytes) {
  static const int file = memfd_create("input", 0);
  expect(ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) >= 0);
  std::vector<char> data;
  shoal::checkpoint::read_file("/proc/self/fd/" + std::to_string(file), [&](std::int64_t size) {
    expect(size <= std::ssize(bytes));
    data.resize(size);
    return std::span(data);
  });
}

// The header alone, found by how it ends, so that its length and the checksum need not be right.
void read_as_checkpoint_header(std::string_view bytes) {
  bytes.remove_prefix(std::min<std::size_t>(8, bytes.size()));
  const std::size_t end = bytes.find("]}}");
  const auto header = shoal::checkpoint::parse_header(bytes.substr(0, end + 3), "input");
  for (const shoal::checkpoint::StoredTensor& tensor : header.tensors) {
    expect(0 <= tensor.begin && tensor.begin <= tensor.end && tensor.end <= header.data_size);
  }
  shoal::checkpoint::Record::from_metadata(header.metadata, "input");
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer fixes the name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  for (const auto reader : {read_as_ledger, read_as_checkpoint_file, read_as_checkpoint_header}) {
    try {
      reader({data, size});
    } catch (const shoal::FileError&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  return 0;
}

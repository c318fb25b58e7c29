// Any bytes, as a trace or as canary scores, are audited or refused with a message.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>

#include "privacy/audit/readers.h"
#include "privacy/audit/trace_reading.h"

namespace {

using namespace shoal;

void audit_as_trace(detail::LineReader& lines, std::size_t choice) {
  const detail::TraceLog log = detail::read_trace(lines);
  const std::vector<Sampling> claims{Poisson{320, 32}, TruncatedPoisson{10, 5, 4}, FixedSize{1, 1},
                                     Shuffle{101, 32}, BallsInBins{kMaxDatasetSize, 3}};
  detail::settled_reading(log, {}, {claims[choice % claims.size()]});
}

void audit_as_scores(detail::LineReader& lines, std::size_t /*choice*/) {
  if (!(audit_scores(detail::read_scores(lines), {.delta = 1e-5}).epsilon_lower_bound >= 0)) {
    std::abort();
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  for (const auto audit : {audit_as_trace, audit_as_scores}) {
    std::istringstream input(std::string(data, data + size));
    detail::LineReader lines(input, "input");
    try {
      audit(lines, size);
    } catch (const FileError&) {
      continue;
    } catch (const std::invalid_argument&) {
      continue;
    }
  }
  return 0;
}

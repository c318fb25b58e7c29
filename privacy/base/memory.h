#pragma once

#include <cstdint>
#include <iomanip>
#include <new>
#include <stdexcept>
#include <string>

#include "privacy/base/text.h"

namespace shoal::detail {

// A std::bad_alloc, and so a MemoryError in Python, that says what to do.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(const std::string& need) : message_("out of memory: " + need) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  // Unlike a string, it is copied without throwing.
  std::runtime_error message_;
};

// Such as "16 GB".
inline std::string memory_size(std::int64_t bytes) {
  auto size = static_cast<double>(bytes) / 1e3;
  const char* prefix = "kMGTP";
  for (; size >= 999.5 && prefix[1] != '\0'; ++prefix) {
    size /= 1e3;
  }
  return text(std::setprecision(3), size, ' ', *prefix, 'B');
}

// Returns work(). If memory runs out, throws OutOfMemory with the text that need() gives.
template <typename Work, typename Need>
auto explaining_memory(const Work& work, const Need& need) {
  try {
    return work();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(need());
  }
}

}  // namespace shoal::detail

#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// A checkpoint's container: a safetensors file whose last tensor is the SHA-256 of all before it.
// docs/checkpoints.md defines it. Nothing here needs LibTorch.
namespace shoal::checkpoint {

struct StoredTensor {
  std::string name;
  // As safetensors spells it: "F32".
  std::string dtype;
  std::vector<std::int64_t> shape;
  // Where its bytes lie, after the header.
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

using Metadata = std::map<std::string, std::string>;

// A file states the oldest version whose readers would not misread it. That is 1, unless the
// metadata has this key.
inline constexpr const char* kVersionKey = "shoal_checkpoint";

struct Header {
  Metadata metadata;
  std::vector<StoredTensor> tensors;
  std::int64_t data_size = 0;
};

// Replaces `path` in one step, or throws FileError and leaves it as it was. `tensors` need no
// offsets. What `bytes_of` returns need only last until its next call.
void write_file(const std::filesystem::path& path, const Metadata& metadata,
                const std::vector<StoredTensor>& tensors,
                const std::function<std::string_view(const StoredTensor&)>& bytes_of);

// Checks the whole file, puts its data where `allocate` says, and returns the header's text.
// Throws FileError with the cause.
std::string read_file(const std::filesystem::path& path,
                      const std::function<std::span<char>(std::int64_t size)>& allocate);

// `name` stands for the file in a FileError. The tensors come in the order of their bytes.
Header parse_header(std::string_view json, const std::string& name);

}  // namespace shoal::checkpoint

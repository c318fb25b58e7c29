#include "src/checkpoint/file.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <set>
#include <utility>

#include "privacy/base/descriptor.h"
#include "privacy/base/json_fields.h"
#include "privacy/base/sha256.h"
#include "shoal/privacy/errors.h"
#include "src/checkpoint/replace.h"

namespace shoal::checkpoint {
namespace {

using detail::require;
using detail::text;

static_assert(std::endian::native == std::endian::little, "tensors are stored as they lie");

constexpr std::int64_t kFormatVersion = 3;
constexpr const char* kMetadataKey = "__metadata__";
constexpr const char* kChecksumName = "shoal/checksum";
constexpr std::int64_t kChecksumSize = 32;
// The limit of other safetensors readers.
constexpr std::uint64_t kLargestHeader = 100'000'000;

using LengthBytes = std::array<char, 8>;

std::int64_t element_size(const std::string& dtype) {
  static const std::map<std::string, std::int64_t> sizes{
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},   {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"U16", 2},
      {"I16", 2},  {"F16", 2}, {"BF16", 2}, {"U32", 4},     {"I32", 4},     {"F32", 4},
      {"U64", 8},  {"I64", 8}, {"F64", 8},  {"C64", 8}};
  const auto found = sizes.find(dtype);
  require(found != sizes.end(), "a tensor's type is unknown");
  return found->second;
}

std::int64_t size_in_bytes(const StoredTensor& tensor) {
  std::int64_t size = element_size(tensor.dtype);
  for (const std::int64_t length : tensor.shape) {
    require(!__builtin_mul_overflow(size, std::max<std::int64_t>(length, 1), &size),
            "a tensor is impossibly large");
  }
  return std::ranges::count(tensor.shape, 0) > 0 ? 0 : size;
}

// Wide types go first, so that every tensor is aligned.
std::vector<StoredTensor> laid_out(std::vector<StoredTensor> tensors) {
  std::ranges::sort(tensors, {}, [](const StoredTensor& tensor) {
    return std::pair(-element_size(tensor.dtype), std::string_view(tensor.name));
  });
  tensors.push_back({kChecksumName, "U8", {kChecksumSize}});
  std::set<std::string> names{kMetadataKey};
  std::int64_t offset = 0;
  for (StoredTensor& tensor : tensors) {
    require(names.insert(tensor.name).second,
            "each tensor of a checkpoint needs a name of its own, ", "but \"", tensor.name,
            "\" is taken");
    tensor.begin = offset;
    tensor.end = offset += size_in_bytes(tensor);
  }
  return tensors;
}

std::string header_text(const Metadata& metadata, const std::vector<StoredTensor>& tensors) {
  nlohmann::json header{{kMetadataKey, metadata}};
  header[kMetadataKey]["format"] = "pt";
  header[kMetadataKey].emplace(kVersionKey, "1");
  for (const StoredTensor& tensor : tensors) {
    header[tensor.name] = {{"dtype", tensor.dtype},
                           {"shape", tensor.shape},
                           {"data_offsets", {tensor.begin, tensor.end}}};
  }
  std::string json;
  try {
    json = header.dump();
  } catch (const nlohmann::json::type_error&) {
    throw std::invalid_argument("names and texts in a checkpoint must be UTF-8");
  }
  json.resize((json.size() + 7) / 8 * 8, ' ');
  require(json.size() <= kLargestHeader, "a checkpoint holds at most 100 MB besides its tensors, ",
          "got ", json.size(), " bytes; keep large values in `extra` as tensors");
  return json;
}

std::vector<std::int64_t> counts_field(const nlohmann::json& object, const char* name) {
  std::vector<std::int64_t> counts;
  for (const nlohmann::json& value :
       detail::json_field(object, name, nlohmann::json::value_t::array)) {
    require(value.is_number_unsigned() && value.get<std::int64_t>() >= 0, "\"", name,
            "\" has a wrong value");
    counts.push_back(value.get<std::int64_t>());
  }
  return counts;
}

StoredTensor stored_tensor(const std::string& name, const nlohmann::json& fields) {
  StoredTensor tensor{name, detail::text_field(fields, "dtype"), counts_field(fields, "shape")};
  const std::vector<std::int64_t> offsets = counts_field(fields, "data_offsets");
  require(offsets.size() == 2 && offsets[1] - offsets[0] == size_in_bytes(tensor),
          "a tensor's shape does not match its size");
  tensor.begin = offsets[0];
  tensor.end = offsets[1];
  return tensor;
}

void require_known_version(const nlohmann::json& header, const std::string& name) {
  const auto metadata = header.find(kMetadataKey);
  if (metadata == header.end() || !metadata->contains(kVersionKey)) {
    throw FileError(text(name, " is not a shoal checkpoint: it records no run, and so no privacy ",
                         "spent. Load plain weights into the model before making the engine"));
  }
  const std::string digits = detail::text_field(*metadata, kVersionKey);
  std::int64_t version = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), version);
  require(version >= 1, "its version is no number");
  if (version > kFormatVersion) {
    throw FileError(text("checkpoint ", name, " has format version ", version,
                         ", which is newer than this shoal's ", kFormatVersion, "; upgrade shoal"));
  }
}

std::string_view as_text(const detail::Sha256::Digest& digest) {
  return {reinterpret_cast<const char*>(digest.data()), digest.size()};
}

}  // namespace

void write_file(const std::filesystem::path& path, const Metadata& metadata,
                const std::vector<StoredTensor>& tensors,
                const std::function<std::string_view(const StoredTensor&)>& bytes_of) {
  const std::vector<StoredTensor> layout = laid_out(tensors);
  const std::string header = header_text(metadata, layout);
  replace_file(path, [&](const detail::Descriptor& file) {
    detail::Sha256 hash;
    const auto put = [&](std::string_view bytes) {
      hash.add(bytes);
      file.write(bytes);
    };
    const auto length = std::bit_cast<LengthBytes>(std::uint64_t{header.size()});
    put({length.data(), length.size()});
    put(header);
    for (const StoredTensor& tensor : std::span(layout).first(tensors.size())) {
      put(bytes_of(tensor));
    }
    file.write(as_text(hash.finish()));
  });
}

Header parse_header(std::string_view json, const std::string& name) {
  try {
    const nlohmann::json fields = detail::parse_json_object(json);
    require_known_version(fields, name);
    Header header;
    for (const auto& [key, value] : detail::object_field(fields, kMetadataKey).items()) {
      require(value.is_string(), "its metadata must be text");
      header.metadata[key] = value.get<std::string>();
    }
    for (const auto& [key, value] : fields.items()) {
      if (key != kMetadataKey) {
        header.tensors.push_back(stored_tensor(key, value));
      }
    }
    std::ranges::sort(header.tensors, {}, [](const StoredTensor& tensor) {
      return std::pair(tensor.begin, tensor.end);
    });
    for (const StoredTensor& tensor : header.tensors) {
      require(tensor.begin == header.data_size, "its tensors overlap or leave gaps");
      header.data_size = tensor.end;
    }
    require(!header.tensors.empty() && header.tensors.back().name == kChecksumName &&
                header.data_size - header.tensors.back().begin == kChecksumSize,
            "it does not end in a checksum");
    header.tensors.pop_back();
    return header;
  } catch (const std::invalid_argument& error) {
    throw FileError(text("checkpoint ", name, " is corrupt in its header: ", error.what()));
  }
}

std::string read_file(const std::filesystem::path& path,
                      const std::function<std::span<char>(std::int64_t size)>& allocate) {
  const std::string name = path.string();
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const detail::Descriptor file(path, O_RDONLY | O_NONBLOCK, "checkpoint " + name);
  const auto refuse = [&](const auto&... cause) {
    throw FileError(text("checkpoint ", name, cause...));
  };
  const struct stat status = file.status();
  if (!S_ISREG(status.st_mode)) {
    refuse(" is not a regular file");
  }
  if (status.st_size == 0) {
    refuse(" is empty");
  }

  LengthBytes length{};
  std::int64_t left = status.st_size - static_cast<std::int64_t>(file.read(length));
  const auto header_size = std::bit_cast<std::uint64_t>(length);
  if (header_size > kLargestHeader) {
    throw FileError(text(name, " is not a shoal checkpoint, or its start is corrupt"));
  }
  if (left == 0 || std::cmp_greater(header_size, left)) {
    refuse(" is cut off within its header");
  }
  std::string header(header_size, ' ');
  left -= static_cast<std::int64_t>(file.read(header));
  const std::int64_t data_size = parse_header(header, name).data_size;
  if (left != data_size) {
    refuse(left < data_size ? " is cut off" : " is corrupt", ": it has ", left,
           " bytes of tensors, and should have ", data_size);
  }

  const std::span<char> data = allocate(data_size);
  const std::string_view bytes(data.data(), file.read(data));
  detail::Sha256 hash;
  hash.add({length.data(), length.size()})
      .add(header)
      .add(bytes.substr(0, data_size - kChecksumSize));
  if (bytes.size() != data.size() || !bytes.ends_with(as_text(hash.finish()))) {
    refuse(" is corrupt: its checksum does not match. Load an earlier one");
  }
  return header;
}

}  // namespace shoal::checkpoint

#include "examples/support/dataset.h"

#include <ATen/ATen.h>
#include <zlib.h>

#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "shoal/privacy/errors.h"

namespace examples {
namespace {

constexpr std::int64_t kSide = 28;
constexpr std::int64_t kClasses = 10;

[[noreturn]] void reject(const std::filesystem::path& path, const std::string& fault) {
  throw shoal::FileError(path.string() + " " + fault +
                         ". `make data` fetches Fashion-MNIST, and --data names its directory");
}

std::filesystem::path locate(const std::filesystem::path& unpacked) {
  const std::filesystem::path packed = unpacked.string() + ".gz";
  return !exists(packed) && exists(unpacked) ? unpacked : packed;
}

std::string read_unpacked(const std::filesystem::path& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) {
    reject(path, std::string("cannot be opened: ") + std::strerror(errno));
  }
  std::string bytes;
  std::array<char, 65536> block{};
  for (int count = 1; count > 0;) {
    count = gzread(file.get(), block.data(), block.size());
    int status = Z_OK;
    gzerror(file.get(), &status);
    if (status != Z_OK) {
      reject(path, status == Z_BUF_ERROR ? "is cut short" : "is corrupt or unreadable");
    }
    bytes.append(block.data(), count);
  }
  return bytes;
}

// An IDX file of bytes: a type code, the size of each dimension in 32 big-endian bits, the values.
at::Tensor read_idx(const std::filesystem::path& path, std::vector<std::int64_t> record_shape) {
  std::string bytes = read_unpacked(path);
  const auto field = [&](std::size_t position) {
    if (bytes.size() < 4 * (position + 1)) {
      reject(path, "is cut short");
    }
    std::int64_t value = 0;
    for (const unsigned char byte : bytes.substr(4 * position, 4)) {
      value = value * 256 + byte;
    }
    return value;
  };
  std::vector<std::int64_t> shape = std::move(record_shape);
  shape.insert(shape.begin(), field(1));
  bool fits = field(0) == 0x800 + std::ssize(shape) && shape[0] > 0;
  for (std::size_t dimension = 1; fits && dimension < shape.size(); ++dimension) {
    fits = field(1 + dimension) == shape[dimension];
  }
  if (!fits) {
    reject(path, shape.size() == 1 ? "is not an IDX file of labels"
                                   : "is not an IDX file of 28 by 28 images");
  }
  const std::int64_t header = 4 * (1 + std::ssize(shape));
  const std::int64_t expected = header + c10::multiply_integers(shape);
  if (std::ssize(bytes) != expected) {
    reject(path, std::ssize(bytes) < expected ? "is cut short" : "is longer than its header says");
  }
  return at::from_blob(bytes.data() + header, shape, at::kByte).clone();
}

}  // namespace

Dataset::Dataset(const std::filesystem::path& directory, const std::string& part,
                 at::Device device) {
  const std::filesystem::path images_path = locate(directory / (part + "-images-idx3-ubyte"));
  const std::filesystem::path labels_path = locate(directory / (part + "-labels-idx1-ubyte"));
  pixels_ = read_idx(images_path, {kSide, kSide}).unsqueeze(1).to(device);
  labels_ = read_idx(labels_path, {}).to(device, at::kLong);
  if (labels_.size(0) != pixels_.size(0)) {
    reject(labels_path, "does not hold one label for each image of " + images_path.string());
  }
  if (labels_.max().item<std::int64_t>() >= kClasses) {
    reject(labels_path, "holds a label above 9");
  }
}

at::Tensor Dataset::images(const at::Tensor& indices) const {
  return pixels_.index_select(0, indices.to(pixels_.device())).to(at::kFloat).div_(255);
}

at::Tensor Dataset::labels(const at::Tensor& indices) const {
  return labels_.index_select(0, indices.to(labels_.device()));
}

}  // namespace examples

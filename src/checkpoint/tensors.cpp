#include "src/checkpoint/tensors.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>

#include "privacy/base/require.h"
#include "src/distributed/communicator.h"

namespace shoal::checkpoint {
namespace {

using StoredType = std::pair<at::ScalarType, std::string_view>;
constexpr std::array<StoredType, 16> kStoredTypes{{
    {at::kBool, "BOOL"},
    {at::kByte, "U8"},
    {at::kChar, "I8"},
    {at::kFloat8_e4m3fn, "F8_E4M3"},
    {at::kFloat8_e5m2, "F8_E5M2"},
    {at::kUInt16, "U16"},
    {at::kShort, "I16"},
    {at::kHalf, "F16"},
    {at::kBFloat16, "BF16"},
    {at::kUInt32, "U32"},
    {at::kInt, "I32"},
    {at::kFloat, "F32"},
    {at::kUInt64, "U64"},
    {at::kLong, "I64"},
    {at::kDouble, "F64"},
    {at::kComplexFloat, "C64"},
}};

// NCCL stages a broadcast on the GPU.
constexpr std::int64_t kBytesInOneBroadcast = 64 << 20;

// Empty for a type that the format lacks.
std::string stored_type_name(const at::Tensor& tensor) {
  const auto* found = std::ranges::find(kStoredTypes, tensor.scalar_type(), &StoredType::first);
  return std::string(found == kStoredTypes.end() ? "" : found->second);
}

}  // namespace

std::string type_and_shape(const StoredTensor& tensor) {
  std::string lengths;
  for (const std::int64_t length : tensor.shape) {
    lengths += (lengths.empty() ? "" : ", ") + std::to_string(length);
  }
  return tensor.dtype + " [" + lengths + "]";
}

std::string type_and_shape(const at::Tensor& tensor) {
  return type_and_shape(StoredTensor{{}, stored_type_name(tensor), tensor.sizes().vec()});
}

void write_tensors(const std::filesystem::path& path, const Metadata& metadata,
                   const NamedTensors& tensors) {
  std::vector<StoredTensor> stored;
  for (const auto& [name, tensor] : tensors) {
    detail::require(tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
                        !tensor.is_meta(),
                    "a checkpoint holds dense tensors with values, and \"", name, "\" is none");
    stored.push_back({name, stored_type_name(tensor), tensor.sizes().vec()});
    detail::require(!stored.back().dtype.empty(), "a checkpoint cannot hold \"", name,
                    "\", whose type is ", tensor.scalar_type(), "; convert it first");
  }
  const std::map<std::string, at::Tensor> by_name(tensors.begin(), tensors.end());
  at::Tensor on_host;
  write_file(path, metadata, stored, [&](const StoredTensor& next) {
    on_host = by_name.at(next.name).detach().cpu().resolve_conj().resolve_neg().contiguous();
    return std::string_view(static_cast<const char*>(on_host.const_data_ptr()), on_host.nbytes());
  });
}

Loaded::Loaded(const std::filesystem::path& path, const World& world) {
  const detail::Communicator communicator(world);
  std::string header;
  communicator.together("reading a checkpoint", [&] {
    if (world.rank() == 0) {
      header = read_file(path, [&](std::int64_t size) {
        data_ = at::empty({size}, at::dtype(at::kByte).device(at::kCPU));
        return std::span(static_cast<char*>(data_.data_ptr()), size);
      });
    }
  });
  header = communicator.broadcast_text(header);
  communicator.together("receiving a checkpoint", [&] {
    header_ = parse_header(header, path.string());
    if (world.rank() != 0) {
      data_ = at::empty({header_.data_size}, at::dtype(at::kByte).device(at::kCPU));
    }
  });
  for (const at::Tensor& piece : data_.split(kBytesInOneBroadcast)) {
    communicator.broadcast(piece);
  }
}

at::Tensor Loaded::tensor(const StoredTensor& stored) const {
  const at::ScalarType type =
      std::ranges::find(kStoredTypes, stored.dtype, &StoredType::second)->first;
  at::Tensor result = at::empty(stored.shape, at::dtype(type).device(at::kCPU));
  std::copy_n(static_cast<const char*>(data_.const_data_ptr()) + stored.begin, result.nbytes(),
              static_cast<char*>(result.data_ptr()));
  return result;
}

NamedTensors Loaded::tensors_under(std::string_view prefix) const {
  std::map<std::string, at::Tensor> tensors;
  for (const StoredTensor& stored : header_.tensors) {
    if (stored.name.starts_with(prefix)) {
      tensors[stored.name.substr(prefix.size())] = tensor(stored);
    }
  }
  return {tensors.begin(), tensors.end()};
}

}  // namespace shoal::checkpoint

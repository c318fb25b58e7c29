#include "src/model/bitwise.h"

#include <ATen/ATen.h>

#include <cstring>

namespace shoal::model {
namespace {

bool same_bytes(const at::Tensor& first, const at::Tensor& second) {
  return std::memcmp(first.const_data_ptr(), second.const_data_ptr(), first.numel()) == 0;
}

}  // namespace

at::Tensor raw_bytes(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.is_quantized() ? tensor.int_repr() : tensor.detach().to_dense();
  return dense.contiguous().as_strided({dense.numel()}, {1}).view(at::kByte);
}

void Comparisons::add(const std::string& name, const at::Tensor& first, const at::Tensor& second) {
  const bool alike = first.sizes() == second.sizes() && first.dtype() == second.dtype() &&
                     first.device() == second.device();
  if (alike && (first.numel() == 0 || first.is_meta())) {
    return;
  }
  if (alike && compat::is_treated_as_device(first.device())) {
    waiting_.push_back(name);
    flags_.push_back((raw_bytes(first) != raw_bytes(second)).any());
  } else if (!alike || !same_bytes(raw_bytes(first), raw_bytes(second))) {
    differing_.insert(name);
  }
}

std::set<std::string> Comparisons::differing() {
  compat::HostTransfer transfer;
  return differing(transfer);
}

std::set<std::string> Comparisons::differing(compat::HostTransfer& transfer) {
  if (!flags_.empty()) {
    const std::vector<double> flags = transfer.add(at::stack(flags_)).values();
    for (std::size_t i = 0; i < flags.size(); ++i) {
      if (flags[i] != 0) {
        differing_.insert(waiting_[i]);
      }
    }
  }
  return differing_;
}

}  // namespace shoal::model

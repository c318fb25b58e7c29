#include "src/compat/parallel.h"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace shoal::compat {

// at::parallel_for would be serial here: it is a template, and this code is built without OpenMP.
// TensorIterator runs the same loop from inside LibTorch.
void in_parallel(std::int64_t count, std::int64_t grain,
                 c10::function_ref<void(std::int64_t begin, std::int64_t end)> visit) {
  const std::int64_t parts =
      std::min<std::int64_t>(at::get_num_threads(), (count + grain - 1) / grain);
  if (parts <= 1) {
    visit(0, count);
    return;
  }
  const std::int64_t length = (count + parts - 1) / parts;
  std::vector<std::int64_t> numbers((count + length - 1) / length);
  std::iota(numbers.begin(), numbers.end(), 0);
  const auto visit_parts = [&](char** data, const std::int64_t* /*strides*/, std::int64_t size) {
    const std::int64_t first = *reinterpret_cast<const std::int64_t*>(*data);
    visit(first * length, std::min((first + size) * length, count));
  };
  at::Tensor one_for_each_part = at::from_blob(numbers.data(), {std::ssize(numbers)}, at::kLong);
  at::TensorIterator::nullary_op(one_for_each_part).for_each(visit_parts, /*grain_size=*/1);
}

}  // namespace shoal::compat

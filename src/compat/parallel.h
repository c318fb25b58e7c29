#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace shoal::compat {

// Calls visit(begin, end) for parts of [0, count), on LibTorch's threads. Up to `grain` numbers are
// not worth a second thread.
void in_parallel(std::int64_t count, std::int64_t grain,
                 c10::function_ref<void(std::int64_t begin, std::int64_t end)> visit);

}  // namespace shoal::compat

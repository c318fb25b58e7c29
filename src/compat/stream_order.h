#pragma once

#include <c10/core/Stream.h>
#include <c10/util/FunctionRef.h>

#include <vector>

namespace shoal::compat {

// Keeps shoal's work on the caller's stream. Autograd runs each node on the stream of its forward
// pass, and makes the caller wait only for those that reach a leaf, as none does behind a cut.
class StreamOrder {
 public:
  // Takes the stream that is current on `device` as the caller's.
  explicit StreamOrder(c10::Device device);
  StreamOrder(const StreamOrder&) = delete;
  StreamOrder& operator=(const StreamOrder&) = delete;

  // Runs `work` on the caller's stream, after all that the current stream has been given. The
  // current one then waits for it, as it may reuse the memory of tensors that the work read.
  void run_on_callers_stream(c10::function_ref<void()> work);
  // The same wait, by every stream seen, for work that was done on the caller's stream since.
  void hand_back() const;

 private:
  c10::Stream callers_;
  std::vector<c10::Stream> others_;
};

}  // namespace shoal::compat

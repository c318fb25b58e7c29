#pragma once

#include <ATen/core/Tensor.h>

#include <coroutine>
#include <exception>
#include <utility>

#include "src/independence/task.h"

namespace shoal::independence {

// Where a step meets whoever calls the loss function for it. The step is a Task that waits here,
// and runs on only inside resume() and fail().
class Calls {
 public:
  enum class Awaited {
    nothing,  // the step is running, or there is none
    turn,     // the caller's being ready for another call
    losses,   // of take_indices()
    release,  // the caller's word to go on, as all calls are made
  };

  // The step's side.

  // Whatever a call sets up on the thread comes after this, so that it never covers other code.
  Task<> turn() { co_await wait_for(Awaited::turn); }
  Task<at::Tensor> losses_of(at::Tensor indices) {
    indices_ = std::move(indices);
    co_await wait_for(Awaited::losses);
    co_return std::exchange(losses_, {});
  }
  Task<> word_to_release() { co_await wait_for(Awaited::release); }

  // The caller's side. The step must be waiting.

  Awaited awaited() const { return awaited_; }
  at::Tensor take_indices() { return std::exchange(indices_, {}); }
  void resume(at::Tensor losses = {}) {
    losses_ = std::move(losses);
    awaited_ = Awaited::nothing;
    std::exchange(step_, {}).resume();
  }
  // Makes the wait throw.
  void fail(std::exception_ptr failure) {
    failure_ = std::move(failure);
    resume();
  }

 private:
  struct Wait : std::suspend_always {
    void await_suspend(std::coroutine_handle<> step) const noexcept { calls->step_ = step; }
    void await_resume() const {
      if (calls->failure_) {
        std::rethrow_exception(std::exchange(calls->failure_, nullptr));
      }
    }

    Calls* calls;
  };

  Wait wait_for(Awaited what) {
    awaited_ = what;
    return {{}, this};
  }

  Awaited awaited_ = Awaited::nothing;
  std::coroutine_handle<> step_;
  at::Tensor indices_;
  at::Tensor losses_;
  std::exception_ptr failure_;
};

}  // namespace shoal::independence

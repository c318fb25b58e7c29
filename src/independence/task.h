#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

namespace shoal::independence {

namespace task_result {

template <typename Result>
struct Holder {
  void return_value(Result result) { value.emplace(std::move(result)); }
  Result take() { return std::move(*value); }

  std::optional<Result> value;
};

template <>
struct Holder<void> {
  void return_void() {}
  void take() {}
};

}  // namespace task_result

// A function that may wait for the loss function's answer without holding a thread: a coroutine.
// `co_await task` reads like a plain call, and gives its result or throws its exception. Pass
// arguments by value, unless they outlive the task.
template <typename Result = void>
class [[nodiscard]] Task {
 public:
  // NOLINTNEXTLINE(readability-identifier-naming): the language fixes this name.
  struct promise_type : task_result::Holder<Result> {
    struct BackToCaller : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> ended) noexcept {
        return ended.promise().caller;
      }
    };

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    BackToCaller final_suspend() noexcept { return {}; }
    void unhandled_exception() { failure = std::current_exception(); }

    std::coroutine_handle<> caller = std::noop_coroutine();
    std::exception_ptr failure;
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (handle_) {
      handle_.destroy();
    }
  }

  // For the outermost task: runs it until it first waits, or ends.
  void start() { handle_.resume(); }
  bool done() const { return handle_.done(); }
  // Once it is done.
  Result result() {
    if (const std::exception_ptr& failure = handle_.promise().failure) {
      std::rethrow_exception(failure);
    }
    return handle_.promise().take();
  }

  bool await_ready() const noexcept { return false; }
  std::coroutine_handle<> await_suspend(std::coroutine_handle<> caller) noexcept {
    handle_.promise().caller = caller;
    return handle_;
  }
  Result await_resume() { return result(); }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace shoal::independence

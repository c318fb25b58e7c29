#include "src/compat/interception.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/AutogradState.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/library.h>

#include <mutex>
#include <optional>
#include <vector>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"

namespace shoal::compat {
namespace {

// The one key above autocast and autograd that LibTorch leaves free.
constexpr auto kClaimedKey = c10::DispatchKey::TESTING_ONLY_GenericMode;
constexpr c10::DispatchKeySet kKeysBelow(c10::DispatchKeySet::FULL_AFTER, kClaimedKey);

// Weak, as an interception may be dropped on another thread, by a garbage collector. Interceptions
// need not end in the order in which they began, so the thread's settings are kept here.
struct InterceptedThread {
  std::vector<std::weak_ptr<Interceptor>> interceptors;
  bool had_key = false;
  bool had_autograd_threads = true;
};
thread_local InterceptedThread intercepted_thread;

class BoxedCall final : public OperatorCall {
 public:
  BoxedCall(const c10::OperatorHandle& operation, c10::DispatchKeySet keys,
            torch::jit::Stack& stack)
      : operation_(operation), keys_(keys), stack_(stack) {}

  std::string_view name() const override { return operation_.schema().name(); }
  bool draws_random_numbers() const override {
    return operation_.hasTag(at::Tag::nondeterministic_seeded);
  }
  c10::IValue* argument(std::string_view name) const override {
    const c10::FunctionSchema& schema = operation_.schema();
    const auto index = schema.argumentIndexWithName(name);
    return index ? &stack_[stack_.size() - schema.arguments().size() + *index] : nullptr;
  }
  void run_without_autocast() override {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    operation_.redispatchBoxed((keys_ & kKeysBelow) - c10::autocast_dispatch_keyset, &stack_);
  }
  at::Tensor last_result() const override { return stack_.back().toTensor(); }

 private:
  const c10::OperatorHandle& operation_;
  c10::DispatchKeySet keys_;
  torch::jit::Stack& stack_;
};

void dispatch_to_interceptor(const c10::OperatorHandle& operation, c10::DispatchKeySet keys,
                             torch::jit::Stack* stack) {
  const auto& interceptors = intercepted_thread.interceptors;
  if (const auto newest = interceptors.empty() ? nullptr : interceptors.back().lock()) {
    BoxedCall call(operation, keys, *stack);
    newest->intercept(call);
  } else {
    operation.redispatchBoxed(keys & kKeysBelow, stack);
  }
}

[[noreturn]] void refuse_taken_key(const std::string& use) {
  throw PrivacyError(
      detail::text("shoal checks the model through LibTorch's dispatch key ", kClaimedKey,
                   ", but another library in this process has registered ", use,
                   " for that key. Train in a process that does not load that library"));
}

}  // namespace

void claim_dispatch_key() {
  static std::mutex mutex;
  // Never destroyed, as the dispatcher may be gone first.
  static torch::Library* library = nullptr;
  const std::scoped_lock lock(mutex);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  // An operator's own kernel would take the place of the fallback.
  if (const auto taken = dispatcher.getRegistrationsForDispatchKey(kClaimedKey); !taken.empty()) {
    refuse_taken_key("a kernel of " + taken.front().name);
  }
  if (library != nullptr) {
    return;
  }
  if (dispatcher.hasBackendFallbackForDispatchKey(kClaimedKey)) {
    refuse_taken_key("a fallback");
  }
  library = new torch::Library(torch::Library::IMPL, "_", kClaimedKey, "shoal", 0);
  library->fallback(torch::CppFunction::makeFromBoxedFunction<&dispatch_to_interceptor>());
}

Interception::Interception(std::shared_ptr<Interceptor> interceptor)
    : interceptor_(std::move(interceptor)) {
  InterceptedThread& thread = intercepted_thread;
  c10::AutogradState& autograd = c10::AutogradState::get_tls_state();
  if (thread.interceptors.empty()) {
    thread.had_key = c10::impl::tls_is_dispatch_key_included(kClaimedKey);
    thread.had_autograd_threads = autograd.get_multithreading_enabled();
  }
  thread.interceptors.emplace_back(interceptor_);
  c10::impl::tls_set_dispatch_key_included(kClaimedKey, true);
  autograd.set_multithreading_enabled(false);
}

Interception::~Interception() {
  if (std::this_thread::get_id() != thread_) {
    return;
  }
  InterceptedThread& thread = intercepted_thread;
  std::erase_if(thread.interceptors, [&](const std::weak_ptr<Interceptor>& other) {
    return other.expired() || other.lock() == interceptor_;
  });
  if (thread.interceptors.empty()) {
    c10::impl::tls_set_dispatch_key_included(kClaimedKey, thread.had_key);
    c10::AutogradState::get_tls_state().set_multithreading_enabled(thread.had_autograd_threads);
  }
}

}  // namespace shoal::compat

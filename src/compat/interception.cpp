#include "src/compat/interception.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/AutogradState.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"

namespace shoal::compat {
namespace {

// The one key above autocast and autograd that LibTorch leaves free.
constexpr auto kClaimedKey = c10::DispatchKey::TESTING_ONLY_GenericMode;
constexpr c10::DispatchKeySet kKeysBelow(c10::DispatchKeySet::FULL_AFTER, kClaimedKey);

// Interceptions need not end in the order in which they began, so the thread's settings are kept
// here.
struct InterceptedThread {
  // Weak, as an interception may be dropped on another thread, by a garbage collector.
  std::vector<std::weak_ptr<Interceptor>> interceptors;
  // Those that are running an operator as one.
  std::vector<const Interceptor*> muted;
  bool had_key = false;
  bool had_autograd_threads = true;
};
thread_local InterceptedThread intercepted_thread;

Operator describe_operator(const c10::OperatorHandle& handle, std::size_t number) {
  const c10::FunctionSchema& schema = handle.schema();
  const bool is_aten = schema.name().starts_with("aten::");
  const auto has_kernel = [&](c10::DispatchKey key) { return handle.hasKernelForDispatchKey(key); };
  Operator op{.name = schema.name().substr(is_aten ? 6 : 0), .number = number};
  for (const c10::Argument& argument : schema.arguments()) {
    const c10::AliasInfo* alias = argument.alias_info();
    const bool written = alias != nullptr &&
                         (alias->isWrite() ||
                          std::ranges::any_of(alias->containedTypes(), &c10::AliasInfo::isWrite));
    op.arguments.push_back({argument.name(), written, argument.is_out()});
  }
  op.composite = is_aten && has_kernel(c10::DispatchKey::CompositeImplicitAutograd) &&
                 !has_kernel(c10::DispatchKey::CPU) && !has_kernel(c10::DispatchKey::CUDA) &&
                 !has_kernel(c10::DispatchKey::CompositeExplicitAutograd);
  op.view = is_aten && (handle.hasTag(at::Tag::inplace_view) ||
                        (!schema.is_mutable() && !schema.returns().empty() &&
                         std::ranges::all_of(schema.returns(), &c10::Argument::alias_info)));
  op.pointwise = handle.hasTag(at::Tag::pointwise);
  op.draws_random_numbers = handle.hasTag(at::Tag::nondeterministic_seeded);
  op.is_collective = op.name.starts_with("c10d::") || op.name.starts_with("_c10d_functional");
  return op;
}

const Operator& operator_of(const c10::OperatorHandle& handle) {
  thread_local std::deque<Operator> operators;
  thread_local std::unordered_map<const c10::FunctionSchema*, const Operator*> known;
  const Operator*& op = known[&handle.schema()];
  // A library's operator may be removed, and another take its place in memory.
  if (op == nullptr || !handle.schema().name().ends_with(op->name) ||
      handle.schema().arguments().size() != op->arguments.size()) {
    op = &operators.emplace_back(describe_operator(handle, operators.size()));
  }
  return *op;
}

class BoxedCall final : public OperatorCall {
 public:
  BoxedCall(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, torch::jit::Stack& stack)
      : handle_(handle),
        op_(operator_of(handle)),
        keys_(keys & kKeysBelow),
        stack_(stack),
        first_(stack.size() - op_.arguments.size()),
        untried_(intercepted_thread.interceptors.size()) {}

  const Operator& op() const override { return op_; }
  std::span<c10::IValue> arguments() const override { return std::span(stack_).subspan(first_); }
  std::span<c10::IValue> results() const override { return arguments(); }
  bool is_under_autocast() const override { return keys_.has_any(c10::autocast_dispatch_keyset); }

  void run() override {
    const InterceptedThread& thread = intercepted_thread;
    while (untried_ > 0) {
      const auto next = thread.interceptors[--untried_].lock();
      if (next && std::ranges::find(thread.muted, next.get()) == thread.muted.end()) {
        current_ = next.get();
        next->intercept(*this);
        return;
      }
    }
    handle_.redispatchBoxed(keys_, &stack_);
  }

  void run_without_autocast() override {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    keys_ = keys_ - c10::autocast_dispatch_keyset;
    run();
  }

  void run_as_one() override {
    InterceptedThread& thread = intercepted_thread;
    thread.muted.push_back(current_);
    const auto unmute = c10::make_scope_exit([&] { thread.muted.pop_back(); });
    // With no one left to see them, the inner operators need not be boxed.
    std::optional<NoInterception> unseen;
    if (thread.muted.size() == thread.interceptors.size()) {
      unseen.emplace();
    }
    run();
  }

  void finish_with(std::vector<c10::IValue> results) override {
    stack_.resize(first_);
    std::ranges::move(results, std::back_inserter(stack_));
  }

 private:
  const c10::OperatorHandle& handle_;
  const Operator& op_;
  c10::DispatchKeySet keys_;
  torch::jit::Stack& stack_;
  std::size_t first_;
  std::size_t untried_;
  const Interceptor* current_ = nullptr;
};

void dispatch_to_interceptor(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                             torch::jit::Stack* stack) {
  BoxedCall(handle, keys, *stack).run();
}

[[noreturn]] void refuse_taken_key(const std::string& use) {
  throw PrivacyError(
      detail::text("shoal checks the model through LibTorch's dispatch key ", kClaimedKey,
                   ", but another library in this process has registered ", use,
                   " for that key. Train in a process that does not load that library"));
}

}  // namespace

c10::IValue* OperatorCall::argument(std::string_view name) const {
  const auto found = std::ranges::find(op().arguments, name, &Operator::Argument::name);
  return found == op().arguments.end() ? nullptr : &arguments()[found - op().arguments.begin()];
}

NoInterception::NoInterception()
    : was_excluded_(c10::impl::tls_is_dispatch_key_excluded(kClaimedKey)) {
  c10::impl::tls_set_dispatch_key_excluded(kClaimedKey, true);
}

NoInterception::~NoInterception() {
  c10::impl::tls_set_dispatch_key_excluded(kClaimedKey, was_excluded_);
}

std::shared_ptr<Interceptor> current_interceptor() {
  const auto& interceptors = intercepted_thread.interceptors;
  return interceptors.empty() ? nullptr : interceptors.back().lock();
}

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

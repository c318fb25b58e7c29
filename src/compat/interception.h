#pragma once

// The one place where shoal enters LibTorch's dispatcher.

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <memory>
#include <string_view>
#include <thread>

namespace shoal::compat {

// One call of an operator, above autocast and autograd.
class OperatorCall {
 public:
  virtual ~OperatorCall() = default;

  // Such as "aten::normal_".
  virtual std::string_view name() const = 0;
  virtual bool draws_random_numbers() const = 0;
  // Null if there is none of that name. It may be changed, until the operator has run.
  virtual c10::IValue* argument(std::string_view name) const = 0;
  // Runs the operator as if autocast were off.
  virtual void run_without_autocast() = 0;
  // Once it has run.
  virtual at::Tensor last_result() const = 0;
};

class Interceptor {
 public:
  virtual ~Interceptor() = default;
  // Must run the operator, once.
  virtual void intercept(OperatorCall& call) = 0;
};

// Takes shoal's dispatch key for the rest of the process, if it has not yet. The key does nothing
// outside an Interception. Throws PrivacyError if another library uses it.
void claim_dispatch_key();

// While it lives, `interceptor` gets the operators that this thread calls, and backward passes stay
// on this thread. Of several, the newest gets them. It needs claim_dispatch_key().
class Interception {
 public:
  explicit Interception(std::shared_ptr<Interceptor> interceptor);
  Interception(const Interception&) = delete;
  Interception& operator=(const Interception&) = delete;
  ~Interception();

 private:
  std::shared_ptr<Interceptor> interceptor_;
  std::thread::id thread_ = std::this_thread::get_id();
};

}  // namespace shoal::compat

#pragma once

// The one place where shoal enters LibTorch's dispatcher.

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace shoal::compat {

// What LibTorch's schema and tags say of one overload of an operator.
struct Operator {
  struct Argument {
    std::string name;
    bool written = false;
    // An `out=` argument, whose values are not read.
    bool is_output = false;
  };

  // Such as "normal_". Outside aten it keeps its namespace.
  std::string name;
  std::vector<Argument> arguments;
  // Counts the operators that this thread has seen, from 0.
  std::size_t number = 0;
  // It is LibTorch's own, and only calls other operators.
  bool composite = false;
  // It gives another view of an argument's memory, or changes how an argument views it.
  bool view = false;
  bool pointwise = false;
  bool draws_random_numbers = false;
  bool is_collective = false;
};

// One call of an operator, above autocast and autograd.
class OperatorCall {
 public:
  virtual ~OperatorCall() = default;

  virtual const Operator& op() const = 0;
  // They may be changed, until the operator has run.
  virtual std::span<c10::IValue> arguments() const = 0;
  // Null if there is none of that name.
  c10::IValue* argument(std::string_view name) const;

  virtual bool is_under_autocast() const = 0;

  // Each of these passes the call on: to an older interceptor, or else to LibTorch.
  virtual void run() = 0;
  virtual void run_without_autocast() = 0;
  // This interceptor does not get the operators that it calls.
  virtual void run_as_one() = 0;
  // Ends the call without running the operator.
  virtual void finish_with(std::vector<c10::IValue> results) = 0;
  // Once it has run.
  virtual std::span<c10::IValue> results() const = 0;
};

class Interceptor {
 public:
  virtual ~Interceptor() = default;
  // Must run the operator or finish its call, once.
  virtual void intercept(OperatorCall& call) = 0;
};

// Takes shoal's dispatch key for the rest of the process, if it has not yet. The key does nothing
// outside an Interception. Throws PrivacyError if another library uses it.
void claim_dispatch_key();

// While it lives, `interceptor` gets the operators that this thread calls, and backward passes stay
// on this thread. Of several, the newest gets them first. It needs claim_dispatch_key().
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

// While it lives, no interceptor gets this thread's operators.
class NoInterception {
 public:
  NoInterception();
  NoInterception(const NoInterception&) = delete;
  NoInterception& operator=(const NoInterception&) = delete;
  ~NoInterception();

 private:
  bool was_excluded_;
};

// The newest on this thread, or null.
std::shared_ptr<Interceptor> current_interceptor();

}  // namespace shoal::compat

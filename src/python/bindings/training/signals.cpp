// For shoal/_signals.py. The `signal` module alone is too slow to ask about every signal in every
// step, and changes more than a Python handler.

#include <c10/util/ScopeExit.h>

#include <csignal>

#include "src/python/bindings/training/bindings.h"

namespace shoal::python {
namespace {

// What `signal` is built on. That turns each number into an enum, which takes longer than the rest.
py::module_ signal_module() {
  return py::module_::import("_signal");
}

py::typing::Dict<py::int_, AnyObject> python_signal_handlers() {
  const py::object handler_of = signal_module().attr("getsignal");
  py::dict handlers;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) != 0 || action.sa_handler == SIG_DFL ||
        action.sa_handler == SIG_IGN) {
      continue;
    }
    if (const py::object handler = handler_of(number); py::isinstance<py::function>(handler)) {
      handlers[py::int_(number)] = handler;
    }
  }
  return handlers;
}

// signal.signal() also resets what the system does, which faulthandler, asyncio or a native library
// may have set since. That is put back.
void swap_python_signal_handler(int number, const AnyObject& expected, const AnyObject& handler) {
  const py::module_ signal = signal_module();
  if (!signal.attr("getsignal")(number).equal(expected)) {
    return;
  }
  struct sigaction action{};
  sigaction(number, nullptr, &action);
  const auto put_back = c10::make_scope_exit([&] { sigaction(number, &action, nullptr); });
  signal.attr("signal")(number, handler);
}

}  // namespace

void bind_signals(py::module_& module) {
  module.def("python_signal_handlers", &python_signal_handlers,
             "The handlers that are written in Python, by signal.");
  module.def("swap_python_signal_handler", &swap_python_signal_handler, "number"_a, "expected"_a,
             "handler"_a, "Installs handler if the present one is expected.");
}

}  // namespace shoal::python

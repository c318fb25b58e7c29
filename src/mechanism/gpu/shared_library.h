#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace shoal::detail {

// A library that is opened at run time, and stays open. Failures are std::runtime_error.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) {
      throw std::runtime_error(dlerror());
    }
  }

  template <typename Function>
  void find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, name));
    if (function == nullptr) {
      throw std::runtime_error(dlerror());
    }
  }

 private:
  void* handle_;
};

}  // namespace shoal::detail

#pragma once

// LibTorch exports c10d::ProcessGroupGloo, but ships none of the Gloo headers that the header of
// that class includes. It holds Gloo's types by pointer only, so this directory declares just
// their names. shoal never creates one of them or calls into one. Only rendezvous.cpp sees these
// files, and only where Gloo's own headers are missing.

#include <chrono>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming)
namespace gloo {

class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);
};

namespace transport {
class Device;
class UnboundBuffer;
}  // namespace transport

namespace rendezvous {
class Store {
 public:
  virtual ~Store();
  virtual void set(const std::string& key, const std::vector<char>& value) = 0;
  virtual std::vector<char> get(const std::string& key) = 0;
  virtual void wait(const std::vector<std::string>& keys) = 0;
  virtual void wait(const std::vector<std::string>& keys,
                    const std::chrono::milliseconds& timeout) = 0;
};
}  // namespace rendezvous

}  // namespace gloo
// NOLINTEND(readability-identifier-naming)

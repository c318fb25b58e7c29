#pragma once

#include <map>
#include <set>
#include <string>

#include "shoal/model.h"
#include "src/compat/device.h"
#include "src/compat/memory.h"
#include "src/compat/write_watch.h"

namespace shoal::model {

// New values of parameters and buffers, by name.
using Changes = std::map<std::string, at::Tensor>;

// A copy of each buffer, to compare with and to return to. A large buffer is neither copied again
// nor compared while its watch vouches for it.
class BufferCopies {
 public:
  enum class Watches {
    trusted,
    // Compares the watched buffers too, and stops watching any whose change was missed.
    verified,
  };

  // Takes `buffers` as they are now for the values to return to.
  void update(const NamedTensors& buffers, Watches watches);
  // Puts `buffers` back, and returns what had changed.
  Changes undo_changes(const NamedTensors& buffers, Watches watches,
                       compat::HostTransfer& transfer);

  // Takes this one as it is now for the value to return to.
  void adopt(const std::string& name, const at::Tensor& buffer);

  bool has(const std::string& name) const { return copies_.contains(name); }
  // Whether the buffer is new, or has other memory than at the last update.
  bool was_replaced(const std::string& name, const at::Tensor& buffer) const;
  bool is_buffer(const at::Tensor& tensor) const;
  // The buffers that have changed without their watches seeing it.
  const std::set<std::string>& missed() const { return missed_; }

 private:
  struct Copy {
    at::Tensor values;
    compat::WriteWatch watch;
    // Keeps `memory` from standing for another buffer's.
    std::optional<compat::WeakMemory> original;
    const void* memory = nullptr;
  };

  // Forgets the watches that vouch for a buffer which has changed. Returns the names of those.
  std::set<std::string> drop_false_watches(const NamedTensors& buffers);
  // Starts watching a buffer that has the copy's values.
  void watch(const std::string& name, const at::Tensor& buffer, Copy& copy) const;

  std::map<std::string, Copy> copies_;
  std::set<std::string> missed_;
};

// Gives each buffer that is named in `changes` a copy of that value.
void apply_changes(const Changes& changes, const NamedTensors& buffers);

}  // namespace shoal::model

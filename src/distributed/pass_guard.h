#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "src/compat/interception.h"
#include "src/model/sharding.h"

namespace shoal::detail {

// Sees the operators of a sharded model's pass. It gathers a parameter that one is about to read
// while it has no memory, and throws PrivacyError at one that reads a shard or talks to other
// ranks.
class PassGuard final : public compat::Interceptor {
 public:
  explicit PassGuard(const Sharding& sharding);
  void intercept(compat::OperatorCall& call) override;
  const std::optional<std::string>& refusal() const { return refusal_; }

 private:
  [[noreturn]] void refuse(const std::string& message);
  void before_reading(const at::Tensor& tensor);

  const Sharding& sharding_;
  std::unordered_map<const void*, std::size_t> units_by_memory_;
  // Handles, and the memory of shards.
  std::unordered_set<const void*> off_limits_;
  std::optional<std::string> refusal_;
};

}  // namespace shoal::detail

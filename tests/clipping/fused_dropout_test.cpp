#include "src/independence/fused_dropout.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <catch2/catch_test_macros.hpp>
#include <map>
#include <string>

namespace shoal::independence {

TEST_CASE("the table of fused dropouts is what LibTorch's schemas say") {
  std::map<std::string, std::string> rates;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& full_name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(full_name);
    // A composite operator is met in its parts.
    if (!op || !full_name.name.starts_with("aten::") || !full_name.overload_name.empty() ||
        op->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) ||
        !op->hasTag(at::Tag::nondeterministic_seeded)) {
      continue;
    }
    const std::string name = full_name.name.substr(6);
    for (const c10::Argument& argument : op->schema().arguments()) {
      const bool is_rate = argument.name() == "dropout" || argument.name() == "dropout_p" ||
                           (argument.name() == "p" && name.ends_with("dropout"));
      if (is_rate && name.find("backward") == name.npos) {
        rates[name] = argument.name();
      }
    }
  }
  // These have a rate, but apply no mask.
  for (const char* name : {"_cudnn_init_dropout_state", "_fill_mem_eff_dropout_mask_",
                           "_fused_sdp_choice", "_flash_attention_forward_no_dropout_inplace"}) {
    rates.erase(name);
  }

  std::map<std::string, std::string> table;
  for (const FusedDropout& fused : kFusedDropouts) {
    table.emplace(fused.name, fused.rate);
  }
  CHECK(table == rates);
}

}  // namespace shoal::independence

#include "shoal/optimizer.h"

#include <torch/optim/lbfgs.h>
#include <torch/optim/optimizer.h>

#include "src/model/optimizer_state.h"

namespace shoal {

Optimizer::Optimizer(torch::optim::Optimizer& optimizer)
    : parameters([&optimizer] {
        std::vector<at::Tensor> all;
        for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
          all.insert(all.end(), group.params().begin(), group.params().end());
        }
        return all;
      }),
      step([&optimizer] { optimizer.step(); }),
      save_state([&optimizer] { return detail::save_optimizer_state(optimizer); }),
      load_state([&optimizer](const SavedState& saved) {
        detail::load_optimizer_state(optimizer, saved);
      }),
      reevaluates_loss(dynamic_cast<torch::optim::LBFGS*>(&optimizer) != nullptr) {}

}  // namespace shoal

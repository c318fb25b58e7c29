#include "src/independence/training_mode.h"

#include "src/compat/kernel_switches.h"
#include "src/independence/dropout_masks.h"
#include "src/independence/recurrences.h"

namespace shoal::independence {

class TrainingMode::Operators final : public compat::Interceptor {
 public:
  void intercept(compat::OperatorCall& call) override {
    const compat::Operator& op = call.op();
    if (is_batch && move_biases_out_of_cell(call)) {
      has_replaced = true;
    }
    if ((op.draws_random_numbers && draw_mask_by_coordinates(call)) ||
        (is_batch && run_network_by_layer(call))) {
      has_replaced = true;
    } else if (is_batch && is_recurrent_network(call)) {
      const compat::RecurrencesByStep by_step;
      has_replaced = true;
      call.run();
    } else if (op.draws_random_numbers || op.composite) {
      call.run();
    } else {
      call.run_as_one();
    }
  }

  bool is_batch = false;
  bool has_replaced = false;
};

TrainingMode::TrainingMode(bool is_batch) : operators_(std::make_shared<Operators>()) {
  operators_->is_batch = is_batch;
  interception_.emplace(operators_);
}

void TrainingMode::end_if_unused() {
  if (!operators_->has_replaced) {
    interception_.reset();
  }
}

}  // namespace shoal::independence

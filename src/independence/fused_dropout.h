#pragma once

#include <string_view>

namespace shoal::independence {

// An operator that draws a dropout mask inside its kernel.
struct FusedDropout {
  std::string_view name;
  // The argument that turns the dropout off, and the value that does so.
  std::string_view rate;
  double off = 0;
};

// A test holds this against LibTorch's schemas. `_cudnn_init_dropout_state` must not be here: it
// draws no mask, and rejects a rate of 0.
inline constexpr FusedDropout kFusedDropouts[] = {
    {"native_dropout", "p"},
    {"_fused_dropout", "p", 1},
    {"_cudnn_rnn", "dropout"},
    {"miopen_rnn", "dropout"},
    {"_lstm_mps", "dropout"},
    {"_cudnn_attention_forward", "dropout_p"},
    {"_efficient_attention_forward", "dropout_p"},
    {"_flash_attention_forward", "dropout_p"},
    {"_scaled_dot_product_attention_math_for_mps", "dropout_p"},
    {"_scaled_dot_product_cudnn_attention", "dropout_p"},
    {"_scaled_dot_product_efficient_attention", "dropout_p"},
    {"_scaled_dot_product_flash_attention", "dropout_p"},
    {"_scaled_dot_product_flash_attention_for_cpu", "dropout_p"},
    {"_scaled_dot_product_fused_attention_overrideable", "dropout_p"},
    {"_triton_scaled_dot_attention", "dropout_p"},
};

}  // namespace shoal::independence

#pragma once

// Hints to glibc's allocator, from which LibTorch takes the CPU's tensors. They change no setting
// of the process, and do nothing under another C library.

#include <ATen/core/Tensor.h>

namespace shoal::clipping {

// A check's tensors differ in size from training's, and the holes that they leave in the heap would
// add to the peak memory of the run.
void release_free_memory();

// Keeps the highest tensor of one batch until the next has ended. Otherwise the heap shrinks after
// every batch, and faulting its pages in again takes up to a tenth of a step.
class HeapPin {
 public:
  void offer(const at::Tensor& tensor);
  void end_batch();

 private:
  c10::Storage held_;
  c10::Storage highest_;
};

}  // namespace shoal::clipping

#pragma once

#include <ATen/core/Tensor.h>

#include "src/independence/provenance/tags.h"

namespace shoal::provenance {

// The tags of one piece of memory: byte b has tags[(b / block) % tags.size()]. All views of the
// memory share them, so no view needs a rule, and a write through one shows in the others.
//
// A sparse tensor has one tag for each row, and any other that is not plainly strided one for all.
class Pattern {
 public:
  Tags read(const at::Tensor& view, Join& join) const;
  // `tags` broadcast to the view's shape.
  void write(const at::Tensor& view, const Tags& tags, Join& join);

  Tags::Values& tags() { return tags_; }
  const Tags::Values& tags() const { return tags_; }

 private:
  struct View;

  void write_whole(const View& view, Tags tags, Join& join);
  void write_part(const View& view, const Tags& tags, Join& join);
  // Gives each `block` bytes of `bytes` a tag of their own.
  void refine(std::int64_t block, std::int64_t bytes);

  std::int64_t block_ = 1;
  Tags::Values tags_{Tag()};
};

}  // namespace shoal::provenance

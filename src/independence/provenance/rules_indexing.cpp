// Operators that read or write the places that a tensor of indices names. Where the tags vary along
// an indexed dimension, the same indices are applied to an array of the tags' places.

#include <ATen/ATen.h>

#include <algorithm>

#include "src/independence/provenance/rule.h"

namespace shoal::provenance {
namespace {

// The row-major place of each element of an array of these sizes.
at::Tensor places_in(at::IntArrayRef sizes) {
  return at::arange(c10::multiply_integers(sizes), at::dtype(at::kLong).device(at::kCPU))
      .view(sizes);
}

Tags tags_at(const Tags& tags, const at::Tensor& places) {
  const at::Tensor dense = places.contiguous();
  Tags::Values values;
  values.reserve(dense.numel());
  for (const std::int64_t place : std::span(dense.const_data_ptr<std::int64_t>(), dense.numel())) {
    values.push_back(tags.values()[place]);
  }
  return {Shape(dense.sizes()), std::move(values)};
}

// Joins `written` into `tags` at `places`, to whose shape it broadcasts.
Tags joined_at(Tags tags, const at::Tensor& places, const Tags& written, Join& join) {
  TORCH_CHECK(written.broadcasts_to(places.sizes()));
  const auto* const first = places.const_data_ptr<std::int64_t>();
  for_each_offset(places.sizes(), places.strides(), written.with_rank(places.dim()).strides(),
                  [&](std::int64_t at, std::int64_t from) {
                    Tag& tag = tags.values()[first[at]];
                    tag = join(tag, written.values()[from]);
                  });
  return tags;
}

// NumPy's advanced indexing of one tensor, with masks turned into indices.
class Picking {
 public:
  explicit Picking(const Input& source) : source_(source), indices_(source.tags.rank()) {}

  void add(std::int64_t dim, const Input& index, Join& join) {
    const at::ScalarType type = index.tensor.scalar_type();
    if (type != at::kBool && type != at::kByte) {
      indices_.at(dim) = index.tensor;
      index_tags_ = joined(index_tags_, index.tags, join);
      return;
    }
    TORCH_CHECK(index.tensor.dim() > 0);
    const at::Tensor mask = index.tensor.to(at::kCPU, at::kBool);
    for (const at::Tensor& coordinates : mask.nonzero().unbind(1)) {
      indices_.at(dim++) = coordinates;
    }
    const at::Tensor places = places_in(index.tags.sizes()).expand(mask.sizes());
    index_tags_ = joined(index_tags_, tags_at(index.tags, places.masked_select(mask)), join);
  }

  // The tags of what is picked.
  Tags read(Join& join) const {
    const Tags& tags = source_.tags;
    const Shape dims = indexed_dims();
    const bool by_place =
        std::ranges::any_of(dims, [&](auto dim) { return tags.varies_along(dim); });
    if (by_place) {
      return joined(tags_at(tags, picked(places_in(tags.sizes()), tags.sizes())), index_tags(),
                    join);
    }
    Tags rest = tags.squeezed(dims);
    for (std::int64_t added = 0; added < index_tags_.rank(); ++added) {
      rest = rest.unsqueezed(first_index_dim());
    }
    return joined(rest, index_tags(), join);
  }

  // The source's tags, after `values` are put at the places that are picked.
  Tags write(const Tags& values, Join& join) const {
    const Tags written = joined(index_tags(), values, join).with_rank(picked_rank());
    Shape sizes = source_.tags.sizes();
    std::int64_t picked_dim = 0;
    for (std::int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
      if (!indices_[dim].defined()) {
        const std::int64_t after_indices = picked_dim >= first_index_dim() ? index_tags_.rank() : 0;
        if (!written.varies_along(picked_dim++ + after_indices)) {
          continue;
        }
      }
      sizes[dim] = source_.tensor.size(dim);
    }
    return joined_at(source_.tags.expanded(sizes), picked(places_in(sizes), sizes), written, join);
  }

  // Whether it takes one row for each example from a tensor that has one for each record.
  bool fetches_records(std::int64_t records) const {
    return indexed_dims() == Shape{0} && source_.tensor.size(0) == records &&
           index_tags_.rank() == 1 && index_tags_.values()[0] == Tag(Tag::record, 0) &&
           std::ssize(index_tags_.values()) == indices_[0].numel();
  }

 private:
  Shape indexed_dims() const {
    Shape dims;
    for (std::int64_t dim = 0; dim < std::ssize(indices_); ++dim) {
      if (indices_[dim].defined()) {
        dims.push_back(dim);
      }
    }
    TORCH_CHECK(!dims.empty());
    return dims;
  }
  // The indices' dimensions stay in place if they are adjacent, and lead otherwise.
  std::int64_t first_index_dim() const {
    const Shape dims = indexed_dims();
    return dims.back() - dims.front() + 1 == std::ssize(dims) ? dims.front() : 0;
  }
  std::int64_t picked_rank() const {
    return source_.tags.rank() - std::ssize(indexed_dims()) + index_tags_.rank();
  }
  Tags index_tags() const {
    return index_tags_.leading_in(picked_rank() - first_index_dim()).with_rank(picked_rank());
  }
  at::Tensor picked(const at::Tensor& places, Shape sizes) const {
    c10::List<std::optional<at::Tensor>> indices;
    for (std::int64_t dim = 0; dim <= indexed_dims().back(); ++dim) {
      const at::Tensor& index = indices_[dim];
      indices.push_back(index.defined() ? std::optional(index.cpu()) : std::nullopt);
      sizes[dim] = index.defined() ? source_.tensor.size(dim) : sizes[dim];
    }
    return places.expand(sizes).index(indices);
  }

  const Input& source_;
  // For each dimension of the source; undefined where all of it is taken.
  std::vector<at::Tensor> indices_;
  // With the rank to which the indices broadcast.
  Tags index_tags_;
};

bool is_mask(const at::Tensor& index) {
  return index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
}

std::int64_t indexed_dim(const Operands& operands) {
  const Shape dims = operands.dims();
  TORCH_CHECK(!dims.empty());
  return dims.front();
}

// By the argument `indices`, a list, or else by the vector `index` along `dim`.
Picking picking_of(const Operands& operands) {
  Picking picking(operands.first());
  if (const Input* index = operands.find("index")) {
    const Input vector{index->name, index->tensor.reshape({-1}), index->tags.with_rank(1)};
    picking.add(indexed_dim(operands), vector, operands.join);
    return picking;
  }
  const Input* index = operands.find("indices");
  std::int64_t dim = 0;
  for (const c10::IValue& entry : operands.argument("indices").toListRef()) {
    if (!entry.isTensor() || !entry.toTensor().defined()) {
      ++dim;
      continue;
    }
    picking.add(dim, *index, operands.join);
    dim += is_mask(index->tensor) ? index->tensor.dim() : 1;
    ++index;
  }
  return picking;
}

Tags read_by(const Picking& picking, const Operands& operands) {
  const auto& source = operands.first().tags.values();
  if (std::ranges::find(source, Tag::table_rows, &Tag::kind) != source.end() &&
      picking.fetches_records(operands.records)) {
    return operands.join.caused(Tag::other_records);
  }
  return picking.read(operands.join);
}

Tags indexed(const Operands& operands) {
  return read_by(picking_of(operands), operands);
}

Tags embedded(const Operands& operands) {
  Picking picking(operands.first());
  picking.add(0, *operands.find("indices"), operands.join);
  return read_by(picking, operands);
}

// Each bag joins the rows that its stretch of `indices` names. The other results serve the
// gradient.
Tags bagged(const Operands& operands) {
  if (operands.output_number > 0) {
    return operands.everything();
  }
  Join& join = operands.join;
  const Input& indices = *operands.find("indices");
  const Input& offsets = *operands.find("offsets");
  const Input* weights = operands.find("per_sample_weights");
  TORCH_CHECK(indices.tensor.dim() == 1);
  const Tags entries = joined(indices.tags, weights != nullptr ? weights->tags : Tags(), join)
                           .expanded(indices.tensor.sizes());
  const at::Tensor dense = offsets.tensor.to(at::kCPU, at::kLong).contiguous();
  const std::int64_t* const starts = dense.const_data_ptr<std::int64_t>();
  const std::int64_t bags = operands.output.size(0);
  const std::int64_t count = indices.tensor.numel();
  Tags::Values values(bags);
  // Offsets add up earlier examples' lengths. That is of no account if bag i is all of example i.
  bool bags_are_examples = count > 0 && (offsets.tensor.numel() == bags || starts[bags] == count);
  for (std::int64_t bag = 0; bag < bags; ++bag) {
    const std::int64_t end = bag + 1 < bags ? starts[bag + 1] : count;
    TORCH_CHECK(0 <= starts[bag] && starts[bag] <= end && end <= count);
    for (std::int64_t entry = starts[bag]; entry < end; ++entry) {
      values[bag] = join(values[bag], entries.values()[entry]);
      bags_are_examples = bags_are_examples && entries.values()[entry] == Tag(Tag::record, bag);
    }
  }
  const Tag table = operands.first().tags.joined(join);
  const Tag of_offsets = bags_are_examples ? Tag() : offsets.tags.joined(join);
  for (std::int64_t bag = 0; bag < bags; ++bag) {
    values[bag] =
        join(bags_are_examples ? Tag(Tag::record, bag) : join(values[bag], of_offsets), table);
  }
  return {Shape{bags, 1}, std::move(values)};
}

Tags written_by_index(const Operands& operands) {
  const Input& last = operands.inputs.back();
  const Tags values = last.name.starts_with("ind") ? Tags() : last.tags;
  // x[mask] = value, which may be large, needs no places.
  const Input& index = operands.inputs[1];
  // The value then joins every row, which would mix if it were of one record among several.
  const bool would_mix =
      values.values()[0].is_private() &&
      (index.tags.has_several_records() || operands.first().tags.has_several_records());
  if (values.is_uniform() && !would_mix && index.name == "indices" && is_mask(index.tensor) &&
      operands.argument("indices").toListRef().size() == 1) {
    return joined(joined(operands.first().tags, values.values()[0], operands.join),
                  index.tags.leading_in(operands.output.dim()), operands.join);
  }
  return picking_of(operands).write(values, operands.join);
}

// Beside `dim`, the index of gather and scatter may be shorter than the tensors that it works on.
Tags cut_to(const Tags& tags, const at::Tensor& index) {
  at::Tensor places = places_in(tags.sizes());
  for (std::int64_t dim = 0; dim < tags.rank(); ++dim) {
    places = places.narrow(dim, 0, std::min(tags.sizes()[dim], index.size(dim)));
  }
  return tags_at(tags, places);
}

Tags gathered(const Operands& operands) {
  const Input& source = operands.first();
  const Input& index = *operands.find("index");
  const std::int64_t dim = indexed_dim(operands);
  if (!source.tags.varies_along(dim)) {
    const bool fits = source.tags.broadcasts_to(index.tensor.sizes());
    return joined(fits ? source.tags : cut_to(source.tags, index.tensor), index.tags,
                  operands.join);
  }
  const at::Tensor places = places_in(source.tags.sizes()).expand(source.tensor.sizes());
  return joined(tags_at(source.tags, places.gather(dim, index.tensor.cpu())), index.tags,
                operands.join);
}

Tags scattered(const Operands& operands) {
  const Input& target = operands.first();
  const Input& index = *operands.find("index");
  const std::int64_t dim = indexed_dim(operands);
  const Input* source = operands.find("src");
  const Tags written =
      joined(index.tags, source ? cut_to(source->tags, index.tensor) : Tags(), operands.join);
  if (!written.varies_along(dim) && !target.tags.varies_along(dim) && !written.is_uniform() &&
      written.broadcasts_to(target.tensor.sizes())) {
    return joined(target.tags, written, operands.join);
  }
  const at::IntArrayRef sizes = target.tensor.sizes();
  return joined_at(target.tags.expanded(sizes), places_in(sizes).gather(dim, index.tensor.cpu()),
                   written, operands.join);
}

Tags counted(const Operands& operands) {
  return joined_at(Tags().expanded(operands.output.sizes()),
                   operands.first().tensor.to(at::kCPU, at::kLong),
                   operands.inputs.size() == 1
                       ? operands.first().tags
                       : joined(operands.first().tags, operands.inputs[1].tags, operands.join),
                   operands.join);
}

Tags selected_by(const Tags& tags, const at::Tensor& mask) {
  return tags_at(tags, places_in(tags.sizes()).masked_select(mask.to(at::kCPU, at::kBool)));
}

// One row for each element that is not zero.
Tags nonzero_rows(const Operands& operands) {
  return selected_by(operands.first().tags, operands.first().tensor).leading_in(2);
}

Tags mask_selected(const Operands& operands) {
  const auto both = at::broadcast_tensors({operands.first().tensor, operands.inputs[1].tensor});
  return selected_by(elementwise(operands), both[1]);
}

// The true places of the mask take the elements of `source`, in order.
Tags mask_scattered(const Operands& operands) {
  const Input& mask = *operands.find("mask");
  const Input& source = *operands.find("source");
  const at::IntArrayRef sizes = operands.output.sizes();
  const at::Tensor places = places_in(sizes).masked_select(mask.tensor.to(at::kCPU, at::kBool));
  const at::Tensor from = places_in(source.tags.sizes()).expand(source.tensor.sizes()).flatten();
  Tags taken = tags_at(source.tags, from.narrow(0, 0, places.numel()));
  // Which public value a place takes depends on how many places came before it.
  const bool is_constant =
      std::ranges::all_of(source.tensor.strides(), [](std::int64_t stride) { return stride == 0; });
  if (!is_constant && mask.tags.has_several_records()) {
    const Tag whole_mask = mask.tags.joined(operands.join);
    for (Tag& tag : taken.values()) {
      tag = tag.is_private() ? tag : whole_mask;
    }
  }
  return joined_at(joined(operands.first().tags, mask.tags, operands.join).expanded(sizes), places,
                   taken, operands.join);
}

// The indices 0, 1, ..., each as often as its count says.
Tags repeated_indices(const Operands& operands) {
  const Tags& counts = operands.first().tags;
  return tags_at(counts.expanded(operands.first().tensor.sizes()),
                 operands.output.to(at::kCPU, at::kLong));
}

}  // namespace

void add_indexing_rules(RuleTable& table) {
  table.add({"index", "_unsafe_index", "index_select"},
            {.tags = indexed, .order = Order::reads_by_index, .takes_sparse = true});
  table.add({"embedding"}, {embedded});
  table.add({"_embedding_bag", "_embedding_bag_forward_only"}, {bagged});
  table.add({"index_put", "_index_put_impl", "_unsafe_index_put", "index_add", "index_copy",
             "index_fill", "index_reduce"},
            {.tags = written_by_index, .order = Order::writes_by_index});
  table.add({"gather"}, {.tags = gathered, .order = Order::reads_by_index});
  table.add({"scatter", "scatter_add", "scatter_reduce"},
            {.tags = scattered, .order = Order::writes_by_index});
  table.add({"bincount"}, {counted});
  table.add({"nonzero"}, {nonzero_rows});
  table.add({"masked_select"}, {mask_selected});
  table.add({"masked_scatter"}, {mask_scattered});
  table.add({"repeat_interleave"}, {.tags = repeated_indices, .only_if_primitive = true});
}

}  // namespace shoal::provenance

// Operations that read or write the rows that a tensor of indices names: those of a parameter, or
// those of activations, whose owners then follow from the indices.

#include <ATen/ATen.h>

#include <algorithm>
#include <numeric>

#include "src/clipping/rules/rule.h"
#include "src/clipping/terms/sparse.h"
#include "src/compat/device.h"
#include "src/compat/saved_layers.h"

namespace shoal::clipping {
namespace {

// NumPy's advanced indexing of a tensor of some shape.
class AdvancedIndex {
 public:
  AdvancedIndex(const Operation& operation, Shape shape) : shape_(std::move(shape)) {
    if (const auto select = compat::saved_index(operation.node)) {
      add(wrap_dim(select->dim, operation.rank()), select->index.read().reshape({-1}));
      return;
    }
    std::int64_t dim = 0;
    for (const auto& saved : compat::saved_indices(operation.node)) {
      const at::Tensor index = saved.read();
      if (!index.defined()) {
        ++dim;
      } else if (index.scalar_type() == at::kBool || index.scalar_type() == at::kByte) {
        for (const at::Tensor& coordinates : index.nonzero().unbind(1)) {
          add(dim++, coordinates);
        }
      } else {
        add(dim++, index);
      }
    }
    operation.refuse_if_mixing(dims_.empty());
    indices_ = at::broadcast_tensors(indices_);
  }

  const Shape& dims() const { return dims_; }
  at::IntArrayRef index_shape() const { return indices_[0].sizes(); }
  // Never negative. `which` counts among dims().
  at::Tensor index(std::size_t which) const {
    return indices_[which].remainder(shape_[dims_[which]]).to(at::kLong);
  }
  bool are_adjacent() const { return dims_.back() - dims_.front() + 1 == std::ssize(dims_); }
  // Where the indices' dimensions start in what is picked.
  std::int64_t first() const { return are_adjacent() ? dims_.front() : 0; }

  // For each dimension of what is picked: that of the tensor, or -1 if it comes from the indices.
  Shape sources() const {
    Shape sources;
    for (std::int64_t dim = 0; dim < std::ssize(shape_); ++dim) {
      if (std::ranges::find(dims_, dim) == dims_.end()) {
        sources.push_back(dim);
      }
    }
    sources.insert(sources.begin() + first(), index_shape().size(), -1);
    return sources;
  }

 private:
  void add(std::int64_t dim, at::Tensor index) {
    dims_.push_back(dim);
    indices_.push_back(std::move(index));
  }

  Shape shape_;
  Shape dims_;
  Tensors indices_;
};

// Calls visit(row, value) for the values of `index`, whose rows lie along `dim`.
template <typename Visit>
void for_each_index(at::Tensor index, std::int64_t dim, const Visit& visit) {
  for (std::int64_t other = 0; other < index.dim(); ++other) {
    if (other != dim && index.stride(other) == 0) {
      index = index.narrow(other, 0, 1);
    }
  }
  const std::vector<std::int64_t> values = compat::integers_of(index.movedim(dim, 0));
  const std::int64_t width = index.numel() / index.size(dim);
  for (std::int64_t at = 0; at < std::ssize(values); ++at) {
    visit(at / width, values[at]);
  }
}

// The owners of `count` places, which the output's rows read by `index`. Nothing if two share one.
std::optional<Owners> readers_of(const Operation& operation, const at::Tensor& index,
                                 std::int64_t dim, std::int64_t count) {
  const Owners::List own = operation.row_owners();
  Owners::List places(count, Owners::kNobody);
  bool apart = true;
  for_each_index(index, dim,
                 [&](auto row, auto place) { apart = claim(places[place], own[row]) && apart; });
  return apart ? std::optional(Owners::listed(std::move(places), operation.examples))
               : std::nullopt;
}

Layouts indexed_layout(const Operation& operation) {
  const at::IntArrayRef input = *operation.inputs[0];
  if (input.empty() || operation.rank() == 0) {
    return operation.all_of_sole_owner();
  }
  const AdvancedIndex picking(operation, Shape(input));
  const Shape& dims = picking.dims();
  const std::int64_t axis = operation.axis().dim;
  if (const std::int64_t source = picking.sources()[axis]; source >= 0) {
    return {operation.along(0, source)};
  }
  if (dims == Shape{0} && operation.is_parameter(0)) {
    return {{Layout::shared}};
  }
  // Adjacent dimensions count as one. Of others, one must tell the owners alone.
  const std::size_t joined = picking.are_adjacent() ? dims.size() : 1;
  for (std::size_t first = 0; first < dims.size(); first += joined) {
    at::Tensor places = picking.index(first);
    for (std::size_t next = first + 1; next < first + joined; ++next) {
      places = places * input[dims[next]] + picking.index(next);
    }
    const std::int64_t count = c10::multiply_integers(input.slice(dims[first], joined));
    const auto owners = count > kLongestTable
                            ? std::nullopt
                            : readers_of(operation, places, axis - picking.first(), count);
    if (owners) {
      const std::int64_t stride = c10::multiply_integers(input.slice(dims[first] + joined));
      return {{Layout::owned, owners->with_run(owners->run() * stride)}};
    }
  }
  operation.refuse("picks one row for several examples");
}

Layouts gathered_layout(const Operation& operation) {
  const auto saved = compat::saved_index(operation.node).value();
  const std::int64_t dim = operation.axis().dim;
  if (operation.rank() == 0 || wrap_dim(saved.dim, operation.rank()) != dim) {
    return {operation.along(0, dim)};
  }
  const auto rows = readers_of(operation, saved.index.read(), dim, (*operation.inputs[0])[dim]);
  operation.refuse_if_mixing(!rows);
  return {operation.along(0, {dim, *rows})};
}

// For index_add and scatter, in all their kinds: the inputs are the target and the source.
Layouts scattered_layouts(const Operation& operation) {
  const auto saved = compat::saved_index(operation.node).value();
  const std::int64_t dim = operation.axis().dim;
  // A reduction by a product or a maximum sends an element's gradient to that element alone, too.
  const Layout target{Layout::owned, operation.owners};
  if (!operation.needs(1) || operation.owners.is_sole() ||
      wrap_dim(saved.dim, operation.rank()) != dim) {
    return {target, operation.along(1, dim)};
  }
  const Shape& source = *operation.inputs[1];
  operation.refuse_if_mixing(std::ssize(source) != operation.rank());
  const at::Tensor index = at::atleast_1d(saved.index.read());
  const Owners::List own = operation.row_owners();
  Owners::List rows(source[dim], Owners::kNobody);
  for_each_index(index, index.dim() == 1 ? 0 : dim, [&](auto row, auto place) {
    operation.refuse_if_mixing(!claim(rows[row], own[place]));
  });
  return {target, operation.with_rows(1, dim, std::move(rows))};
}

// target[indices] = values
Layouts put_layouts(const Operation& operation) {
  const Layout target{Layout::owned, operation.owners};
  if (!operation.needs(1) || operation.owners.is_sole()) {
    return {target, target};
  }
  const AdvancedIndex picking(operation, operation.output);
  const Shape sources = picking.sources();
  const at::IntArrayRef values = *operation.inputs[1];
  const std::int64_t missing = std::ssize(sources) - std::ssize(values);
  const std::int64_t axis = operation.axis().dim;
  if (const auto* kept = std::ranges::find(sources, axis); kept != sources.end()) {
    return {target, operation.along(1, kept - sources.begin() - missing)};
  }
  const std::int64_t first = picking.first() - missing;
  const at::IntArrayRef shape = picking.index_shape();
  operation.refuse_if_mixing(first < 0 || values.slice(first, shape.size()) != shape);
  const Owners::List own = operation.row_owners();
  const std::size_t which = std::ranges::find(picking.dims(), axis) - picking.dims().begin();
  Owners::List list;
  for (const std::int64_t place : compat::integers_of(picking.index(which))) {
    list.push_back(own[place]);
  }
  const Owners owners = Owners::listed(std::move(list), operation.examples);
  const std::int64_t stride = c10::multiply_integers(values.slice(first + shape.size()));
  return {target, {Layout::owned, owners.with_run(owners.run() * stride)}};
}

Terms looked_up_gradients(const Operation& operation, const at::Tensor& indices,
                          const at::Tensor& gradient, std::int64_t padding) {
  const std::int64_t dim = operation.axis().dim;
  const Shape& table = *operation.inputs[0];
  if (operation.is_even()) {
    return {lookup_term(operation.by_example(indices, dim), operation.by_example(gradient, dim),
                        table, padding)};
  }
  const std::int64_t stride =
      indices.dim() == 0 ? 1 : c10::multiply_integers(indices.sizes().slice(dim + 1));
  const Owners rows = operation.axis().rows;
  Entries entries{.owners = rows.with_run(rows.run() * stride).list(indices.numel()),
                  .table_rows = compat::integers_of(indices),
                  .sources = std::vector<std::int64_t>(indices.numel())};
  std::iota(entries.sources.begin(), entries.sources.end(), 0);
  for (const std::int64_t entry : entries.sources) {
    if (entries.table_rows[entry] == padding) {
      entries.owners[entry] = Owners::kNobody;
    }
  }
  return {sparse_term(entries, gradient, table, operation.examples)};
}

Terms indexed_gradients(const Operation& operation, const at::Tensor& gradient,
                        const Backend& /*backend*/) {
  const at::Tensor indices = AdvancedIndex(operation, *operation.inputs[0]).index(0);
  return looked_up_gradients(operation, indices.to(gradient.device()), gradient, -1);
}

Layouts embedding_layout(const Operation& operation) {
  if (!operation.owners.is_sole()) {
    operation.require_other_than(-1);
  }
  if (compat::saved_embedding(operation.node).value().scales_by_frequency) {
    operation.refuse("scales its gradient by counts over the batch");
  }
  return {{Layout::shared}};
}

Terms embedding_gradients(const Operation& operation, const at::Tensor& gradient,
                          const Backend& /*backend*/) {
  const auto saved = compat::saved_embedding(operation.node).value();
  return looked_up_gradients(operation, saved.indices.read(), gradient, saved.padding);
}

}  // namespace

void add_indexing_rules(RuleTable& table) {
  table.add({"IndexBackward0", "IndexSelectBackward0"}, {indexed_layout, indexed_gradients});
  table.add({"GatherBackward0"}, {gathered_layout});
  table.add({"IndexAddBackward0", "IndexCopyBackward0", "IndexReduceBackward0", "ScatterBackward0",
             "ScatterAddBackward0", "ScatterReduceBackward0"},
            {scattered_layouts});
  table.add({"IndexPutBackward0", "IndexPutImplBackward0"}, {put_layouts});
  table.add({"EmbeddingBackward0"}, {embedding_layout, embedding_gradients});
}

}  // namespace shoal::clipping

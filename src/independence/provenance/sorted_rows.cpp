#include "src/independence/provenance/sorted_rows.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <ranges>

#include "src/compat/device.h"
#include "src/compat/memory.h"
#include "src/independence/provenance/rule.h"

namespace shoal::provenance {
namespace {

Tags with_kind_changed(Tags tags, Tag::Kind from, Tag::Kind to) {
  for (Tag& tag : tags.values()) {
    tag = tag.kind() == from ? Tag(to, tag.number()) : tag;
  }
  return tags;
}

bool are_all(const Tags& tags, Tag::Kind kind) {
  return std::ranges::all_of(tags.values(), [&](Tag tag) { return tag.kind() == kind; });
}

bool is_public(const Input& input) {
  return std::ranges::none_of(input.tags.values(), &Tag::is_private);
}

bool is_index(const Input& input) {
  return input.name == "index" || input.name == "indices";
}

bool are_masks(const Operands& operands) {
  return std::ranges::all_of(operands.inputs, [](const Input& input) {
    return !is_index(input) || input.tensor.scalar_type() == at::kBool;
  });
}

// Whether an index reaches into a dimension along which the first input's tags vary.
bool indexes_rows(const Operands& operands) {
  const Tags& tags = operands.first().tags;
  if (operands.find("index") != nullptr) {
    return tags.rank() > 0 && tags.varies_along(operands.dims()[0]);
  }
  std::int64_t dim = 0;
  for (const c10::IValue& index : operands.argument("indices").toListRef()) {
    if (index.isTensor() && index.toTensor().defined() && tags.varies_along(dim)) {
      return true;
    }
    ++dim;
  }
  return false;
}

// Only the places that the sort gave them may pick sorted rows.
Tags after_reading(const Operands& operands, Tags tags) {
  const auto indices = operands.inputs.subspan(1);
  const auto indices_are = [&](Tag::Kind kind) {
    return std::ranges::all_of(indices,
                               [&](const Input& index) { return are_all(index.tags, kind); });
  };
  const Tags& source = operands.first().tags;
  if (!has_sorted_rows(source) || !indexes_rows(operands) ||
      (are_masks(operands) && indices_are(Tag::sorted))) {
    return tags;
  }
  return are_all(source, Tag::sorted) && indices_are(Tag::placed)
             ? with_kind_changed(std::move(tags), Tag::placed, Tag::record)
             : with_kind_changed(std::move(tags), Tag::sorted, Tag::placed);
}

// Sorted indices put rows back. With public values, such as 0, 1, 2, ..., they note their places.
Tags after_writing(const Operands& operands, Tags tags) {
  const Input& values = operands.inputs.back();
  const auto strides = values.tensor.strides();
  const bool notes_places = !is_index(values) && is_public(values) && values.tensor.numel() > 1 &&
                            std::ranges::any_of(strides, [](auto stride) { return stride != 0; });
  const bool has_sorted_index = std::ranges::any_of(operands.inputs, [](const Input& input) {
    return is_index(input) && are_all(input.tags, Tag::sorted);
  });
  if (notes_places || !has_sorted_index) {
    return with_kind_changed(std::move(tags), Tag::sorted, Tag::placed);
  }
  return are_masks(operands) || has_sorted_rows(operands.first().tags)
             ? tags
             : with_kind_changed(std::move(tags), Tag::sorted, Tag::record);
}

// Whether each row meets a public value of its own, which it then owes to its place.
bool meets_values_by_place(const Operands& operands, const Tags& tags) {
  const bool has_matrix = operands.op.name == "mm" || operands.op.name == "addmm";
  return std::ranges::any_of(operands.inputs, [&](const Input& input) {
    if (!is_public(input) || input.name == "weight" || (has_matrix && input.name == "mat2")) {
      return false;
    }
    for (std::int64_t back = 1; back <= std::min(tags.rank(), input.tensor.dim()); ++back) {
      if (tags.varies_along(tags.rank() - back) && input.tensor.size(-back) > 1 &&
          !(compat::is_plainly_strided(input.tensor) && input.tensor.stride(-back) == 0)) {
        return true;
      }
    }
    return false;
  });
}

Tags sorted_integers(const Operands& operands) {
  const Input& keys = operands.first();
  const auto is_plain = [&](Tag::Kind kind) {
    return keys.tensor.dim() == 1 && !keys.tensor.is_floating_point() &&
           keys.tags.has_several_records() && are_all(keys.tags, kind);
  };
  if (!is_plain(Tag::record) && !is_plain(Tag::sorted)) {
    return keys.tags.reduced(operands.dims(), operands.join);
  }
  Sorting sorting{compat::integers_of(operands.results[0].toTensor())};
  for (const std::int64_t from : compat::integers_of(operands.results[1].toTensor())) {
    sorting.tags.emplace_back(Tag::sorted, keys.tags.values()[from].number());
  }
  Tags tags(keys.tags.sizes(), sorting.tags);
  if (is_plain(Tag::record)) {
    operands.sorting = std::move(sorting);
    return tags;
  }
  // To sort the first sort's indices is to undo it.
  const bool undoes =
      std::ranges::equal(sorting.keys, std::views::iota(std::int64_t{0}, keys.tensor.numel()));
  return undoes ? with_kind_changed(tags, Tag::sorted, Tag::placed)
                : Tags(tags.joined(operands.join));
}

// Where the groups end depends on all rows. But if they are those of the sort, each row's key alone
// decides which matrix it meets.
Tags multiplied_by_groups(const Operands& operands) {
  const Input* ends = operands.find("offs");
  TORCH_CHECK(ends != nullptr && operands.first().tags.rank() == 2 && operands.inputs.size() == 3 &&
              operands.inputs[1].tags.rank() == 3);
  Join& join = operands.join;
  const Tags rows = operands.first().tags.reduced({1}, join);
  const std::vector<std::int64_t>& keys = operands.sorting.keys;
  bool follows_keys = !is_public(*ends) && rows.values() == operands.sorting.tags &&
                      std::ranges::is_sorted(keys) && keys.front() >= 0;
  std::int64_t key = 0;
  for (const std::int64_t end : compat::integers_of(ends->tensor)) {
    follows_keys = follows_keys && end == std::ranges::upper_bound(keys, key++) - keys.begin();
  }
  const Tags products = joined(rows, operands.inputs[1].tags.joined(join), join);
  return follows_keys ? products
                      : joined(with_kind_changed(products, Tag::sorted, Tag::placed),
                               ends->tags.joined(join), join);
}

}  // namespace

bool Sorting::are_whole_groups(std::int64_t first, std::int64_t count) const {
  const auto is_border = [&](std::int64_t row) {
    return row == 0 || row == std::ssize(keys) || keys[row - 1] != keys[row];
  };
  return first >= 0 && first + count <= std::ssize(keys) && is_border(first) &&
         is_border(first + count);
}

bool has_sorted_rows(const Tags& tags) {
  return std::ranges::find(tags.values(), Tag::sorted, &Tag::kind) != tags.values().end();
}

Tags with_order_heeded(const Rule& rule, const Operands& operands) {
  Tags tags = rule.tags(operands);
  if (operands.sorting.keys.empty() ||
      std::ranges::none_of(operands.inputs, has_sorted_rows, &Input::tags)) {
    return tags;
  }
  switch (rule.order) {
    case Order::is_heeded:
      return tags;
    case Order::reads_by_index:
      return after_reading(operands, std::move(tags));
    case Order::writes_by_index:
      return after_writing(operands, std::move(tags));
    case Order::row_by_row:
      break;
  }
  return meets_values_by_place(operands, tags)
             ? with_kind_changed(std::move(tags), Tag::sorted, Tag::placed)
             : tags;
}

void add_sorting_rules(RuleTable& table) {
  table.add({"sort"}, {.tags = sorted_integers, .order = Order::is_heeded});
  table.add({"_grouped_mm"}, {.tags = multiplied_by_groups, .order = Order::is_heeded});
}

}  // namespace shoal::provenance

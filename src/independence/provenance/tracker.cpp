#include "src/independence/provenance/tracker.h"

#include <algorithm>
#include <atomic>

#include "src/compat/memory.h"
#include "src/compat/sparse.h"
#include "src/compat/tensors.h"
#include "src/independence/provenance/visit.h"

namespace shoal::provenance {
namespace {

std::int64_t next_call_number() {
  static std::atomic<std::int64_t> calls = 0;
  return ++calls;
}

}  // namespace

Tracker::Tracker(Options options) : options_(std::move(options)), call_(next_call_number()) {}

void Tracker::intercept(compat::OperatorCall& call) {
  Visit(*this, call).run();
}

std::string Tracker::place_of(const std::string& what) const {
  const std::string line = options_.current_line();
  return line.empty() ? what : what + " at " + line;
}

Join Tracker::join_for(std::function<std::string()> what) {
  return Join([this, what = std::move(what)] {
    causes_.push_back(place_of(what()));
    coins_.push_back(last_coin_);
    return std::ssize(causes_) - 1;
  });
}

// A sparse tensor shares the memory of its parts, which may have been written since it was made.
Tags Tracker::read(const at::Tensor& tensor, Join& join) const {
  Tags tags = read_memory(tensor, join);
  if (!compat::is_sparse(tensor)) {
    return tags;
  }
  const compat::NoInterception unseen;
  const compat::SparseParts parts = compat::parts_of(tensor);
  const auto of_part = [&](const at::Tensor& part) {
    return part.defined() && find_shadow(part) ? read_memory(part, join) : Tags().with_rank(2);
  };
  const Tags values = of_part(parts.values);
  const Tags places = of_part(parts.places);
  tags = joined(tags, of_part(parts.starts).joined(join), join);
  if (!compat::is_sparse_matrix(tensor) || parts.values.numel() == 0) {
    return joined(tags, join(values.joined(join), places.joined(join)), join);
  }
  const Tags entries = joined(values, places, join).with_rank(2).reduced({0}, join);
  if (entries.is_uniform() && entries.values()[0].is_public()) {
    return tags;
  }
  tags = tags.expanded({tensor.size(0), 1});
  std::size_t entry = 0;
  for (const std::int64_t row : compat::entries_of(tensor).rows) {
    tags.values()[row] =
        join(tags.values()[row], entries.values()[entries.is_uniform() ? 0 : entry++]);
  }
  return tags;
}

Tags Tracker::read_memory(const at::Tensor& tensor, Join& join) const {
  const auto shadow = find_shadow(tensor);
  if (!shadow) {
    return tags_without_shadow(tensor);
  }
  Tags tags = shadow->pattern.read(tensor, join);
  if (shadow->call != call_ || options_.client) {
    for (Tag& tag : tags.values()) {
      const bool is_other_client =
          options_.client && tag.kind() == Tag::record && tag.number() != options_.client;
      tag = still_holds(tag, *shadow) && !is_other_client ? tag : join.caused(Tag::earlier_call);
    }
  }
  return tags;
}

void Tracker::write(const at::Tensor& tensor, const Tags& tags, Join& join) const {
  const auto shadow = find_or_add_shadow(tensor);
  if (shadow->call != call_) {
    for (Tag& tag : shadow->pattern.tags()) {
      tag = still_holds(tag, *shadow) ? tag : join.caused(Tag::earlier_call);
    }
  }
  shadow->call = call_;
  shadow->of_clients = options_.client.has_value();
  shadow->unwritten = false;
  shadow->pattern.write(tensor, tags.coarsened(options_.examples == 1), join);
}

Tags Tracker::tags_without_shadow(const at::Tensor& tensor) const {
  if (options_.client) {
    const bool is_public = compat::is_number(tensor) || options_.is_in_model(tensor);
    return Tags(is_public ? Tag() : Tag(Tag::record, *options_.client)).with_rank(tensor.dim());
  }
  return may_be_dataset(tensor) ? Tags::numbered(Tag::table_row, options_.records, 0, tensor.dim())
                                : Tags().with_rank(tensor.dim());
}

bool Tracker::still_holds(Tag tag, const Shadow& shadow) const {
  return shadow.call == call_ || !tag.is_private() ||
         (tag.kind() == Tag::record && shadow.of_clients && options_.client);
}

bool Tracker::may_be_dataset(const at::Tensor& tensor) const {
  return has_row_for_each_record(tensor) && !tensor.requires_grad() &&
         !options_.is_in_model(tensor);
}

bool Tracker::has_row_for_each_record(const at::Tensor& tensor) const {
  return options_.records > 1 && options_.records < Tag::kMostNumbers &&
         compat::is_plainly_strided(tensor) && tensor.dim() > 0 &&
         tensor.size(0) == options_.records;
}

void Tracker::own(const at::Tensor& tensor, const Tags& tags) {
  Join join = join_for([] { return "collating"; });
  write(tensor, tags, join);
}

Tags Tracker::tags_of(const at::Tensor& tensor) {
  Join join = join_for([] { return "returning a tensor"; });
  return find_shadow(tensor) ? read(tensor, join) : Tags().with_rank(tensor.dim());
}

std::optional<std::string> Tracker::first_stranger(const Tags& found, const Tags& expected) {
  Join join = join_for([] { return "a row that is given to another example"; });
  const Tags both = joined(found, expected, join);
  for (const Tag tag : both.values()) {
    if (tag.kind() >= Tag::placed) {
      return tag.kind() == Tag::placed ? sort_place_ : causes_[tag.number()];
    }
  }
  return std::nullopt;
}

void Tracker::note_exit(const std::string& exit) {
  if (findings_.exits.insert(exit).second && last_coin_) {
    findings_.coins[exit] = *last_coin_;
  }
}

void Tracker::note_values_left(const std::string& where) {
  note_exit(where);
  if (findings_.values_left.empty()) {
    findings_.values_left = where;
  }
}

Findings Tracker::judge(const at::Tensor& losses) {
  const Tags tags = tags_of(losses).expanded(losses.sizes());
  Findings findings = findings_;
  for (std::int64_t position = 0; position < losses.numel(); ++position) {
    const Tag tag = tags.values()[position];
    if (tag.kind() == Tag::earlier_call) {
      findings.earlier_data = causes_[tag.number()];
    } else if (tag.kind() == Tag::other_records) {
      findings.other_records = causes_[tag.number()];
    } else if (tag.kind() == Tag::mixed && findings.mixing.empty()) {
      findings.mixing = causes_[tag.number()];
      if (const auto coin = coins_[tag.number()]) {
        findings.coins[findings.mixing] = *coin;
      }
    } else if ((tag.kind() == Tag::sorted || tag.kind() == Tag::placed) &&
               findings.mixing.empty()) {
      findings.mixing = sort_place_;
    } else if (tag.kind() == Tag::record && tag.number() != options_.client.value_or(position) &&
               findings.mixing.empty()) {
      findings.mixing = "returning a loss in another example's place";
    }
  }
  findings.losses_followed =
      !losses.requires_grad() || std::ranges::any_of(tags.values(), &Tag::is_private);
  if (!findings.losses_followed && findings.values_left.empty()) {
    findings.values_left = "losses that were not seen to come from the indices";
    findings.exits.insert(findings.values_left);
  }
  return findings;
}

}  // namespace shoal::provenance

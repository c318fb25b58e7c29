#include "src/clipping/example_gradients.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "src/clipping/terms/combine.h"
#include "src/clipping/terms/shifted.h"
#include "src/compat/full_precision.h"
#include "src/compat/rewiring.h"
#include "src/compat/saved_layers.h"

namespace shoal::clipping {
namespace {

// Takes the terms that a backward pass yields. It finishes each parameter as soon as its last term
// is in, while the tensors are still in the cache, and so that they can be freed.
class Collector {
 public:
  Collector(const Trace& trace, std::int64_t examples, const BackwardPass& pass)
      : trace_(trace),
        pass_(pass),
        slots_(pass.slots),
        examples_(examples),
        uses_(slots_.size()),
        shifts_(slots_.size()),
        awaited_(slots_.size()) {
    for (const Site& site : trace.sites) {
      for (const Cut& cut : site.cuts) {
        if (cut.parameter) {
          ++awaited_[cut.parameter->slot];
        }
      }
    }
    for (const auto* late : {&trace.replayed_slots, &trace.slots_behind_numbers}) {
      for (const std::size_t slot : *late) {
        ++awaited_[slot];
      }
    }
  }

  void listen(compat::Rewiring& rewiring) {
    for (const auto& [node, input] : trace_.dead_ends) {
      rewiring.sever(node, input);
    }
    for (const Site& site : trace_.sites) {
      bool has_rule_cut = false;
      for (const Cut& cut : site.cuts) {
        if (cut.kind == Layout::shared) {
          has_rule_cut = true;
          rewiring.sever(site.node, cut.input);
          continue;
        }
        rewiring.divert(
            site.node, cut.input, site.operation.output, receiver([&](const auto& gradient) {
              take(cut,
                   dense_term(site.operation.fold(gradient, *site.operation.inputs[cut.input])));
            }));
      }
      if (!has_rule_cut) {
        continue;
      }
      rewiring.watch(site.node, receiver([&](const auto& gradient) {
                       Terms terms = site.rule->gradients(site.operation, gradient, pass_.backend);
                       for (const Cut& cut : site.cuts) {
                         if (cut.kind == Layout::shared) {
                           take(cut, std::move(terms.at(cut.input)));
                         }
                       }
                     }));
    }
  }

  void finish() {
    const compat::FullPrecision full_precision;
    for (auto& [cut, rows] : lookups_) {
      const auto embedding = compat::saved_embedding(cut->lookup->base.node).value();
      const at::Tensor indices = embedding.indices.read().reshape({1, -1});
      const auto& [slot, view] = *cut->parameter;
      uses_[slot].push_back({view, lookup_term(indices.expand({examples_, -1}), rows, view.sizes,
                                               embedding.padding)});
    }
    replay();
    replay_numbers();
    for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
      finish_slot(slot);
    }
    for (Part& bundle : bundled(small_parts_, pass_.backend)) {
      pass_.take(std::move(bundle));
    }
  }

 private:
  template <typename Receive>
  compat::Rewiring::Receiver receiver(Receive receive) {
    return [this, receive](const at::Tensor& gradient) {
      // Autograd has a thread for each device.
      const std::scoped_lock lock(mutex_);
      const compat::FullPrecision full_precision;
      pass_.kept.offer(gradient);
      pass_.streams.run_on_callers_stream([&] { receive(gradient.to_dense().resolve_neg()); });
    };
  }

  void take(const Cut& cut, TermPtr term) {
    if (!cut.parameter && is_one_number(cut.edge)) {
      add_to_number(cut.edge, term->dense(pass_.backend, 0, examples_, at::kDouble).flatten());
    } else if (!cut.parameter) {
      replayed_.emplace_back(cut.edge, std::move(term));
    } else if (cut.lookup) {
      add_to_lookup(cut, *term);
    } else {
      const auto& [slot, view] = *cut.parameter;
      uses_[slot].push_back({view, std::move(term)});
      if (--awaited_[slot] == 0) {
        finish_slot(slot);
      }
    }
  }

  void add_to_lookup(const Cut& cut, const Term& term) {
    const auto& [base, view] = *cut.lookup;
    const at::Tensor& table = slots_[cut.parameter->slot].parameter;
    auto found = std::ranges::find_if(lookups_, [&](const auto& lookup) {
      return lookup.first->lookup->base == cut.lookup->base;
    });
    if (found == lookups_.end()) {
      const at::Tensor rows = at::zeros({examples_, c10::multiply_integers(base.shape())},
                                        at::device(table.device()).dtype(wide_type(table)));
      found = lookups_.emplace(found, &cut, rows);
    }
    const at::Tensor target = view.of_each(found->second);
    target.add_(
        term.dense(pass_.backend, 0, examples_, target.scalar_type()).reshape(target.sizes()));
  }

  void add_to_number(const Edge& edge, const at::Tensor& amounts) {
    const auto found = std::ranges::find(numbers_, edge, &std::pair<Edge, at::Tensor>::first);
    if (found == numbers_.end()) {
      numbers_.emplace_back(edge, amounts);
    } else {
      found->second = found->second + amounts;
    }
  }

  // A shared number sends all examples' gradients the same way, so one pass finds that.
  void replay_numbers() {
    Tensors parameters;
    for (const std::size_t slot : trace_.slots_behind_numbers) {
      parameters.push_back(slots_[slot].parameter);
    }
    for (const auto& [edge, amounts] : numbers_) {
      const Tensors found =
          compat::gradients_from({edge}, {at::ones(edge.shape(), edge.options())}, parameters);
      for (std::size_t i = 0; i < found.size(); ++i) {
        if (found[i].defined()) {
          shifts_[trace_.slots_behind_numbers[i]].push_back({amounts, found[i].to_dense()});
        }
      }
    }
  }

  // Carries each example's gradient through the operations that made a shared value.
  void replay() {
    if (replayed_.empty()) {
      return;
    }
    std::vector<Edge> roots;
    roots.reserve(replayed_.size());
    for (const auto& [edge, term] : replayed_) {
      roots.push_back(edge);
    }
    Tensors parameters;
    Tensors gradients;
    for (const std::size_t slot : trace_.replayed_slots) {
      const at::Tensor& parameter = slots_[slot].parameter;
      parameters.push_back(parameter);
      gradients.push_back(at::zeros({examples_, parameter.numel()},
                                    at::device(parameter.device()).dtype(wide_type(parameter)))
                              .view(with_examples(examples_, parameter.sizes())));
      uses_[slot].push_back({View::whole(parameter.sizes()), dense_term(gradients.back())});
    }
    for (std::int64_t example = 0; example < examples_; ++example) {
      Tensors seeds;
      for (const auto& [edge, term] : replayed_) {
        const auto type = edge.options().dtype().toScalarType();
        seeds.push_back(
            term->dense(pass_.backend, example, 1, type == at::kDouble ? type : at::kFloat)
                .reshape(edge.shape()));
      }
      const Tensors found = compat::gradients_from(roots, seeds, parameters);
      for (std::size_t i = 0; i < found.size(); ++i) {
        if (found[i].defined()) {
          gradients[i][example].copy_(found[i].to_dense());
        }
      }
    }
  }

  void finish_slot(std::size_t slot) {
    std::vector<Use> uses =
        combine_uses(std::exchange(uses_[slot], {}), slots_[slot].parameter, examples_,
                     pass_.backend, /*may_wait=*/shifts_[slot].empty());
    if (!shifts_[slot].empty()) {
      uses = shifted(std::move(uses), std::exchange(shifts_[slot], {}));
    }
    for (Use& use : uses) {
      use.view.offset += slots_[slot].offset;
      Part part{pass_.group_of(slot), std::move(use.term), {use.view}, slots_[slot].window};
      if (is_worth_bundling(part, pass_.backend)) {
        small_parts_.push_back(std::move(part));
      } else {
        pass_.take(std::move(part));
      }
    }
  }

  const Trace& trace_;
  const BackwardPass& pass_;
  const Slots& slots_;
  std::int64_t examples_;
  std::mutex mutex_;
  // By slot: the terms so far, and how many are still to come.
  std::vector<std::vector<Use>> uses_;
  std::vector<std::vector<Shift>> shifts_;
  std::vector<int> awaited_;
  // For each shared lookup: one of its cuts, and each example's gradient of its result.
  std::vector<std::pair<const Cut*, at::Tensor>> lookups_;
  std::vector<std::pair<Edge, TermPtr>> replayed_;
  // For each shared number, each example's gradient of it.
  std::vector<std::pair<Edge, at::Tensor>> numbers_;
  std::vector<Part> small_parts_;
};

}  // namespace

void find_example_gradients(const at::Tensor& losses, const Trace& trace,
                            const BackwardPass& pass) {
  if (trace.sites.empty()) {
    return;
  }
  Collector collector(trace, losses.numel(), pass);
  {
    compat::Rewiring rewiring;
    collector.listen(rewiring);
    if (trace.guesses.empty()) {
      rewiring.backward(losses);
    } else {
      pass.witness.backward(rewiring, losses, trace.guesses, pass.slots);
    }
  }
  collector.finish();
}

}  // namespace shoal::clipping

#include "src/model/random_state.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <mutex>

#include "privacy/random/stream.h"
#include "src/compat/generators.h"

namespace shoal::model {
namespace {

std::vector<at::Generator> generators_for(at::Device device) {
  std::vector<at::Generator> generators{at::globalContext().defaultGenerator(at::kCPU)};
  if (!device.is_cpu()) {
    generators.push_back(at::globalContext().defaultGenerator(device));
  }
  return generators;
}

}  // namespace

std::function<void()> save_random_state(const Model& model, at::Device device) {
  std::vector<std::pair<at::Generator, at::Tensor>> states;
  for (at::Generator& generator : generators_for(device)) {
    const std::scoped_lock lock(generator.mutex());
    states.emplace_back(generator, generator.get_state());
  }
  return [states, restore_host = model.save_host_state()]() mutable {
    for (auto& [generator, state] : states) {
      const std::scoped_lock lock(generator.mutex());
      generator.set_state(state);
    }
    restore_host();
  };
}

void seed_random_state(const Model& model, at::Device device, const Key& key) {
  detail::RandomStream stream(key, 0);
  const auto next_word = [&] { return static_cast<std::uint32_t>(stream.word()); };
  for (at::Generator& generator : generators_for(device)) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(stream.word());
    // The CPU's generator uses only 32 bits of a seed, which could be found by trying them all.
    if (generator.device().is_cpu()) {
      compat::fill_twister_state(generator, next_word);
    }
  }
  std::vector<std::uint32_t> host_seed(16);
  std::ranges::generate(host_seed, next_word);
  model.seed_host_state(host_seed);
}

}  // namespace shoal::model

#pragma once

#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>

namespace shoal::compat {

// Overwrites the whole state of a CPU generator that has just been seeded. Hold its mutex.
template <typename NextWord>
void fill_twister_state(const at::Generator& generator, const NextWord& next_word) {
  auto* cpu = generator.get<at::CPUGeneratorImpl>();
  at::mt19937 engine = cpu->engine();
  at::mt19937_data_pod data = engine.data();
  std::ranges::generate(data.state_, next_word);
  engine.set_data(data);
  cpu->set_engine(engine);
}

}  // namespace shoal::compat

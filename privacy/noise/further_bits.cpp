#include "privacy/noise/further_bits.h"

#include "privacy/random/keys.h"

namespace shoal::detail {

Key key_of_further_bits(const Key& key, int level) {
  return derive_key(key, "further bits", level);
}

EndlessWords words_of_pair(const Key& key, const NoiseJob& job, std::int64_t pair) {
  return [&key, first_two = FirstWords{job, pair}](int lag, int index) -> PairWords {
    if (index < 2) {
      return first_two(lag, index);
    }
    constexpr int kPerLevel = kWordsPerBlock / 2;
    const Wiped<ChachaKey> of_level{chacha_key(key_of_further_bits(key, (index - 1) / kPerLevel))};
    const Wiped<ChachaBlock> block{
        chacha20_block(of_level.value, first_two.job.step - lag, first_two.pair)};
    const int place = (index - 1) % kPerLevel * 2;
    return {block.value.words[place], block.value.words[place + 1]};
  };
}

}  // namespace shoal::detail

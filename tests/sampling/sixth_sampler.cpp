// Only compiled: a sixth sampler is accepted whole, and refused without any one of its parts.
// With LEAVE_OUT_PART or LEAVE_OUT_CASE defined, this file must not compile.
#include "privacy/base/variants.h"
#include "privacy/sampling/samplers.h"

namespace shoal::detail {
namespace sixth {

template <typename Kind, bool OncePerEpoch>
struct Parts {
  static constexpr std::string_view kName = "sixth";
  static constexpr Adjacency kDefaultAdjacency = Adjacency::zero_out;
  static constexpr bool kAmplified = false;
  static constexpr bool kOncePerEpoch = OncePerEpoch;
  static constexpr bool kFixedBatchSizes = true;
  static bool independent_draws(const Kind&);
  static Kind make(std::int64_t, std::int64_t, const OwnSettings&);
  static OwnSettings own_settings(const Kind&);
  static void validate_own_settings(const Kind&);
  static std::vector<std::int64_t> draw_step(const Kind&, RandomStream&);
  static EpochOrder draw_epoch(const Kind&, const Key&);
};

}  // namespace sixth

// Defines the sampler sixth::Kind, with every part but one.
#define SAMPLER_WITHOUT(Kind, part, once_per_epoch)                                   \
  namespace sixth {                                                                   \
  struct Kind {};                                                                     \
  }                                                                                   \
  template <>                                                                         \
  struct SamplerDefinition<sixth::Kind> : sixth::Parts<sixth::Kind, once_per_epoch> { \
   private:                                                                           \
    using Parts::part;                                                                \
  }

// A sampler needs only one of the two draws.
SAMPLER_WITHOUT(BySteps, draw_epoch, false);
SAMPLER_WITHOUT(ByEpochs, draw_step, true);

SAMPLER_WITHOUT(NoName, kName, false);
SAMPLER_WITHOUT(NoAdjacency, kDefaultAdjacency, false);
SAMPLER_WITHOUT(NoAmplified, kAmplified, false);
SAMPLER_WITHOUT(NoOncePerEpoch, kOncePerEpoch, false);
SAMPLER_WITHOUT(NoFixedBatchSizes, kFixedBatchSizes, false);
SAMPLER_WITHOUT(NoIndependentDraws, independent_draws, false);
SAMPLER_WITHOUT(NoMake, make, false);
SAMPLER_WITHOUT(NoOwnSettings, own_settings, false);
SAMPLER_WITHOUT(NoValidation, validate_own_settings, false);
SAMPLER_WITHOUT(NoStepDraw, draw_step, false);
SAMPLER_WITHOUT(NoEpochDraw, draw_epoch, true);

#undef SAMPLER_WITHOUT

namespace sixth {

struct NoDefinition {};

static_assert(CompleteSampler<BySteps>);
static_assert(CompleteSampler<ByEpochs>);

static_assert(!CompleteSampler<NoDefinition>);
static_assert(!CompleteSampler<NoName>);
static_assert(!CompleteSampler<NoAdjacency>);
static_assert(!CompleteSampler<NoAmplified>);
static_assert(!CompleteSampler<NoOncePerEpoch>);
static_assert(!CompleteSampler<NoFixedBatchSizes>);
static_assert(!CompleteSampler<NoIndependentDraws>);
static_assert(!CompleteSampler<NoMake>);
static_assert(!CompleteSampler<NoOwnSettings>);
static_assert(!CompleteSampler<NoValidation>);
static_assert(!CompleteSampler<NoStepDraw>);
static_assert(!CompleteSampler<NoEpochDraw>);

using Choice = std::variant<Poisson, Shuffle, BySteps>;

template <typename... Cases>
concept Exhaustive =
    requires(const Choice& choice, Cases... cases) { visit_cases(choice, cases...); };

template <typename Parameter>
struct Takes {
  void operator()(const Parameter&) const {}
};
using TakesAuto = decltype([](const auto&) {});

static_assert(Exhaustive<Takes<BySteps>, Takes<Poisson>, Takes<Shuffle>>);
static_assert(!Exhaustive<Takes<Poisson>, Takes<Shuffle>>);
static_assert(!Exhaustive<Takes<Poisson>, Takes<Shuffle>, Takes<ByEpochs>>);
static_assert(!Exhaustive<Takes<Poisson>, Takes<Shuffle>, Takes<Choice>>);
static_assert(!Exhaustive<Takes<Poisson>, Takes<Shuffle>, TakesAuto>);
static_assert(!Exhaustive<Takes<Poisson>, Takes<Shuffle>, Takes<BySteps>, TakesAuto>);

#ifdef LEAVE_OUT_PART
using Added = NoFixedBatchSizes;
#else
using Added = BySteps;
#endif

// Refused even though it does not use the part that is missing.
std::string_view name_in(const std::variant<Poisson, Added>& sampling) {
  return visit_definition(
      sampling, []<typename Definition>(Definition, const auto&) { return Definition::kName; });
}

bool is_added(const std::variant<Poisson, Added>& sampling) {
  return visit_cases(
      sampling,
#ifndef LEAVE_OUT_CASE
      [](const Added&) { return true; },
#endif
      [](const Poisson&) { return false; });
}

}  // namespace sixth
}  // namespace shoal::detail

// Every public name of shoal::privacy in release 1.

#include <shoal/privacy/accounting.h>
#include <shoal/privacy/audit.h>
#include <shoal/privacy/errors.h>
#include <shoal/privacy/key.h>
#include <shoal/privacy/ledger.h>
#include <shoal/privacy/plan.h>
#include <shoal/privacy/report.h>
#include <shoal/privacy/sampler.h>
#include <shoal/privacy/sampling.h>
#include <shoal/privacy/shard.h>

#include <catch2/catch_test_macros.hpp>
#include <ostream>

#include "pin.h"

namespace release_1::names {

using namespace shoal;
using std::int64_t;
using std::uint64_t;
using Indices = std::vector<int64_t>;
using Path = std::filesystem::path;

static_assert(kMaxSteps >= 1'000'000'000'000 && kMaxDatasetSize >= 1'000'000'000'000'000);
static_assert(std::derived_from<PrivacyError, std::runtime_error>);
static_assert(std::derived_from<FileError, std::runtime_error>);
static_assert(std::derived_from<PrivacyWarning, std::runtime_error>);
static_assert(std::copyable<Key> && std::copyable<Plan> && std::copyable<PrivacyCurve>);
static_assert(std::copyable<Report> && std::copyable<Shard> && std::movable<Sampler>);
static_assert(std::equality_comparable<Sampling> && std::equality_comparable<PrivacyEvent>);
static_assert(std::equality_comparable<NoiseStage> && std::equality_comparable<Finding>);
static_assert(std::equality_comparable<Plan> && std::ranges::input_range<Sampler>);

void pin_noise_stage_fields() {
  const NoiseStage value{.noise_multiplier = some<double>(), .steps = some<int64_t>()};
  is<double>(value.noise_multiplier);
  is<int64_t>(value.steps);
}

void pin_privacy_event_fields() {
  const PrivacyEvent value{.sampling = some<Sampling>(), .stages = some<std::vector<NoiseStage>>()};
  is<Sampling>(value.sampling);
  is<std::vector<NoiseStage>>(value.stages);
}

void pin_canary_score_fields() {
  const CanaryScore value{.included = some<bool>(), .score = some<double>()};
  is<bool>(value.included);
  is<double>(value.score);
}

void pin_score_audit_options_fields() {
  const ScoreAuditOptions value{.delta = some<double>(),
                                .confidence = some<double>(),
                                .claimed_epsilon = some<std::optional<double>>()};
  is<double>(value.delta);
  is<double>(value.confidence);
  is<std::optional<double>>(value.claimed_epsilon);
}

void pin_score_audit_fields() {
  const ScoreAudit value{.epsilon_lower_bound = some<double>(),
                         .delta = some<double>(),
                         .confidence = some<double>(),
                         .claimed_epsilon = some<std::optional<double>>(),
                         .canaries = some<int64_t>(),
                         .included = some<int64_t>(),
                         .guesses = some<int64_t>(),
                         .correct_guesses = some<int64_t>(),
                         .thresholds_tried = some<int64_t>(),
                         .findings = some<std::vector<Finding>>()};
  is<double>(value.epsilon_lower_bound);
  is<double>(value.delta);
  is<double>(value.confidence);
  is<std::optional<double>>(value.claimed_epsilon);
  is<int64_t>(value.canaries);
  is<int64_t>(value.included);
  is<int64_t>(value.guesses);
  is<int64_t>(value.correct_guesses);
  is<int64_t>(value.thresholds_tried);
  is<std::vector<Finding>>(value.findings);
}

void pin_plan_options_fields() {
  const PlanOptions value{.delta = some<double>(),
                          .steps = some<std::optional<int64_t>>(),
                          .epochs = some<std::optional<double>>(),
                          .epsilon = some<std::optional<double>>(),
                          .noise_multiplier = some<std::optional<double>>(),
                          .adjacency = some<std::optional<Adjacency>>(),
                          .unit = some<std::string>(),
                          .account_as = some<std::variant<std::monostate, std::string, Sampling>>(),
                          .on_mismatch = some<OnMismatch>(),
                          .noise_schedule = some<std::vector<double>>(),
                          .accountant = some<Accountant>()};
  is<double>(value.delta);
  is<std::optional<int64_t>>(value.steps);
  is<std::optional<double>>(value.epochs);
  is<std::optional<double>>(value.epsilon);
  is<std::optional<double>>(value.noise_multiplier);
  is<std::optional<Adjacency>>(value.adjacency);
  is<std::string>(value.unit);
  is<OnMismatch>(value.on_mismatch);
  is<std::vector<double>>(value.noise_schedule);
  is<Accountant>(value.accountant);
}

void pin_finding_fields() {
  const Finding value{.kind = some<std::string>(), .message = some<std::string>()};
  is<std::string>(value.kind);
  is<std::string>(value.message);
}

void pin_detail_fields() {
  const Detail value{.name = some<std::string>(),
                     .value = some<std::variant<bool, int64_t, double, std::string>>()};
  is<std::string>(value.name);
}

void pin_report_fields() {
  const Report value{.epsilon = some<double>(),
                     .planned_epsilon = some<double>(),
                     .delta = some<double>(),
                     .noise_multiplier = some<double>(),
                     .steps = some<int64_t>(),
                     .planned_steps = some<int64_t>(),
                     .sampler = some<std::string>(),
                     .adjacency = some<std::string>(),
                     .unit = some<std::string>(),
                     .accountant = some<std::string>(),
                     .dataset_size = some<int64_t>(),
                     .batch_size = some<int64_t>(),
                     .secure = some<bool>(),
                     .clipping = some<std::string>(),
                     .nominal_epsilon = some<std::optional<double>>(),
                     .epsilon_lower_bound = some<std::optional<double>>(),
                     .total_epsilon = some<std::optional<double>>(),
                     .total_epsilon_note = some<std::string>(),
                     .void_reason = some<std::string>(),
                     .assumptions = some<std::vector<std::string>>(),
                     .not_covered = some<std::vector<std::string>>(),
                     .warnings = some<std::vector<std::string>>(),
                     .findings = some<std::optional<std::vector<Finding>>>(),
                     .details = some<std::vector<Detail>>(),
                     .plan = some<std::optional<Plan>>()};
  is<double>(value.epsilon);
  is<double>(value.planned_epsilon);
  is<double>(value.delta);
  is<double>(value.noise_multiplier);
  is<int64_t>(value.steps);
  is<int64_t>(value.planned_steps);
  is<std::string>(value.sampler);
  is<std::string>(value.adjacency);
  is<std::string>(value.unit);
  is<std::string>(value.accountant);
  is<int64_t>(value.dataset_size);
  is<int64_t>(value.batch_size);
  is<bool>(value.secure);
  is<std::string>(value.clipping);
  is<std::optional<double>>(value.nominal_epsilon);
  is<std::optional<double>>(value.epsilon_lower_bound);
  is<std::optional<double>>(value.total_epsilon);
  is<std::string>(value.total_epsilon_note);
  is<std::string>(value.void_reason);
  is<std::vector<std::string>>(value.assumptions);
  is<std::vector<std::string>>(value.not_covered);
  is<std::vector<std::string>>(value.warnings);
  is<std::optional<std::vector<Finding>>>(value.findings);
  is<std::vector<Detail>>(value.details);
  is<std::optional<Plan>>(value.plan);
}

void pin_sampler_options_fields() {
  const SamplerOptions value{.key = some<std::optional<Key>>(),
                             .rank = some<std::optional<int>>(),
                             .world_size = some<std::optional<int>>()};
  is<std::optional<Key>>(value.key);
  is<std::optional<int>>(value.rank);
  is<std::optional<int>>(value.world_size);
}

void pin_poisson_fields() {
  const Poisson value{.dataset_size = some<int64_t>(), .batch_size = some<int64_t>()};
  is<int64_t>(value.dataset_size);
  is<int64_t>(value.batch_size);
}

void pin_truncated_poisson_fields() {
  const TruncatedPoisson value{.dataset_size = some<int64_t>(),
                               .batch_size = some<int64_t>(),
                               .max_batch_size = some<int64_t>()};
  is<int64_t>(value.dataset_size);
  is<int64_t>(value.batch_size);
  is<int64_t>(value.max_batch_size);
}

void pin_fixed_size_fields() {
  const FixedSize value{.dataset_size = some<int64_t>(), .batch_size = some<int64_t>()};
  is<int64_t>(value.dataset_size);
  is<int64_t>(value.batch_size);
}

void pin_shuffle_fields() {
  const Shuffle value{
      .dataset_size = some<int64_t>(), .batch_size = some<int64_t>(), .drop_last = some<bool>()};
  is<int64_t>(value.dataset_size);
  is<int64_t>(value.batch_size);
  is<bool>(value.drop_last);
}

void pin_balls_in_bins_fields() {
  const BallsInBins value{.dataset_size = some<int64_t>(), .batch_size = some<int64_t>()};
  is<int64_t>(value.dataset_size);
  is<int64_t>(value.batch_size);
}

void pin_shard_options_fields() {
  const ShardOptions value{.strategy = some<ShardStrategy>(),
                           .seed = some<uint64_t>(),
                           .labels = some<std::optional<std::vector<int64_t>>>(),
                           .drop_last = some<bool>(),
                           .copies = some<int>()};
  is<ShardStrategy>(value.strategy);
  is<uint64_t>(value.seed);
  is<std::optional<std::vector<int64_t>>>(value.labels);
  is<bool>(value.drop_last);
  is<int>(value.copies);
}

void pin_shard_statistics_fields() {
  const ShardStatistics value{.sizes = some<std::vector<int64_t>>(),
                              .dropped = some<int64_t>(),
                              .imbalance_ratio = some<double>(),
                              .balanced = some<bool>(),
                              .label_counts = some<std::vector<std::map<int64_t, int64_t>>>()};
  is<std::vector<int64_t>>(value.sizes);
  is<int64_t>(value.dropped);
  is<double>(value.imbalance_ratio);
  is<bool>(value.balanced);
  is<std::vector<std::map<int64_t, int64_t>>>(value.label_counts);
}

void pin_partition_part_fields() {
  const PartitionPart value{.dataset_size = some<int64_t>(),
                            .fingerprint = some<uint64_t>(),
                            .indices = some<std::vector<int64_t>>()};
  is<int64_t>(value.dataset_size);
  is<uint64_t>(value.fingerprint);
  is<std::vector<int64_t>>(value.indices);
}

void pin_partition_check_fields() {
  const PartitionCheck value{.ranks_agree = some<bool>(),
                             .disjoint = some<bool>(),
                             .covers_dataset = some<bool>(),
                             .disjoint_from_validation = some<bool>(),
                             .problems = some<std::vector<std::string>>()};
  is<bool>(value.ranks_agree);
  is<bool>(value.disjoint);
  is<bool>(value.covers_dataset);
  is<bool>(value.disjoint_from_validation);
  is<std::vector<std::string>>(value.problems);
}

void pin_variants(PlanOptions& options, Detail& detail, const Sampling& sampling) {
  is<Poisson>(std::get<Poisson>(sampling));
  is<TruncatedPoisson>(std::get<TruncatedPoisson>(sampling));
  is<FixedSize>(std::get<FixedSize>(sampling));
  is<Shuffle>(std::get<Shuffle>(sampling));
  is<BallsInBins>(std::get<BallsInBins>(sampling));
  options.account_as = std::monostate{};
  options.account_as = "poisson";
  options.account_as = sampling;
  is<bool>(std::get<bool>(detail.value));
  is<int64_t>(std::get<int64_t>(detail.value));
  is<double>(std::get<double>(detail.value));
  is<std::string>(std::get<std::string>(detail.value));
}

void pin_sampling(const Sampling& sampling, int64_t size, std::string_view name) {
  validate(sampling);
  is<int64_t>(dataset_size(sampling));
  is<int64_t>(batch_size(sampling));
  is<int64_t>(steps_per_epoch(sampling));
  is<Adjacency>(default_adjacency(sampling));
  is<std::string_view>(name_of(sampling));
  is<Sampling>(parse_sampling(name, size, size));
  is<Sampling>(parse_sampling(name, size, size, some<std::optional<int64_t>>(), true));
}

void pin_accounting(const PrivacyEvent& event, Adjacency adjacency, Accountant accountant) {
  is<PrivacyCurve>(PrivacyCurve({event}, adjacency));
  const PrivacyCurve curve(some<std::vector<PrivacyEvent>>(), adjacency, accountant);
  is<double>(curve.epsilon(1e-5));
  is<Accountant>(curve.accountant(1e-5));
  is<double>(curve.delta(1.5));
  is<std::vector<double>>(curve.tradeoff(some<std::vector<double>>()));
  is<std::optional<double>>(epsilon_lower_bound(event, adjacency, 1e-5));
  is<double>(calibrate(event, adjacency, 1.5, 1e-5));
  is<double>(calibrate(event, adjacency, 1.5, 1e-5, accountant));
}

void pin_plan(int64_t steps) {
  const Plan plan = {some<Sampling>(), some<PlanOptions>()};
  is<Sampling>(plan.sampling());
  is<int64_t>(plan.steps());
  is<double>(plan.delta());
  is<Adjacency>(plan.adjacency());
  is<std::string>(plan.unit());
  is<Accountant>(plan.accountant());
  is<double>(plan.noise_multiplier());
  is<std::vector<double>>(plan.noise_schedule());
  is<double>(plan.noise_multiplier_at(steps));
  is<double>(plan.epsilon());
  is<double>(plan.epsilon_after(steps));
  is<Accountant>(plan.accountant_after(steps));
  is<double>(plan.epsilon_for_progress(steps));
  is<std::optional<Sampling>>(plan.account_as());
  is<std::optional<double>>(plan.nominal_epsilon());
  is<std::optional<double>>(plan.nominal_epsilon_after(steps));
  is<std::vector<std::string>>(plan.warnings());
  is<PrivacyEvent>(plan.event(steps));
  is<PrivacyCurve>(plan.curve());
  is<std::vector<std::string>>(plan.differences(plan));
  is<std::string>(plan.to_json());
  is<Plan>(Plan::from_json(some<std::string_view>()));
}

void pin_reports(Report& report, const Path& path, std::ostream& out) {
  is<Report>(make_report(some<Plan>(), some<int64_t>()));
  report.mark_insecure();
  report.void_guarantee(some<std::string>());
  is<std::string>(some<Report>().to_json());
  is<std::string>(some<Report>().to_text());
  is<std::string>(some<Report>().to_html());
  is<std::ostream>(out << some<Report>());
  is<Report>(report_ledger(path));
  is<Report>(report_ledger(path, some<std::optional<int64_t>>()));
  is<Report>(audit_ledger(path));
  is<Report>(audit_ledger(path, some<std::optional<int64_t>>()));
}

void pin_audits(const Path& path, const ScoreAuditOptions& options) {
  is<Report>(audit_trace(path, some<Sampling>(), some<PlanOptions>()));
  is<Report>(
      audit_trace(path, some<Sampling>(), some<PlanOptions>(), some<std::optional<double>>()));
  is<ScoreAudit>(audit_scores(some<std::span<const CanaryScore>>(), options));
  is<ScoreAudit>(audit_scores(path, options));
  is<std::string>(some<ScoreAudit>().to_json());
  is<std::string>(some<ScoreAudit>().to_text());
}

void pin_errors_and_keys(const std::string& message) {
  is<const char*>(PrivacyError(message).what());
  is<const char*>(FileError(message).what());
  is<const char*>(PrivacyWarning(message).what());
  is<WarningHandler>(set_warning_handler([](const PrivacyWarning&) {}));
  set_warning_handler({});
  warn(message);
  is<Key>(Key::insecure_from_seed(some<uint64_t>()));
  is<bool>(Key().secure());
  is<bool>(Key().is_shared());
}

void pin_sampler() {
  is<Sampler>(Sampler(some<Sampling>()));
  Sampler sampler(some<Sampling>(), some<SamplerOptions>());
  Sampler::Iterator pass = sampler.begin();
  is<Indices>(*pass);
  is<Indices>(some<Sampler::Iterator::value_type>());
  is<std::ptrdiff_t>(some<Sampler::Iterator::difference_type>());
  is<Sampler::Iterator>(++pass);
  pass++;
  is<bool>(pass == some<Sampler>().end());
  sampler.set_epoch(some<int64_t>());
  is<int64_t>(some<Sampler>().epoch());
  is<int64_t>(some<Sampler>().size());
  is<Sampling>(some<Sampler>().sampling());
  is<int>(some<Sampler>().rank());
  is<int>(some<Sampler>().world_size());
  sampler.reset();
  is<std::optional<Sampler::LoaderRequest>>(sampler.next());
  is<std::optional<Sampler::LoaderRequest>>(sampler.next(some<std::size_t>()));
  is<std::size_t>(some<Sampler::LoaderRequest>().size());
  is<std::vector<std::size_t>>(some<Sampler::LoaderRequest>().indices);
  static_assert(std::convertible_to<Sampler::LoaderRequest, Sampler::BatchRequestType>);
}

void pin_shard(Shard& changing, const Shard& shard, int64_t index, int rank) {
  is<Shard>(Shard(index));
  is<Shard>(Shard(index, some<ShardOptions>()));
  is<Shard>(Shard(index, rank, rank));
  is<Shard>(Shard(index, rank, rank, some<ShardOptions>()));
  is<Indices>(shard.indices());
  is<Indices>(shard.owned_indices());
  is<int64_t>(shard.size());
  is<int64_t>(shard.to_global(index));
  is<std::optional<int64_t>>(shard.to_local(index));
  is<std::optional<int>>(shard.owner_of(index));
  is<bool>(shard.owns(index));
  changing.set_epoch(index);
  is<std::vector<int>>(shard.holders_of(rank));
  is<std::vector<int>>(shard.owners());
  changing.hand_over(rank, rank);
  is<int64_t>(shard.dropped());
  is<ShardStatistics>(shard.statistics());
  is<std::string>(some<ShardStatistics>().to_string());
  is<uint64_t>(shard.fingerprint());
  is<int64_t>(shard.dataset_size());
  is<int>(shard.rank());
  is<int>(shard.world_size());
  is<int64_t>(shard.epoch());
  is<ShardOptions>(shard.options());
  const ShardView view(some<std::string>(), shard);
  is<int64_t>(view.size());
  is<char>(view[index]);
  is<PartitionPart>(partition_part(shard));
  is<PartitionCheck>(check_partition(some<std::span<const PartitionPart>>()));
  is<PartitionCheck>(check_partition(some<std::vector<PartitionPart>>(), some<Indices>()));
  is<bool>(some<PartitionCheck>().ok());
}

TEST_CASE("release 1: the options of shoal::privacy keep their defaults") {
  CHECK(ScoreAuditOptions{}.delta == 0);
  CHECK(ScoreAuditOptions{}.confidence == 0.95);
  CHECK_FALSE(ScoreAuditOptions{}.claimed_epsilon.has_value());
  CHECK(PlanOptions{}.delta == 0);
  CHECK_FALSE(PlanOptions{}.steps.has_value());
  CHECK_FALSE(PlanOptions{}.epochs.has_value());
  CHECK_FALSE(PlanOptions{}.epsilon.has_value());
  CHECK_FALSE(PlanOptions{}.noise_multiplier.has_value());
  CHECK_FALSE(PlanOptions{}.adjacency.has_value());
  CHECK(PlanOptions{}.unit == "record");
  CHECK(PlanOptions{}.on_mismatch == OnMismatch::refuse);
  CHECK(PlanOptions{}.accountant == Accountant::pld);
  CHECK_FALSE(SamplerOptions{}.key.has_value());
  CHECK_FALSE(SamplerOptions{}.rank.has_value());
  CHECK_FALSE(SamplerOptions{}.world_size.has_value());
  CHECK(Shuffle{}.dataset_size == 0);
  CHECK(Shuffle{}.batch_size == 0);
  CHECK_FALSE(Shuffle{}.drop_last);
  CHECK(ShardOptions{}.strategy == ShardStrategy::round_robin);
  CHECK(ShardOptions{}.seed == 0);
  CHECK_FALSE(ShardOptions{}.labels.has_value());
  CHECK_FALSE(ShardOptions{}.drop_last);
  CHECK(ShardOptions{}.copies == 1);
  CHECK(std::holds_alternative<std::monostate>(PlanOptions{}.account_as));
  CHECK(PlanOptions{}.noise_schedule.empty());
}

TEST_CASE("release 1: small structs can be filled in by position") {
  CHECK(Poisson{9, 3} == Poisson{.dataset_size = 9, .batch_size = 3});
  CHECK(TruncatedPoisson{9, 3, 4} ==
        TruncatedPoisson{.dataset_size = 9, .batch_size = 3, .max_batch_size = 4});
  CHECK(FixedSize{9, 3} == FixedSize{.dataset_size = 9, .batch_size = 3});
  CHECK(Shuffle{9, 3, true} == Shuffle{.dataset_size = 9, .batch_size = 3, .drop_last = true});
  CHECK(BallsInBins{9, 3} == BallsInBins{.dataset_size = 9, .batch_size = 3});
  CHECK(PrivacyEvent{Poisson{9, 9}, {{1.5, 2}}} ==
        PrivacyEvent{.sampling = Poisson{9, 9}, .stages = {{.noise_multiplier = 1.5, .steps = 2}}});
  CHECK(Finding{"kind", "message"}.message == "message");
  CHECK(Detail{"test_accuracy", 0.85}.name == "test_accuracy");
  CHECK(CanaryScore{true, 0.5}.score == 0.5);
  CHECK(PartitionPart{6, 1, {2, 3}}.indices == Indices{2, 3});
}

TEST_CASE("release 1: the choices of shoal::privacy keep their names") {
  const auto check = [](auto choice, std::string_view name, auto parsed) {
    CHECK(name_of(choice) == name);
    CHECK(parsed == choice);
  };
  check(Accountant::pld, "pld", parse_accountant("pld"));
  check(Accountant::rdp, "rdp", parse_accountant("rdp"));
  check(Adjacency::add_remove, "add_remove", parse_adjacency("add_remove"));
  check(Adjacency::zero_out, "zero_out", parse_adjacency("zero_out"));
  check(Adjacency::replace_one, "replace_one", parse_adjacency("replace_one"));
  check(OnMismatch::refuse, "refuse", parse_on_mismatch("refuse"));
  check(OnMismatch::warn, "warn", parse_on_mismatch("warn"));
  check(ShardStrategy::round_robin, "round_robin", parse_shard_strategy("round_robin"));
  check(ShardStrategy::contiguous, "contiguous", parse_shard_strategy("contiguous"));
  check(ShardStrategy::shuffled, "shuffled", parse_shard_strategy("shuffled"));
  check(ShardStrategy::stratified, "stratified", parse_shard_strategy("stratified"));
  check(Sampling{Poisson{9, 3}}, "poisson", parse_sampling("poisson", 9, 3));
  check(Sampling{TruncatedPoisson{9, 3, 4}}, "truncated_poisson",
        parse_sampling("truncated_poisson", 9, 3, 4));
  check(Sampling{FixedSize{9, 3}}, "fixed_size", parse_sampling("fixed_size", 9, 3));
  check(Sampling{Shuffle{9, 3}}, "shuffle", parse_sampling("shuffle", 9, 3));
  check(Sampling{BallsInBins{9, 3}}, "balls_in_bins", parse_sampling("balls_in_bins", 9, 3));
  CHECK(parse_sampling("full_batch", 9, 9) == Sampling{Poisson{9, 9}});
}

}  // namespace release_1::names

// Every later release must open these files. Never write them again: add those of a new version.

#include <catch2/catch_approx.hpp>

#include "tests/ledger/support.h"

using namespace shoal;
using namespace shoal::testing;
using Catch::Approx;

TEST_CASE("a version 1 ledger is read, and can be added to") {
  const auto fixture = data_file("version1/ledger.jsonl");
  const Report audit = audit_ledger(fixture);
  CHECK(audit.findings->empty());
  CHECK(audit.steps == 1000);
  CHECK(audit.epsilon == Approx(1.828).margin(0.005));
  CHECK(*audit.total_epsilon == Approx(1.893).margin(0.005));
  CHECK(warns_of(audit, "torn"));

  const ScratchDirectory scratch;
  put_bytes(scratch / "ledger", bytes_of(fixture));
  ledger::Writer writer(scratch / "ledger", full_batch_run());
  take_steps(writer, 100);
  CHECK(*report_ledger(scratch / "ledger").total_epsilon > *audit.total_epsilon);
}

TEST_CASE("a version 1 ledger keeps every setting of its plans") {
  const auto fixture = data_file("version1/ledger_of_samplers.jsonl");
  const Report truncated = report_ledger(fixture, 1);
  CHECK(truncated.plan->sampling() == Sampling{TruncatedPoisson{1000, 100, 150}});
  CHECK(truncated.plan->noise_schedule() == std::vector{1.5, 1.0});
  CHECK_FALSE(truncated.secure);
  const Report fixed = report_ledger(fixture, 2);
  CHECK(fixed.unit == "user");
  CHECK(fixed.adjacency == "replace_one");
  const Report shuffled = report_ledger(fixture, 3);
  CHECK(shuffled.plan->sampling() == Sampling{Shuffle{1000, 300, true}});
  CHECK(shuffled.plan->account_as() == Sampling{Poisson{1000, 300}});
  CHECK(shuffled.accountant == "rdp");
  CHECK(report_ledger(fixture, 4).void_reason == "a check failed");
}

// A reader of version 1 refuses a newer header and an unknown type, and ignores unknown fields.
TEST_CASE("a ledger leaves version 1 only for what a reader of that version would misread") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  const ledger::Position position = crash(path, 4, 3);
  ledger::Writer writer(path, full_batch_run());
  writer.resume(position, full_batch_plan());
  CHECK(bytes_of(path).find(R"("version":2)") == std::string::npos);

  writer.record_outside_updates();
  ledger::Writer moved(scratch / "other", full_batch_run());
  moved.resume(writer.position(), full_batch_plan(), /*assume_no_lost_steps=*/true);
  for (const auto& each : {path, scratch / "other"}) {
    const std::string bytes = bytes_of(each);
    CHECK(bytes.find(R"({"type":"upgrade","run":1,"version":2)") < bytes.find("outside_updates"));
    CHECK(audit_ledger(each).findings->empty());
  }
  put_bytes(path, resealed(with_replaced(bytes_of(path), R"("version":2)", R"("version":99)")));
  CHECK_THROWS_MATCHES(audit_ledger(path), FileError, says("upgrade shoal"));

  create_ledger(scratch / "budgeted", {.epsilon = 1, .delta = 1e-5});
  CHECK(bytes_of(scratch / "budgeted").starts_with(R"({"format":"shoal-ledger","version":2,)"));
}

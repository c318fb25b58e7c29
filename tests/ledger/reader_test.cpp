#include <catch2/catch_approx.hpp>
#include <nlohmann/json.hpp>

#include "tests/ledger/support.h"
#include "tests/support/warnings.h"

using namespace shoal;
using namespace shoal::testing;
using ledger::Writer;

namespace {

// The exact epsilon of a Gaussian mechanism at delta = 1e-5.
double gaussian_epsilon(double mu) {
  const auto cdf = [](double x) { return std::erfc(-x / std::sqrt(2.0)) / 2; };
  double low = 0;
  double high = 50;
  for (int halving = 0; halving < 60; ++halving) {
    const double epsilon = (low + high) / 2;
    const double delta =
        cdf(mu / 2 - epsilon / mu) - std::exp(epsilon) * cdf(-mu / 2 - epsilon / mu);
    (delta > 1e-5 ? low : high) = epsilon;
  }
  return low;
}

}  // namespace

TEST_CASE("runs that share a ledger have a total") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  write_run(path, full_batch_run(1, 4), 1);
  CHECK_FALSE(report_ledger(path).total_epsilon);
  Writer writer(path, full_batch_run(320, 20));
  take_steps(writer, 75);
  const double exact = gaussian_epsilon(std::sqrt(1 / 16.0 + 75 / 400.0));
  CHECK(*writer.report().total_epsilon == Catch::Approx(exact).epsilon(1e-3));
  writer.close();
  CHECK(*report_ledger(path).total_epsilon >= exact);
  CHECK(report_ledger(path).total_epsilon == writer.report().total_epsilon);
  CHECK(report_ledger(path, 1).epsilon == Catch::Approx(gaussian_epsilon(0.25)).epsilon(1e-3));
  CHECK(nlohmann::json::parse(report_ledger(path).to_json())["planned_total_epsilon"] ==
        Catch::Approx(gaussian_epsilon(std::sqrt(1 / 16.0 + 320 / 400.0))).epsilon(1e-3));
  CHECK_THROWS_MATCHES(report_ledger(path, 3), std::invalid_argument, says("between 1 and 2"));

  writer.void_run("a check failed");
  CHECK(std::isinf(*report_ledger(path, 1).total_epsilon));
}

TEST_CASE("an audit finds a mismatch, and gives the epsilon that holds") {
  const ScratchDirectory scratch;
  const CapturedWarnings warnings;
  const Plan plan(Shuffle{5120, 512}, {.delta = 1e-5,
                                       .epochs = 1,
                                       .noise_multiplier = 1,
                                       .account_as = "poisson",
                                       .on_mismatch = OnMismatch::warn});
  write_run(scratch / "ledger", {plan}, 10);
  const Report audit = audit_ledger(scratch / "ledger");
  CHECK(audit.findings->at(0).kind == "mismatch");
  CHECK(audit.epsilon == Catch::Approx(gaussian_epsilon(1)).epsilon(1e-3));
  CHECK(*audit.nominal_epsilon == Catch::Approx(2.85).margin(0.02));
}

TEST_CASE("a line torn at any byte is recovered on the safe side") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  const ledger::Position position = crash(path, 2, 30);
  const std::string whole = bytes_of(path);
  const std::int64_t charged = report_ledger(path).steps;
  for (std::size_t cut = 2; cut <= lines_of(whole).back().size(); ++cut) {
    put_bytes(path, whole.substr(0, whole.size() - cut));
    const Report audit = audit_ledger(path);
    CHECK(audit.steps >= charged);
    CHECK(audit.findings->at(0).kind == "torn_line");
    CHECK(warns_of(report_ledger(path), "torn"));

    CHECK(Writer(path, full_batch_run()).resume(position, full_batch_plan()) == audit.steps);
    CHECK(audit_ledger(path).findings->empty());
    CHECK(report_ledger(path).steps == audit.steps);
    for (const std::string& line : lines_of(bytes_of(path))) {
      CHECK(nlohmann::json::accept(line));
    }
  }
  put_bytes(path, whole + std::string(500, '\0'));
  CHECK(Writer(path, full_batch_run()).resume(position, full_batch_plan()) == charged + 10);
  CHECK(audit_ledger(path).findings->empty());
  put_bytes(path, whole + R"({"type":"void","ru)");
  CHECK(std::isinf(report_ledger(path).epsilon));
}

TEST_CASE("another run's torn line costs a live run nothing") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  Writer writer(path, full_batch_run());
  take_steps(writer, 3);
  std::ofstream(path, std::ios::app) << R"({"type":"beg)";
  take_steps(writer, 3);
  writer.close();
  CHECK(report_ledger(path).steps == 6);
}

TEST_CASE("no changed byte lowers epsilon unnoticed") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  write_run(path, full_batch_run(), 3);
  const std::string whole = bytes_of(path);
  const double epsilon = report_ledger(path).epsilon;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 1;
    put_bytes(path, changed);
    CAPTURE(at);
    try {
      const Report audit = audit_ledger(path);
      CHECK(audit.epsilon >= epsilon);
      CHECK_FALSE(audit.findings->empty());
    } catch (const FileError&) {
      CHECK(at <= whole.find('\n'));
    }
  }
}

TEST_CASE("edits are named by line") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  write_run(path, full_batch_run(), 7);
  const std::string whole = bytes_of(path);
  const std::vector<std::string> lines = lines_of(whole);
  const auto first_finding = [&](const std::string& text) {
    put_bytes(path, text);
    CHECK_THROWS_MATCHES(report_ledger(path), FileError, says("is damaged at line"));
    CHECK_THROWS_AS(Writer(path, full_batch_run()), FileError);
    const Report audit = audit_ledger(path);
    CHECK(std::isinf(audit.epsilon));
    CHECK_FALSE(audit.to_text().empty());
    const Finding& finding = audit.findings->at(0);
    return finding.kind + " " + finding.message.substr(0, finding.message.find(':'));
  };
  CHECK(first_finding(with_replaced(whole, "flat", "flap")) == "edited line 2");
  CHECK(first_finding(with_replaced(whole, lines[3] + "\n", "")) == "edited line 4");
  CHECK(first_finding(with_replaced(whole, lines[1], "garbage")) == "damaged line 2");
  CHECK(first_finding(lines[0] + "\n" + lines[1] + "\r" + lines[2]) == "damaged line 2");
  CHECK(first_finding(whole + whole) == "damaged line 8");
  const std::string close = R"("used":7,"charged":7)";
  CHECK(first_finding(resealed(with_replaced(whole, close, R"("used":3,"charged":3)"))) ==
        "inconsistent line 7");
  CHECK(first_finding(resealed(with_replaced(whole, close, R"("used":9,"charged":9)"))) ==
        "inconsistent line 7");
}

TEST_CASE("what editors and version control do to a ledger changes nothing") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  write_run(path, full_batch_run(), 7);
  const std::string whole = bytes_of(path);
  const std::string expected = audit_ledger(path).to_json();
  std::string crlf;
  for (const std::string& line : lines_of(whole)) {
    crlf += line + "\r\n";
  }
  for (const std::string& text :
       {crlf, "\xEF\xBB\xBF" + whole, whole + "\n \n ", whole.substr(0, whole.size() - 1)}) {
    put_bytes(path, text);
    CHECK(audit_ledger(path).to_json() == expected);
    write_run(path, full_batch_run(), 2);
    CHECK(audit_ledger(path, 2).findings->empty());
  }
}

TEST_CASE("files that are no usable ledger get clear errors") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  CHECK_THROWS_MATCHES(audit_ledger(path), FileError, says("No such file"));
  CHECK_THROWS_MATCHES(audit_ledger(scratch / "."), FileError, says("directory"));
  CHECK_THROWS_MATCHES(audit_ledger("/dev/zero"), FileError, says("not a shoal ledger"));
  write_run(path, full_batch_run(), 0);
  const std::string header = bytes_of(path);
  for (const auto& [text, error] : std::vector<std::pair<std::string, std::string>>{
           {"", "is empty"},
           {header, "no run"},
           {header.substr(0, 30), "cut off"},
           {header + R"({"type":"be)", "cut off"},
           {with_replaced(header, R"("version":1)", R"("version":99)"), "newer"},
           {"step,index\n", "not a shoal ledger"},
           {header + std::string(200'000, '[') + std::string(200'000, ']') + "\n", "damaged"}}) {
    put_bytes(path, text);
    CHECK_THROWS_MATCHES(report_ledger(path), FileError, says(error));
  }
}

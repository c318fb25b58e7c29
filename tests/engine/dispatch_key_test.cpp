#include <torch/library.h>

#include "src/compat/interception.h"
#include "tests/engine/regression.h"

namespace shoal::testing {
namespace {

constexpr auto kSharedKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

std::string error_of_a_step() {
  Regression task(20);
  return error_of([&] {
    Engine(task.model, nullptr, plan_with_noise(FixedSize{20, 8}, 1, 1), {.clip_norm = 1.0})
        .step(task.loss_fn());
  });
}

struct CountsOperators : compat::Interceptor {
  void intercept(compat::OperatorCall& call) override {
    ++count;
    call.run();
  }
  int count = 0;
};

}  // namespace

TEST_CASE("outside shoal's own calls, its dispatch key changes nothing") {
  REQUIRE(error_of_a_step().empty());
  CHECK_FALSE(c10::impl::tls_is_dispatch_key_included(kSharedKey));
  CHECK(c10::AutogradState::get_tls_state().get_multithreading_enabled());
  torch::manual_seed(1);
  const at::Tensor expected = torch::rand(8);
  const c10::impl::IncludeDispatchKeyGuard another_library(kSharedKey);
  torch::manual_seed(1);
  CHECK(torch::rand(8).equal(expected));
}

TEST_CASE("another library's kernel for the dispatch key is named") {
  {
    torch::Library other(torch::Library::IMPL, "aten", kSharedKey, __FILE__, __LINE__);
    other.impl("relu", torch::CppFunction::makeFallthrough());
    CHECK(mentions(error_of_a_step(), {"PrivacyError", "another library", "aten::relu"}));
  }
  CHECK(error_of_a_step().empty());
}

TEST_CASE("interceptions may end in any order") {
  compat::claim_dispatch_key();
  const auto older = std::make_shared<CountsOperators>();
  const auto newer = std::make_shared<CountsOperators>();
  std::optional<compat::Interception> first(older);
  std::optional<compat::Interception> second(newer);
  first.reset();
  std::ignore = torch::empty(1);
  second.reset();
  const int while_active = newer->count;
  std::ignore = torch::empty(1);
  CHECK(older->count == 0);
  CHECK(while_active > 0);
  CHECK(newer->count == while_active);
  CHECK_FALSE(c10::impl::tls_is_dispatch_key_included(kSharedKey));
}

}  // namespace shoal::testing

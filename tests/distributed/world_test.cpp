#include "shoal/world.h"

#include <torch/torch.h>

#include <set>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "shoal/privacy/sampler.h"
#include "shoal/replicas.h"
#include "src/distributed/connection.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"

namespace shoal::testing {

TEST_CASE("a process that no launcher started is alone, and its collectives change nothing") {
  const World world = World::from_launcher();
  const at::Tensor values = torch::arange(3.0);
  world.all_reduce(values);
  world.broadcast(values);
  CHECK(world.size() == 1);
  CHECK(values_of(world.all_gather(values).at(0)) == std::vector<double>{0, 1, 2});
  CHECK(world.all_gather(std::string("text")) == std::vector<std::string>{"text"});
  CHECK(world.shared_key().is_shared());
  for (const double seconds : {0.0, -1.0, std::nan("")}) {
    CHECK_THROWS_AS(world.with_timeout(Seconds{seconds}), std::invalid_argument);
  }
}

TEST_CASE("three ranks reduce, broadcast and gather tensors of any layout and length") {
  const auto results = run_ranks(3, [](int rank) {
    const World world = World::from_launcher(Seconds{INFINITY});
    const at::Tensor transposed = (torch::arange(4.0).view({2, 2}) * (rank + 1)).t();
    world.all_reduce(transposed);
    const at::Tensor weight = torch::full({2}, rank + 5, torch::kBFloat16).requires_grad_();
    world.broadcast(weight);
    Sampler sampler(FixedSize{1000, 9}, {.key = world.shared_key(), .rank = 0, .world_size = 1});
    return Json{{"sum", values_of(transposed)},
                {"weight", values_of(weight)},
                {"rows", values_of(torch::cat(world.all_gather(torch::full({rank, 2}, rank))))},
                {"scalars", values_of(torch::stack(world.all_gather(torch::tensor(rank == 1))))},
                {"texts", world.all_gather(std::string(rank, 'x'))},
                {"batch", *sampler.begin()}};
  });
  for (const Json& result : results) {
    CHECK(result["sum"] == Json{0, 12, 6, 18});
    CHECK(result["weight"] == Json{5, 5});
    CHECK(result["rows"] == Json{1, 1, 2, 2, 2, 2});
    CHECK(result["scalars"] == Json{0, 1, 0});
    CHECK(result["texts"] == Json{"", "x", "xx"});
    CHECK(result["batch"] == results[0]["batch"]);
  }
}

TEST_CASE("ranks that make unlike calls get an error, and can go on") {
  const auto results = run_ranks(2, [](int rank) {
    const World world = World::from_launcher();
    const at::Tensor ones = torch::ones(2);
    Json result{{"shape", error_of([&] { world.all_reduce(torch::ones(3 + rank)); })},
                {"call", error_of([&] { rank == 0 ? world.barrier() : world.all_reduce(ones); })},
                {"undefined", error_of([&] { world.broadcast(rank == 0 ? ones : at::Tensor()); })}};
    world.all_reduce(ones);
    result["sum"] = values_of(ones);
    return result;
  });
  for (const Json& result : results) {
    CHECK(mentions(result["shape"], {"invalid_argument", "rank 1: Float of shape [4]"}));
    CHECK(mentions(result["call"], {"rank 0: called barrier", "rank 1: called all_reduce"}));
    CHECK(mentions(result["undefined"], {"invalid_argument", "dense tensor"}));
    CHECK(result["sum"] == Json{2, 2});
  }
}

TEST_CASE("a rank never goes on alone when it cannot reach the others") {
  const auto errors = run_ranks(3, [](int rank) {
    if (rank == 1) {
      unsetenv("MASTER_ADDR");
    }
    if (rank == 2) {
      setenv("MASTER_PORT", "http", 1);
    }
    return error_of([] { World::from_launcher(Seconds{0.5}); });
  });
  CHECK(mentions(errors[0], {"DistributedError", "ranks 1 and 2 did not join"}));
  CHECK(mentions(errors[1], {"rank 1 of 3", "MASTER_ADDR is not set"}));
  CHECK(mentions(errors[2], {"MASTER_PORT must be a whole number", "\"http\""}));
}

TEST_CASE("a longer timeout holds on a connection that was made with a short one") {
  const auto results = run_ranks(2, [](int rank) {
    const World world = World::from_launcher(Seconds{3}).with_timeout(Seconds{60});
    sleep(4 * rank);
    return world.all_gather(std::string("here"));
  });
  CHECK(results[0] == Json::array({"here", "here"}));
}

TEST_CASE("Slurm's variables place the ranks and name rank 0's host") {
  const auto results = run_ranks(2, [](int rank) {
    for (const char* name : {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"}) {
      unsetenv(name);
    }
    setenv("SLURM_PROCID", std::to_string(rank).c_str(), 1);
    setenv("SLURM_LOCALID", std::to_string(rank).c_str(), 1);
    setenv("SLURM_NTASKS", "2", 1);
    setenv("SLURM_STEP_NODELIST", "localhost", 1);
    const auto ranks = World::from_launcher().all_gather(std::to_string(rank));

    unsetenv("MASTER_PORT");
    setenv("SLURM_JOB_ID", "1234567", 1);
    setenv("SLURM_STEP_NODELIST", "rack[2,4]-gpu[07-09,12],big3", 1);
    const detail::MasterAddress master = detail::launcher_master_address({});
    return Json{ranks, master.host, master.port};
  });
  CHECK(results[1] == Json{Json::array({"0", "1"}), "rack2-gpu07", 24567});
}

TEST_CASE("an existing process group is used as it is") {
  const auto results = run_ranks(2, [](int rank) {
    const detail::Placement placement = detail::launcher_placement();
    const auto group = c10::make_intrusive<c10d::ProcessGroup>(rank, 2);
    group->setBackend(
        at::kCPU, c10d::ProcessGroup::GLOO,
        detail::connect_ranks(placement, detail::launcher_master_address(placement), Seconds{60})
            .host->native());
    unsetenv("MASTER_ADDR");
    return World(group).all_gather(std::to_string(rank));
  });
  CHECK(results[0] == Json::array({"0", "1"}));
}

TEST_CASE("the replica check names the first tensor that differs, and where") {
  const auto results = run_ranks(3, [](int rank) {
    torch::manual_seed(0);
    torch::nn::Sequential model(torch::nn::Linear(3, 2), torch::nn::BatchNorm1d(2));
    Json messages{check_replicas(model).message};
    const torch::NoGradGuard no_grad;
    model->named_buffers()["1.running_var"].add_(rank > 0);
    messages.push_back(check_replicas(model).message);
    if (rank == 2) {
      const at::Tensor entry = model->named_parameters()["0.bias"][1];
      entry.copy_(entry.nextafter(entry + 1));
    }
    messages.push_back(check_replicas(model).message);
    messages.push_back(check_replicas(torch::full({2}, NAN)).message);
    messages.push_back(check_replicas(torch::zeros({2, 3}).transpose(0, rank == 1)).message);
    NamedTensors longer(rank == 1 ? 1 : 0, {"extra", torch::ones(1)});
    messages.push_back(check_replicas(longer).message);
    return messages;
  });
  for (const Json& messages : results) {
    CHECK(messages == Json{"", "1.running_var on ranks 1 and 2 differs from rank 0's",
                           "0.bias on rank 2 differs from rank 0's", "",
                           "the tensor on rank 1 differs from rank 0's",
                           "extra on rank 1 differs from rank 0's"});
  }
}

TEST_CASE(
    "a broken pipe cannot end the backend's threads, and the caller's are left as they were") {
  const auto ranks = run_ranks(2, [](int) {
    const World world = World::from_launcher();
    Json blocks;
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
      const std::string status = bytes_of(thread.path() / "status");
      const auto mask = std::stoull(status.substr(status.find("SigBlk:") + 7), nullptr, 16);
      const bool is_caller = thread.path().filename() == std::to_string(getpid());
      blocks[is_caller ? "caller" : "others"].push_back((mask >> (SIGPIPE - 1) & 1) == 1);
    }
    return blocks;
  });
  for (const Json& blocks : ranks) {
    CHECK(blocks["caller"] == Json::array({false}));
    CHECK(blocks["others"].get<std::set<bool>>() == std::set{true});
  }
}

}  // namespace shoal::testing

#pragma once

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <c10/util/Type.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <csignal>
#include <fstream>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tests/support/paths.h"

// Real processes on loopback. A rank makes no assertion: it returns what it saw, as JSON.
namespace shoal::testing {

using Json = nlohmann::json;
using RankBody = std::function<Json(int rank)>;

inline int free_loopback_port() {
  const int descriptor = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  REQUIRE(bind(descriptor, reinterpret_cast<sockaddr*>(&address), size) == 0);
  getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size);
  close(descriptor);
  return ntohs(address.sin_port);
}

// What a launcher sets for one rank.
inline std::map<std::string, std::string> launcher_variables(int rank, int size, int port) {
  return {{"RANK", std::to_string(rank)},
          {"LOCAL_RANK", std::to_string(rank)},
          {"WORLD_SIZE", std::to_string(size)},
          {"MASTER_ADDR", "127.0.0.1"},
          {"MASTER_PORT", std::to_string(port)}};
}

// The type and message of what `action` throws, such as "shoal::PrivacyError: ...", or "".
inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return c10::demangle(typeid(error).name()) + ": " + error.what();
  }
  return "";
}

// Forks `size` ranks, and returns what each one's `body` returned; null for a rank that killed
// itself with SIGKILL. The test fails if a rank throws, crashes or hangs.
inline std::vector<Json> run_ranks(int size, const RankBody& body) {
  const ScratchDirectory results;
  const int port = free_loopback_port();
  std::vector<pid_t> children;
  for (int rank = 0; rank < size; ++rank) {
    children.push_back(fork());
    if (children.back() != 0) {
      continue;
    }
    for (const int fault : {SIGABRT, SIGSEGV, SIGINT, SIGTERM}) {
      std::signal(fault, SIG_DFL);
    }
    alarm(120);
    for (const auto& [name, value] : launcher_variables(rank, size, port)) {
      setenv(name.c_str(), value.c_str(), 1);
    }
    at::set_num_threads(1);
    Json result;
    const std::string error = error_of([&] { result = body(rank); });
    std::ofstream(results / std::to_string(rank)) << Json{{"value", result}, {"error", error}};
    _exit(0);
  }

  std::vector<int> statuses(size);
  for (int rank = 0; rank < size; ++rank) {
    waitpid(children[rank], &statuses[rank], 0);
  }
  std::vector<Json> values(size);
  for (int rank = 0; rank < size; ++rank) {
    if (WIFSIGNALED(statuses[rank]) && WTERMSIG(statuses[rank]) == SIGKILL) {
      continue;
    }
    INFO("rank " << rank << " of " << size);
    REQUIRE(statuses[rank] == 0);
    const Json outcome = Json::parse(std::ifstream(results / std::to_string(rank)));
    REQUIRE(outcome["error"].get<std::string>().empty());
    values[rank] = outcome["value"];
  }
  return values;
}

// Whether `text` holds all the `parts`.
inline bool mentions(const std::string& text, const std::vector<std::string>& parts) {
  UNSCOPED_INFO(text);
  return std::ranges::all_of(parts, [&](const auto& part) { return text.find(part) != text.npos; });
}

template <typename Value = double>
std::vector<Value> values_of(const at::Tensor& tensor) {
  const at::Tensor flat =
      tensor.detach().to(at::kCPU, c10::CppTypeToScalarType<Value>::value).contiguous();
  return {flat.const_data_ptr<Value>(), flat.const_data_ptr<Value>() + flat.numel()};
}

}  // namespace shoal::testing

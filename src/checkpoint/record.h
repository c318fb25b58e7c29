#pragma once

#include <optional>
#include <string>
#include <vector>

#include "privacy/ledger/writer.h"
#include "privacy/sampling/batch_source.h"
#include "src/checkpoint/file.h"

namespace shoal::checkpoint {

// The files that hold a checkpoint's sharded tensors.
struct ShardList {
  static constexpr const char* kPrefix = "shards-";
  static bool is_directory_name(const std::string& name);

  // Beside the file with the record.
  std::string directory;
  // The SHA-256 of each, by its name.
  std::map<std::string, std::string> digests;
  // The parameters among those tensors.
  std::vector<std::string> weights;
};

// What a checkpoint says besides its tensors. Nothing here needs LibTorch.
struct Record {
  Plan plan;
  ledger::Position position;
  // Kept only for a sampler whose traits say so.
  detail::OrderSeed order_seed{};
  std::string clipping;
  // Set under adaptive clipping only.
  std::optional<double> adaptive_clip_norm;
  // Every parameter of the model, saved or not: its name, then "trainable F32 [3, 2]".
  std::map<std::string, std::string> parameters;
  // The names of those that the optimizer updates, in its order.
  std::vector<std::string> optimized;
  // Those that are frozen now, but that the run has trained.
  std::vector<std::string> frozen_since;
  // The JSON halves of two SavedStates.
  std::string optimizer;
  std::string extra;
  std::optional<ShardList> shards;

  Metadata to_metadata() const;
  // `name` stands for the file in a FileError.
  static Record from_metadata(const Metadata& metadata, const std::string& name);
};

}  // namespace shoal::checkpoint

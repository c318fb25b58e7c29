#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "shoal/optimizer.h"
#include "src/clipping/clipper.h"
#include "src/mechanism/run.h"

// Engine::save() and Engine::load(). All of these are collective.
namespace shoal::checkpoint {

// What a checkpoint is taken of.
struct Subject {
  const Model& model;
  const Optimizer& optimizer;
  clipping::Clipper& clipper;
  detail::Run& run;
  // The parameters that the run has trained, which `trainable_only` keeps even once they are
  // frozen.
  std::set<std::string>& trained;
  // save() refuses without this, and load() sets it.
  bool& update_is_whole;
};

// As rank 0 sees it, so that the ranks agree.
// It throws FileError if this model could resume from there, but not save there again.
bool exists(const Subject& subject, const std::filesystem::path& path);

void save(const Subject& subject, const std::filesystem::path& path, const SavedState& extra,
          bool trainable_only);

// Not collective.
void save_without_weights(const Subject& subject, const std::filesystem::path& path);

// Returns the checkpoint's `extra`. If it refuses, nothing has changed.
SavedState load(const Subject& subject, const std::filesystem::path& path,
                bool assume_no_lost_steps);

// Not collective. The weights in a checkpoint's main file, and where its checked shards lie.
std::pair<NamedTensors, std::optional<std::filesystem::path>> unsharded_weights(
    const std::filesystem::path& path);

}  // namespace shoal::checkpoint

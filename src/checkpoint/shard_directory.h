#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "shoal/model.h"
#include "shoal/world.h"
#include "src/checkpoint/record.h"

namespace shoal::detail {

// torch.distributed.checkpoint, as the Python package offers it. None of these is collective.
struct ShardFiles {
  // This rank's shards of these tensors, into one file there, which it syncs. Returns that file's
  // name, or nothing if there was no value to write.
  std::function<std::string(const std::filesystem::path& directory, const NamedTensors&)> write;
  // The optimizer's next load_state() takes its sharded tensors from there, and so does `read`.
  std::function<void(const std::filesystem::path& directory)> open;
  // Fills the tensors, however they are sharded now.
  std::function<void(const NamedTensors&)> read;
};

}  // namespace shoal::detail

// A sharded checkpoint is a directory. It holds an ordinary checkpoint without the sharded tensors,
// whose record names a fresh subdirectory with those. Replacing that one file commits a save.
namespace shoal::checkpoint {

std::filesystem::path main_file_in(const std::filesystem::path& directory);
// `path` itself, unless that is a directory.
std::filesystem::path main_file_of(const std::filesystem::path& path);

// Throws FileError if a file lies where a sharded checkpoint is to go.
void require_room_for_directory(const std::filesystem::path& path);

// Collective. Every rank writes its part of `tensors`, and once all have, rank 0 runs `commit`.
void write_shards(const std::filesystem::path& directory, const World& world,
                  const detail::ShardFiles& files, const NamedTensors& tensors,
                  const std::function<void(const ShardList&)>& commit);

// Removes those of earlier saves, and of saves that were killed.
void remove_shards_except(const std::filesystem::path& directory, const std::string& kept);

// Checks this rank's share of the files, and returns their directory. Throws FileError.
std::filesystem::path verified_shards(const std::filesystem::path& main_file, const ShardList& list,
                                      const World& world);

}  // namespace shoal::checkpoint

#include "src/checkpoint/shard_directory.h"

#include <fcntl.h>

#include <vector>

#include "privacy/base/descriptor.h"
#include "privacy/base/sha256.h"
#include "privacy/base/text.h"
#include "shoal/privacy/errors.h"
#include "src/distributed/communicator.h"

namespace shoal::checkpoint {
namespace {

namespace fs = std::filesystem;

std::string digest_of_file(const fs::path& path) {
  const detail::Descriptor file(path, O_RDONLY, "the checkpoint's shard " + path.string());
  detail::Sha256 sha;
  std::vector<char> block(1 << 20);
  while (const std::size_t size = file.read(block)) {
    sha.add({block.data(), size});
  }
  return detail::to_hex(sha.finish());
}

void make_shard_directory(const fs::path& shards) {
  require_room_for_directory(shards.parent_path());
  for (const fs::path& path : {shards.parent_path(), shards}) {
    if (std::error_code error; fs::create_directory(path, error), error) {
      throw FileError(detail::text("cannot write checkpoint ", shards.parent_path().string(), ": ",
                                   error.message()));
    }
    detail::sync_directory_of(fs::canonical(path));
  }
}

// Each entry is a rank's: empty, or its file's name, a space and the digest.
ShardList list_of(const fs::path& shards, const std::vector<std::string>& entries) {
  ShardList list{shards.filename()};
  for (int rank = 0; rank < std::ssize(entries); ++rank) {
    const std::size_t space = entries[rank].find(' ');
    if (space == std::string::npos) {
      continue;
    }
    const std::string name = entries[rank].substr(0, space);
    if (std::error_code ignored; !fs::exists(shards / name, ignored)) {
      throw FileError(detail::text("rank 0 cannot see the shard that rank ", rank, " wrote in ",
                                   shards.parent_path().string(),
                                   ". Save to a directory that all ranks share"));
    }
    list.digests[name] = entries[rank].substr(space + 1);
  }
  return list;
}

}  // namespace

fs::path main_file_in(const fs::path& directory) {
  return directory / "run.safetensors";
}

fs::path main_file_of(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored) ? main_file_in(path) : path;
}

void require_room_for_directory(const fs::path& path) {
  if (std::error_code ignored; fs::exists(path, ignored) && !fs::is_directory(path, ignored)) {
    throw FileError(detail::text("a sharded model's checkpoint is a directory, but ", path.string(),
                                 " is a file. Resume from that file with load(), and save to "
                                 "another path"));
  }
}

void write_shards(const fs::path& directory, const World& world, const detail::ShardFiles& files,
                  const NamedTensors& tensors,
                  const std::function<void(const ShardList&)>& commit) {
  const detail::Communicator communicator(world);
  const fs::path shards =
      directory / communicator.broadcast_text(ShardList::kPrefix + detail::random_id());
  communicator.together("save()", [&] {
    if (world.rank() == 0) {
      make_shard_directory(shards);
    }
  });

  std::string entry;
  const detail::Meeting written = communicator.meet("save()", [&](detail::Words&) {
    if (const std::string name = files.write(shards, tensors); !name.empty()) {
      detail::sync_directory_of(shards / name);
      entry = name + " " + digest_of_file(shards / name);
    }
  });
  if (std::error_code ignored; written.failure && world.rank() == 0) {
    fs::remove_all(shards, ignored);
  }
  written.throw_if_failed();

  const std::vector<std::string> entries = world.all_gather(entry);
  communicator.together("save()", [&] {
    if (world.rank() == 0) {
      commit(list_of(shards, entries));
      remove_shards_except(directory, shards.filename());
    }
  });
}

void remove_shards_except(const fs::path& directory, const std::string& kept) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory, ignored)) {
    if (const std::string name = entry.path().filename();
        ShardList::is_directory_name(name) && name != kept) {
      fs::remove_all(entry.path(), ignored);
    }
  }
}

fs::path verified_shards(const fs::path& main_file, const ShardList& list, const World& world) {
  fs::path shards = main_file.parent_path() / list.directory;
  int place = 0;
  for (const auto& [name, digest] : list.digests) {
    if (place++ % world.size() == world.rank() && digest_of_file(shards / name) != digest) {
      throw FileError(detail::text("the checkpoint's shard ", (shards / name).string(),
                                   " is damaged: its checksum does not match"));
    }
  }
  // The reader takes every such file that it finds.
  std::error_code ignored;
  std::size_t found = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(shards, ignored)) {
    found += entry.path().filename().string().ends_with(".safetensors") ? 1 : 0;
  }
  if (found != list.digests.size()) {
    throw FileError(detail::text("the checkpoint was saved with ", list.digests.size(),
                                 " shards, but ", shards.string(), " has ", found,
                                 ". Copy its whole directory, to a place that all ranks share"));
  }
  return shards;
}

}  // namespace shoal::checkpoint

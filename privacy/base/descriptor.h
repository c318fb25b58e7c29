#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "privacy/base/process.h"

namespace shoal::detail {

// An open file. Every failure is a FileError that names the file and the system's reason.
//
// It is closed in a forked child, which would otherwise keep its locks after this process died.
class Descriptor {
 public:
  // `name` stands for the file in messages, as in "ledger run.jsonl". `flags` are those of open(2).
  Descriptor(const std::filesystem::path& path, int flags, std::string name);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  bool inherited() const { return process_ != ProcessIdentity::current(); }
  struct stat status() const;
  // Whether `path` still names this file.
  bool is_at(const std::filesystem::path& path) const;

  void seek(std::int64_t offset) const;
  // Fills `buffer`, unless the file ends first. Returns the number of bytes.
  std::size_t read(std::span<char> buffer) const;
  void write(std::string_view bytes) const;
  void truncate(std::int64_t size) const;
  void set_permissions(mode_t mode) const;
  // Returns once all that was written is on the disk.
  void sync() const;

  // Advisory locks on one byte, which belong to this descriptor and end with its process.
  enum class Lock { shared, exclusive };
  // Some file systems have none, such as Lustre without the mount option "flock".
  bool has_locks() const;
  void lock(std::int64_t byte, Lock lock) const;
  // False if another descriptor holds it.
  bool try_lock(std::int64_t byte) const;
  void unlock(std::int64_t byte) const noexcept;

 private:
  [[noreturn]] void fail(const char* task) const;

  std::string name_;
  ProcessIdentity process_ = ProcessIdentity::current();
  int number_ = -1;
};

// Makes the directory entry of `file` last through a power cut.
void sync_directory_of(const std::filesystem::path& file);

}  // namespace shoal::detail

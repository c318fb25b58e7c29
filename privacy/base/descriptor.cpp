#include "privacy/base/descriptor.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>
#include <system_error>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"

namespace shoal::detail {
namespace {

struct OpenDescriptors {
  std::mutex mutex;
  std::set<int> numbers;
};

OpenDescriptors& open_descriptors() {
  // Never destroyed, as a static engine may close its ledger very late.
  static OpenDescriptors& all = *[] {
    pthread_atfork([] { open_descriptors().mutex.lock(); },
                   [] { open_descriptors().mutex.unlock(); },
                   [] {
                     OpenDescriptors& inherited = open_descriptors();
                     for (const int number : inherited.numbers) {
                       close(number);
                     }
                     inherited.numbers.clear();
                     inherited.mutex.unlock();
                   });
    return new OpenDescriptors;
  }();
  return all;
}

template <typename Call>
auto despite_signals(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) {
    result = call();
  }
  return result;
}

int set_lock(int number, int command, short type, std::int64_t byte) {
  struct flock range{};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = byte;
  range.l_len = 1;
  return despite_signals([&] { return fcntl(number, command, &range); });
}

}  // namespace

Descriptor::Descriptor(const std::filesystem::path& path, int flags, std::string name)
    : name_(std::move(name)),
      number_(despite_signals([&] { return open(path.c_str(), flags | O_CLOEXEC, 0666); })) {
  if (number_ < 0) {
    fail((flags & O_ACCMODE) == O_RDONLY ? "read" : "write");
  }
  const std::lock_guard lock(open_descriptors().mutex);
  open_descriptors().numbers.insert(number_);
}

Descriptor::~Descriptor() {
  if (!inherited()) {
    const std::lock_guard lock(open_descriptors().mutex);
    open_descriptors().numbers.erase(number_);
    close(number_);
  }
}

struct stat Descriptor::status() const {
  struct stat status{};
  if (fstat(number_, &status) != 0) {
    fail("read");
  }
  return status;
}

bool Descriptor::is_at(const std::filesystem::path& path) const {
  const struct stat own = status();
  struct stat named{};
  return stat(path.c_str(), &named) == 0 && named.st_dev == own.st_dev &&
         named.st_ino == own.st_ino;
}

void Descriptor::seek(std::int64_t offset) const {
  if (lseek(number_, offset, SEEK_SET) < 0) {
    fail("seek in");
  }
}

std::size_t Descriptor::read(std::span<char> buffer) const {
  std::size_t filled = 0;
  while (filled < buffer.size()) {
    const ssize_t count = despite_signals(
        [&] { return ::read(number_, buffer.data() + filled, buffer.size() - filled); });
    if (count < 0) {
      fail("read");
    }
    if (count == 0) {
      break;
    }
    filled += count;
  }
  return filled;
}

void Descriptor::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        despite_signals([&] { return ::write(number_, bytes.data(), bytes.size()); });
    if (count < 0) {
      fail("write");
    }
    bytes.remove_prefix(count);
  }
}

void Descriptor::truncate(std::int64_t size) const {
  if (despite_signals([&] { return ftruncate(number_, size); }) != 0) {
    fail("write");
  }
}

void Descriptor::set_permissions(mode_t mode) const {
  if (fchmod(number_, mode) != 0) {
    fail("set the permissions of");
  }
}

void Descriptor::sync() const {
  // EINVAL: some file systems cannot sync a directory.
  if (despite_signals([&] { return fsync(number_); }) != 0 &&
      !(errno == EINVAL && S_ISDIR(status().st_mode))) {
    fail("write");
  }
}

bool Descriptor::has_locks() const {
  return set_lock(number_, F_OFD_GETLK, F_RDLCK, 0) == 0;
}

void Descriptor::lock(std::int64_t byte, Lock lock) const {
  if (set_lock(number_, F_OFD_SETLKW, lock == Lock::shared ? F_RDLCK : F_WRLCK, byte) != 0) {
    fail("lock");
  }
}

bool Descriptor::try_lock(std::int64_t byte) const {
  if (set_lock(number_, F_OFD_SETLK, F_WRLCK, byte) == 0) {
    return true;
  }
  if (errno != EAGAIN && errno != EACCES) {
    fail("lock");
  }
  return false;
}

void Descriptor::unlock(std::int64_t byte) const noexcept {
  set_lock(number_, F_OFD_SETLK, F_UNLCK, byte);
}

void Descriptor::fail(const char* task) const {
  const std::error_code cause(errno, std::generic_category());
  throw FileError(text("cannot ", task, " ", name_, ": ", cause.message()));
}

void sync_directory_of(const std::filesystem::path& file) {
  const std::filesystem::path directory = std::filesystem::absolute(file).parent_path();
  Descriptor(directory, O_RDONLY | O_DIRECTORY, "directory " + directory.string()).sync();
}

}  // namespace shoal::detail

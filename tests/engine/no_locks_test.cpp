// File systems of clusters, whose locks are missing or hidden from other hosts.

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <c10/util/ScopeExit.h>

#include <catch2/catch_test_macros.hpp>
#include <cerrno>
#include <cstdarg>

#include "privacy/base/mounts.h"
#include "src/checkpoint/replace.h"
#include "tests/ledger/support.h"
#include "tests/support/ranks.h"

namespace {

bool locks_are_missing = false;

auto without_locks() {
  locks_are_missing = true;
  return c10::make_scope_exit([] { locks_are_missing = false; });
}

}  // namespace

// Takes the C library's place in this program, to answer as Lustre does without "flock".
extern "C" int fcntl(int descriptor, int command,
                     ...) {  // NOLINT(modernize-avoid-variadic-functions)
  va_list rest;
  va_start(rest, command);
  void* const argument = va_arg(rest, void*);
  va_end(rest);
  if (locks_are_missing && command >= F_OFD_GETLK && command <= F_OFD_SETLKW) {
    errno = ENOSYS;
    return -1;
  }
  return static_cast<int>(syscall(SYS_fcntl, descriptor, command, argument));
}

namespace shoal::testing {

TEST_CASE("without locks, savers that overlap leave one whole checkpoint and nothing else") {
  const ScratchDirectory scratch;
  const auto restore = without_locks();
  checkpoint::replace_file(scratch / "run", [&](const detail::Descriptor& file) {
    file.write("first ");
    checkpoint::replace_file(scratch / "run", [](const auto& other) { other.write("another"); });
    file.write("saver");
  });
  CHECK(bytes_of(scratch / "run") == "first saver");
  CHECK(std::distance(std::filesystem::directory_iterator(scratch / "."), {}) == 1);
}

TEST_CASE("without locks, a ledger can be read but not written") {
  const ScratchDirectory scratch;
  write_run(scratch / "ledger", full_batch_run(), 3);
  const std::string before = bytes_of(scratch / "ledger");
  const auto restore = without_locks();
  CHECK(mentions(error_of([&] { write_run(scratch / "ledger", full_batch_run(), 1); }),
                 {"FileError", "no locks", "flock"}));
  CHECK(bytes_of(scratch / "ledger") == before);
  CHECK(report_ledger(scratch / "ledger").steps == 3);
}

TEST_CASE("the closest mount says whether other hosts see a file's locks") {
  const ScratchDirectory scratch;
  put_bytes(scratch / "mounts",
            "disk / ext4 rw 0 0\n"
            "a /made-up/wide/inner lustre rw,flock 0 0\n"
            "b /made-up/wide lustre rw,localflock 0 0\n"
            "c /made-up/with\\040space nfs rw,nolock 0 0\n"
            "d /made-up/home nfs rw,local_lock=none 0 0\n"
            "e /made-up/posix nfs rw,local_lock=posix 0 0\n");
  const auto option = [&](const std::string& path) {
    return detail::option_that_hides_locks("/made-up/" + path, scratch / "mounts").value_or("");
  };
  CHECK(option("wide/ledger") == "localflock");
  CHECK(option("with space/ledger") == "nolock");
  CHECK(option("posix/ledger") == "local_lock=posix");
  for (const char* path : {"wide/inner/ledger", "wider/ledger", "home/ledger", "wide/../ledger"}) {
    CHECK(option(path).empty());
  }
}

}  // namespace shoal::testing

#include "privacy/random/stream.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cstring>
#include <iomanip>
#include <memory>
#include <numeric>
#include <set>
#include <sstream>

#include "privacy/base/process.h"
#include "privacy/random/chacha_core.h"
#include "privacy/random/keys.h"
#include "tests/support/statistics.h"

namespace shoal::detail {
namespace {

std::string hex(std::span<const std::byte> bytes) {
  std::ostringstream out;
  for (const std::byte byte : bytes) {
    out << std::hex << std::setw(2) << std::setfill('0') << static_cast<int>(byte);
  }
  return out.str();
}

std::string hex(const Key& key) {
  return hex(std::as_bytes(KeyAccess::bytes(key)));
}

template <typename T>
concept Printable = requires(std::ostream& out, T value) { out << value; };

}  // namespace

TEST_CASE("the stream gives the block of RFC 8439, section 2.3.2") {
  std::array<std::uint8_t, kKeyBytes> bytes{};
  std::iota(bytes.begin(), bytes.end(), 0);
  // The RFC's counter 1 and nonce 00:00:00:09:00:00:00:4a:00:00:00:00.
  KeyStream stream(KeyAccess::from_bytes(bytes, false, false), 0x4A000000, 0x0900000000000001);
  std::array<std::uint64_t, 8> words{};
  stream.fill(words);
  CHECK(hex(std::as_bytes(std::span(words))) ==
        "10f1e7e4d13b5915500fdd1fa32071c4c7d1f4c733c068030422aa9ac3d46c4e"
        "d2826446079faa0914c2d705d98b02a2b5129cd1de164eb9cbd083e8a2503c4e");
}

TEST_CASE("the GPU's ChaCha20 equals OpenSSL's, also where the block counter passes 2^32") {
  const Key key = Key::insecure_from_seed(1);
  for (const std::uint64_t first_block : {0ULL, (1ULL << 32) - 100, 1ULL << 50}) {
    const std::uint64_t stream = 0x0123456789ABCDEF + first_block;
    std::vector<std::uint32_t> expected(4800);
    KeyStream(key, stream, first_block).fill(expected);
    std::vector<std::uint32_t> found;
    for (std::uint64_t block = first_block; found.size() < expected.size(); ++block) {
      const auto [words] = chacha20_block(chacha_key(key), stream, block);
      found.insert(found.end(), std::begin(words), std::end(words));
    }
    CHECK(found == expected);
  }
}

TEST_CASE("bounded draws have no modulo bias") {
  // A remainder would favour the lowest third twofold, and a bare product the multiples of three.
  constexpr std::uint64_t kThird = std::uint64_t{1} << 62;
  RandomStream random(Key::insecure_from_seed(2), 0);
  std::vector<double> thirds(3);
  std::vector<double> residues(3);
  for (int i = 0; i < 30'000; ++i) {
    const std::uint64_t draw = random.below(3 * kThird);
    ++thirds.at(draw / kThird);
    ++residues[draw % 3];
  }
  CHECK(testing::fits_uniform(thirds));
  CHECK(testing::fits_uniform(residues));
}

TEST_CASE("keys are secure and fresh unless they come from a seed") {
  static_assert(!Printable<Key>);
  CHECK(Key().secure());
  CHECK_FALSE(Key().is_shared());
  CHECK(hex(Key()) != hex(Key()));
  const Key seeded = Key::insecure_from_seed(7);
  CHECK_FALSE(seeded.secure());
  CHECK_FALSE(derive_key(seeded, "noise").secure());
  CHECK_FALSE(with_fresh_entropy(seeded).secure());
  CHECK_FALSE(import_shared_key(export_key(seeded)).secure());
  // HMAC-SHA-256 of "insecure seed" and the seed's eight bytes under 32 zeros, by Python's hmac.
  CHECK(hex(seeded) == "45d18c6d882296dcaecdac4a21ad8a45cfeecd7a5e824830f3ee83f78ee826cf");
}

TEST_CASE("each purpose, index and run gets a key of its own") {
  const Key key;
  const std::set<std::string> keys{hex(key),
                                   hex(derive_key(key, "noise")),
                                   hex(derive_key(key, "noise", 1)),
                                   hex(derive_key(key, "noise", 1ULL << 56)),
                                   hex(derive_key(key, "sampling")),
                                   hex(key_for_new_run(key)),
                                   hex(key_for_new_run(key))};
  CHECK(keys.size() == 7);
  const Key seeded = Key::insecure_from_seed(3);
  CHECK(hex(key_for_new_run(seeded)) == hex(seeded));
  CHECK(hex(with_fresh_entropy(seeded)) != hex(with_fresh_entropy(seeded)));
}

TEST_CASE("a key that was sent to all ranks is the same key, and shared") {
  const Key key;
  const Key received = import_shared_key(export_key(key));
  CHECK(hex(received) == hex(key));
  CHECK(received.secure());
  CHECK(received.is_shared());
  CHECK_FALSE(with_fresh_entropy(received).is_shared());
  CHECK_FALSE(import_shared_key(ExportedKey{}).secure());
}

TEST_CASE("a destroyed key leaves zeros behind") {
  alignas(Key) std::array<std::uint8_t, sizeof(Key)> storage{};
  Key* key = std::construct_at(reinterpret_cast<Key*>(storage.data()));
  const volatile std::uint8_t* bytes = KeyAccess::bytes(*key).data();
  CHECK(std::count(bytes, bytes + kKeyBytes, 0) < 16);
  std::destroy_at(key);
  CHECK(std::count(bytes, bytes + kKeyBytes, 0) == 32);
}

TEST_CASE("a forked child knows that it is not its parent") {
  const ProcessIdentity parent = ProcessIdentity::current();
  const pid_t child = fork();
  if (child == 0) {
    _exit(ProcessIdentity::current().forks == parent.forks + 1 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(ProcessIdentity::current() == parent);
}

}  // namespace shoal::detail

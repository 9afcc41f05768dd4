#include "base/shared_word.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <ringlane/error.hpp>
#include <system_error>

namespace ringlane::detail {
namespace {

/// The whole file. docs/tasks.md describes it for other programs.
struct SharedFile {
  std::uint64_t version;  // 0 in a file that has only just been made.
  std::array<std::uint64_t, 7> reserved;
  std::uint64_t value;
};

constexpr std::uint64_t kVersion = 1;
constexpr std::size_t kMaxNameBytes = 200;

std::string object_of(const std::string& name) {
  if (name.empty() || name.size() > kMaxNameBytes ||
      name.find_first_of({'/', '\0'}) != std::string::npos) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("shared signal '{}': a name has 1 to {} bytes and no '/'",
                            name.substr(0, kMaxNameBytes), kMaxNameBytes));
  }
  return fmt::format("/ringlane-signal-{}-{}", geteuid(), name);
}

[[noreturn]] void refuse(const std::string& name, const std::string& why) {
  throw Error(ErrorCode::system, fmt::format("shared signal '{}': {}", name, why));
}

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

std::shared_ptr<std::uint64_t> open_shared_word(const std::string& name) {
  const int file =
      shm_open(object_of(name).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) {
    refuse(name, "cannot open it: " + last_error());
  }
  const std::shared_ptr<void> closer(nullptr, [file](void* /*nothing*/) { close(file); });
  struct stat status{};
  if (fstat(file, &status) != 0 || status.st_uid != geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    refuse(name, "other users can reach it; remove it, or choose another name");
  }
  // Unlike truncating, this cannot undo what a process that got here first has done.
  if (errno = posix_fallocate(file, 0, sizeof(SharedFile)); errno != 0) {
    refuse(name, "cannot make room for it: " + last_error());
  }
  void* mapped = mmap(nullptr, sizeof(SharedFile), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED) {
    refuse(name, "cannot map it: " + last_error());
  }
  const std::shared_ptr<SharedFile> layout(
      static_cast<SharedFile*>(mapped),
      [](SharedFile* address) { munmap(address, sizeof(SharedFile)); });
  std::uint64_t version = 0;
  if (!std::atomic_ref(layout->version).compare_exchange_strong(version, kVersion) &&
      version != kVersion) {
    refuse(name, fmt::format("it has version {}, and this ringlane knows {}; remove it, or upgrade",
                             version, kVersion));
  }
  return {layout, &layout->value};
}

void remove_shared_word(const std::string& name) {
  if (shm_unlink(object_of(name).c_str()) != 0 && errno != ENOENT) {
    refuse(name, "cannot remove it: " + last_error());
  }
}

}  // namespace ringlane::detail

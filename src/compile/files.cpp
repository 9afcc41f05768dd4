#include "compile/files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <ringlane/error.hpp>
#include <string_view>
#include <system_error>
#include <utility>

namespace ringlane::detail {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{64} * 1024;
constexpr std::size_t kMebibyte = std::size_t{1} << 20;

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags)
      : number_(::open(path.c_str(), flags | O_CLOEXEC)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) {
      ::close(number_);
    }
  }

  [[nodiscard]] bool is_open() const { return number_ >= 0; }
  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

/// A bad path is the caller's mistake; a full or failing disk is not.
Error file_error(std::string_view verb, const std::string& path, int cause) {
  const bool is_system = cause == ENOSPC || cause == EDQUOT || cause == EIO || cause == EMFILE;
  return {is_system ? ErrorCode::system : ErrorCode::invalid_argument,
          fmt::format("cannot {} '{}': {}", verb, path, std::generic_category().message(cause))};
}

Error too_large(const std::string& path, std::size_t limit_bytes) {
  const std::string limit = limit_bytes % kMebibyte == 0
                                ? fmt::format("{} MiB", limit_bytes / kMebibyte)
                                : fmt::format("{} bytes", limit_bytes);
  return {ErrorCode::invalid_argument,
          fmt::format("cannot read '{}': it is larger than the limit of {}", path, limit)};
}

}  // namespace

std::string read_file(const std::string& path, std::size_t limit_bytes) {
  const Descriptor file(path, O_RDONLY);
  struct stat status{};
  if (!file.is_open() || ::fstat(file.number(), &status) != 0) {
    throw file_error("read", path, errno);
  }
  if (S_ISDIR(status.st_mode)) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("cannot read '{}': it is a folder; name a file in it", path));
  }
  if (std::cmp_greater(status.st_size, limit_bytes)) {
    throw too_large(path, limit_bytes);
  }

  std::string bytes;
  bytes.reserve(static_cast<std::size_t>(status.st_size));
  std::array<char, kChunkBytes> chunk;  // NOLINT(*-member-init): read() fills it.
  while (const ssize_t count = ::read(file.number(), chunk.data(), chunk.size())) {
    if (count > 0) {
      bytes.append(chunk.data(), static_cast<std::size_t>(count));
    } else if (errno != EINTR) {
      throw file_error("read", path, errno);
    }
    if (bytes.size() > limit_bytes) {  // A pipe states no size.
      throw too_large(path, limit_bytes);
    }
  }
  return bytes;
}

}  // namespace ringlane::detail

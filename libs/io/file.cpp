#include "io/file.hpp"

#include <fmt/core.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <ringlane/error.hpp>
#include <system_error>
#include <utility>

namespace ringlane::io {
namespace {

[[noreturn]] void fail(const std::string& path, int cause = errno) {
  throw Error(ErrorCode::invalid_argument,
              fmt::format("cannot read '{}': {}", path, std::generic_category().message(cause)));
}

}  // namespace

InputFile::InputFile(std::string path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "rbe"), std::fclose) {
  if (!file_) {
    fail(path_);
  }
}

InputFile::InputFile(std::string name, std::FILE* file)
    : path_(std::move(name)), file_(file, std::fclose) {}

std::size_t InputFile::read(std::span<std::byte> bytes) {
  const std::size_t count = std::fread(bytes.data(), 1, bytes.size(), file_.get());
  if (std::ferror(file_.get()) != 0) {
    fail(path_);
  }
  return count;
}

void InputFile::read_at(std::size_t offset_bytes, std::span<std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = pread(fileno(file_.get()), &bytes[done], bytes.size() - done,
                                static_cast<off_t>(offset_bytes + done));
    if (count > 0) {
      done += static_cast<std::size_t>(count);
    } else if (count == 0 || errno != EINTR) {
      fail(path_, count == 0 ? ENODATA : errno);
    }
  }
}

std::size_t InputFile::position() const { return static_cast<std::size_t>(ftello(file_.get())); }

std::optional<std::size_t> InputFile::remaining_bytes() const {
  struct stat status{};
  if (fstat(fileno(file_.get()), &status) != 0 || !S_ISREG(status.st_mode)) {
    return std::nullopt;
  }
  return static_cast<std::size_t>(std::max<off_t>(status.st_size - ftello(file_.get()), 0));
}

bool has_extension(const std::string& path, const char* extension) {
  return strcasecmp(std::filesystem::path(path).extension().c_str(), extension) == 0;
}

bool would_replace(const std::string& path, const std::string& other) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const auto resolve = [&](const std::string& name) {
    return fs::weakly_canonical(fs::absolute(name, ignored), ignored);
  };
  const fs::path target = resolve(path);
  return !target.empty() && !fs::is_other(target, ignored) && target == resolve(other);
}

}  // namespace ringlane::io

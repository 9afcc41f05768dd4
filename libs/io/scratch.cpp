#include "io/scratch.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <ringlane/error.hpp>
#include <system_error>
#include <utility>

namespace ringlane::io {

ScratchFile::ScratchFile(std::string path) : path_(std::move(path)) {
  std::string name = std::filesystem::weakly_canonical(path_).replace_filename(".ringlane-XXXXXX");
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  check(descriptor >= 0);
  unlink(name.c_str());
  file_.reset(fdopen(descriptor, "w+b"));
  if (!file_) {
    close(descriptor);
  }
  check(file_ != nullptr);
}

ScratchFile::ScratchFile(std::string path, const std::string& existing)
    : path_(std::move(path)), file_(std::fopen(existing.c_str(), "r+be"), std::fclose) {
  check(file_ && fseeko(file_.get(), 0, SEEK_END) == 0);
  size_bytes_ = static_cast<std::uint64_t>(ftello(file_.get()));
}

void ScratchFile::check(bool succeeded) const {
  if (!succeeded) {
    const std::string cause = std::generic_category().message(errno);
    throw Error(ErrorCode::system, fmt::format("cannot write '{}': {}", path_, cause));
  }
}

void ScratchFile::write(std::span<const std::byte> bytes) {
  check(bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) == 1);
  size_bytes_ += bytes.size();
}

void ScratchFile::read(std::uint64_t offset_bytes, std::span<std::byte> bytes) {
  check(fseeko(file_.get(), static_cast<off_t>(offset_bytes), SEEK_SET) == 0);
  check(bytes.empty() || std::fread(bytes.data(), bytes.size(), 1, file_.get()) == 1);
}

void ScratchFile::shrink_to(std::uint64_t size_bytes) {
  check(std::fflush(file_.get()) == 0 &&
        ftruncate(fileno(file_.get()), static_cast<off_t>(size_bytes)) == 0);
  size_bytes_ = size_bytes;
}

}  // namespace ringlane::io

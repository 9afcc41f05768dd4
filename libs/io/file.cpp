#include "io/file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <random>
#include <ringlane/error.hpp>
#include <system_error>
#include <utility>

namespace ringlane::io {
namespace {

[[noreturn]] void fail(ErrorCode code, std::string_view verb, const std::string& path,
                       int cause = errno) {
  throw Error(
      code, fmt::format("cannot {} '{}': {}", verb, path, std::generic_category().message(cause)));
}

/// What is at `path` now, if anything. Throws unless it may be overwritten.
std::optional<struct stat> existing_output(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    if (errno != ENOENT || path.empty()) {
      fail(ErrorCode::invalid_argument, "write", path);
    }
    return std::nullopt;
  }
  if (S_ISDIR(status.st_mode)) {
    fail(ErrorCode::invalid_argument, "write", path, EISDIR);
  }
  if (access(path.c_str(), W_OK) != 0) {
    fail(ErrorCode::invalid_argument, "write", path);
  }
  return status;
}

}  // namespace

InputFile::InputFile(std::string path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "rbe"), std::fclose) {
  if (!file_) {
    fail(ErrorCode::invalid_argument, "read", path_);
  }
}

InputFile::InputFile(std::string name, std::FILE* file)
    : path_(std::move(name)), file_(file, std::fclose) {}

std::size_t InputFile::read(std::span<std::byte> bytes) {
  const std::size_t count = std::fread(bytes.data(), 1, bytes.size(), file_.get());
  if (std::ferror(file_.get()) != 0) {
    fail(ErrorCode::invalid_argument, "read", path_);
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
      fail(ErrorCode::invalid_argument, "read", path_, count == 0 ? ENODATA : errno);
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

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  const auto existing = existing_output(path_);
  if (existing && !S_ISREG(existing->st_mode)) {
    file_.reset(std::fopen(path_.c_str(), "wbe"));
    if (!file_) {
      fail(ErrorCode::system, "write", path_);
    }
    return;
  }
  // Through a symbolic link, the link stays and the file that it names is replaced.
  std::error_code error;
  const std::filesystem::path target = std::filesystem::weakly_canonical(path_, error);
  if (error) {
    fail(ErrorCode::invalid_argument, "write", path_, error.value());
  }
  target_ = target;
  draft_ = target.parent_path() / fmt::format(".ringlane-{:08x}.tmp", std::random_device{}());
  nameless_ = open_nameless(target.parent_path() / ".");
  if (!nameless_) {
    file_.reset(std::fopen(draft_.c_str(), "wbxe"));
  }
  if (!file_) {
    fail(ErrorCode::invalid_argument, "write", path_);
  }
  if (existing) {
    // A private file stays private. File systems without modes may refuse, which loses nothing.
    fchmod(fileno(file_.get()), existing->st_mode & ACCESSPERMS);
  }
}

bool OutputFile::open_nameless(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, DEFFILEMODE);
  if (descriptor < 0) {
    return false;
  }
  file_.reset(fdopen(descriptor, "wb"));
  if (!file_) {
    close(descriptor);
  }
  return file_ && access(descriptor_path().c_str(), F_OK) == 0;
}

std::string OutputFile::descriptor_path() const {
  return fmt::format("/proc/self/fd/{}", fileno(file_.get()));
}

OutputFile::~OutputFile() {
  if (!in_place()) {
    unlink(draft_.c_str());
  }
}

bool OutputFile::seekable() const { return lseek(fileno(file_.get()), 0, SEEK_CUR) >= 0; }

void OutputFile::write(std::span<const std::byte> bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) {
    fail(ErrorCode::system, "write", path_);
  }
}

void OutputFile::reserve(std::size_t offset_bytes, std::size_t size_bytes) {
  if (fallocate(fileno(file_.get()), 0, static_cast<off_t>(offset_bytes),
                static_cast<off_t>(size_bytes)) != 0 &&
      (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
    fail(ErrorCode::system, "write", path_);
  }
}

void OutputFile::rewrite_start(std::span<const std::byte> bytes) {
  if (fseeko(file_.get(), 0, SEEK_SET) != 0) {
    fail(ErrorCode::system, "write", path_);
  }
  write(bytes);
}

void OutputFile::flush() {
  // Some file systems report a full disk only at fsync.
  if (std::fflush(file_.get()) != 0 || (!in_place() && fsync(fileno(file_.get())) != 0)) {
    fail(ErrorCode::system, "write", path_);
  }
}

const std::string& OutputFile::name_draft() {
  if (nameless_ && linkat(AT_FDCWD, descriptor_path().c_str(), AT_FDCWD, draft_.c_str(),
                          AT_SYMLINK_FOLLOW) != 0) {
    fail(ErrorCode::system, "write", path_);
  }
  nameless_ = false;
  return draft_;
}

void OutputFile::commit() {
  flush();
  // A link cannot replace a file, so it takes the draft's name first.
  if (!in_place() && std::rename(name_draft().c_str(), target_.c_str()) != 0) {
    fail(ErrorCode::system, "write", path_);
  }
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

void check_writable(const std::string& path) {
  const auto existing = existing_output(path);
  if (!existing || S_ISREG(existing->st_mode)) {
    const OutputFile trial(path);
  }
}

void write_file(const std::string& path, std::initializer_list<std::span<const std::byte>> parts) {
  OutputFile file(path);
  for (const std::span<const std::byte> part : parts) {
    file.write(part);
  }
  file.commit();
}

}  // namespace ringlane::io

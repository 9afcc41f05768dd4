#include "base/output_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <random>
#include <ringlane/error.hpp>
#include <system_error>
#include <utility>

namespace ringlane {
namespace {

[[noreturn]] void fail(ErrorCode code, const std::string& path, int cause = errno) {
  throw Error(code,
              fmt::format("cannot write '{}': {}", path, std::generic_category().message(cause)));
}

/// What is at `path` now, if anything. Throws unless it may be overwritten.
std::optional<struct stat> existing_output(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    if (errno != ENOENT || path.empty()) {
      fail(ErrorCode::invalid_argument, path);
    }
    return std::nullopt;
  }
  if (S_ISDIR(status.st_mode)) {
    fail(ErrorCode::invalid_argument, path, EISDIR);
  }
  if (access(path.c_str(), W_OK) != 0) {
    fail(ErrorCode::invalid_argument, path);
  }
  return status;
}

}  // namespace

OutputFile::OutputFile(std::string path, std::optional<mode_t> mode) : path_(std::move(path)) {
  const auto existing = existing_output(path_);
  if (existing && !S_ISREG(existing->st_mode)) {
    if (!open_file(path_, 0, 0)) {
      fail(ErrorCode::system, path_);
    }
    return;
  }
  // Through a symbolic link, the link stays and the file that it names is replaced.
  std::error_code error;
  const std::filesystem::path target = std::filesystem::weakly_canonical(path_, error);
  if (error) {
    fail(ErrorCode::invalid_argument, path_, error.value());
  }
  target_ = target;
  const std::filesystem::path folder = target.parent_path();
  draft_ = folder / fmt::format("{}{:08x}.tmp", kTemporaryPrefix, std::random_device{}());
  const mode_t new_mode = mode.value_or(DEFFILEMODE);
  nameless_ =
      open_file(folder / ".", O_TMPFILE, new_mode) && access(descriptor_path().c_str(), F_OK) == 0;
  if (!nameless_ && !open_file(draft_, O_CREAT | O_EXCL, new_mode)) {
    // A bad path is the caller's mistake; a full or failing disk is not.
    const bool is_system = errno == ENOSPC || errno == EDQUOT || errno == EIO || errno == EMFILE;
    fail(is_system ? ErrorCode::system : ErrorCode::invalid_argument, path_);
  }
  if (existing && !mode) {
    // A private file stays private. File systems without modes may refuse, which loses nothing.
    fchmod(fileno(file_.get()), existing->st_mode & ACCESSPERMS);
  }
}

bool OutputFile::open_file(const std::string& path, int flags, mode_t mode) {
  const int descriptor = open(path.c_str(), flags | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor < 0) {
    return false;
  }
  file_.reset(fdopen(descriptor, "wb"));
  if (!file_) {
    ::close(descriptor);
  }
  return file_ != nullptr;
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
    fail(ErrorCode::system, path_);
  }
}

void OutputFile::reserve(std::size_t offset_bytes, std::size_t size_bytes) {
  if (fallocate(fileno(file_.get()), 0, static_cast<off_t>(offset_bytes),
                static_cast<off_t>(size_bytes)) != 0 &&
      (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
    fail(ErrorCode::system, path_);
  }
}

void OutputFile::write_at(std::size_t offset_bytes, std::span<const std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(fileno(file_.get()), &bytes[done], bytes.size() - done,
                                 static_cast<off_t>(offset_bytes + done));
    if (count < 0 && errno != EINTR) {
      fail(ErrorCode::system, path_);
    }
    done += static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  }
}

void OutputFile::write_to_pipe(std::span<const std::byte> bytes,
                               const std::function<bool()>& give_up) {
  constexpr int kWaitMilliseconds = 5;
  pollfd pipe{.fd = fileno(file_.get()), .events = POLLOUT, .revents = 0};
  if (!std::exchange(nonblocking_, true)) {
    fcntl(pipe.fd, F_SETFL, O_NONBLOCK);
  }
  while (!bytes.empty()) {
    if (const ssize_t count = ::write(pipe.fd, bytes.data(), bytes.size()); count >= 0) {
      bytes = bytes.subspan(static_cast<std::size_t>(count));
    } else if (errno != EAGAIN && errno != EINTR) {
      fail(ErrorCode::system, path_);
    } else if (poll(&pipe, 1, kWaitMilliseconds) == 0 && give_up()) {
      throw Error(ErrorCode::timeout, fmt::format("cannot write '{}': nothing reads it", path_));
    }
  }
}

void OutputFile::truncate(std::size_t size_bytes) {
  if (!in_place() && ftruncate(fileno(file_.get()), static_cast<off_t>(size_bytes)) != 0) {
    fail(ErrorCode::system, path_);
  }
}

void OutputFile::sync() const {
  if (!in_place() && fdatasync(fileno(file_.get())) != 0) {
    fail(ErrorCode::system, path_);
  }
}

void OutputFile::reveal(bool replace) {
  if (in_place()) {
    return;
  }
  std::error_code absent;
  if (!replace && std::filesystem::file_size(target_, absent) != 0 && !absent) {
    fail(ErrorCode::invalid_argument, path_, EEXIST);
  }
  // A link cannot replace a file, so it takes the draft's name first.
  if (std::rename(name_draft().c_str(), target_.c_str()) != 0) {
    fail(ErrorCode::system, path_);
  }
}

void OutputFile::close() {
  flush();
  name_draft();
  file_.reset();
}

void OutputFile::flush() {
  // Some file systems report a full disk only at fsync.
  if (std::fflush(file_.get()) != 0 || (!in_place() && fsync(fileno(file_.get())) != 0)) {
    fail(ErrorCode::system, path_);
  }
}

const std::string& OutputFile::name_draft() {
  if (nameless_ && linkat(AT_FDCWD, descriptor_path().c_str(), AT_FDCWD, draft_.c_str(),
                          AT_SYMLINK_FOLLOW) != 0) {
    fail(ErrorCode::system, path_);
  }
  nameless_ = false;
  return draft_;
}

void OutputFile::commit() {
  if (file_) {
    flush();
  }
  reveal(true);
}

void OutputFile::commit_without_sync() {
  name_draft();
  // Some file systems report a failed write only here.
  if (std::fclose(file_.release()) != 0) {
    fail(ErrorCode::system, path_);
  }
  reveal(true);
}

void write_file(const std::string& path, std::initializer_list<std::span<const std::byte>> parts) {
  OutputFile file(path);
  for (const std::span<const std::byte> part : parts) {
    file.write(part);
  }
  file.commit();
}

void check_writable(const std::string& path) {
  const auto existing = existing_output(path);
  if (!existing || S_ISREG(existing->st_mode)) {
    const OutputFile trial(path);
  }
}

}  // namespace ringlane

#include "io/byte_reader.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <new>
#include <ringlane/error.hpp>
#include <system_error>
#include <utility>

namespace ringlane::io {
namespace {

// Large enough that system calls cost little, and small enough to stay in the cache.
constexpr std::size_t kBufferBytes = std::size_t{256} << 10U;
// The system reads no less from a disk.
constexpr std::size_t kBlockBytes = 4096;
constexpr int kPatienceMilliseconds = 5;

}  // namespace

ByteReader::ByteReader(const std::string& path, std::function<bool()> keep_waiting)
    : name_(path == "-" ? "standard input" : path),
      keep_waiting_(std::move(keep_waiting)),
      // Without O_NONBLOCK, opening a named pipe would wait for its writer.
      descriptor_(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                              : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) {
    fail();
  }
}

ByteReader::~ByteReader() { close(descriptor_); }

void ByteReader::fail() const {
  const std::string cause = std::generic_category().message(errno);
  throw Error(ErrorCode::invalid_argument, fmt::format("cannot read '{}': {}", name_, cause));
}

bool ByteReader::wait_for_data() {
  pollfd wanted{.fd = descriptor_, .events = POLLIN, .revents = 0};
  for (int milliseconds = 0; poll(&wanted, 1, milliseconds) <= 0;
       milliseconds = kPatienceMilliseconds) {
    if (!keep_waiting_()) {
      gave_up_ = true;
      return false;
    }
  }
  return true;
}

std::span<const std::byte> ByteReader::fill(std::size_t count, std::size_t ahead_bytes) {
  if (end_ - begin_ < count && begin_ > 0) {
    std::shift_left(buffer_.data(), buffer_.data() + end_, static_cast<std::ptrdiff_t>(begin_));
    end_ -= std::exchange(begin_, 0);
  }
  while (end_ - begin_ < count && !ended_) {
    if (end_ == buffer_.size()) {
      buffer_.resize(std::max(kBufferBytes, std::min(count, 2 * end_)));
    }
    const std::size_t room = std::min(buffer_.size() - end_, std::max(count, ahead_bytes));
    const ssize_t got = wait_for_data() ? ::read(descriptor_, &buffer_[end_], room) : 0;
    if (got >= 0) {
      end_ += static_cast<std::size_t>(got);
      ended_ = got == 0;
    } else if (errno != EINTR && errno != EAGAIN) {
      fail();
    }
  }
  return {buffer_.data() + begin_, std::min(count, end_ - begin_)};
}

std::span<const std::byte> ByteReader::peek(std::size_t count) { return fill(count, kBufferBytes); }

std::span<const std::byte> ByteReader::skip(std::size_t count, std::size_t head) {
  const std::span<const std::byte> bytes = fill(head, kBlockBytes);
  const std::size_t buffered = std::min(count, end_ - begin_);
  begin_ += buffered;
  if (buffered < count && lseek(descriptor_, static_cast<off_t>(count - buffered), SEEK_CUR) < 0) {
    fail();
  }
  return bytes;
}

std::span<const std::byte> ByteReader::read(std::size_t count) {
  const std::span<const std::byte> bytes = peek(count);
  begin_ += bytes.size();
  return bytes;
}

std::FILE* ByteReader::open_stream(bool buffered) {
  cookie_io_functions_t functions{};
  functions.read = [](void* cookie, char* destination, std::size_t room) -> ssize_t {
    auto& reader = *static_cast<ByteReader*>(cookie);
    try {
      reader.peek(1);
      const auto bytes = reader.read(std::min(room, reader.end_ - reader.begin_));
      std::ranges::copy(bytes, reinterpret_cast<std::byte*>(destination));
      return std::ssize(bytes);
    } catch (...) {
      return -1;  // errno still has the cause.
    }
  };
  std::FILE* stream = fopencookie(this, "r", functions);
  if (stream == nullptr) {
    throw std::bad_alloc();
  }
  if (!buffered) {
    std::setvbuf(stream, nullptr, _IONBF, 0);
  }
  return stream;
}

std::optional<std::size_t> ByteReader::remaining_bytes() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    return std::nullopt;
  }
  const off_t unread = std::max<off_t>(status.st_size - lseek(descriptor_, 0, SEEK_CUR), 0);
  return static_cast<std::size_t>(unread) + (end_ - begin_);
}

}  // namespace ringlane::io

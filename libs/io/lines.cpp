#include "io/lines.hpp"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <ringlane/error.hpp>
#include <system_error>
#include <utility>

namespace ringlane::io {
namespace {

constexpr unsigned kChunkBytes = 1U << 16;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

[[noreturn]] void cannot_read(const std::string& path) {
  throw Error(ErrorCode::invalid_argument,
              fmt::format("cannot read '{}': {}", path, std::generic_category().message(errno)));
}

}  // namespace

LineReader::LineReader(std::string path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rbe"), gzclose) {
  if (!file_) {
    cannot_read(path_);
  }
}

std::optional<std::string_view> LineReader::next() {
  if (after_return_ && (start_ < buffer_.size() || refill()) && buffer_[start_] == '\n') {
    ++start_;
  }
  std::size_t length = 0;
  do {
    const char* begin = buffer_.data() + start_;
    const char* end = buffer_.data() + buffer_.size();
    length =
        std::find_if(begin + length, end, [](char c) { return c == '\n' || c == '\r'; }) - begin;
    if (length > kMaxLineBytes) {
      ++line_;
      refuse(fmt::format("it is longer than {} bytes", kMaxLineBytes));
    }
  } while (start_ + length == buffer_.size() && refill());
  if (start_ == buffer_.size()) {
    return std::nullopt;
  }
  std::string_view line(buffer_.data() + start_, length);
  after_return_ = buffer_[start_ + length] == '\r';
  start_ = std::min(start_ + length + 1, buffer_.size());
  if (++line_ == 1 && line.starts_with(kByteOrderMark)) {
    line.remove_prefix(kByteOrderMark.size());
  }
  return line;
}

std::string_view LineReader::start() {
  if (buffer_.empty()) {
    refill();
  }
  return buffer_;
}

void LineReader::refuse(std::string_view cause) const {
  throw Error(ErrorCode::invalid_argument,
              fmt::format("'{}', line {}: {}", path_, std::max<std::uint64_t>(line_, 1), cause));
}

bool LineReader::refill() {
  buffer_.erase(0, std::exchange(start_, 0));
  const std::size_t kept = buffer_.size();
  buffer_.resize(kept + kChunkBytes);
  const int count = gzread(file_.get(), buffer_.data() + kept, kChunkBytes);
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) {
    cannot_read(path_);
  }
  if (status != Z_OK) {
    refuse("the gzip data that follows is cut short or damaged");
  }
  buffer_.resize(kept + count);
  return count > 0;
}

}  // namespace ringlane::io

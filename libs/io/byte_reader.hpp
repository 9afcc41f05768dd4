#pragma once

#include <cstddef>
#include <cstdio>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ringlane::io {

/// A file, a pipe or standard input ("-"), whose reader can give up waiting. Every call throws
/// Error if the system refuses it.
class ByteReader {
 public:
  /// While a pipe has nothing, `keep_waiting` is asked at once and then every few milliseconds. Its
  /// first false ends the data.
  ByteReader(const std::string& path, std::function<bool()> keep_waiting);
  ByteReader(const ByteReader&) = delete;
  ByteReader& operator=(const ByteReader&) = delete;
  ~ByteReader();

  /// The next `count` bytes, fewer only at the end. They are valid until the next call.
  std::span<const std::byte> peek(std::size_t count);
  std::span<const std::byte> read(std::size_t count);

  /// For an ordinary file. As read(head), but reads little ahead, and moves on by `count` bytes.
  std::span<const std::byte> skip(std::size_t count, std::size_t head = 0);

  /// The same data for a C library. Close it before this object goes. Unless it is `buffered`, it
  /// takes no more than it is asked for, so that read() can go on after it.
  std::FILE* open_stream(bool buffered);

  /// What is left to read. A pipe does not know.
  [[nodiscard]] std::optional<std::size_t> remaining_bytes() const;
  [[nodiscard]] bool gave_up() const { return gave_up_; }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  bool wait_for_data();
  std::span<const std::byte> fill(std::size_t count, std::size_t ahead_bytes);
  [[noreturn]] void fail() const;

  std::string name_;
  std::function<bool()> keep_waiting_;
  int descriptor_;
  std::vector<std::byte> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  bool ended_ = false;
  bool gave_up_ = false;
};

}  // namespace ringlane::io

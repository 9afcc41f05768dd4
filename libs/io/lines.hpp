// Text files, line by line.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct gzFile_s;

namespace ringlane::io {

/// Reads a file or a pipe, gzipped or not. Lines end with LF, CRLF or CR. Every call throws Error
/// if the file cannot be read, is damaged or has a line over kMaxLineBytes.
class LineReader {
 public:
  static constexpr std::size_t kMaxLineBytes = std::size_t{1} << 20;

  explicit LineReader(std::string path);

  /// Without its ending, or a UTF-8 byte order mark. Valid until the next call.
  std::optional<std::string_view> next();

  /// The first bytes, after gunzipping, or fewer if that is all. Call it before next().
  std::string_view start();

  /// Throws Error: "'PATH', line N: CAUSE", for the line that was read last.
  [[noreturn]] void refuse(std::string_view cause) const;

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  /// Drops what was consumed and reads more. Returns false at the end of the file.
  bool refill();

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::string buffer_;
  std::size_t start_ = 0;
  std::uint64_t line_ = 0;
  bool after_return_ = false;
};

}  // namespace ringlane::io

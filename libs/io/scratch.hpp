#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <string>

namespace ringlane::io {

/// A file without a name, for what will go into the file at `path`, and on the same disk. Every
/// call throws Error, about `path`, if the system refuses it.
class ScratchFile {
 public:
  explicit ScratchFile(std::string path);
  /// Opens the `existing` file in place of a new one, for read() and shrink_to().
  ScratchFile(std::string path, const std::string& existing);

  [[nodiscard]] std::uint64_t size_bytes() const { return size_bytes_; }

  /// Appends. Nothing may be written after either of the calls below.
  void write(std::span<const std::byte> bytes);

  void read(std::uint64_t offset_bytes, std::span<std::byte> bytes);

  /// Gives the rest of its room back to the disk.
  void shrink_to(std::uint64_t size_bytes);

 private:
  void check(bool succeeded) const;

  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  std::uint64_t size_bytes_ = 0;
};

}  // namespace ringlane::io

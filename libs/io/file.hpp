// Reading files, with errors that name the file and the cause.
#pragma once

#include <cstddef>
#include <cstdio>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace ringlane::io {

/// A file or a pipe, read from start to end. Every call throws Error if the system refuses it.
class InputFile {
 public:
  explicit InputFile(std::string path);
  /// Takes over an open `file`, which messages call `name`.
  InputFile(std::string name, std::FILE* file);

  /// Fills `bytes` and returns how many it read: fewer only at the end of the file.
  std::size_t read(std::span<std::byte> bytes);

  /// Fills `bytes` from that place in a regular file, which must have them. Keeps the position.
  void read_at(std::size_t offset_bytes, std::span<std::byte> bytes);
  [[nodiscard]] std::size_t position() const;

  /// What is left to read. A pipe does not know.
  [[nodiscard]] std::optional<std::size_t> remaining_bytes() const;

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

/// Whether `path` ends in `extension`, such as ".npy", in any letter case.
bool has_extension(const std::string& path, const char* extension);

/// Whether an OutputFile at `path` would take the place of the file at `other`, now or to come.
bool would_replace(const std::string& path, const std::string& other);

}  // namespace ringlane::io

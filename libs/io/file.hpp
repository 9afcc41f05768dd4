// Reading and writing files, with errors that name the file and the cause.
#pragma once

#include <cstddef>
#include <cstdio>
#include <initializer_list>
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

/// A file that is written piece by piece beside `path`, and takes its place at commit(): it appears
/// whole or not at all. Where the file system allows, it has no name until then, so that not even a
/// crash leaves a part behind. A device or a pipe is written in place. Every call throws Error if
/// the system refuses it, as on a full disk.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  [[nodiscard]] bool in_place() const { return draft_.empty(); }
  [[nodiscard]] bool seekable() const;

  void write(std::span<const std::byte> bytes);

  /// Takes room on the disk for what other processes will write, if the file system can.
  void reserve(std::size_t offset_bytes, std::size_t size_bytes);

  /// Replaces the first bytes, for a header that is known last. Nothing may be written after it.
  void rewrite_start(std::span<const std::byte> bytes);

  /// Where other processes can write to it until commit(). A crash now leaves that file behind.
  const std::string& name_draft();

  /// Returns once the disk has it all. After that, commit() needs no more room.
  void flush();

  void commit();

 private:
  bool open_nameless(const std::string& folder);
  [[nodiscard]] std::string descriptor_path() const;

  std::string path_;
  std::string target_;
  std::string draft_;
  bool nameless_ = false;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

/// Whether `path` ends in `extension`, such as ".npy", in any letter case.
bool has_extension(const std::string& path, const char* extension);

/// Whether an OutputFile at `path` would take the place of the file at `other`, now or to come.
bool would_replace(const std::string& path, const std::string& other);

/// Throws Error now if write_file could not create `path` later. Leaves nothing behind.
void check_writable(const std::string& path);

/// Writes `parts`, one after another, beside `path` and renames the result, so that the file
/// appears whole or not at all. A device or a pipe is written in place. Throws Error.
void write_file(const std::string& path, std::initializer_list<std::span<const std::byte>> parts);

}  // namespace ringlane::io

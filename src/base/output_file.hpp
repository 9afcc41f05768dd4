// Writing a file that appears whole or not at all.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdio>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ringlane {

/// How the name of a file starts while it is still being written.
inline constexpr std::string_view kTemporaryPrefix = ".ringlane-";

/// A file that is written piece by piece beside `path`, and takes its place at commit(): it appears
/// whole or not at all. Where the file system allows, it has no name until then, so that not even a
/// crash leaves a part behind. A device or a pipe is written in place. Every call throws Error if
/// the system refuses it, as on a full disk.
class OutputFile {
 public:
  /// With no `mode`, it keeps that of the file that it replaces. The umask applies to one given.
  explicit OutputFile(std::string path, std::optional<mode_t> mode = std::nullopt);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  [[nodiscard]] bool in_place() const { return draft_.empty(); }
  [[nodiscard]] bool seekable() const;

  void write(std::span<const std::byte> bytes);

  /// Takes room on the disk for what other processes will write, if the file system can.
  void reserve(std::size_t offset_bytes, std::size_t size_bytes);

  /// Where other processes can write to it until commit(). A crash now leaves that file behind.
  const std::string& name_draft();

  /// Returns once the disk has it all. After that, commit() needs no more room.
  void flush();

  void commit();
  /// The same without waiting for the disk, for a file that can be made again.
  void commit_without_sync();

  // For a file that others read while it grows. These bypass the buffer of write().

  /// Gives it its name now, in place of commit(). Unless it may `replace` a file, it fails if one
  /// that is not empty has that name.
  void reveal(bool replace);
  void write_at(std::size_t offset_bytes, std::span<const std::byte> bytes);
  /// While the pipe is full, it asks `give_up` every few milliseconds, and fails if that is true.
  void write_to_pipe(std::span<const std::byte> bytes, const std::function<bool()>& give_up);
  /// Does nothing to a device or a pipe.
  void truncate(std::size_t size_bytes);
  /// Returns once the disk has what those calls wrote. Another thread may call it meanwhile.
  void sync() const;

  /// Flushes it, and frees its descriptor. Only commit() may follow.
  void close();

 private:
  bool open_file(const std::string& path, int flags, mode_t mode);
  [[nodiscard]] std::string descriptor_path() const;

  std::string path_;
  std::string target_;
  std::string draft_;
  bool nameless_ = false;
  bool nonblocking_ = false;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

/// Writes `parts`, one after another, to an OutputFile, and commits it.
void write_file(const std::string& path, std::initializer_list<std::span<const std::byte>> parts);

/// Throws Error now if an OutputFile could not create `path` later. Leaves nothing behind.
void check_writable(const std::string& path);

}  // namespace ringlane

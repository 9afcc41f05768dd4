#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <ringlane/stream/sinks.hpp>
#include <string>
#include <vector>

#include "base/output_file.hpp"
#include "io/hdf5.hpp"
#include "stream/sinks/index.hpp"

namespace ringlane::stream::detail {

enum class RowFormat : std::uint8_t { raw, npy, hdf5 };

/// By its name. Throws Error if that promises a format which is not written.
RowFormat row_format_of(const std::string& path);

/// One file of rows, and its index. Between any two system calls, the files open as they are, and
/// the index names no row that they lack. Every call throws Error if the system refuses it.
class RecordingFile {
 public:
  struct Paths {
    std::string rows;  // Either may be empty.
    std::string index;
  };

  /// Nothing is visible until reveal() or commit().
  explicit RecordingFile(Paths paths);

  [[nodiscard]] const Paths& paths() const { return paths_; }
  [[nodiscard]] bool has_pipe() const { return rows_piped_ || index_piped_; }
  [[nodiscard]] std::uint64_t rows() const { return position_.row; }

  /// Makes it a recording of no rows. With `table`, an HDF5 file holds an index too.
  void begin(const SinkSetup& setup, bool table);
  /// Gives the files their names, while they are still written.
  void reveal(bool replace);
  /// If the disk fills, it keeps as many of the pages as fit, and then throws.
  void append(RecordedPages pages);
  /// Returns once the disk has what was appended. Another thread may call it, until finish().
  void sync() const;
  /// After the last append(). It then takes no more room, and no descriptor.
  void finish();
  void commit();

 private:
  void append_whole(const RecordedPages& pages);
  void write(OutputFile& file, bool piped, std::uint64_t offset_bytes,
             std::span<const std::byte> bytes) const;
  void write_header(std::uint64_t rows);
  void undo_append();

  Paths paths_;
  RowFormat format_;
  std::optional<OutputFile> rows_;
  std::optional<OutputFile> index_;
  bool rows_piped_ = false;
  bool index_piped_ = false;
  std::function<bool()> give_up_;

  io::DType element_;
  io::Shape row_shape_;
  std::size_t header_bytes_ = 0;
  std::unique_ptr<io::Hdf5Recording> hdf5_;
  std::optional<IndexTable> table_;
  std::optional<IndexLines> lines_;

  RowPosition position_;
  std::uint64_t index_bytes_ = 0;
  bool can_retry_ = true;  // A failed append has left nothing behind.
};

}  // namespace ringlane::stream::detail

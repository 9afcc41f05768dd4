// A recording's index, which says what page each row came from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ringlane/stream/sinks.hpp>
#include <span>
#include <vector>

#include "io/hdf5.hpp"

namespace ringlane::stream::detail {

struct IndexEntry {
  std::uint64_t sequence;
  std::int64_t arrival_ns;  // Unix time.
  std::uint64_t revision;
  std::uint64_t frame_id;
  std::uint64_t acquisition;
  std::uint32_t bytes;
  std::uint32_t row_bytes;
  std::uint32_t packets;
  std::uint32_t header_bytes;
  std::uint32_t mask_words;
  bool rejected;
  bool has_row;
};

/// Consecutive pages. Their rows, masks of missing packets and headers each lie back to back.
struct RecordedPages {
  std::span<const IndexEntry> entries{};
  std::span<const std::byte> rows{};
  std::span<const std::uint64_t> masks{};
  std::span<const std::byte> headers{};

  [[nodiscard]] std::uint64_t count_rows() const;

  /// Splits off up to so many pages, of which up to so many have rows.
  RecordedPages take_front(std::size_t max_pages, std::uint64_t max_rows);
};

/// Where the next row goes in its file.
struct RowPosition {
  std::uint64_t row = 0;
  std::uint64_t offset_bytes = 0;
};

/// Makes the lines of FILE.index.jsonl.
class IndexLines {
 public:
  /// Only a file whose rows lie back to back `has_offsets`.
  IndexLines(const SinkSetup& setup, bool has_offsets);

  /// Valid until the next call. The index has `index_bytes` so far.
  std::span<const std::byte> format(RecordedPages pages, RowPosition position,
                                    std::uint64_t index_bytes);

 private:
  bool frames_;
  bool live_;
  bool has_offsets_;
  std::size_t max_line_bytes_;
  std::vector<char> text_;
};

/// Makes the same as a table, for the inside of an HDF5 file.
class IndexTable {
 public:
  explicit IndexTable(const SinkSetup& setup);

  [[nodiscard]] const std::vector<io::Hdf5Column>& columns() const { return columns_; }

  /// Valid until the next call.
  std::span<const std::byte> format(RecordedPages pages, std::uint64_t first_row);

 private:
  bool frames_;
  PageShape page_;
  std::vector<io::Hdf5Column> columns_;
  std::size_t record_bytes_ = 0;
  std::vector<std::byte> records_;
};

}  // namespace ringlane::stream::detail

#include "stream/sinks/index.hpp"

#include <fmt/compile.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "stream/support.hpp"

namespace ringlane::stream::detail {
namespace {

constexpr int kIndexVersion = 1;

template <class T>
std::span<T> take(std::span<T>& from, std::size_t count) {
  const std::span<T> front = from.first(count);
  from = from.subspan(count);
  return front;
}

/// Calls `visit` with each missing packet's place.
template <class Visit>
void for_each_missing(std::span<const std::uint64_t> mask, Visit visit) {
  for (std::size_t word = 0; word < mask.size(); ++word) {
    for (std::uint64_t bits = mask[word]; bits != 0; bits &= bits - 1) {
      visit(64 * word + std::countr_zero(bits));
    }
  }
}

char* put_frame(char* out, const IndexEntry& entry, std::span<const std::uint64_t> mask) {
  out = fmt::format_to(out,
                       FMT_COMPILE(R"(,"acquisition":{},"frame_id":{},"packets":{},"missing":[)"),
                       entry.acquisition, entry.frame_id, entry.packets);
  for_each_missing(
      mask, [&](std::size_t place) { out = fmt::format_to(out, FMT_COMPILE("{},"), place); });
  out -= out[-1] == ',' ? 1 : 0;
  *out = ']';
  return out + 1;
}

char* put_header(char* out, std::span<const std::byte> header) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  out = fmt::format_to(out, FMT_COMPILE(R"(,"header":")"));
  for (const std::byte byte : header) {
    *out++ = kDigits[std::to_integer<std::size_t>(byte) / 16];
    *out++ = kDigits[std::to_integer<std::size_t>(byte) % 16];
  }
  *out = '"';
  return out + 1;
}

}  // namespace

std::uint64_t RecordedPages::count_rows() const {
  return std::ranges::count_if(entries, &IndexEntry::has_row);
}

RecordedPages RecordedPages::take_front(std::size_t max_pages, std::uint64_t max_rows) {
  std::size_t pages = 0;
  std::size_t row_bytes = 0;
  std::size_t mask_words = 0;
  std::size_t header_bytes = 0;
  for (const IndexEntry& entry : entries.first(std::min(max_pages, entries.size()))) {
    if (entry.has_row && max_rows-- == 0) {
      break;
    }
    ++pages;
    row_bytes += entry.row_bytes;
    mask_words += entry.mask_words;
    header_bytes += entry.header_bytes;
  }
  return {take(entries, pages), take(rows, row_bytes), take(masks, mask_words),
          take(headers, header_bytes)};
}

// A write that is interrupted by a kill, or seen halfway by a reader, ends on a multiple of this.
constexpr std::size_t kAtomicWriteBytes = 4096;

IndexLines::IndexLines(const SinkSetup& setup, bool has_offsets)
    : frames_(setup.frames), live_(setup.live), has_offsets_(has_offsets) {
  constexpr std::size_t kFixedBytes = 512;  // All keys, with numbers of 20 digits.
  constexpr std::size_t kPlaceBytes = 8;
  max_line_bytes_ = kFixedBytes + kPlaceBytes * round_up(setup.page.packets_per_page, 64) +
                    2 * setup.page.header_bytes + kAtomicWriteBytes;
}

std::span<const std::byte> IndexLines::format(RecordedPages pages, RowPosition position,
                                              std::uint64_t index_bytes) {
  std::size_t used = 0;
  for (const IndexEntry& entry : pages.entries) {
    if (used + max_line_bytes_ > text_.size()) {
      text_.resize(2 * (used + max_line_bytes_));
    }
    char* const start = &text_[used];
    char* out = fmt::format_to(
        start,
        FMT_COMPILE(R"({{"version":{},"sequence":{},"bytes":{},"arrival_ns":{},"rejected":{})"),
        kIndexVersion, entry.sequence, entry.bytes, entry.arrival_ns, entry.rejected);
    if (entry.has_row) {
      out = fmt::format_to(out, FMT_COMPILE(R"(,"row":{})"), position.row++);
      if (has_offsets_) {
        out = fmt::format_to(out, FMT_COMPILE(R"(,"offset":{})"), position.offset_bytes);
      }
      out = fmt::format_to(out, FMT_COMPILE(R"(,"row_bytes":{})"), entry.row_bytes);
      position.offset_bytes += entry.row_bytes;
    }
    if (entry.revision != 0) {
      out = fmt::format_to(out, FMT_COMPILE(R"(,"revision":{})"), entry.revision);
    }
    const std::span<const std::uint64_t> mask = take(pages.masks, entry.mask_words);
    out = frames_ ? put_frame(out, entry, mask) : out;
    if (frames_ || entry.header_bytes != 0) {
      out = put_header(out, take(pages.headers, entry.header_bytes));
    }
    *out++ = '}';
    // If a somewhat longer line would cross such a multiple, spaces bring this one up to it.
    constexpr std::size_t kGrowthBytes = 96;
    const std::size_t line_bytes = out - start + 1;
    const std::size_t room = -(index_bytes + used + line_bytes) % kAtomicWriteBytes;
    if (live_ && room < line_bytes + kGrowthBytes) {
      out = std::fill_n(out, room, ' ');
    }
    *out++ = '\n';
    used += out - start;
  }
  return std::as_bytes(std::span{text_}.first(used));
}

IndexTable::IndexTable(const SinkSetup& setup) : frames_(setup.frames), page_(setup.page) {
  constexpr ElementType kUnsigned{ElementType::Kind::unsigned_integer, 8};
  constexpr ElementType kSigned{ElementType::Kind::signed_integer, 8};
  constexpr ElementType kBool{ElementType::Kind::boolean, 1};
  columns_ = {{"sequence", kUnsigned}, {"row", kSigned},        {"bytes", kUnsigned},
              {"arrival_ns", kSigned}, {"revision", kUnsigned}, {"rejected", kBool}};
  if (frames_) {
    columns_.insert(columns_.end(), {{"acquisition", kUnsigned},
                                     {"frame_id", kUnsigned},
                                     {"packets", kUnsigned},
                                     {"missing", kBool, page_.packets_per_page}});
  }
  if (page_.header_bytes != 0) {
    columns_.push_back({"header", ElementType{}, page_.header_bytes});
  }
  for (const io::Hdf5Column& column : columns_) {
    record_bytes_ += column.size_bytes();
  }
}

std::span<const std::byte> IndexTable::format(RecordedPages pages, std::uint64_t first_row) {
  records_.assign(pages.entries.size() * record_bytes_, std::byte{0});
  std::byte* out = records_.data();
  const auto put = [&](auto... values) {
    ((std::memcpy(out, &values, sizeof values), out += sizeof values), ...);
  };
  for (const IndexEntry& entry : pages.entries) {
    put(entry.sequence, entry.has_row ? first_row++ : ~std::uint64_t{0}, std::uint64_t{entry.bytes},
        entry.arrival_ns, entry.revision, entry.rejected);
    const std::span<const std::uint64_t> mask = take(pages.masks, entry.mask_words);
    if (frames_) {
      put(entry.acquisition, entry.frame_id, std::uint64_t{entry.packets});
      for_each_missing(mask, [&](std::size_t place) {
        out[std::min(place, page_.packets_per_page - 1)] = std::byte{1};
      });
      out += page_.packets_per_page;
    }
    std::ranges::copy(take(pages.headers, entry.header_bytes), out);
    out += page_.header_bytes;
  }
  return records_;
}

}  // namespace ringlane::stream::detail

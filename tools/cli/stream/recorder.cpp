#include "cli/stream/recorder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <chrono>
#include <filesystem>
#include <iterator>
#include <limits>
#include <utility>

#include "cli/parse.hpp"
#include "io/npy_header.hpp"

namespace ringlane::cli {
namespace {

constexpr int kIndexVersion = 1;
constexpr std::string_view kRowKey = R"(,"row":)";
constexpr std::string_view kOffsetKey = R"(,"offset":)";

void check_output(std::string_view option, const std::string& path,
                  const std::vector<std::string>& others) {
  if (path == "-") {
    refuse(option, "standard output is for the totals; name a file or a pipe");
  }
  for (const std::string& other : others) {
    if (io::would_replace(path, other)) {
      refuse(option,
             fmt::format("writing '{}' would replace '{}', which this run uses", path, other));
    }
  }
}

}  // namespace

RecordPaths RecordPaths::read(Flags& flags, std::vector<std::string> used) {
  RecordPaths paths{flags.text("--out"), flags.text("--index")};
  if (paths.out) {
    check_output("--out", *paths.out, used);
    used.push_back(*paths.out);
    if (std::error_code absent; !paths.index && !std::filesystem::is_other(*paths.out, absent)) {
      paths.index = *paths.out + ".index.jsonl";
    }
  }
  if (flags.has("--no-index")) {
    paths.index.reset();
  } else if (paths.index) {
    check_output("--index", *paths.index, used);
  }
  return paths;
}

std::vector<std::string> RecordPaths::list() const {
  std::vector<std::string> paths;
  for (const std::optional<std::string>& path : {out, index}) {
    if (path) {
      paths.push_back(*path);
    }
  }
  return paths;
}

Recorder::Recorder(RecordPaths paths, std::optional<int> rank)
    : paths_(std::move(paths)),
      rank_(rank),
      npy_(paths_.out && io::has_extension(*paths_.out, ".npy")) {}

void Recorder::start(Recorded recorded, bool frames) {
  recorded_ = std::move(recorded);
  frames_ = frames;
  monotonic_to_unix_ns_ =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch() -
                               std::chrono::steady_clock::now().time_since_epoch())
          .count();
  header_bytes_ = header(std::numeric_limits<std::uint64_t>::max()).size();
}

std::string Recorder::header(std::uint64_t rows) const {
  if (!npy_) {
    return {};
  }
  const PageLayout& layout = recorded_.layout;
  const io::DType dtype = layout.dtype.value_or(io::DType{});
  io::Shape shape = layout.shape.value_or(io::Shape{layout.bytes / dtype.size_bytes});
  shape.insert(shape.begin(), rows);
  return io::format_npy_header(dtype, shape, header_bytes_);
}

void Recorder::add(const stream::Result& result) {
  intact_ = false;
  const bool has_row = writes_out() && !result.rejected;
  const std::size_t row_bytes = has_row ? write_row(result) : 0;
  if (paths_.index) {
    write_index_line(result, row_bytes);
  }
  written_.rows += has_row ? 1 : 0;
  written_.bytes += row_bytes;
  intact_ = true;
}

std::size_t Recorder::write_row(const stream::Result& result) {
  std::span<const std::byte> bytes = result.out;
  if (recorded_.is_page) {
    bytes = result.page.data() != nullptr ? result.page : result.out.first(result.bytes);
    // The pages of frames may have been made before the size of their packets was known.
    recorded_.layout.bytes = frames_ ? bytes.size() : recorded_.layout.bytes;
  }
  write_out(bytes);
  const std::size_t row_bytes = npy_ ? recorded_.layout.bytes : bytes.size();
  static constexpr std::array<std::byte, 4096> kZeros{};
  for (std::size_t at = bytes.size(); at < row_bytes; at += kZeros.size()) {
    write_out(std::span{kZeros}.first(std::min(kZeros.size(), row_bytes - at)));
  }
  return row_bytes;
}

void Recorder::write_index_line(const stream::Result& result, std::size_t row_bytes) {
  const stream::PageInfo& info = result.info;
  line_.clear();
  const auto out = std::back_inserter(line_);
  fmt::format_to(out, R"({{"version":{},"sequence":{},"bytes":{},"arrival_ns":{},"rejected":{})",
                 kIndexVersion, result.sequence, result.bytes,
                 info.arrival_ns + monotonic_to_unix_ns_, result.rejected);
  if (rank_) {
    fmt::format_to(out, R"(,"rank":{})", *rank_);
  }
  if (writes_out() && !result.rejected) {
    fmt::format_to(out, R"({}{}{}{},"row_bytes":{})", kRowKey, written_.rows, kOffsetKey,
                   header_bytes_ + written_.bytes, row_bytes);
  }
  if (result.revision != 0) {
    fmt::format_to(out, R"(,"revision":{})", result.revision);
  }
  if (frames_) {
    fmt::format_to(out, R"(,"frame_id":{},"packets":{},"missing":[)", info.frame_id, info.packets);
    for (std::size_t word = 0; word < info.missing.size(); ++word) {
      for (std::uint64_t bits = info.missing[word]; bits != 0; bits &= bits - 1) {
        fmt::format_to(out, "{}{}", line_.back() == '[' ? "" : ",",
                       64 * word + std::countr_zero(bits));
      }
    }
    line_ += R"(],"header":")";
    for (const std::byte byte : info.header) {
      fmt::format_to(out, "{:02x}", std::to_integer<unsigned>(byte));
    }
    line_ += '"';
  }
  line_ += "}\n";
  write_index(std::as_bytes(std::span{line_}));
}

std::string Recorder::shifted(std::string_view line, const Extent& before) {
  std::string text(line);
  for (const auto& [key, amount] : {std::pair{kRowKey, before.rows}, {kOffsetKey, before.bytes}}) {
    if (const std::size_t at = text.find(key); at != std::string::npos) {
      const char* digits = &text[at + key.size()];
      std::uint64_t value = 0;
      const char* end = std::from_chars(digits, text.data() + text.size(), value).ptr;
      text.replace(at + key.size(), end - digits, std::to_string(value + amount));
    }
  }
  return text;
}

FileRecorder::FileRecorder(const RecordPaths& paths) : Recorder(paths) {
  piped_ = paths.out && !out_.emplace(*paths.out).seekable();
  if (piped_ && io::has_extension(*paths.out, ".npy")) {
    refuse("--out", fmt::format("'{}' is a pipe, and an .npy's header is known last; give it "
                                "another name, for raw output",
                                *paths.out));
  }
  if (paths.index) {
    index_.emplace(*paths.index);
  }
}

void FileRecorder::start(Recorded recorded, bool frames) {
  Recorder::start(std::move(recorded), frames);
  if (const std::string room = header(0); !room.empty()) {
    out_->write(std::as_bytes(std::span{room}));
  }
}

void FileRecorder::write_out(std::span<const std::byte> bytes) {
  out_->write(bytes);
  if (piped_) {
    out_->flush();  // Its reader is waiting.
  }
}

std::vector<std::string> FileRecorder::commit() {
  if (const std::string start = header(written().rows); !start.empty()) {
    out_->rewrite_start(std::as_bytes(std::span{start}));
  }
  // Neither appears until the disk has room for both.
  for (const auto step : {&io::OutputFile::flush, &io::OutputFile::commit}) {
    for (std::optional<io::OutputFile>* file : {&index_, &out_}) {
      if (*file) {
        (**file.*step)();
      }
    }
  }
  return paths().list();
}

}  // namespace ringlane::cli

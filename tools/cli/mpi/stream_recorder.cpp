#include <fmt/core.h>

#include <algorithm>

#include "cli/mpi/gather.hpp"
#include "cli/mpi/stream.hpp"
#include "cli/parse.hpp"

namespace ringlane::cli {

JoinedRecorder::JoinedRecorder(const mpi::Job& job, const RecordPaths& paths,
                               const Division& division)
    : Recorder(paths, division.shares_files ? std::nullopt : std::optional(job.rank())), job_(job) {
  if (paths.out) {
    out_.emplace(job, *paths.out);
  }
  if (paths.index) {
    index_.emplace(job, *paths.index);
    job.together([&] { lines_.emplace(*paths.index); });
  }
}

void JoinedRecorder::check_rows() const { std::ignore = agreed_header(0, true); }

/// The size of frames may be learnt from their packets, which a rank without rows has not seen.
std::string JoinedRecorder::agreed_header(std::uint64_t rows, bool has_a_say) const {
  std::vector<std::string> headers = from_all(job_, has_a_say ? header(rows) : std::string());
  std::erase(headers, "");
  job_.together([&] {
    if (has_a_say && !headers.empty() && header(rows) != headers.front()) {
      refuse("--out",
             "the rows differ in type or shape from an earlier rank's, and cannot make one array; "
             "write raw bytes, or put {rank} in the name");
    }
  });
  return headers.empty() ? header(rows) : headers.front();
}

void JoinedRecorder::shift_lines(const Extent& before) {
  constexpr std::uint64_t kPieceBytes = std::uint64_t{1} << 20U;
  std::uint64_t offset_bytes = 0;
  std::string text;  // Read, but not yet a whole line.
  mpi::watch(job_, [&](bool /*ending*/) {
    const std::size_t bytes = std::min(kPieceBytes, lines_->size_bytes() - offset_bytes);
    text.resize(text.size() + bytes);
    lines_->read(offset_bytes, std::as_writable_bytes(std::span{text}).last(bytes));
    offset_bytes += bytes;
    std::string_view rest = text;
    while (const std::size_t length = rest.find('\n') + 1) {
      const std::string line = shifted(rest.substr(0, length), before);
      index_->write(std::as_bytes(std::span{line}));
      rest.remove_prefix(length);
    }
    text.erase(0, text.size() - rest.size());
    return mpi::Progress{.done = offset_bytes == lines_->size_bytes()};
  });
  lines_.reset();
}

/// Neither file appears until the disk has room for both.
void JoinedRecorder::join() {
  Extent before;
  std::uint64_t rows = 0;
  for (int rank = 0; const Extent& extent : from_all(job_, written())) {
    rows += extent.rows;
    if (rank++ < job_.rank()) {
      before = {rows, before.bytes + extent.bytes};
    }
  }
  const std::string start = agreed_header(rows, written().rows != 0);
  if (index_) {
    shift_lines(before);
    index_->join();
  }
  if (out_) {
    out_->join(std::as_bytes(std::span{start}));
  }
}

std::vector<std::string> JoinedRecorder::commit() try {
  join();
  for (std::optional<mpi::JoinedFile>* file : {&index_, &out_}) {
    if (*file) {
      (*file)->commit();
    }
  }
  return paths().list();
} catch (...) {
  // Their drafts have names by now, and a failure ends the process without destructors.
  index_.reset();
  out_.reset();
  throw;
}

}  // namespace ringlane::cli

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <ringlane/mpi/stream.hpp>

#include "base/output_file.hpp"
#include "io/scratch.hpp"
#include "mpi/calls.hpp"
#include "mpi/joined_parts.hpp"

namespace ringlane::mpi {

void detail::check_joinable(const Job& job, const std::string& path) {
  job.together([&] {
    check_writable(path);
    if (std::filesystem::is_other(path)) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("cannot write '{}' from all ranks: name an ordinary file", path));
    }
  });
  SharedFile::probe(job, path);
}

void detail::join_parts(const Job& job, SharedFile& whole, std::span<const std::byte> header,
                        io::ScratchFile& part, std::uint64_t skip_bytes, bool shrink) {
  // Several stripes of a parallel file system, and all the memory that joining takes.
  constexpr std::uint64_t kPieceBytes = std::uint64_t{8} << 20U;
  header = job.rank() == 0 ? header : header.first(0);
  whole.append(header);

  std::uint64_t rest_bytes = part.size_bytes() - skip_bytes;
  std::uint64_t end_bytes = header.size() + rest_bytes;
  check(MPI_Scan(MPI_IN_PLACE, &end_bytes, 1, MPI_UINT64_T, MPI_SUM, job.communicator()),
        "find the places of the ranks' parts");
  const std::uint64_t start_bytes = end_bytes - rest_bytes;
  std::vector<std::byte> piece;
  watch(job, [&](bool /*ending*/) {  // From the part's end, so that it can shrink.
    piece.resize(std::min(kPieceBytes, rest_bytes));
    rest_bytes -= piece.size();
    part.read(skip_bytes + rest_bytes, piece);
    if (shrink) {
      part.shrink_to(skip_bytes + rest_bytes);
    }
    whole.write_at(start_bytes + rest_bytes, piece);
    return Progress{.done = rest_bytes == 0};
  });
  whole.flush();
}

struct JoinedFile::State {
  Job job;
  std::string path;
  std::optional<io::ScratchFile> part{};      // Until it is joined.
  std::optional<detail::SharedFile> whole{};  // From then on, as a crash would leave it behind.
};

JoinedFile::JoinedFile(const Job& job, const std::string& path) : state_(new State{job, path}) {
  detail::check_joinable(job, path);
  job.together([&] { state_->part.emplace(path); });
}

JoinedFile::~JoinedFile() = default;

void JoinedFile::write(std::span<const std::byte> bytes) {
  if (!state_->part) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("cannot write '{}' after its parts were joined", state_->path));
  }
  state_->part->write(bytes);
}

void JoinedFile::join(std::span<const std::byte> header) {
  const Job& job = state_->job;
  job.together([&] { write({}); });  // Refuses a second call.
  detail::join_parts(job, state_->whole.emplace(job, state_->path), header, *state_->part, 0, true);
  state_->part.reset();
}

void JoinedFile::commit() {
  if (state_->part) {
    join();
  }
  state_->whole->commit();
}

}  // namespace ringlane::mpi

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <ringlane/mpi/stream.hpp>

#include "io/file.hpp"
#include "io/scratch.hpp"
#include "mpi/calls.hpp"
#include "mpi/shared_file.hpp"

namespace ringlane::mpi {

struct JoinedFile::State {
  Job job;
  std::string path;
  std::optional<io::ScratchFile> part{};      // Until it is joined.
  std::optional<detail::SharedFile> whole{};  // From then on, as a crash would leave it behind.
};

JoinedFile::JoinedFile(const Job& job, const std::string& path) : state_(new State{job, path}) {
  job.together([&] {
    io::check_writable(path);
    if (std::filesystem::is_other(path)) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("cannot write '{}' from all ranks: name an ordinary file", path));
    }
    state_->part.emplace(path);
  });
  detail::SharedFile::probe(job, path);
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
  // Several stripes of a parallel file system, and all the memory that joining takes.
  constexpr std::uint64_t kPieceBytes = std::uint64_t{8} << 20U;
  const Job& job = state_->job;
  job.together([&] { write({}); });  // Refuses a second call.
  io::ScratchFile& part = *state_->part;
  detail::SharedFile& whole = state_->whole.emplace(job, state_->path);
  header = job.rank() == 0 ? header : header.first(0);
  whole.append(header);

  std::uint64_t end_bytes = header.size() + part.size_bytes();
  detail::check(MPI_Scan(MPI_IN_PLACE, &end_bytes, 1, MPI_UINT64_T, MPI_SUM, job.communicator()),
                "find the places of the ranks' parts");
  const std::uint64_t start_bytes = end_bytes - part.size_bytes();
  std::vector<std::byte> piece;
  // A part moves from its end, shrinking as it goes, so that the disk holds it only once.
  watch(job, [&](bool /*ending*/) {
    piece.resize(std::min(kPieceBytes, part.size_bytes()));
    const std::uint64_t rest_bytes = part.size_bytes() - piece.size();
    part.read(rest_bytes, piece);
    part.shrink_to(rest_bytes);
    whole.write_at(start_bytes + rest_bytes, piece);
    return Progress{.done = rest_bytes == 0};
  });
  whole.flush();
  state_->part.reset();
}

void JoinedFile::commit() {
  if (state_->part) {
    join();
  }
  state_->whole->commit();
}

}  // namespace ringlane::mpi

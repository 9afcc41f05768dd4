#include "mpi/shared_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <numeric>
#include <utility>
#include <vector>

#include "mpi/calls.hpp"

namespace ringlane::mpi::detail {

void SharedFile::probe(const Job& job, const std::string& path) {
  // To open a pipe and close it again would end its reader.
  std::error_code ignored;
  int ordinary = std::filesystem::is_other(path, ignored) ? 0 : 1;
  check(MPI_Bcast(&ordinary, 1, MPI_INT, 0, job.communicator()), "name a file");
  if (ordinary != 0) {
    const SharedFile trial(job, path);
  }
}

SharedFile::SharedFile(const Job& job, std::string path) : job_(job), path_(std::move(path)) {
  job_.together([&] {
    if (job_.rank() == 0 && !owner_.emplace(path_).in_place()) {
      draft_ = std::filesystem::absolute(owner_->name_draft());
    }
  });
  auto length = static_cast<int>(draft_.size());
  check(MPI_Bcast(&length, 1, MPI_INT, 0, job_.communicator()), "name a file");
  draft_.resize(static_cast<std::size_t>(length));
  check(MPI_Bcast(draft_.data(), length, MPI_CHAR, 0, job_.communicator()), "name a file");
  job_.together([&] {
    if (!draft_.empty() && access(draft_.c_str(), W_OK) != 0) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("cannot write '{}': its folder is not the one that rank 0 sees; "
                              "choose a file system that all ranks share",
                              path_));
    }
  });
}

SharedFile::~SharedFile() {
  if (file_ != MPI_FILE_NULL) {
    MPI_File_close(&file_);
  }
  if (folder_ >= 0) {
    close(folder_);
  }
}

void SharedFile::append(std::span<const std::byte> bytes) {
  const std::uint64_t own = bytes.size();
  std::vector<std::uint64_t> sizes(static_cast<std::size_t>(job_.size()));
  check_written(
      MPI_Allgather(&own, 1, MPI_UINT64_T, sizes.data(), 1, MPI_UINT64_T, job_.communicator()));
  const std::size_t offset = std::reduce(sizes.begin(), sizes.begin() + job_.rank(), size_bytes_);
  const std::size_t added = std::reduce(sizes.begin(), sizes.end());
  job_.together([&] {
    if (owner_) {
      // With the room taken first, a full disk is reported once, and by its name.
      draft_.empty() ? owner_->write(bytes) : owner_->reserve(size_bytes_, added);
    }
  });
  size_bytes_ += added;
  if (!draft_.empty()) {
    job_.together([&] { write_at(offset, bytes); });
  }
}

// Each rank opens and writes on its own. MPI's collective calls may leave the other ranks waiting
// when one of them fails.
void SharedFile::open_draft() {
  // Open MPI 4.1 crashes on a path of some 240 bytes or more, so the folder goes by a short name.
  const std::filesystem::path draft = draft_;
  folder_ = open(draft.parent_path().c_str(), O_PATH | O_CLOEXEC);
  const std::string name = fmt::format("/proc/self/fd/{}/{}", folder_, draft.filename().string());
  check_written(MPI_File_open(MPI_COMM_SELF, name.c_str(), MPI_MODE_WRONLY, MPI_INFO_NULL, &file_));
}

void SharedFile::write_at(std::size_t offset_bytes, std::span<const std::byte> bytes) {
  if (bytes.empty()) {
    return;
  }
  if (file_ == MPI_FILE_NULL) {
    open_draft();
  }
  MPI_Status status{};
  check_written(MPI_File_write_at(file_, static_cast<MPI_Offset>(offset_bytes), bytes.data(),
                                  static_cast<int>(bytes.size()), MPI_BYTE, &status));
  // Open MPI tells of a full disk only by the count.
  int written = 0;
  MPI_Get_count(&status, MPI_BYTE, &written);
  if (std::cmp_not_equal(written, bytes.size())) {
    throw Error(ErrorCode::system,
                fmt::format("cannot write '{}': MPI-IO stopped short; is the disk full?", path_));
  }
}

void SharedFile::flush() {
  job_.together([&] {
    if (file_ != MPI_FILE_NULL) {
      check_written(MPI_File_sync(file_));
      check_written(MPI_File_close(&file_));
    }
  });
}

void SharedFile::commit() {
  flush();
  job_.together([&] {
    if (owner_) {
      owner_->commit();
    }
  });
}

void SharedFile::check_written(int status) const {
  check(status, fmt::format("write '{}'", path_));
}

}  // namespace ringlane::mpi::detail

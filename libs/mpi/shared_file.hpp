#pragma once

#include <cstddef>
#include <optional>
#include <ringlane/mpi/job.hpp>
#include <span>
#include <string>

#include "base/output_file.hpp"

namespace ringlane::mpi::detail {

/// An OutputFile that all ranks write, through MPI-IO. It is where rank 0's `path` says. Every
/// call but write_at is collective, and throws a SharedError if the system refuses any rank.
class SharedFile {
 public:
  /// Throws now if the ranks could not share such a file later. Leaves nothing behind.
  static void probe(const Job& job, const std::string& path);

  SharedFile(const Job& job, std::string path);
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  /// How many ranks, from 0, may have bytes to append: a device or a pipe takes only rank 0's.
  [[nodiscard]] int writers() const { return draft_.empty() ? 1 : job_.size(); }

  /// Each rank's bytes, fewer than 2 GiB, in the order of the ranks.
  void append(std::span<const std::byte> bytes);

  /// In place of that, for an ordinary file. Throws Error.
  void write_at(std::size_t offset_bytes, std::span<const std::byte> bytes);

  /// Returns once the disk has it all.
  void flush();

  void commit();

 private:
  void open_draft();
  void check_written(int status) const;

  Job job_;
  std::string path_;
  std::optional<OutputFile> owner_;  // On rank 0.
  std::string draft_;
  int folder_ = -1;  // The draft's, once this rank has opened that.
  MPI_File file_ = MPI_FILE_NULL;
  std::size_t size_bytes_ = 0;
};

}  // namespace ringlane::mpi::detail

// A pipeline on each rank, with one set of totals and one file. See docs/mpi-streams.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <ringlane/mpi/job.hpp>
#include <ringlane/stream/pipeline.hpp>
#include <ringlane/stream/sinks.hpp>
#include <ringlane/stream/sources.hpp>
#include <span>
#include <string>
#include <vector>

namespace ringlane::mpi {

/// For PacketOptions::share, if all ranks open the same files.
stream::Share share_of(const Job& job);

struct Progress {
  bool done = false;
  bool ending = false;  ///< Every rank should end early.
};

/// Collective. Calls `poll`, which should take some milliseconds, until it is done, and then sleeps
/// until all ranks are. It tells `poll` whether any rank is ending. If `poll` throws, every rank
/// throws as from Job::together, without waiting to be done.
void watch(const Job& job, const std::function<Progress(bool ending)>& poll);

/// Collective. Waits for every rank's pipeline. If one fails, it stops them all, and every rank
/// throws that failure as a SharedError.
void wait(const Job& job, const stream::Pipeline& pipeline);

/// Collective. The sum over the ranks, with their histograms merged.
stream::Statistics totals(const Job& job, const stream::Statistics& own);

/// Collective. Gives rank 0 each rank's, and the others nothing.
std::vector<stream::Statistics> gather(const Job& job, const stream::Statistics& own);

/// One file that holds what rank 0 wrote, then what rank 1 wrote, and so on. It appears at commit()
/// and otherwise not at all. No rank waits for another as it writes: its part goes to a nameless
/// file beside `path`, from where join() moves it through MPI-IO.
///
/// Collective calls throw SharedError, and the others Error, if the system refuses, as on a full
/// disk. After that the object is of no more use.
class JoinedFile {
 public:
  /// Collective. Refuses a device, a pipe, and a folder that the ranks do not share.
  JoinedFile(const Job& job, const std::string& path);
  JoinedFile(const JoinedFile&) = delete;
  JoinedFile& operator=(const JoinedFile&) = delete;
  ~JoinedFile();

  /// Makes no call of MPI, so the pipeline's thread may call it. One thread at a time.
  void write(std::span<const std::byte> bytes);

  /// Collective, after the last write. Puts the parts on the disk, behind rank 0's `header`.
  void join(std::span<const std::byte> header = {});

  /// Collective. Joins the parts if that is still to do, and gives the file its name.
  void commit();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// One recording, raw or .npy, that holds rank 0's rows, then rank 1's, and so on, with one index.
///
/// Each rank records a part first. If its sources are live, that is STEM.rankN.EXT, a recording
/// like any other, which stays unless commit() succeeds. Collective calls throw SharedError.
class JoinedRecorder {
 public:
  /// Collective. As stream::open_recorder. With `names_ranks`, each index line gives its `rank`.
  JoinedRecorder(const Job& job, const std::string& path, stream::RecordOptions options = {},
                 bool names_ranks = false);

  /// For this rank's Options::sinks. It makes no call of MPI.
  [[nodiscard]] std::shared_ptr<stream::Sink> sink() const;

  /// Collective, once the pipelines have started. Refuses rows that cannot make one array, which
  /// commit() would do only at the end.
  void check_rows() const;

  /// Collective, once the pipelines have ended. Returns the files' paths.
  std::vector<std::string> commit() const;  // NOLINT(modernize-use-nodiscard)

 private:
  class Part;
  std::shared_ptr<Part> part_;
};

}  // namespace ringlane::mpi

// The parts of `stream --mpi`. A collective call throws SharedError.
#pragma once

#include <optional>
#include <ringlane/mpi/stream.hpp>
#include <string>
#include <vector>

#include "cli/command.hpp"
#include "cli/stream/recorder.hpp"
#include "cli/stream/report.hpp"
#include "io/scratch.hpp"

namespace ringlane::cli {

struct Division {
  bool shares_files = false;  ///< Otherwise each rank has sources of its own.
  bool joins_output = true;   ///< Otherwise each writes its own --out and --index.
};

/// Collective. Makes the options this rank's, and refuses what ranks cannot have in common.
Division divide_options(const mpi::Job& job, std::vector<Given>& given);

/// Collective. Refuses any of this rank's `paths` that another writes too.
void check_apart(const mpi::Job& job, const std::vector<std::string>& paths);

/// Joins the ranks' rows, and their index lines, in the ranks' order. Its public calls are
/// collective.
class JoinedRecorder final : public Recorder {
 public:
  JoinedRecorder(const mpi::Job& job, const RecordPaths& paths, const Division& division);

  /// After start(). Refuses ranks whose rows cannot make one array.
  void check_rows() const;

  std::vector<std::string> commit() override;

 private:
  void write_out(std::span<const std::byte> bytes) override { out_->write(bytes); }
  void write_index(std::span<const std::byte> line) override { lines_->write(line); }

  [[nodiscard]] std::string agreed_header(std::uint64_t rows, bool has_a_say) const;
  void shift_lines(const Extent& before);
  void join();

  const mpi::Job& job_;
  std::optional<mpi::JoinedFile> out_;
  std::optional<mpi::JoinedFile> index_;
  std::optional<io::ScratchFile> lines_;  // As if no rank's rows came before this one's.
};

/// Collective. Only rank 0's is complete.
StreamReport merge_reports(const mpi::Job& job, const StreamReport& own, const Division& division);

}  // namespace ringlane::cli

// --out, and the index that says which page each of its rows came from.
#pragma once

#include <cstdint>
#include <optional>
#include <ringlane/stream/pipeline.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "cli/stream/flags.hpp"
#include "cli/stream/stages.hpp"
#include "io/file.hpp"

namespace ringlane::cli {

struct RecordPaths {
  std::optional<std::string> out{};
  std::optional<std::string> index{};

  /// Refuses to replace any of the files that are `used`.
  static RecordPaths read(Flags& flags, std::vector<std::string> used);

  [[nodiscard]] std::vector<std::string> list() const;
};

/// Makes rows and index lines, and leaves it to a derived class where they go. The files appear at
/// commit(), and otherwise not at all. Every call throws Error if the system refuses it, as on a
/// full disk.
class Recorder {
 public:
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  virtual ~Recorder() = default;

  [[nodiscard]] bool writes_out() const { return paths_.out.has_value(); }

  /// Before the first page. With `frames`, the index tells of each one's packets.
  virtual void start(Recorded recorded, bool frames);

  /// For the pipeline's thread.
  void add(const stream::Result& result);

  /// Whether all that was added is in the files.
  [[nodiscard]] bool intact() const { return intact_; }

  /// Returns the files' paths.
  virtual std::vector<std::string> commit() = 0;

 protected:
  /// How much of --out there is, leaving out its header.
  struct Extent {
    std::uint64_t rows = 0;
    std::uint64_t bytes = 0;
  };

  /// Each index line names the `rank`, if there is one.
  explicit Recorder(RecordPaths paths, std::optional<int> rank = {});

  [[nodiscard]] const RecordPaths& paths() const { return paths_; }
  [[nodiscard]] const Extent& written() const { return written_; }

  /// Of one size, whatever the rows. Empty for raw output.
  [[nodiscard]] std::string header(std::uint64_t rows) const;

  /// An index line as it would be with that much `before` the first row.
  static std::string shifted(std::string_view line, const Extent& before);

 private:
  virtual void write_out(std::span<const std::byte> bytes) = 0;
  virtual void write_index(std::span<const std::byte> line) = 0;

  std::size_t write_row(const stream::Result& result);
  void write_index_line(const stream::Result& result, std::size_t row_bytes);

  RecordPaths paths_;
  std::optional<int> rank_;
  bool npy_ = false;
  bool frames_ = false;
  bool intact_ = true;
  Recorded recorded_;
  std::size_t header_bytes_ = 0;
  Extent written_;
  std::int64_t monotonic_to_unix_ns_ = 0;
  std::string line_;
};

/// Writes files of this process's own.
class FileRecorder final : public Recorder {
 public:
  explicit FileRecorder(const RecordPaths& paths);

  void start(Recorded recorded, bool frames) override;
  std::vector<std::string> commit() override;

 private:
  void write_out(std::span<const std::byte> bytes) override;
  void write_index(std::span<const std::byte> line) override { index_->write(line); }

  std::optional<io::OutputFile> out_;
  std::optional<io::OutputFile> index_;
  bool piped_ = false;
};

}  // namespace ringlane::cli

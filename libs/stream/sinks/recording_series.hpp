#pragma once

#include <memory>
#include <mutex>
#include <ringlane/stream/sinks.hpp>
#include <string>
#include <vector>

#include "stream/sinks/recording_file.hpp"

namespace ringlane::stream::detail {

/// A recording's files: one, or with RecordOptions::rows_per_file a series. It decides when they
/// appear, and what they may replace. One thread at a time, except for sync(). Calls throw Error.
class RecordingSeries {
 public:
  RecordingSeries(std::string path, RecordOptions options);

  [[nodiscard]] bool has_rows() const { return !path_.empty(); }
  [[nodiscard]] bool has_pipe() const { return has_pipe_; }
  [[nodiscard]] bool live() const { return setup_.live; }
  [[nodiscard]] RowFormat format() const { return format_; }
  /// The files that have appeared.
  [[nodiscard]] const std::vector<std::string>& outputs() const { return outputs_; }

  // These are as Sink's.
  void open(const SinkSetup& setup);
  void start();
  void append(RecordedPages pages);
  void close(bool failed);

  /// Returns once the disk has what was appended.
  void sync();

 private:
  [[nodiscard]] RecordingFile::Paths paths_of(std::uint64_t number) const;
  /// The files that this recording would replace, or be mixed up with.
  [[nodiscard]] std::vector<std::string> existing_files() const;
  void check_names() const;
  void remove_old_series() const;
  void resize_rows(std::size_t row_bytes);
  void begin_next_file();
  void note_outputs(const RecordingFile& file);

  std::string path_;
  RecordOptions options_;
  RowFormat format_;
  std::string index_path_;
  SinkSetup setup_;
  bool has_pipe_ = false;
  bool started_ = false;

  std::mutex file_mutex_;  // Held to sync, finish or replace file_.
  std::unique_ptr<RecordingFile> file_;
  std::uint64_t number_ = 0;
  std::vector<std::unique_ptr<RecordingFile>> finished_;  // Unless it is live: to be committed.
  std::vector<std::string> outputs_;
};

}  // namespace ringlane::stream::detail

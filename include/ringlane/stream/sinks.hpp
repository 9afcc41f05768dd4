// Where a pipeline's results go: recordings, and other programs. See docs/recording.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <ringlane/stream/pipeline.hpp>
#include <span>
#include <string>
#include <vector>

namespace ringlane::stream {

/// What a pipeline tells its sinks. Each page that is not rejected has a *row*: see
/// Options::row_stage.
struct SinkSetup {
  Layout layout{};
  std::size_t row_bytes = 0;         ///< At most.
  bool sized_by_first_page = false;  ///< Rows are frames of one size, which is not known yet.
  PageShape page{};
  bool frames = false;  ///< Pages have ids, and may lack packets.
  bool live = false;    ///< What the sources give cannot be had again.
  Overflow overflow = Overflow::block;
  /// A sink that waits for a reader asks this every few milliseconds, in write() and close().
  std::function<bool()> give_up{};
  std::function<void(const std::string&)> warn{};
};

/// For Options::sinks. It serves one pipeline, which makes the calls below in their order, one at a
/// time. What they throw ends the pipeline.
class Sink {
 public:
  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  /// The files that it has written, or the address at which it sends. For when no pipeline runs.
  [[nodiscard]] virtual std::vector<std::string> outputs() const = 0;
  /// If not, write() gets empty rows.
  [[nodiscard]] virtual bool takes_rows() const { return true; }

  /// May refuse. It changes nothing that others can see, since the pipeline may yet fail to start.
  virtual void open(const SinkSetup& setup) = 0;
  virtual void start() {}
  /// For every page. The row of a rejected one is empty.
  virtual void write(const Result& result, std::span<const std::byte> row) = 0;
  /// Also if the pipeline could not start.
  virtual void close(bool failed) = 0;
};

struct RecordOptions {
  /// A line of JSON for each page. By default it is PATH.index.jsonl, unless PATH is a pipe or a
  /// device. With an empty name there is no index, in an HDF5 file either.
  std::optional<std::string> index{};
  /// If not 0, the files are STEM_000000.EXT, STEM_000001.EXT and so on, each with its own index.
  std::uint64_t rows_per_file = 0;
  /// Without it, a live run refuses to replace a recording, and any run a series of files.
  bool overwrite = false;
  /// A live recording is visible and grows from the start, and a failure or a kill leaves all but
  /// its last second. Any other appears whole, or not at all. By default the sources decide.
  std::optional<bool> live{};
  std::vector<std::string> inputs{};  ///< Files that must not be replaced, as the run uses them.
};

/// Records rows as .npy or HDF5, if the name says so, and otherwise as raw bytes. With no `path` it
/// writes only the index. Waits for a named pipe's reader. Throws Error if the name promises
/// another format, or the files cannot be made.
std::shared_ptr<Sink> open_recorder(const std::string& path, RecordOptions options = {});

/// Whether `name` is "shm:NAME" or "zmq+tcp://ADDRESS:PORT".
bool is_forwarder(const std::string& name);

/// Passes each row on: as a page of a new ring of <ringlane/stream/shm.h>, or as a message from a
/// PUSH socket, which it binds at once; the port 0 picks a free one. A reader that is slow or not
/// there yet holds the results up, and Options::overflow then applies. Throws Error.
std::shared_ptr<Sink> open_forwarder(const std::string& name);

// These two are for Options::on_result. They pass on Result::out, or the page if no stage has an
// output, and skip rejected pages.

/// Copies each result into another pipeline's ring, which must outlive this one.
std::function<void(const Result&)> forward_to(Producer& producer);

/// Writes results back to back. Copies share the file, which appears when close() succeeds and
/// otherwise not at all. Every call throws Error if the system refuses, as for a full disk.
class FileSink {
 public:
  explicit FileSink(const std::string& path);
  void operator()(const Result& result) const;
  /// Call it after Pipeline::wait.
  void close() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace ringlane::stream

#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <ringlane/device.hpp>
#include <ringlane/stream/producer.hpp>
#include <ringlane/stream/stage.hpp>
#include <ringlane/stream/statistics.hpp>
#include <span>
#include <string>
#include <vector>

namespace ringlane::stream {

class Sink;

/// What happens to pages that come faster than they are delivered.
enum class Overflow : std::uint8_t {
  block,  ///< A full ring holds the producer up.
  drop,   ///< A full ring loses the new page.
  /// For a live viewer. One page at a time is worked on and delivered, and then the latest that has
  /// come meanwhile. The others are dropped as Drop::ring_full.
  newest,
};

/// What came of one page. Its spans are valid until the callback returns.
struct Result {
  std::uint64_t sequence = 0;
  std::size_t bytes = 0;
  PageInfo info{};
  /// The page itself. If another process or a board fills the ring, that has it back, so this
  /// is empty unless Options::copy_pages is set and the page was not rejected.
  std::span<const std::byte> page{};
  /// The last output, an observer's only if no other stage has one. Empty if the page was rejected,
  /// or the output stays in device memory.
  std::span<const std::byte> out{};
  const void* device_out = nullptr;  ///< The same as kernels see it, wherever it is.
  /// For each stage, its output if it is an observer that the page reached, and otherwise nothing.
  std::span<const std::span<const std::byte>> observations{};
  bool rejected = false;
  std::optional<std::uint64_t> reply{};
  std::uint64_t revision = 0;  ///< How many calls of Pipeline::set_constants the page has seen.
  std::chrono::nanoseconds latency{0};
};

/// Where the values that stages give to PageRef::reply go, besides Result::reply.
struct Replies {
  Buffer word{};      ///< 4 or 8 aligned bytes, which the stage itself writes: a register, say.
  std::string udp{};  ///< "ADDRESS:PORT", in numbers. The host sends a datagram for each reply.
};

/// From at most one "udp://ADDRESS:PORT" and one "word:FILE[:OFFSET[:BYTES]]", whose file it maps.
/// Throws Error.
Replies open_replies(const Device& device, const std::vector<std::string>& targets);

struct Options {
  std::vector<std::shared_ptr<Source>> sources{};
  PageShape shape{};      ///< With no sources. Otherwise the largest of theirs is taken.
  std::size_t pages = 0;  ///< In the ring. With 0, as many as fill 64 MiB, from 16 to 4,096.
  /// Where the first stage reads a page. A producer in this process always writes to host memory,
  /// from where a ring in device memory fetches. By default, frames are fetched unless the stages
  /// that read them have Stage::block_bytes.
  std::optional<Memory> memory{};
  Overflow overflow = Overflow::block;
  std::uint64_t count = std::numeric_limits<std::uint64_t>::max();  ///< Packets to offer, at most.

  std::vector<Stage> stages{};
  Memory results = Memory::host;  ///< Where the last output ends up.

  /// Called for every page, rejected ones too, on the pipeline's thread. The page's place is held
  /// meanwhile, so a slow callback fills the ring. What it throws ends the pipeline.
  std::function<void(const Result&)> on_result{};
  bool in_order = true;  ///< Otherwise results are delivered as they come.

  std::optional<Replies> replies{};  ///< Without it, PageRef::reply does nothing.
  /// From publication to a page's reply, or to its result if it has none. Misses are counted.
  std::optional<std::chrono::nanoseconds> deadline{};

  /// For the pipeline's threads, in turn: the one that delivers results, then the sources'.
  std::vector<unsigned> cores{};

  Layout layout{};  ///< Of the pages, unless the sources say.
  /// From <ringlane/stream/sinks.hpp>. Each gets every result, after `on_result`, and is closed
  /// before wait() returns.
  std::vector<std::shared_ptr<Sink>> sinks{};
  /// An observer whose output the sinks take as each page's row. By default the row is the last
  /// output of a stage that is no observer; if all are observers, the last output; or else the
  /// page.
  std::optional<std::size_t> row_stage{};
  bool copy_pages = false;  ///< See Result::page.
  /// Told of each kind of trouble once, by one thread at a time. By default, standard error is.
  std::function<void(const std::string&)> on_warning{};
};

/// A ring of pages, the stages that run on each, and a thread that delivers the results. It runs
/// from its construction, and keeps the executor warm meanwhile. Every call is thread-safe.
class Pipeline {
 public:
  /// Throws Error if the options do not fit together or a kernel is no stage.
  Pipeline(const Device& device, Options options);
  Pipeline(Pipeline&& other) noexcept;
  Pipeline& operator=(Pipeline&& other) noexcept;
  /// Stops, and drains. It abandons stages that make no progress for two seconds. If stop() was not
  /// called and the sources have not ended, the sinks are told that the run failed.
  ~Pipeline();

  /// For pages of your own. Throws Error if another process or a board fills the ring.
  [[nodiscard]] Producer& producer() const;

  /// Asks the sources to end; what was published is still delivered. With no sources, call it after
  /// the last page. Does not block, and is safe in a signal handler.
  void stop() const noexcept;

  /// The same, but the sinks are told that the run failed. It is not for a signal handler.
  void stop_as_failed() const;

  /// Ends it without waiting for stages or for a sink's reader; wait() then throws. The sinks are
  /// told that the run failed, unless `keep_outputs`. Does not block, nor affect one that has
  /// ended.
  void cancel(bool keep_outputs = false) const;

  /// Returns true once the sources have ended and every result is delivered, or false when the time
  /// runs out. Throws what made a source, a stage or the callback fail.
  bool wait(Timeout timeout = kForever) const;  // NOLINT(modernize-use-nodiscard)

  /// Replaces a stage's constants between two pages; Result::revision tells which. Pages that are
  /// published later get the new ones. The old ones are kept until their pages are done. Throws
  /// Error if they do not suit the kernel.
  void set_constants(std::size_t stage, const std::vector<Constant>& constants) const;

  [[nodiscard]] Statistics statistics() const;

 private:
  std::unique_ptr<detail::PipelineState> state_;
};

}  // namespace ringlane::stream

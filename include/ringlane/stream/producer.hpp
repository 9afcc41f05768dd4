// How pages get into a pipeline from this process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <ringlane/stream/layout.hpp>
#include <ringlane/stream/statistics.hpp>
#include <span>

namespace ringlane::stream {

namespace detail {
class PipelineState;
}  // namespace detail

inline constexpr std::size_t kMaxPageBytes = std::size_t{1} << 30U;
inline constexpr std::size_t kMaxPages = std::size_t{1} << 20U;
inline constexpr std::size_t kMaxHeaderBytes = std::size_t{1} << 16U;
inline constexpr std::size_t kMaxPacketsPerPage = std::size_t{1} << 20U;

/// What a source's pages look like.
struct PageShape {
  std::size_t page_bytes = 4096;     ///< The most that one holds.
  std::size_t packets_per_page = 1;  ///< More than 1 for frames.
  std::size_t header_bytes = 0;      ///< The most that PageInfo::header holds.
};

/// What is known of a page besides its bytes.
struct PageInfo {
  std::uint64_t frame_id = 0;
  std::int64_t arrival_ns = 0;  ///< CLOCK_MONOTONIC. A producer's 0 means the time of publishing.
  std::uint64_t packets = 1;    ///< How many offered packets it holds.
  std::span<const std::byte> header{};  ///< Of the frame's first packet.
  /// Bit i % 64 of word i / 64 is set if packet i is missing. Words left out are 0.
  std::span<const std::uint64_t> missing{};
  std::uint64_t acquisition = 0;  ///< Counts the times that the frames' ids have started again.
};

/// A page of the ring, lent to a producer. It holds old data, and is aligned to 128 bytes.
struct Page {
  std::span<std::byte> bytes{};
  std::uint32_t index = 0;
};

/// A pipeline's input. Any number of threads may call it. For each packet, call offer(), and then
/// either drop() it or publish() a page that holds it; write() does all that for one whole page.
///
/// Publishing hands the page's stages straight to the device, and no other thread takes part.
class Producer {
 public:
  Producer(const Producer&) = delete;
  Producer& operator=(const Producer&) = delete;

  /// Counts packets as offered. Returns how many may be: fewer once Options::count is reached.
  [[nodiscard]] std::uint64_t offer(std::uint64_t packets = 1);

  /// A free page. If there is none, it gives nothing under Overflow::drop, and otherwise
  /// waits. It also gives nothing rather than wait once the pipeline has ended or
  /// failed. Pages may be claimed ahead, and published in any order.
  [[nodiscard]] std::optional<Page> claim();
  /// The same, but never waits. A producer that holds pages uses this, or it may wait for itself.
  [[nodiscard]] std::optional<Page> try_claim();

  /// Optional: the page's first `bytes` will not change any more. A ring in device memory fetches
  /// them meanwhile, and stages with Stage::block_bytes start, so little is left at publication.
  void settle(const Page& page, std::size_t bytes);

  /// Runs the stages on the page's first `bytes`, under the next sequence number. Copies `info`.
  /// Throws Error if the page is not claimed, or if `bytes` or `info` exceed the PageShape.
  void publish(const Page& page, std::size_t bytes, const PageInfo& info = {});

  /// Gives a claimed page back unused.
  void release(const Page& page);

  /// Counts offered packets as dropped, and skips `pages` sequence numbers: 0 for a frame's packet.
  void drop(Drop cause, std::uint64_t packets = 1, std::uint64_t pages = 1);

  /// As drop(), for packets that another process deals with. They count towards count(), but in
  /// no statistic.
  void pass_over(std::uint64_t packets, std::uint64_t pages);

  /// Adds to Statistics::missing, or takes back packets that have turned up after all.
  void count_missing(std::int64_t packets);

  /// Offers a copy of `bytes` as one page. Returns whether it was published.
  bool write(std::span<const std::byte> bytes, const PageInfo& info = {});

  /// Whether to offer no more: the pipeline was stopped, has failed or has reached its count.
  /// What was offered may still be published.
  [[nodiscard]] bool stopping() const;

  [[nodiscard]] const PageShape& shape() const;
  [[nodiscard]] std::size_t pages() const;
  [[nodiscard]] std::uint64_t count() const;  ///< Options::count.

  /// Pins the calling thread to the next of Options::cores, if any. For a source's extra threads.
  void pin_thread();

 private:
  friend class detail::PipelineState;
  explicit Producer(detail::PipelineState& state) : state_(state) {}
  ~Producer() = default;

  detail::PipelineState& state_;
};

/// Where pages come from. Derive from it for an instrument of your own.
class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  [[nodiscard]] virtual PageShape shape() const = 0;
  [[nodiscard]] virtual Layout layout() const { return {}; }
  /// The most that its pages will hold, which may be less than they can. With 0, all will hold as
  /// much as the first.
  [[nodiscard]] virtual std::size_t used_bytes() const { return shape().page_bytes; }
  /// Whether its pages are frames, with ids.
  [[nodiscard]] virtual bool assembles_frames() const { return shape().packets_per_page > 1; }
  /// Whether what it gives cannot be had again. See RecordOptions::live.
  [[nodiscard]] virtual bool live() const { return true; }

  /// Called once, on a thread of its own. Returns at the end of the data, or within about 100 ms of
  /// Producer::stopping(), with every offered packet published or dropped. If it throws, the
  /// pipeline stops, delivers what was published, and passes the exception to Pipeline::wait.
  virtual void run(Producer& producer) = 0;
};

}  // namespace ringlane::stream

// The recorder's threads. The pipeline's thread only copies each page to a batch; formatting and
// system calls are another's work.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <ringlane/stream/sinks.hpp>
#include <thread>
#include <utility>

#include "base/thread.hpp"
#include "stream/sinks/recording_series.hpp"
#include "stream/support.hpp"

namespace ringlane::stream {
namespace detail {
namespace {

// A batch is written once it has this much, which the caches still hold,
constexpr std::size_t kWriteBytes = std::size_t{512} << 10U;
// or after this long, which is what a kill can cost.
constexpr std::chrono::milliseconds kWritePeriod{100};
// While the disk stalls, a batch grows to this much. Then the ring fills.
constexpr std::size_t kMaxBatchBytes = std::size_t{16} << 20U;
// What a loss of power can cost, if the disk keeps up.
constexpr std::chrono::milliseconds kSyncPeriod{500};

class PageBatch {
 public:
  /// The row is padded with zeros to IndexEntry::row_bytes.
  void add(const IndexEntry& entry, const PageInfo& info, std::span<const std::byte> row) {
    entries_.push_back(entry);
    rows_.insert(rows_.end(), row.begin(), row.end());
    rows_.resize(rows_.size() + entry.row_bytes - row.size());
    masks_.insert(masks_.end(), info.missing.begin(), info.missing.end());
    headers_.insert(headers_.end(), info.header.begin(), info.header.end());
    size_bytes_ += sizeof entry + entry.row_bytes + info.missing.size_bytes() + info.header.size();
  }

  void clear() {
    entries_.clear();
    rows_.clear();
    masks_.clear();
    headers_.clear();
    size_bytes_ = 0;
  }

  [[nodiscard]] std::size_t size_bytes() const { return size_bytes_; }
  [[nodiscard]] RecordedPages pages() const { return {entries_, rows_, masks_, headers_}; }

 private:
  std::vector<IndexEntry> entries_;
  std::vector<std::byte> rows_;
  std::vector<std::uint64_t> masks_;
  std::vector<std::byte> headers_;
  std::size_t size_bytes_ = 0;
};

class Recorder final : public Sink {
 public:
  Recorder(const std::string& path, RecordOptions options) : series_(path, std::move(options)) {}
  ~Recorder() override { end_threads(); }

  [[nodiscard]] std::vector<std::string> outputs() const override { return series_.outputs(); }
  [[nodiscard]] bool takes_rows() const override { return series_.has_rows(); }

  void open(const SinkSetup& setup) override {
    series_.open(setup);
    padded_bytes_ = series_.format() == RowFormat::raw ? 0 : setup.row_bytes;
    sized_by_first_page_ = padded_bytes_ != 0 && setup.sized_by_first_page;
    const std::chrono::nanoseconds unix_time = std::chrono::system_clock::now().time_since_epoch();
    monotonic_to_unix_ns_ = unix_time.count() - now_ns();
  }

  void start() override {
    series_.start();
    if (!series_.has_pipe()) {
      writer_ = start_thread("recorder", [this] { note_failure([this] { write_batches(); }); });
    }
    if (series_.live()) {
      syncer_ = start_thread("disk sync", [this] { note_failure([this] { sync_often(); }); });
    }
  }

  void write(const Result& result, std::span<const std::byte> row) override {
    const IndexEntry entry = entry_of(result, row.size());
    std::unique_lock lock(mutex_);
    has_room_.wait(lock, [this] { return filling_.size_bytes() < kMaxBatchBytes || failure_; });
    if (failure_) {
      std::rethrow_exception(failure_);
    }
    const bool was_small = filling_.size_bytes() < kWriteBytes;
    filling_.add(entry, result.info, row);
    if (series_.has_pipe()) {  // Its reader is waiting.
      std::swap(filling_, writing_);
      lock.unlock();
      write_batch();
    } else if (was_small && filling_.size_bytes() >= kWriteBytes) {
      has_work_.notify_one();
    }
  }

  void close(bool failed) override {
    end_threads();
    series_.close(failed || failure_);
    if (failure_) {
      std::rethrow_exception(failure_);
    }
  }

 private:
  IndexEntry entry_of(const Result& result, std::size_t row_bytes) {
    if (std::exchange(sized_by_first_page_, false)) {
      padded_bytes_ = result.bytes;
    }
    if (padded_bytes_ != 0 && row_bytes > padded_bytes_) {
      refuse("page {} has {} bytes, and the recording's rows have {}", result.sequence, row_bytes,
             padded_bytes_);
    }
    const PageInfo& info = result.info;
    const bool has_row = series_.has_rows() && !result.rejected;
    const auto narrow = [](std::size_t count) { return static_cast<std::uint32_t>(count); };
    return {.sequence = result.sequence,
            .arrival_ns = info.arrival_ns + monotonic_to_unix_ns_,
            .revision = result.revision,
            .frame_id = info.frame_id,
            .acquisition = info.acquisition,
            .bytes = narrow(result.bytes),
            .row_bytes = has_row ? narrow(std::max(row_bytes, padded_bytes_)) : 0,
            .packets = narrow(info.packets),
            .header_bytes = narrow(info.header.size()),
            .mask_words = narrow(info.missing.size()),
            .rejected = result.rejected,
            .has_row = has_row};
  }

  void write_batch() {
    series_.append(writing_.pages());
    writing_.clear();
  }

  void write_batches() {
    for (bool last = false; !last;) {
      std::unique_lock lock(mutex_);
      has_work_.wait_for(lock, kWritePeriod,
                         [this] { return closing_ || filling_.size_bytes() >= kWriteBytes; });
      last = closing_;
      std::swap(filling_, writing_);
      lock.unlock();
      has_room_.notify_one();
      write_batch();
    }
  }

  void sync_often() {
    std::unique_lock lock(mutex_);
    while (!is_closing_.wait_for(lock, kSyncPeriod, [this] { return closing_; })) {
      lock.unlock();
      series_.sync();
      lock.lock();
    }
  }

  template <class Work>
  void note_failure(const Work& work) {
    try {
      work();
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      failure_ = failure_ ? failure_ : std::current_exception();
      has_room_.notify_one();
    }
  }

  void end_threads() {
    std::unique_lock lock(mutex_);
    closing_ = true;
    lock.unlock();
    has_work_.notify_one();
    is_closing_.notify_one();
    for (std::thread* thread : {&writer_, &syncer_}) {
      if (thread->joinable()) {
        thread->join();
      }
    }
  }

  RecordingSeries series_;
  PageBatch writing_;

  // The pipeline's thread's.
  alignas(64) std::size_t padded_bytes_ = 0;  // The size of every row, if they have one.
  bool sized_by_first_page_ = false;
  std::int64_t monotonic_to_unix_ns_ = 0;

  std::mutex mutex_;
  PageBatch filling_;
  bool closing_ = false;
  std::exception_ptr failure_;
  std::condition_variable has_room_;
  std::condition_variable has_work_;
  std::condition_variable is_closing_;

  std::thread writer_;
  std::thread syncer_;
};

}  // namespace
}  // namespace detail

std::shared_ptr<Sink> open_recorder(const std::string& path, RecordOptions options) {
  return std::make_shared<detail::Recorder>(path, std::move(options));
}

}  // namespace ringlane::stream

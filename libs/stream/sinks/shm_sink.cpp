// The sink shm:, which is the producer of a ring that another pipeline reads.
#include <ringlane/stream/shm.h>

#include <algorithm>
#include <utility>

#include "stream/shm_name.hpp"
#include "stream/sinks/forwarders.hpp"
#include "stream/support.hpp"

namespace ringlane::stream::detail {
namespace {

class ShmSink final : public Sink {
 public:
  explicit ShmSink(std::string name) : name_(std::move(name)) { check_shm_name(name_); }
  ~ShmSink() override { ShmSink::close(true); }

  [[nodiscard]] std::vector<std::string> outputs() const override { return {"shm:" + name_}; }

  void open(const SinkSetup& setup) override { setup_ = setup; }

  void start() override {
    constexpr std::size_t kMinPages = 2;
    constexpr std::size_t kMaxDefaultPages = 4096;
    // Under Overflow::newest, rows that waited in the ring would grow stale.
    const std::size_t pages =
        setup_.overflow == Overflow::newest
            ? 1
            : std::clamp(kForwardedBytes / setup_.row_bytes, kMinPages, kMaxDefaultPages);
    if (ringlane_shm_create(&ring_, name_.c_str(), setup_.row_bytes, pages) != 0) {
      if (errno == EBUSY) {
        refuse("shm:{}: another producer has this ring; choose another name", name_);
      }
      fail_to(fmt::format("make the ring shm:{}, of {} pages of {} bytes", name_, pages,
                          setup_.row_bytes));
    }
  }

  void write(const Result& result, std::span<const std::byte> row) override {
    if (result.rejected) {
      return;
    }
    if (!wait_for_room()) {
      if (!std::exchange(has_warned_, true)) {
        setup_.warn(fmt::format("nothing read shm:{}, so the last rows were not sent", name_));
      }
      return;
    }
    if (void* page = ringlane_shm_claim(&ring_)) {
      std::ranges::copy(row, static_cast<std::byte*>(page));
      ringlane_shm_publish(&ring_, row.size());
    } else if (errno == EPIPE) {  // Otherwise the reader asked for drops, and counts them itself.
      throw Error(ErrorCode::system,
                  fmt::format("cannot write shm:{}: its reader has gone", name_));
    }
    if (setup_.overflow == Overflow::newest) {
      wait_for_room();  // The next row is then chosen as late as it can be.
    }
  }

  /// After a failure the ring is left open, which its reader takes for a producer that died.
  void close(bool failed) override {
    ringlane_shm_header* header = ring_.header;
    if (header != nullptr && failed) {
      munmap(header, ringlane_shm_page_offset(header->page_bytes, header->pages, header->pages));
      ::close(ring_.descriptor);
    } else if (header != nullptr) {
      ringlane_shm_close(&ring_);
    }
    ring_.header = nullptr;
  }

 private:
  /// Until a claim would return at once. Returns false if it gave up.
  bool wait_for_room() {
    for (Backoff backoff(Awaited::input);
         ringlane_shm_would_wait(&ring_, backoff.has_ticked() ? 1 : 0) != 0; backoff.pause()) {
      if (setup_.give_up()) {
        return false;
      }
    }
    return true;
  }

  std::string name_;
  SinkSetup setup_;
  ringlane_shm ring_{};
  bool has_warned_ = false;
};

}  // namespace

std::shared_ptr<Sink> open_shm_sink(const std::string& name) {
  return std::make_shared<ShmSink>(name);
}

}  // namespace ringlane::stream::detail

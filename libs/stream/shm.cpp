// The consumer's end of a ring in shared memory. The producer can write any of it at any moment, so
// the shape is read once, and nothing else that it holds is ever used as an address.
#include <ringlane/stream/shm.h>
#include <sys/stat.h>

#include <ringlane/device/atomic.hpp>
#include <ringlane/stream/external.hpp>
#include <thread>

#include "stream/external_source.hpp"
#include "stream/shm_name.hpp"
#include "stream/system.hpp"

namespace ringlane::stream {
namespace detail {
namespace {

using abi::Order;
using abi::u64;
using Header = ringlane_shm_header;

static_assert(sizeof(Header) == 512 && sizeof(ringlane_shm_note) == sizeof(abi::PageNote));
static_assert(RINGLANE_SHM_MAX_PAGE_BYTES == kMaxPageBytes && RINGLANE_SHM_MAX_PAGES == kMaxPages);

/// How soon a producer's death is noticed. Each look is a system call.
constexpr std::int64_t kLivenessCheckNs = 50'000'000;

class ShmSource final : public ExternalSource {
 public:
  ShmSource(const std::string& name, Timeout timeout)
      : name_("shm:" + name), path_(RINGLANE_SHM_PREFIX + name) {
    check_shm_name(name);
    for (Backoff backoff(Awaited::thread, timeout); !find_ring();) {
      if (!backoff.pause_until_tick()) {
        refuse("{}: no producer has made this ring; start one that calls ringlane_shm_create",
               name_);
      }
    }
    mapping_.emplace(file_, checked_size(), name_);
  }

  [[nodiscard]] PageShape shape() const override { return {.page_bytes = seen_.page_bytes}; }
  [[nodiscard]] std::string name() const override { return name_; }

  Ring attach(const Device& device, const Options& options) override {
    if (options.memory == Memory::device && !device.capabilities().host_memory) {
      refuse("{}: its ring is in host memory; leave the choice of memory open", name_);
    }
    const Buffer all = mapping_->wrap(device);
    policy_ = options.overflow == Overflow::drop ? RINGLANE_SHM_DROP : RINGLANE_SHM_BLOCK;
    if (abi::load<Order::acquire>(&header().consumer) != RINGLANE_SHM_AWAITED ||
        !abi::replace(&header().consumer_pid, 0, getpid())) {
      refuse("{}: the ring has had a consumer already; start its producer again", name_);
    }
    // The mappings keep it alive, and nothing is left behind however either side ends.
    shm_unlink(path_.c_str());
    const std::size_t first = offset_of(0);
    return {.pages = all.view(first, all.size_bytes() - first),
            .count = seen_.pages,
            .stride = offset_of(1) - first,
            .marker = all.view(offsetof(Header, published), sizeof(u64)),
            .receipt = all.view(offsetof(Header, returned), sizeof(u64)),
            .notes = all.view(sizeof(Header), seen_.pages * sizeof(abi::PageNote))};
  }

  [[nodiscard]] u64 receipt_for(u64 page) const override { return page + 1; }

  void start() override { abi::store<Order::release>(&header().consumer, policy_); }

  void halt() noexcept override {
    abi::store<Order::release>(&header().consumer, u64{RINGLANE_SHM_GONE});
  }

  bool ended() override {
    const std::int64_t time_ns = now_ns();
    bool gone = false;
    if (time_ns - checked_ns_ >= kLivenessCheckNs) {
      checked_ns_ = time_ns;
      gone = flock(file_.get(), LOCK_SH | LOCK_NB) == 0;
    }
    // Read second, since a producer that ends well sets it before it unlocks.
    const bool closed = abi::load<Order::acquire>(&header().closed) != 0;
    if (gone && !closed) {
      throw Error(ErrorCode::task_failed,
                  fmt::format("{}: the producer died after {} pages, without closing the ring",
                              name_, abi::load<Order::acquire>(&header().published)));
    }
    return closed;
  }

  [[nodiscard]] u64 dropped() const override {
    return abi::load<Order::acquire>(&header().dropped);
  }

 private:
  [[nodiscard]] Header& header() const { return *static_cast<Header*>(mapping_->data()); }
  [[nodiscard]] std::size_t offset_of(std::size_t place) const {
    return ringlane_shm_page_offset(seen_.page_bytes, seen_.pages, place);
  }

  /// Returns whether the ring exists, and its producer has written the header.
  bool find_ring() {
    file_ = OwnedDescriptor(shm_open(path_.c_str(), O_RDWR, 0));
    if (!file_ && errno != ENOENT) {
      fail_to("open " + name_);
    }
    const auto read = [&] { return pread(file_.get(), &seen_, sizeof seen_, 0) == sizeof seen_; };
    // The magic number is written last, so the second reading has all that came before it.
    return file_ && read() && seen_.magic != 0 && read();
  }

  [[nodiscard]] std::size_t checked_size() const {
    struct stat status{};
    if (fstat(file_.get(), &status) != 0) {
      fail_to("examine " + name_);
    }
    if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
      refuse("{}: other users can reach it; make it as this user, with mode 0600", name_);
    }
    if (seen_.magic != RINGLANE_SHM_MAGIC) {
      refuse("{}: it is no ring, as it does not start with RINGLANE", name_);
    }
    if (seen_.version != RINGLANE_SHM_VERSION) {
      refuse("{}: its layout is of version {}, and this ringlane reads version {}", name_,
             seen_.version, RINGLANE_SHM_VERSION);
    }
    if (seen_.page_bytes - 1 >= kMaxPageBytes || seen_.pages - 1 >= kMaxPages) {
      refuse("{}: its header gives {} pages of {} bytes; use from 1 to {} pages of 1 to {} bytes",
             name_, seen_.pages, seen_.page_bytes, kMaxPages, kMaxPageBytes);
    }
    const std::size_t size_bytes = offset_of(seen_.pages);
    if (static_cast<std::size_t>(status.st_size) < size_bytes) {
      refuse("{}: its header needs {} bytes, but it has only {}", name_, size_bytes,
             status.st_size);
    }
    return size_bytes;
  }

  std::string name_;
  std::string path_;
  OwnedDescriptor file_;
  Header seen_{};
  std::optional<SharedMapping> mapping_;
  u64 policy_ = RINGLANE_SHM_BLOCK;
  std::int64_t checked_ns_ = 0;
};

}  // namespace
}  // namespace detail

std::shared_ptr<Source> open_shm(const std::string& name, Timeout timeout) {
  return std::make_shared<detail::ShmSource>(name, timeout);
}

}  // namespace ringlane::stream

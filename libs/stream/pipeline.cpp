// Setting a pipeline up, and ending it.
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <utility>

#include "base/thread.hpp"
#include "stream/pipeline_state.hpp"

namespace ringlane::stream {
namespace detail {
namespace {

constexpr std::size_t kDefaultRingBytes = std::size_t{64} << 20U;
constexpr std::size_t kMinDefaultPages = 16;
constexpr std::size_t kMaxDefaultPages = 4096;
constexpr std::size_t kMaxArmedPages = 64;
constexpr std::chrono::seconds kPatience{2};

PageShape shape_of(const Options& options) {
  PageShape shape = options.sources.empty() ? options.shape : PageShape{0, 1, 0};
  for (const std::shared_ptr<Source>& source : options.sources) {
    if (!source) {
      refuse("stream: a source is null");
    }
    const PageShape its = source->shape();
    shape.page_bytes = std::max(shape.page_bytes, its.page_bytes);
    shape.packets_per_page = std::max(shape.packets_per_page, its.packets_per_page);
    shape.header_bytes = std::max(shape.header_bytes, its.header_bytes);
  }
  const auto check = [](const char* what, std::size_t value, std::size_t least, std::size_t most) {
    if (value < least || value > most) {
      refuse("stream: {} cannot be {}; use from {} to {}", what, value, least, most);
    }
  };
  check("the bytes of a page", shape.page_bytes, 1, kMaxPageBytes);
  check("the packets of a page", shape.packets_per_page, 1, kMaxPacketsPerPage);
  check("the bytes of a header", shape.header_bytes, 0, kMaxHeaderBytes);
  check("the pages of a ring", std::max<std::size_t>(options.pages, 1), 1, kMaxPages);
  return shape;
}

/// How many pages fill the default ring, going by the largest thing that each needs room for.
std::size_t pages_that_fit(const Options& options) {
  std::size_t bytes = options.shape.page_bytes;
  for (const Stage& stage : options.stages) {
    bytes = std::max(bytes, stage.out_bytes);
  }
  return kDefaultRingBytes / bytes;
}

void check_cores(const std::vector<unsigned>& cores) {
  cpu_set_t allowed;
  if (!cores.empty() && sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    fail_to("read the cores that this process may use");
  }
  for (const unsigned core : cores) {
    if (core >= CPU_SETSIZE || !CPU_ISSET(core, &allowed)) {
      refuse("stream: core {} is not among the {} that this process may use", core,
             CPU_COUNT(&allowed));
    }
  }
}

}  // namespace

PipelineState::PipelineState(const Device& device, Options options)
    : device_(device), options_(std::move(options)) {
  options_.shape = shape_of(options_);
  check_cores(options_.cores);
  if (options_.pages == 0) {
    options_.pages = std::clamp(pages_that_fit(options_), kMinDefaultPages, kMaxDefaultPages);
  }
  for (const std::shared_ptr<Source>& source : options_.sources) {
    external_ = std::dynamic_pointer_cast<ExternalSource>(source);
    if (external_ && options_.sources.size() > 1) {
      external_->run(producer_);  // Refuses.
    }
  }
  if (options_.replies) {
    replier_.emplace(device_, options_.replies->udp);
  }
  external_ ? open_external_ring() : open_own_ring();
  options_.stages.clear();  // The chain lets go of constants once they are replaced.
  totals_.ring_pages = ring_.count;
  start_threads();
}

void PipelineState::open_own_ring() {
  ring_.count = options_.pages;
  chain_.emplace(device_, options_, Chain::Shape{options_.shape, ring_.count, false});
  flights_.resize(ring_.count);
  published_.resize(ring_.count);
  freed_.resize(ring_.count);
  for (u32 page = 0; page < ring_.count; ++page) {
    freed_.push(page);
  }
}

void PipelineState::open_external_ring() {
  flights_.resize(std::clamp<std::size_t>(pages_that_fit(options_), 2, kMaxArmedPages));
  chain_.emplace(device_, options_, Chain::Shape{options_.shape, flights_.size(), true});
  ring_ = external_->attach(device_, options_);
  chain_->attach(ring_.pages, ring_.receipt, ring_.receipt_offset_bytes);
}

void PipelineState::start_threads() {
  const std::size_t sources = external_ ? 0 : options_.sources.size();
  running_sources_.store(sources);
  pinned_threads_.store(1);  // The first core is the collector's.
  threads_.reserve(1 + sources);
  threads_.push_back(start_thread("a stream's results", [this] { collect(); }));
  for (std::size_t index = 0; index < sources; ++index) {
    try {
      threads_.push_back(start_thread("a stream's source",
                                      [this, index] { run_source(*options_.sources[index]); }));
    } catch (const Error&) {
      fail(std::current_exception());
      --running_sources_;
    }
  }
}

PipelineState::~PipelineState() {
  stop();
  std::unique_lock lock(mutex_);
  for (u64 seen = totals_.pages; !end_.wait_for(lock, kPatience, [&] { return ended_; });) {
    if (std::exchange(seen, totals_.pages) == totals_.pages) {
      abandoned_.store(true);
    }
  }
  lock.unlock();
  for (std::thread& thread : threads_) {
    thread.join();
  }
}

void PipelineState::pin_thread(std::size_t turn) const {
  if (options_.cores.empty()) {
    return;
  }
  const unsigned core = options_.cores[turn % options_.cores.size()];
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(core, &set);
  if (const int code = pthread_setaffinity_np(pthread_self(), sizeof set, &set); code != 0) {
    fail_to(fmt::format("pin a thread to core {}", core), code);
  }
}

void PipelineState::run_source(Source& source) {
  try {
    producer_.pin_thread();
    source.run(producer_);
  } catch (...) {
    fail(std::current_exception());
  }
  --running_sources_;
}

void PipelineState::fail(std::exception_ptr error) {
  const std::scoped_lock lock(mutex_);
  if (!failure_) {
    failure_ = std::move(error);
  }
  stop();
}

Producer& PipelineState::producer() {
  if (external_) {
    external_->run(producer_);  // Refuses.
  }
  return producer_;
}

bool PipelineState::wait(Timeout timeout) {
  constexpr std::chrono::years kAsGoodAsForever{100};  // Beyond some 290, a deadline overflows.
  std::unique_lock lock(mutex_);
  if (!end_.wait_for(lock, std::min<Timeout>(timeout, kAsGoodAsForever), [&] { return ended_; })) {
    return false;
  }
  if (failure_) {
    std::rethrow_exception(failure_);
  }
  return true;
}

void PipelineState::set_constants(std::size_t stage, const std::vector<Constant>& constants) {
  const std::scoped_lock lock(submit_lock_);
  submit_batch();
  chain_->set_constants(stage, constants);
}

Statistics PipelineState::statistics() {
  std::unique_lock lock(mutex_);
  Statistics now = totals_;
  const bool ended = ended_;
  lock.unlock();
  // What was offered is read last, so that it is never less than the sum of its parts.
  std::ranges::transform(drops_, now.drops.begin(), [](const auto& count) { return count.load(); });
  now.missing = missing_.load();
  if (!external_) {
    now.pending_pages = published_.pushed() - now.pages;
    const u64 passed_over = passed_over_.load();
    now.offered = offered_.load() - passed_over;
    return now;
  }
  const u64 published = ring_.bus_marker
                            ? ring_.bus_marker->value()
                            : abi::load<abi::Order::acquire>(ring_.marker.host_span<u64>().data());
  if (const u64 marker = std::min(published, options_.count); !ended && marker > now.pages) {
    now.pending_pages = std::min<u64>(marker - now.pages, ring_.count + flights_.size());
  }
  now.offered = now.completed + now.total_dropped() + now.pending_pages;
  return now;
}

}  // namespace detail

namespace {

detail::PipelineState& state_of(const std::unique_ptr<detail::PipelineState>& state) {
  if (!state) {
    detail::refuse("stream: this Pipeline was moved from");
  }
  return *state;
}

}  // namespace

Pipeline::Pipeline(const Device& device, Options options)
    : state_(std::make_unique<detail::PipelineState>(device, std::move(options))) {}
Pipeline::Pipeline(Pipeline&& other) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&& other) noexcept = default;
Pipeline::~Pipeline() = default;

Producer& Pipeline::producer() const { return state_of(state_).producer(); }

void Pipeline::stop() const noexcept {
  if (state_) {
    state_->stop();
  }
}

bool Pipeline::wait(Timeout timeout) const { return state_of(state_).wait(timeout); }

void Pipeline::set_constants(std::size_t stage, const std::vector<Constant>& constants) const {
  state_of(state_).set_constants(stage, constants);
}

Statistics Pipeline::statistics() const { return state_of(state_).statistics(); }

}  // namespace ringlane::stream

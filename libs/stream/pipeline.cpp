// Setting a pipeline up, and ending it.
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <utility>

#include "base/thread.hpp"
#include "stream/layouts.hpp"
#include "stream/newest_page.hpp"
#include "stream/pipeline_state.hpp"

namespace ringlane::stream {
namespace detail {
namespace {

constexpr std::size_t kDefaultRingBytes = std::size_t{64} << 20U;
constexpr std::size_t kMinDefaultPages = 16;
constexpr std::size_t kMaxDefaultPages = 4096;
constexpr std::size_t kMaxExternalSlots = 64;
constexpr std::chrono::seconds kPatience{2};
constexpr std::chrono::seconds kReaderPatience{1};
// One on its way, one waiting, and two that a source fills.
constexpr std::size_t kMinNewestPages = 4;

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

/// That of the sources, as far as they agree.
Layout layout_of(const Options& options) {
  std::optional<Layout> common;
  for (const std::shared_ptr<Source>& source : options.sources) {
    const Layout its = source->layout();
    common = {common.value_or(its).element == its.element ? its.element : std::nullopt,
              common.value_or(its) == its ? its.shape : std::nullopt};
  }
  const Layout layout = common && common->element ? *common : options.layout;
  const std::size_t used_bytes = options.sources.size() == 1 ? options.sources[0]->used_bytes() : 0;
  check_layout(layout, used_bytes != 0 ? used_bytes : options.shape.page_bytes, "stream: a page");
  return layout;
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
  options_.layout = layout_of(options_);
  for (const std::string& warning : check_types(options_.stages, options_.layout.element)) {
    warnings_.give(warning);
  }
  options_.copy_pages |= outputs_.emplace(options_).need_pages();
  choose_ring();
  if (options_.replies) {
    replier_.emplace(device_, options_.replies->udp);
  }
  make_slots();
  // A source or a recording is used up only once nothing else can be refused.
  open_sinks();
  if (external_) {
    reader_.emplace(*external_, device_, options_);
  }
  outputs_->start();
  options_.stages.clear();  // The chain lets go of constants once they are replaced.
  delivery_.emplace(Delivery::Parts{options_, *publisher_, *memory_, *outputs_, replier_, warnings_,
                                    external_ != nullptr});
  start_threads();
}

void PipelineState::choose_ring() {
  for (const std::shared_ptr<Source>& source : options_.sources) {
    external_ = std::dynamic_pointer_cast<ExternalSource>(source);
    if (external_ && options_.sources.size() > 1) {
      external_->run(producer_);  // Refuses.
    }
  }
  counts_losses_ = !external_ || external_->counts_losses();
  if (options_.overflow == Overflow::newest) {
    if (external_) {
      options_.sources = {take_newest_pages(std::exchange(external_, nullptr), device_, options_)};
      options_.memory.reset();
    }
    options_.pages = std::max(options_.pages, kMinNewestPages);
  }
}

void PipelineState::make_slots() {
  const bool is_external = external_ != nullptr;
  const std::size_t slots =
      is_external ? std::clamp<std::size_t>(pages_that_fit(options_), 2, kMaxExternalSlots)
                  : options_.pages;
  plan_.emplace(device_, options_, is_external && options_.copy_pages);
  memory_.emplace(device_, options_, *plan_, slots, is_external);
  publisher_.emplace(device_, options_, *plan_, *memory_, counts_,
                     [this](std::exception_ptr error) { fail(std::move(error)); });
}

void PipelineState::open_sinks() {
  const std::vector<std::shared_ptr<Source>>& sources = options_.sources;
  const std::size_t used_bytes =
      sources.size() == 1 ? sources.front()->used_bytes() : options_.shape.page_bytes;
  outputs_->open({.layout = options_.layout,
                  .row_bytes = used_bytes != 0 ? used_bytes : options_.shape.page_bytes,
                  .sized_by_first_page = used_bytes == 0,
                  .page = options_.shape,
                  .frames = options_.shape.packets_per_page > 1 ||
                            std::ranges::any_of(sources, &Source::assembles_frames),
                  .live = sources.empty() || std::ranges::any_of(sources, &Source::live),
                  .overflow = options_.overflow,
                  .give_up = [this] { return sinks_give_up(); },
                  .warn = [this](const std::string& message) { warnings_.give(message); }},
                 options_);
}

/// A run that may lose pages does not wait long for a reader, once its input has ended.
bool PipelineState::sinks_give_up() {
  const bool ending = stopping_.load() || publisher_->is_closed() ||
                      counts_.offered.load() == options_.count ||
                      (!options_.sources.empty() && running_sources_.load() == 0);
  if (options_.overflow != Overflow::block && ending && sinks_deadline_ns_ == 0) {
    sinks_deadline_ns_ = now_ns() + std::chrono::nanoseconds(kReaderPatience).count();
  }
  return abandoned_.load() || (sinks_deadline_ns_ != 0 && now_ns() > sinks_deadline_ns_);
}

void PipelineState::start_threads() {
  const std::size_t sources = options_.sources.size();
  running_sources_.store(sources);
  pinned_threads_.store(1);  // The first core is the delivery thread's.
  threads_.reserve(1 + sources);
  threads_.push_back(start_thread("results", [this] { run_delivery(); }));
  for (std::size_t index = 0; index < sources; ++index) {
    try {
      threads_.push_back(start_thread("source", [this, index] { run_source(index); }));
    } catch (const Error&) {
      fail(std::current_exception());
      --running_sources_;
    }
  }
}

PipelineState::~PipelineState() {
  const bool has_input = options_.sources.empty() || running_sources_.load() != 0;
  has_input && !producer_.stopping() ? stop_as_failed() : stop();
  std::unique_lock lock(mutex_);
  for (std::uint64_t seen = delivery_->totals().pages;
       !end_.wait_for(lock, kPatience, [&] { return ended_; });) {
    if (const std::uint64_t pages = delivery_->totals().pages;
        std::exchange(seen, pages) == pages) {
      keeps_outputs_ = keeps_outputs_.value_or(false);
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

void PipelineState::run_source(std::size_t index) {
  try {
    producer_.pin_thread();
    external_ ? feed_external() : options_.sources[index]->run(producer_);
  } catch (...) {
    fail(std::current_exception());
  }
  --running_sources_;
}

void PipelineState::run_delivery() {
  try {
    pin_thread(0);
    delivery_->run([this] { return input_has_ended(); }, abandoned_);
  } catch (...) {
    fail(std::current_exception());
  }
  publisher_->close();
  // A source may touch what its caller owns, so the pipeline has not ended until they all have.
  for (Backoff backoff(Awaited::thread); running_sources_.load() != 0;) {
    backoff.pause();
  }
  await_stages();
  if (external_) {
    external_->close();
  }
  close_outputs();
  const std::scoped_lock lock(mutex_);
  ended_ = true;
  end_.notify_all();
}

bool PipelineState::input_has_ended() {
  const auto all_counted = [&] {
    const Statistics now = statistics();
    return now.completed + now.total_dropped() + counts_.passed_over.load() == options_.count;
  };
  const bool ended =
      options_.sources.empty()
          ? stopping_.load() || (counts_.offered.load() == options_.count && all_counted())
          : running_sources_.load() == 0;
  if (ended) {
    publisher_->finish();
  }
  return ended;
}

/// After a failure, stages may still be using the caller's memory.
void PipelineState::await_stages() {
  for (const Task& task : publisher_->last_tasks()) {
    for (Backoff backoff(Awaited::input); !task.done() && !abandoned_.load();) {
      backoff.pause();
    }
    if (!task.done()) {
      task.on_completion([mappings = external_](const std::exception_ptr&) {});
    }
  }
}

void PipelineState::close_outputs() {
  std::unique_lock lock(mutex_);
  const bool went_well = !failure_ && !abandoned_.load();
  lock.unlock();
  try {
    if (went_well) {
      memory_->guards().check_all(warnings_);
    }
  } catch (...) {
    fail(std::current_exception());
  }
  lock.lock();
  const bool keeps = keeps_outputs_.value_or(!failure_);
  lock.unlock();
  if (const std::exception_ptr error = outputs_->close(!keeps)) {
    fail(error);
  }
}

void PipelineState::fail(std::exception_ptr error) {
  const std::scoped_lock lock(mutex_);
  if (!failure_) {
    failure_ = std::move(error);
  }
  stop();
}

void PipelineState::stop_as_failed() {
  const std::scoped_lock lock(mutex_);
  keeps_outputs_ = keeps_outputs_.value_or(false);
  stop();
}

void PipelineState::cancel(bool keep_outputs) {
  const std::scoped_lock lock(mutex_);
  if (!ended_ && !failure_) {
    failure_ = std::make_exception_ptr(Error(ErrorCode::cancelled, "the stream was cancelled"));
    keeps_outputs_ = keep_outputs;
  }
  stop();
  abandoned_.store(true);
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

Statistics PipelineState::statistics() {
  std::unique_lock lock(mutex_);
  const bool ended = ended_;
  lock.unlock();
  Statistics now = delivery_->totals();
  now.ring_pages = reader_ ? reader_->ring().count : options_.pages;
  now.uncounted_losses = !counts_losses_;
  // What was offered is read last, so that it is never less than the sum of its parts.
  std::ranges::transform(counts_.drops, now.drops.begin(),
                         [](const auto& count) { return count.load(); });
  now.missing = counts_.missing.load();
  if (!external_) {
    now.pending_pages = publisher_->published_pages() - now.pages;
    const std::uint64_t passed_over = counts_.passed_over.load();
    now.offered = counts_.offered.load() - passed_over;
    return now;
  }
  if (const std::uint64_t marker = std::min(reader_->ring().published(), options_.count);
      !ended && marker > now.pages) {
    now.pending_pages =
        std::min<std::uint64_t>(marker - now.pages, now.ring_pages + publisher_->slots());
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

void Pipeline::stop_as_failed() const { state_of(state_).stop_as_failed(); }

void Pipeline::cancel(bool keep_outputs) const { state_of(state_).cancel(keep_outputs); }

bool Pipeline::wait(Timeout timeout) const { return state_of(state_).wait(timeout); }

void Pipeline::set_constants(std::size_t stage, const std::vector<Constant>& constants) const {
  state_of(state_).set_constants(stage, constants);
}

Statistics Pipeline::statistics() const { return state_of(state_).statistics(); }

}  // namespace ringlane::stream

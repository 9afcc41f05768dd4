// ringlane-bench stream. docs/benchmarks.md describes each case.
#include <fmt/core.h>
#include <ringlane/stream/shm.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <optional>
#include <random>
#include <ringlane/stream.hpp>
#include <thread>

#include "embedded/bench_user_stages_cu.hpp"
#include "stream_consumers.hpp"

namespace ringlane::bench {
namespace {

using Bytes = std::vector<std::byte>;
using stream::kJungfrauPackets;
using stream::kJungfrauPixels;

/// A JUNGFRAU module at 2 kHz.
constexpr double kPacketPeriodUs = 500.0 / kJungfrauPackets;

std::uint64_t byte_sum(std::span<const std::byte> bytes) {
  const auto* first = reinterpret_cast<const unsigned char*>(bytes.data());
  return std::accumulate(first, first + bytes.size(), std::uint64_t{0});
}

/// `count` pages, back to back.
Bytes random_pages(std::size_t count, std::size_t page_bytes) {
  std::vector<std::uint64_t> words(count * page_bytes / sizeof(std::uint64_t));
  std::ranges::generate(words, std::mt19937_64(1));
  const auto bytes = std::as_bytes(std::span(words));
  return {bytes.begin(), bytes.end()};
}

/// What a producer sends, again and again, and the answer to the nth page.
struct Feed {
  Bytes pages{};
  std::size_t page_bytes = 0;
  std::size_t packet_bytes = 0;
  std::function<std::uint64_t(std::uint64_t)> answer{};
  std::function<void(const Consumer&)> check{};  ///< After the first page.
};

/// Their number is prime, so that a stale page of the ring gives a wrong sum.
Feed small_pages() {
  constexpr std::size_t kCount = 17;
  Feed feed{random_pages(kCount, kSmallPageBytes), kSmallPageBytes, kSmallPageBytes};
  std::vector<std::uint64_t> sums;
  for (std::size_t page = 0; page < kCount; ++page) {
    sums.push_back(
        byte_sum(std::span(feed.pages).subspan(page * kSmallPageBytes, kSmallPageBytes)));
    require(std::ranges::count(sums, sums.back()) == 1, "two pages have the same sum");
  }
  feed.answer = [sums](std::uint64_t page) { return sums[page % kCount]; };
  return feed;
}

/// Three frames of dark pixels, of which one in a hundred has switched gain. The second has one
/// pixel too few above the threshold.
std::pair<Feed, FrameJob> detector_frames(const Device& device, bool vetoes) {
  constexpr std::size_t kCount = 3;
  constexpr float kThreshold = 50;
  std::mt19937 random(1);
  std::vector<float> pedestal(3 * kJungfrauPixels);
  std::vector<float> gain(pedestal.size());
  std::ranges::generate(pedestal, [&] { return static_cast<float>(2'900 + random() % 200); });
  std::ranges::generate(gain, [&] { return static_cast<float>(35 + random() % 10); });
  std::vector<std::uint16_t> raw(kJungfrauPixels);
  std::vector<float> energies(kJungfrauPixels);
  for (std::size_t pixel = 0; pixel < kJungfrauPixels; ++pixel) {
    const unsigned table = pixel == 0 || random() % 100 == 0 ? 1 + random() % 2 : 0;
    const unsigned adc = (table == 0 ? 2'800 : 8'000) + random() % 400;
    const std::size_t at = table * kJungfrauPixels + pixel;
    raw[pixel] = (table == 2 ? 3 : table) << 14U | adc;
    energies[pixel] = (static_cast<float>(adc) - pedestal[at]) / gain[at];
  }
  Feed feed{Bytes(kCount * kLargePageBytes), kLargePageBytes, kFramePacketBytes};
  for (std::size_t frame = 0; frame < kCount; ++frame) {
    std::memcpy(&feed.pages[frame * kLargePageBytes], raw.data(), kLargePageBytes);
  }
  std::memset(&feed.pages[kLargePageBytes], 0, sizeof raw[0]);
  feed.answer = [vetoes](std::uint64_t page) {
    return vetoes ? 2 * (page + 1) + (page % kCount == 1 ? 0 : 1) : page + 1;
  };
  feed.check = [energies](const Consumer& consumer) {
    std::vector<float> found(kJungfrauPixels);
    consumer.frame().download(std::span(found));
    require(found == energies, "the corrected frame is wrong");
  };
  const auto bright = std::ranges::count_if(energies, [](float keV) { return keV > kThreshold; });
  return {std::move(feed),
          FrameJob{device.upload(std::span(pedestal)), device.upload(std::span(gain)), vetoes,
                   kThreshold, static_cast<std::uint32_t>(bright)}};
}

/// As compare(), with the tail that real-time users choose by.
Result compare_latencies(const Samples& ringlane, const std::vector<Samples>& baselines,
                         double fraction = 0.5) {
  Result result = compare(ringlane, baselines, fraction);
  result.facts = {{"p99_9_us", percentile(ringlane.total_us, 0.999)},
                  {"max_us", std::ranges::max(ringlane.total_us)}};
  return result;
}

double resident_mebibytes() {
  double total_pages = 0;
  double resident_pages = 0;
  std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
  return resident_pages * getpagesize() / (1U << 20U);
}

/// A folder in memory, which goes with this object.
class MemoryFolder {
 public:
  explicit MemoryFolder(std::uintmax_t needed_bytes) {
    if (std::filesystem::space(path_.parent_path()).available < needed_bytes) {
      throw Skipped(fmt::format("it needs {} MiB in /dev/shm", needed_bytes >> 20U));
    }
    std::filesystem::create_directory(path_);
  }
  MemoryFolder(const MemoryFolder&) = delete;
  MemoryFolder& operator=(const MemoryFolder&) = delete;
  ~MemoryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] std::string file(const char* name) const { return path_ / name; }

 private:
  std::filesystem::path path_ = fmt::format("/dev/shm/ringlane-bench-{}", getpid());
};

/// Random pages, back to back, and the sum of each one's bytes.
struct SummedPages {
  SummedPages(std::size_t count, std::size_t page_bytes) : bytes(random_pages(count, page_bytes)) {
    for (std::size_t offset = 0; offset < bytes.size(); offset += page_bytes) {
      sums.push_back(byte_sum(std::span(bytes).subspan(offset, page_bytes)));
    }
  }

  Bytes bytes;
  std::vector<std::uint64_t> sums;
};

/// A pipeline that this process fills. With `replies`, a stage answers, and otherwise the callback.
class OwnRing final : public Consumer {
 public:
  OwnRing(const Device& device, stream::Options options, bool replies, bool settles = true)
      : Consumer(device), device_(device), settles_(settles) {
    options.pages = kLatencyRingPages;
    if (replies) {
      options.replies = stream::Replies{word()};
    }
    options.on_result = [this, replies](const stream::Result& result) {
      std::uint64_t value = result.sequence + 1;
      if (result.out.size() == sizeof value) {
        std::memcpy(&value, result.out.data(), sizeof value);
      }
      if (result.sequence == 0) {
        first_out_.store(result.device_out);
      }
      if (!replies) {
        answer().store(value, std::memory_order_release);
      }
    };
    producer_ = &pipeline_.emplace(device, std::move(options)).producer();
  }

  std::byte* claim() override {
    const std::optional<stream::Page> page = producer_->claim();
    if (!page || producer_->offer() == 0) {
      pipeline_->wait(kTimeout);
    }
    page_ = page.value();
    return page_.bytes.data();
  }
  void settle(std::size_t bytes) override {
    if (settles_) {
      producer_->settle(page_, bytes);
    }
  }
  void publish() override { producer_->publish(page_, page_.bytes.size()); }

  [[nodiscard]] Buffer frame() const override {
    for (const Stopwatch waited; first_out_.load() == nullptr; std::this_thread::yield()) {
      require(waited.elapsed_us() < kTimeoutUs, "the first frame was not delivered");
    }
    return device_.wrap(const_cast<void*>(first_out_.load()), kJungfrauPixels * sizeof(float));
  }

 private:
  Device device_;
  bool settles_;
  std::atomic<const void*> first_out_{nullptr};
  std::optional<stream::Pipeline> pipeline_;
  stream::Producer* producer_ = nullptr;
  stream::Page page_;
};

/// A pipeline that waits on a marker, as for another process. If its pages are short, one has also
/// been dropped before them.
class SharedRing final : public Consumer {
 public:
  SharedRing(const Device& device, const stream::Stage& stage, std::size_t place_bytes)
      : Consumer(device) {
    const std::string name = fmt::format("bench-{}", getpid());
    require(ringlane_shm_create(&ring_, name.c_str(), place_bytes, kLatencyRingPages) == 0,
            "cannot make a ring in shared memory");
    ring_.header->dropped = place_bytes > kSmallPageBytes ? 1 : 0;
    pipeline_.emplace(device, stream::Options{.sources = {stream::open_shm(name)},
                                              .stages = {stage},
                                              .replies = stream::Replies{word()}});
  }
  ~SharedRing() override { ringlane_shm_close(&ring_); }

  std::byte* claim() override {
    void* page = ringlane_shm_claim(&ring_);
    require(page != nullptr, "the pipeline has ended");
    return static_cast<std::byte*>(page);
  }
  void publish() override { ringlane_shm_publish(&ring_, kSmallPageBytes); }

 private:
  ringlane_shm ring_{};
  std::optional<stream::Pipeline> pipeline_;
};

/// Sends pages as an instrument would, and times each from its publication to the right answer.
class Instrument {
 public:
  Instrument(const Device& device, Consumer& consumer, const Feed& feed)
      : shares_cores_(device.capabilities().host_memory), consumer_(consumer), feed_(feed) {
    send();
    if (feed.check) {
      feed.check(consumer);
    }
  }

  /// The pause is random, so that no poller falls into step with the pages.
  Timing send() { return send(std::uniform_real_distribution(10.0, 15.0)(random_)); }

  Timing send(double pause_us) {
    const Stopwatch clock;
    const std::byte* source = &feed_.pages[sent_ * feed_.page_bytes % feed_.pages.size()];
    const std::uint64_t expected = feed_.answer(sent_++);
    std::byte* page = consumer_.claim();
    double due_us = pause_us;
    for (std::size_t offset = 0; offset < feed_.page_bytes; offset += feed_.packet_bytes) {
      if (offset != 0) {
        consumer_.settle(offset);
      }
      while (clock.elapsed_us() < due_us) {
        let_others_run();
      }
      std::memcpy(page + offset, source + offset, feed_.packet_bytes);
      due_us += kPacketPeriodUs;
    }

    constexpr unsigned kSpinsBetweenClockReads = 1U << 12;
    const std::atomic_ref<std::uint64_t> answer = consumer_.answer();
    const Stopwatch stopwatch;
    consumer_.publish();
    for (unsigned spins = 1; answer.load(std::memory_order_acquire) != expected; ++spins) {
      let_others_run();
      if (spins % kSpinsBetweenClockReads == 0 && stopwatch.elapsed_us() > kTimeoutUs) {
        require(false, fmt::format("page {} was answered with {}, not {}", sent_ - 1, answer.load(),
                                   expected));
      }
    }
    return {.total_us = stopwatch.elapsed_us()};
  }

 private:
  void let_others_run() const {
    if (shares_cores_) {
      std::this_thread::yield();
    }
  }

  bool shares_cores_;
  Consumer& consumer_;
  const Feed& feed_;
  std::uint64_t sent_ = 0;
  std::minstd_rand random_;
};

/// A ring that is filled once, and whose pages are then published as fast as they come free.
class FilledRing {
 public:
  FilledRing(const Device& device, stream::Stage stage, const SummedPages& pages,
             std::vector<std::shared_ptr<stream::Sink>> sinks = {})
      : sums_(pages.sums),
        pipeline_(device, {.shape = {pages.bytes.size() / sums_.size()},
                           .pages = sums_.size(),
                           .stages = {std::move(stage)},
                           .on_result = [this](const stream::Result& result) { take(result); },
                           .sinks = std::move(sinks)}) {
    stream::Producer& producer = pipeline_.producer();
    std::vector<stream::Page> claimed(sums_.size());
    std::ranges::generate(claimed, [&] { return producer.claim().value(); });
    for (const stream::Page& page : claimed) {
      std::memcpy(page.bytes.data(), &pages.bytes[page.index * page.bytes.size()],
                  page.bytes.size());
      producer.publish(page, page.bytes.size(),
                       {.frame_id = page.index, .packets = producer.offer()});
    }
    await(sums_.size());
  }

  /// Closes the sinks. Returns how many pages there were.
  std::uint64_t finish() {
    pipeline_.stop();
    require(pipeline_.wait(kTimeout), "the pipeline did not end");
    return delivered_.load();
  }

  Timing run(std::size_t count) {
    stream::Producer& producer = pipeline_.producer();
    const std::uint64_t end = delivered_.load() + count;
    const Stopwatch stopwatch;
    for (std::size_t sent = 0; sent < count; ++sent) {
      const stream::Page page = producer.claim().value();
      producer.publish(page, page.bytes.size(),
                       {.frame_id = page.index, .packets = producer.offer()});
    }
    await(end);
    return {.total_us = stopwatch.elapsed_us()};
  }

 private:
  void take(const stream::Result& result) {
    std::uint64_t sum = 0;
    std::memcpy(&sum, result.out.data(), sizeof sum);
    if (sum != sums_[result.info.frame_id]) {
      require(false, fmt::format("the sum of page {} is wrong", result.sequence));
    }
    delivered_.store(result.sequence + 1, std::memory_order_release);
  }

  void await(std::uint64_t pages) const {
    for (const Stopwatch waited; delivered_.load() < pages; std::this_thread::yield()) {
      if (pipeline_.producer().stopping() || waited.elapsed_us() > kTimeoutUs) {
        require(pipeline_.wait(kTimeout), "the last pages were not delivered");
      }
    }
  }

  std::span<const std::uint64_t> sums_;
  alignas(64) std::atomic<std::uint64_t> delivered_{0};
  alignas(64) stream::Pipeline pipeline_;
};

class StreamCases {
 public:
  explicit StreamCases(const Device& device) : device_(device) {
#ifdef RINGLANE_BENCH_CUDA
    if (device.info().backend == "cuda") {
      baselines_ = make_cuda_stream_baselines(device);
    }
#endif
  }

  Result page(double fraction) {
    if (!page_) {
      page_ = time_pages("ringlane", *own_ring(true));
    }
    return compare_latencies(*page_, page_baselines(), fraction);
  }

  Result plain_page() {
    const Samples samples = time_pages(
        "ringlane", *std::make_unique<OwnRing>(
                        device_, stream::Options{.stages = {user_stage("sum_and_reply")}}, true));
    return compare_latencies(samples, page_baselines());
  }

  Result page_to_callback() {
    const Samples samples = time_pages("ringlane", *own_ring(false));
    return compare_latencies(samples, page_baselines());
  }

  /// Pages that do not fill their place in the ring are not steady.
  Result page_in_shared_memory(std::size_t place_bytes) {
    const Samples samples = time_pages(
        "ringlane", *std::make_unique<SharedRing>(
                        device_, stream::checksum(device_, kSmallPageBytes), place_bytes));
    return compare_latencies(samples, page_baselines());
  }

  Result page_after_idling() {
    constexpr double kIdleUs = 10e6;
    const std::unique_ptr<Consumer> consumer = own_ring(true);
    Instrument instrument(device_, *consumer, pages_);
    const Samples busy = sample("busy", [&] { return instrument.send(); }, 1, page_effort());
    return {.ringlane = instrument.send(kIdleUs).total_us,
            .baselines = {{"busy", median(busy.total_us)}}};
  }

  Result small_rate(bool plain) {
    constexpr std::size_t kBaselineLaps = 8;
    const auto baseline = [&](const Buffer& ring, auto sums, std::size_t streams) {
      return baselines_->launches(ring, sums, kBaselineLaps, streams);
    };
    return rate(plain ? user_stage("sum_to_out") : stream::checksum(device_, kSmallPageBytes),
                {kSmallRingPages, kSmallPageBytes}, on_cpu() ? 100'000 : 1'000'000, "mapped-launch",
                kBaselineLaps, baseline);
  }

  /// Its runs have ten million pages in all, on a GPU.
  Result recorded_rate() {
    constexpr Effort kEffort{.warm_up_runs = 1, .min_runs = 3, .max_runs = 3, .budget_us = 0};
    constexpr std::size_t kRecordedPageBytes = 200;  // A row, and a line of the index.
    const std::size_t count = on_cpu() ? 250'000 : 2'500'000;
    const MemoryFolder folder((kEffort.warm_up_runs + kEffort.max_runs) * count *
                              kRecordedPageBytes);
    const SummedPages pages(kSmallRingPages, kSmallPageBytes);
    const stream::Stage stage = stream::checksum(device_, kSmallPageBytes);

    std::optional<FilledRing> ring(std::in_place, device_, stage, pages);
    const Samples unrecorded =
        sample("unrecorded", [&] { return ring->run(count); }, count, kEffort);
    ring.emplace(device_, stage, pages, std::vector{stream::open_recorder(folder.file("sums"))});
    const double before_mib = resident_mebibytes();
    Result result =
        compare(sample("ringlane", [&] { return ring->run(count); }, count, kEffort), {unrecorded});
    result.facts = {{"memory_growth_mib", resident_mebibytes() - before_mib}};
    const std::uint64_t rows = ring->finish();
    require(std::filesystem::file_size(folder.file("sums")) == rows * sizeof(std::uint64_t),
            "the recording lacks rows");
    return result;
  }

  Result large_rate() {
    constexpr std::size_t kRingPages = 64;
    constexpr std::size_t kLaps = 16;
    const auto baseline = [&](const Buffer& ring, auto /*sums*/, std::size_t streams) {
      return baselines_->copies(ring, kLaps, streams);
    };
    return rate(stream::checksum(device_, kLargePageBytes), {kRingPages, kLargePageBytes},
                kRingPages * kLaps, "floor", kLaps, baseline);
  }

  Result frame(bool vetoes, bool settles) {
    const Effort effort{5, on_cpu() ? 20U : 200U, 200, 0};
    const std::pair<Feed, FrameJob> made = detector_frames(device_, vetoes);
    const FrameJob& job = made.second;
    stream::Options options{.shape = {kLargePageBytes, kJungfrauPackets},
                            .stages = {stream::jungfrau(device_, job.pedestal, job.gain)},
                            .results = Memory::device};
    if (vetoes) {
      options.stages.push_back(
          stream::veto(device_, kJungfrauPixels * sizeof(float),
                       {.threshold = job.threshold, .min_pixels = job.min_pixels}));
    }
    const Samples samples =
        time("ringlane", *std::make_unique<OwnRing>(device_, options, vetoes, settles), made.first,
             effort);
    return compare_latencies(samples, time_baselines(baselines_->frames(job), made.first, effort));
  }

 private:
  static constexpr std::size_t kSmallRingPages = 4096;

  /// With the default of every option that a stage can do without.
  [[nodiscard]] stream::Stage user_stage(std::string_view name) const {
    if (!device_.capabilities().cuda_source) {
      throw Skipped("its stage is in CUDA C++");
    }
    return {.kernel = device_.compile(embedded::bench_user_stages_cu(), {.name = "user_stages.cu"})
                          .kernel(name),
            .launch = {.block = on_cpu() ? 1 : 256},
            .out_bytes = sizeof(std::uint64_t)};
  }

  [[nodiscard]] bool on_cpu() const { return device_.capabilities().host_memory; }
  [[nodiscard]] Effort page_effort() const {
    return on_cpu() ? Effort{10, 100, 10'000, 250'000} : Effort{1'000, 20'000, 20'000, 0};
  }

  [[nodiscard]] std::unique_ptr<Consumer> own_ring(bool replies) const {
    return std::make_unique<OwnRing>(
        device_, stream::Options{.stages = {stream::checksum(device_, kSmallPageBytes)}}, replies);
  }

  Samples time(const std::string& name, Consumer& consumer, const Feed& feed,
               const Effort& effort) const {
    Instrument instrument(device_, consumer, feed);
    if (name != "ringlane") {
      wait_until_parked(device_);  // Checking a frame is free to wake the executor.
    }
    return sample(name, [&] { return instrument.send(); }, 1, effort);
  }
  Samples time_pages(const std::string& name, Consumer& consumer) const {
    return time(name, consumer, pages_, page_effort());
  }

  [[nodiscard]] std::vector<Samples> time_baselines(const std::vector<StreamBaselines::Way>& ways,
                                                    const Feed& feed, const Effort& effort) const {
    std::vector<Samples> all;
    all.reserve(ways.size());
    for (const StreamBaselines::Way& way : ways) {
      all.push_back(measure_baseline(device_, way.name,
                                     [&] { return time(way.name, *way.make(), feed, effort); }));
    }
    return all;
  }

  const std::vector<Samples>& page_baselines() {
    if (!page_baselines_) {
      page_baselines_ = time_baselines(baselines_->checksums(), pages_, page_effort());
    }
    return *page_baselines_;
  }

  /// The baseline gets 1, 2 and 4 streams, and its best counts.
  template <class Baseline>
  Result rate(const stream::Stage& stage, const SummedPages& pages, std::size_t count,
              const std::string& name, std::size_t laps, const Baseline& baseline) const {
    constexpr Effort kEffort{.warm_up_runs = 1, .min_runs = 3, .max_runs = 7, .budget_us = 100'000};
    auto filled = std::make_unique<FilledRing>(device_, stage, pages);
    const Samples samples = sample("ringlane", [&] { return filled->run(count); }, count, kEffort);
    filled.reset();

    const Buffer ring = device_.upload(std::span(pages.bytes), Memory::host);
    std::vector<Samples> rivals;
    for (const std::size_t streams : {1, 2, 4}) {
      if (const Runner run = baseline(ring, std::span(pages.sums), streams)) {
        rivals.push_back(measure_baseline(
            device_, name, [&] { return sample(name, run, laps * pages.sums.size(), kEffort); }));
      }
    }
    return compare(samples, rivals);
  }

  Device device_;
  std::unique_ptr<StreamBaselines> baselines_ = std::make_unique<StreamBaselines>();
  Feed pages_ = small_pages();
  std::optional<Samples> page_;
  std::optional<std::vector<Samples>> page_baselines_;
};

}  // namespace

void run_stream(Suite& suite) {
  StreamCases cases(suite.device());
  suite.run("page-4k", [&] { return cases.page(0.5); });
  suite.run("page-4k-p99", [&] { return cases.page(0.99); });
  suite.run("page-4k-p999", [&] { return cases.page(0.999); });
  suite.run("page-4k-plain", [&] { return cases.plain_page(); });
  suite.run("page-4k-callback", [&] { return cases.page_to_callback(); });
  suite.run("page-4k-shm", [&] { return cases.page_in_shared_memory(kSmallPageBytes); });
  suite.run("page-4k-shm-gated", [&] { return cases.page_in_shared_memory(2 * kSmallPageBytes); });
  suite.run_if_named("page-4k-idle", [&] { return cases.page_after_idling(); });
  suite.run("rate-4k", [&] { return cases.small_rate(false); });
  suite.run("rate-4k-plain", [&] { return cases.small_rate(true); });
  suite.run("rate-4k-recorded", [&] { return cases.recorded_rate(); });
  suite.run("rate-1m", [&] { return cases.large_rate(); });
  suite.run("jungfrau-frame", [&] { return cases.frame(false, true); });
  suite.run("jungfrau-veto", [&] { return cases.frame(true, true); });
  suite.run("jungfrau-at-once", [&] { return cases.frame(false, false); });
}

}  // namespace ringlane::bench

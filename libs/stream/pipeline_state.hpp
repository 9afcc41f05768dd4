#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <ringlane/stream/pipeline.hpp>
#include <thread>
#include <vector>

#include "stream/delivery.hpp"
#include "stream/external_source.hpp"
#include "stream/ring_reader.hpp"

namespace ringlane::stream::detail {

/// Makes a pipeline's parts, starts their threads, and ends them in order. Pages come in through
/// the Publisher, from Producers or an ExternalFeed, and leave through the Delivery.
class PipelineState {
 public:
  PipelineState(const Device& device, Options options);
  ~PipelineState();

  Producer& producer();
  void stop() noexcept { stopping_.store(true); }
  void stop_as_failed();
  void cancel(bool keep_outputs);
  bool wait(Timeout timeout);
  void set_constants(std::size_t stage, const std::vector<Constant>& constants) {
    publisher_->set_constants(stage, constants);
  }
  Statistics statistics();

 private:
  friend class stream::Producer;
  friend class ExternalFeed;

  void choose_ring();
  void make_slots();
  void open_sinks();
  bool sinks_give_up();
  void start_threads();
  void pin_thread(std::size_t turn) const;
  /// Notes the first failure, and stops the sources.
  void fail(std::exception_ptr error);

  // On a source's thread.
  void run_source(std::size_t index);
  void feed_external();

  // On the delivery thread.
  void run_delivery();
  /// Once it is true, nothing more is published.
  bool input_has_ended();
  void await_stages();
  void close_outputs();

  // Fixed once the threads run.
  Device device_;
  Options options_;
  Warnings warnings_{options_.on_warning};
  Producer producer_{*this};
  std::shared_ptr<ExternalSource> external_;
  bool counts_losses_ = true;
  std::optional<RingReader> reader_;
  std::optional<Plan> plan_;
  std::optional<PageMemory> memory_;
  std::optional<Publisher> publisher_;
  std::optional<Replier> replier_;
  std::optional<Outputs> outputs_;
  std::optional<Delivery> delivery_;
  PacketCounts counts_;

  alignas(64) std::atomic<bool> stopping_{false};
  std::atomic<bool> abandoned_{false};  // No thread is to wait for tasks any more.
  std::atomic<std::size_t> running_sources_{0};
  std::atomic<std::size_t> pinned_threads_{0};
  std::int64_t sinks_deadline_ns_ = 0;

  alignas(64) std::mutex mutex_;  // Guards the next three.
  std::exception_ptr failure_;
  std::optional<bool> keeps_outputs_;  // By default, unless there is a failure.
  bool ended_ = false;
  std::condition_variable end_;
  std::vector<std::thread> threads_;
};

}  // namespace ringlane::stream::detail

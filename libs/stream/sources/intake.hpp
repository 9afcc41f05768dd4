#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <ringlane/stream/sources.hpp>
#include <span>
#include <vector>

#include "stream/sources/assembler.hpp"
#include "stream/sources/counter.hpp"
#include "stream/sources/packet.hpp"
#include "stream/sources/share_producer.hpp"
#include "stream/warnings.hpp"

namespace ringlane::stream::detail {

/// Where the packets of all inputs meet. It offers each, filters it, follows its counter, and makes
/// it a page or a part of a frame. Thread-safe.
class Intake {
 public:
  Intake(const PacketOptions& options, std::size_t inputs, Warnings& warnings);

  /// Before all the calls that follow.
  void start(Producer& producer);

  /// Publishes or releases the packets' pages. Returns whether the input should go on.
  bool take(std::size_t input, std::span<const Packet> packets);

  /// Shows the counter a packet of an earlier share, of which only the first bytes were read.
  void follow(std::size_t input, const Packet& packet);

  /// Packets that the operating system dropped.
  void take_lost(std::uint64_t packets);

  /// No packet is waiting at an input: a time to deliver the frames that have timed out.
  void idle();

  /// After the inputs have ended.
  void finish();

  /// Ends all inputs, because one has failed.
  void abandon();

  /// Whether inputs should end now; and whether they should once they have taken what is waiting.
  [[nodiscard]] bool stopping() const;
  [[nodiscard]] bool finishing() const { return options_.finish && options_.finish(); }

  [[nodiscard]] Producer& producer() const { return share_producer_->producer(); }
  [[nodiscard]] ShareProducer& share_producer() { return *share_producer_; }
  [[nodiscard]] const PacketOptions& options() const { return options_; }
  [[nodiscard]] Warnings& warnings() const { return warnings_; }
  [[nodiscard]] std::optional<CounterReport> counter(std::size_t input) const;
  /// As Assembler::acquisition_of.
  [[nodiscard]] std::uint64_t acquisition_of(std::size_t input);

  /// Whether the options leave it out.
  [[nodiscard]] bool filters(const Packet& packet) const;

 private:
  [[nodiscard]] bool is_wanted(const io::Endpoint& sender) const;
  std::optional<Drop> admit(std::size_t input, const Packet& packet);
  std::optional<Drop> publish(const Packet& packet);

  const PacketOptions& options_;
  std::size_t inputs_;
  Warnings& warnings_;
  std::vector<io::Endpoint> senders_;  // The port 0 stands for any.
  std::optional<ShareProducer> share_producer_;
  std::atomic<bool> abandoned_ = false;  // Relaxed: it orders nothing, and threads are joined.

  std::mutex frames_mutex_;
  std::optional<Assembler> assembler_;
  mutable std::mutex counters_mutex_;
  std::vector<Counter> counters_;
  std::vector<std::optional<io::Endpoint>> counted_senders_;  // For each input, the first.
};

}  // namespace ringlane::stream::detail

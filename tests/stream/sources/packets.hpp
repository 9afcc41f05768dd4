// What the tests of packet sources share: captures built byte by byte, and a pipeline that keeps
// its pages. They run on the default device, which RINGLANE_DEVICE chooses.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <ringlane/stream.hpp>
#include <string>
#include <vector>

#include "support/checks.hpp"

namespace ringlane::test::packets {

using stream::Drop;
using Bytes = std::string;
using Packets = std::vector<Bytes>;

inline constexpr u64 kPort = 7502;
inline constexpr u64 kEthernet = 1;  // pcap's numbers for links.
inline constexpr u64 kRawIp = 101;

inline Bytes little(u64 value, std::size_t count) {
  Bytes bytes;
  for (; bytes.size() < count; value >>= 8U) {
    bytes += static_cast<char>(value);
  }
  return bytes;
}

inline Bytes big(u64 value, std::size_t count) {
  Bytes bytes = little(value, count);
  std::ranges::reverse(bytes);
  return bytes;
}

/// The same bytes for the same seed, and none of them 0.
inline Bytes noise(u64 seed, std::size_t count) {
  Bytes bytes;
  while (bytes.size() < count) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    bytes += static_cast<char>(seed >> 56U | 1U);
  }
  return bytes;
}

/// A UDP datagram as IP packets that hold up to `piece_bytes` of it each. IPv6 gets an extension.
inline Packets ip_packets(int version, const Bytes& payload, u64 identification = 1,
                          std::size_t piece_bytes = 65'528, u64 port = kPort) {
  const Bytes udp = big(4000, 2) + big(port, 2) + big(8 + payload.size(), 2) + big(0, 2) + payload;
  Packets packets;
  for (std::size_t at = 0; at < udp.size(); at += piece_bytes) {
    Bytes piece = udp.substr(at, piece_bytes);
    const u64 more = at + piece_bytes < udp.size() ? 1 : 0;
    if (version == 4) {
      packets.push_back(big(0x4500, 2) + big(20 + piece.size(), 2) + big(identification, 2) +
                        big(more << 13U | at / 8, 2) + big(0x4011'0000, 4) + noise(0, 8) + piece);
      continue;
    }
    const bool fragmented = udp.size() > piece_bytes;
    if (fragmented) {
      piece = big(0x1100, 2) + big(at | more, 2) + big(identification, 4) + piece;
    }
    packets.push_back(big(0x6000'0000, 4) + big(8 + piece.size(), 2) + big(0x0040, 2) +
                      noise(0, 32) + big(fragmented ? 44 : 17, 1) + big(0, 7) + piece);
  }
  return packets;
}

inline Bytes pcap(u64 link, const Packets& records, Bytes (*number)(u64, std::size_t) = little,
                  u64 magic = 0xA1B2C3D4) {
  Bytes file = number(magic, 4) + number(2, 2) + number(4, 2) + number(0, 8) + number(262'144, 4) +
               number(link, 4);
  for (const Bytes& record : records) {
    file += number(0, 8) + number(record.size(), 4) + number(record.size(), 4) + record;
  }
  return file;
}

/// A section in which each record has an interface of its own, on the link that is paired with it.
inline Bytes pcapng(const std::vector<std::pair<u64, Bytes>>& records,
                    Bytes (*number)(u64, std::size_t) = little) {
  const auto block = [&](u64 type, Bytes body) {
    body.resize((body.size() + 3) / 4 * 4);
    const Bytes size = number(12 + body.size(), 4);
    return number(type, 4) + size + body + size;
  };
  Bytes file =
      block(0x0A0D0D0A, number(0x1A2B3C4D, 4) + number(1, 2) + number(0, 2) + number(~u64{0}, 8));
  for (std::size_t index = 0; index < records.size(); ++index) {
    file += block(1, number(records[index].first, 2) + number(0, 2) + number(65'535 + index, 4));
  }
  for (u64 index = 0; const auto& [link, record] : records) {
    file += block(6, number(index++, 4) + Bytes(8, 0) + number(record.size(), 4) +
                         number(record.size(), 4) + record);
  }
  return file;
}

inline Bytes pcapng(u64 link, const Packets& records) {
  std::vector<std::pair<u64, Bytes>> linked;
  linked.reserve(records.size());
  for (const Bytes& record : records) {
    linked.emplace_back(link, record);
  }
  return pcapng(linked);
}

inline Bytes capture_of(const Packets& payloads) {
  Packets records;
  for (const Bytes& payload : payloads) {
    records.push_back(ip_packets(4, payload).front());
  }
  return pcap(kRawIp, records);
}

/// Packets of kFrames: a 16-bit id, an index, a spare byte and then the payload.
inline constexpr std::size_t kPayloadBytes = 40;
inline constexpr stream::FrameLayout kFrames{.id = {.offset = 0, .bytes = 2},
                                             .index = {.offset = 2, .bytes = 1},
                                             .packets = 4,
                                             .header_bytes = 4,
                                             .packet_bytes = 4 + kPayloadBytes};

inline Bytes payload_of(u64 id, u64 place) {
  return noise(id % 65'536 * 256 + place, kPayloadBytes);
}

inline Bytes packet(u64 id, u64 place) {
  return little(id, 2) + little(place, 2) + payload_of(id, place);
}

struct Delivered {
  u64 sequence = 0;
  u64 id = 0;
  u64 missing = 0;  ///< The mask's first word.
  Bytes header{};
  Bytes bytes{};
  u64 acquisition = 0;
};

struct Outcome {
  stream::Statistics totals{};
  std::vector<Delivered> pages{};
  std::string warnings{};

  [[nodiscard]] Packets contents() const {
    Packets all;
    for (const Delivered& page : pages) {
      all.push_back(page.bytes);
    }
    return all;
  }
};

class PacketTest : public testing::Test {
 protected:
  static void SetUpTestSuite() { device = Device::open(); }
  static void TearDownTestSuite() { device = {}; }

  void open(const std::vector<std::string>& inputs, stream::PacketOptions options) {
    pipeline.reset();
    started_ = false;
    outcome_ = {};
    options.on_warning = [this](const std::string& text) { outcome_.warnings += text + '\n'; };
    source = stream::open_packets(inputs, std::move(options));
  }

  /// With a checksum stage, which must see each page as the host does.
  void start(stream::Options options = {.pages = 16}) {
    options.sources = {source};
    options.stages = {stream::checksum(device, source->shape().page_bytes)};
    options.on_result = [this, also = options.on_result](const stream::Result& result) {
      keep(result);
      if (also) {
        also(result);
      }
    };
    pipeline.emplace(device, std::move(options));
    started_ = true;
  }

  /// Also for a callback, which may run before start() has returned.
  [[nodiscard]] stream::Statistics so_far() const {
    return started_ ? pipeline->statistics() : stream::Statistics{};
  }

  /// Waits for the end, and checks that every packet is in exactly one counter.
  Outcome finish() {
    EXPECT_TRUE(pipeline->wait(kPatience)) << device.dump();
    const stream::Statistics& totals = outcome_.totals = pipeline->statistics();
    EXPECT_EQ(totals.offered, totals.completed + totals.total_dropped());
    EXPECT_EQ(totals.pages, outcome_.pages.size());
    return outcome_;
  }

  Outcome play(const std::vector<Bytes>& captures, const stream::PacketOptions& options = {},
               const stream::Options& ring = {.pages = 16}, const std::string& port = {}) {
    std::vector<std::string> inputs;
    inputs.reserve(captures.size());
    for (const Bytes& capture : captures) {
      inputs.push_back("pcap:" + scratch.write(std::to_string(inputs.size()), capture) + port);
    }
    open(inputs, options);
    start(ring);
    return finish();
  }

  static inline Device device;

 private:
  void keep(const stream::Result& result) {
    const auto text = [](std::span<const std::byte> bytes) {
      return Bytes(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    };
    u64 sum = 0;
    for (const std::byte byte : result.page) {
      sum += std::to_integer<u64>(byte);
    }
    EXPECT_EQ(text(result.out), little(sum, sizeof sum));
    outcome_.pages.push_back({result.sequence, result.info.frame_id,
                              result.info.missing.empty() ? 0 : result.info.missing[0],
                              text(result.info.header), text(result.page),
                              result.info.acquisition});
  }

  Outcome outcome_;
  std::atomic<bool> started_ = false;

 protected:
  Scratch scratch;
  std::shared_ptr<stream::PacketSource> source;
  std::optional<stream::Pipeline> pipeline;
};

}  // namespace ringlane::test::packets

// Frames as instruments send them: ids that start again or step, and several senders.
#include <fmt/core.h>

#include <map>
#include <random>
#include <set>
#include <sstream>

#include "stream/sources/packets.hpp"

namespace ringlane::test::packets {
namespace {

using stream::Field;

/// Its payload says whose it is.
struct Sent {
  u64 run = 0;  // The instrument's acquisition.
  u64 id = 0;
  u64 place = 0;
  u64 second = 0;
  u64 sender = 0;

  [[nodiscard]] Bytes payload() const {
    return little(run + 1, 2) + little(id, 2) + little(place, 2) + noise(id, kPayloadBytes - 6);
  }
};

Bytes capture_sent(const std::vector<Sent>& all) {
  constexpr std::size_t kSourceAddressEnd = 15;
  Bytes file = pcap(kRawIp, {});
  for (const Sent& sent : all) {
    Bytes record = ip_packets(4, little(sent.id, 2) + little(sent.place, 2) + sent.payload())[0];
    record.replace(kSourceAddressEnd - 3, 4, big(0x0A00'0001 + sent.sender, 4));
    file += little(sent.second, 8) + little(record.size(), 4) + little(record.size(), 4) + record;
  }
  return file;
}

class Acquisitions : public PacketTest {
 protected:
  /// From words such as "a7:013" for packets 0, 1 and 3 of frame 7 of run a, "b8" for all of a
  /// frame, and "..." for a minute's pause.
  static std::vector<Sent> script(const std::string& words) {
    std::vector<Sent> all;
    u64 second = 0;
    std::istringstream stream(words);
    for (std::string word; stream >> word;) {
      if (word == "...") {
        second += 60;
        continue;
      }
      const std::size_t colon = word.find(':');
      for (const char place : colon == std::string::npos ? "0123" : word.substr(colon + 1)) {
        all.push_back({u64(word[0] - 'a'), std::stoull(word.substr(1)), u64(place - '0'), second});
      }
    }
    return all;
  }

  /// The run that a frame's bytes are from. They must all be that run's, and in their places.
  static u64 run_of(const Delivered& frame, std::size_t packets) {
    std::optional<u64> run;
    for (u64 place = 0; place < packets; ++place) {
      const Bytes found = frame.bytes.substr(place * kPayloadBytes, kPayloadBytes);
      if ((frame.missing >> place & 1U) != 0) {
        EXPECT_EQ(found, Bytes(kPayloadBytes, 0));
        continue;
      }
      run = run.value_or(static_cast<unsigned char>(found[0]) - 1);
      EXPECT_TRUE(found == (Sent{*run, frame.id, place}.payload()))
          << "frame " << frame.id << " of run " << *run << " has another's bytes at " << place;
    }
    return run.value();
  }

  /// As a script, with each frame's acquisition after a slash.
  static std::string describe(const Outcome& got) {
    std::string text;
    for (const Delivered& frame : got.pages) {
      text += (text.empty() ? "" : " ") + std::string(1, char('a' + run_of(frame, 4))) +
              std::to_string(frame.id) + (frame.missing != 0 ? ":" : "");
      for (u64 place = 0; frame.missing != 0 && place < 4; ++place) {
        text += (frame.missing >> place & 1U) == 0 ? std::to_string(place) : "";
      }
      text += "/" + std::to_string(frame.acquisition);
    }
    return text;
  }

  Outcome assemble(const std::string& words) {
    return play({capture_sent(script(words))}, {.frames = kFrames});
  }
};

TEST_F(Acquisitions, IdsThatStartAgainBeginANewOneHoweverShortTheLastWas) {
  for (const auto& [sent, delivered] : std::vector<std::pair<std::string, std::string>>{
           {"a1 a2 a3 b1 b2 b3 c1", "a1/0 a2/0 a3/0 b1/1 b2/1 b3/1 c1/2"},
           {"a1 b1 c1:0", "a1/0 b1/1 c1:0/2"},
           {"a1 a2 b1:2", "a1/0 a2/0 b1:2/1"},
           {"a1:123 a2 b1 b2", "a1:123/0 a2/0 b1/1 b2/1"},  // b1:0 fits the gap in a1.
           {"a1:123 b1 c1:123", "a1:123/0 b1/1 c1:123/2"},
           {"a500 a501 b1 b2", "a500/0 a501/0 b1/1 b2/1"},
           {"a3 a4 b1 b2 b3", "a3/0 a4/0 b1/1 b2/1 b3/1"},
           {"a40000 a40001 b0 b1", "a40000/0 a40001/0 b0/1 b1/1"},  // It looks like a wrap.
           {"a1:01 ... b1:23", "a1:01/0"},
           {"a1 a2 ... a1 a2 ... a1", "a1/0 a2/0 a1/1 a2/1 a1/2"},  // The very same bytes.
           {"a1 a2 ... a3", "a1/0 a2/0 a3/0"},
       }) {
    const Outcome got = assemble(sent);
    EXPECT_EQ(describe(got), delivered) << sent;
    EXPECT_EQ(got.totals.dropped(Drop::duplicate), 0) << sent;
    EXPECT_LE(got.totals.missing, 3) << sent;
  }
}

TEST_F(Acquisitions, TheSameBytesAgainAreKeptOnceThereAreMoreThanANetworkRepeats) {
  std::string run;
  for (int id = 1; id <= 100; ++id) {
    run += 'a' + std::to_string(id) + ' ';
  }
  const Outcome got = assemble(run + run);
  EXPECT_EQ(got.totals.completed, 800);
  EXPECT_EQ(got.pages.at(100).acquisition, 1);
  EXPECT_EQ(assemble("a1 a2 a1 a2 a3").totals.dropped(Drop::duplicate), 8);
}

TEST_F(Acquisitions, PacketsThatCrossARestartEnterNoFrameOfTheOther) {
  const Outcome got = assemble("a1 a2 a3 a4:012 b1:01 a4:3 a4:0 b1:23 b2 b3 b4");
  EXPECT_EQ(describe(got), "a1/0 a2/0 a3/0 a4:012/0 b1/1 b2/1 b3/1 b4/1");
  EXPECT_EQ(got.totals.dropped(Drop::late), 1);
  EXPECT_EQ(got.totals.dropped(Drop::duplicate), 1);
  // On a network that reorders, a1:2 could as well be an early packet of b.
  EXPECT_EQ(describe(assemble("a1:013 a2 a3:012 a1:2 a3:3 b1:013")), "a1:013/0 a2/0 a3/0 b1:013/1");
}

TEST_F(Acquisitions, OneCorruptPacketIsNoRestart) {
  const Outcome got = assemble("a1 a2 a3:01 b2:1 a3:23 a4 a5 a6");
  EXPECT_EQ(describe(got), "a1/0 a2/0 a3/0 a4/0 a5/0 a6/0");
  EXPECT_EQ(got.totals.dropped(Drop::malformed), 1);
  EXPECT_TRUE(mentions(got.warnings, {"differs"}));
}

TEST_F(Acquisitions, InputsThatShareFramesRestartTogether) {
  std::array<std::vector<Sent>, 2> halves;
  for (const Sent& sent : script("a1 a2 a3 b1 b2:012 b3 c1 d1 d2")) {
    halves.at(sent.place / 2).push_back(sent);
  }
  EXPECT_EQ(describe(play({capture_sent(halves[0]), capture_sent(halves[1])}, {.frames = kFrames})),
            "a1/0 a2/0 a3/0 b1/1 b2:012/1 b3/1 c1/2 d1/3 d2/3");
}

TEST_F(Acquisitions, SendersShareNoFrameUnlessAskedTo) {
  std::vector<Sent> both = script("a7:01 b7:23 b7:01 a7:23 b8 a8");
  for (Sent& sent : both) {
    sent.sender = sent.run;
  }
  Outcome apart = play({capture_sent(both)}, {.frames = kFrames});
  std::ranges::stable_sort(apart.pages, {}, &Delivered::acquisition);
  EXPECT_EQ(describe(apart), "a7/0 a8/0 b7/1 b8/1");
  EXPECT_EQ(apart.totals.missing, 0);
  EXPECT_TRUE(mentions(apart.warnings, {"10.0.0.1:4000", "10.0.0.2:4000"}));
  for (const char* sender : {"10.0.0.2", "10.0.0.2:4000"}) {
    const Outcome picked = play({capture_sent(both)}, {.frames = kFrames, .senders = {sender}});
    EXPECT_EQ(describe(picked), "b7/0 b8/0");
    EXPECT_EQ(picked.totals.dropped(Drop::filtered), 8);
  }
  EXPECT_EQ(play({capture_sent(both)}, {.senders = {"10.0.0.2:4001"}}).totals.pages, 0);
  EXPECT_REFUSED(play({capture_sent(both)}, {.senders = {"camera"}}), "camera", "ADDRESS[:PORT]");

  std::vector<Sent> halves = script("a1 a2");
  for (Sent& sent : halves) {
    sent.sender = sent.place / 2;
  }
  stream::FrameLayout layout = kFrames;
  layout.mix_senders = true;
  EXPECT_EQ(describe(play({capture_sent(halves)}, {.frames = layout})), "a1/0 a2/0");
}

TEST_F(Acquisitions, IdsMayStep) {
  const Bytes file = capture_sent(script("a65521 a65525 a65529 a65533 a1 a9 a5 a17"));
  stream::FrameLayout layout = kFrames;
  EXPECT_TRUE(mentions(play({file}, {.frames = layout}).warnings, {"rise by 4"}));
  layout.id_step = 4;
  const Outcome got = play({file}, {.frames = layout});
  EXPECT_EQ(got.totals.completed, 32);
  EXPECT_EQ(got.totals.missing, 4);
  EXPECT_EQ(got.warnings, "");
  EXPECT_EQ(play({file}, {.counter = layout.id, .counter_step = 4}).totals.missing, 1);
}

TEST_F(Acquisitions, AnIdMayHaveTwoFieldsAsInVdif) {
  const stream::FrameLayout layout{.id = Field::parse("0:4:0x3fffffff,4:3"),
                                   .index = Field::parse("14:2:0x3ff"),
                                   .packets = 2,
                                   .header_bytes = 32,
                                   .packet_bytes = 40};
  for (const std::set<u64>& lost : {std::set<u64>{}, {3, 249, 250, 251}}) {
    Bytes file;
    for (u64 packet = 0; packet < 750; ++packet) {
      const u64 frame = packet / 2;
      const Bytes header =
          little(frame / 125, 4) + little(frame % 125, 10) + little(packet % 2, 18);
      file += lost.contains(frame) ? "" : header + Bytes(8, 'x');
    }
    open({"file:" + scratch.write("a.vdif", file)}, {.frames = layout});
    start();
    const Outcome got = finish();
    EXPECT_EQ(got.totals.pages, 375 - lost.size());
    EXPECT_EQ(got.totals.missing, 2 * lost.size());
    EXPECT_EQ(got.pages.back().id, u64{2} << 24U | 124U);
    EXPECT_EQ(got.pages.back().acquisition, 0);
  }
  EXPECT_REFUSED(Field::parse("0:8,8:1"), "64 bits");
}

/// Scans over a network that loses, repeats and delays packets. With pauses between acquisitions,
/// they have any length and packets move by several frames. Without, the acquisitions are either
/// in order, or longer than a packet moves, and packets cross their ends.
TEST_F(Acquisitions, EveryPacketIsCountedOnceAndNoFrameHoldsAnothersBytes) {
  stream::FrameLayout layout = kFrames;
  layout.packets = 8;
  for (u64 seed = 0; seed < sized(96, 1500); ++seed) {
    std::mt19937_64 random(seed);
    const bool pauses = seed % 3 == 0;
    const u64 delay = std::array{30, 1, 6}.at(seed % 3);
    std::multimap<u64, Sent> arrivals;
    u64 time = 0;
    u64 distinct = 0;
    for (u64 run = 0; run < 12; ++run) {
      time += pauses ? delay : 0;
      const u64 frames = (seed % 3 == 2 ? 5 : 1) + random() % 6;
      for (u64 packet = 0; packet < frames * layout.packets; ++packet, ++time) {
        const u64 copies = std::array{0, 2, 1}.at(std::min<u64>(random() % 20, 2));
        distinct += copies > 0 ? 1 : 0;
        for (u64 copy = 0; copy < copies; ++copy) {
          arrivals.emplace(time + (random() % 8 == 0 ? random() % delay : 0),
                           Sent{run, 1 + packet / layout.packets, packet % layout.packets,
                                pauses ? 60 * run : 0});
        }
      }
    }
    std::vector<Sent> sent;
    std::string words = "seed " + std::to_string(seed) + ':';
    for (const auto& [when, packet] : arrivals) {
      sent.push_back(packet);
      words += fmt::format(" {:c}{}:{}", char('a' + packet.run), packet.id, packet.place);
    }
    SCOPED_TRACE(words);
    const Outcome got = play({capture_sent(sent)}, {.frames = layout}, {.pages = 16 + seed % 16});

    std::set<std::pair<u64, u64>> frames;
    u64 stored = 0;
    for (const Delivered& frame : got.pages) {
      EXPECT_EQ(frame.acquisition, run_of(frame, layout.packets));
      EXPECT_TRUE(frames.emplace(frame.acquisition, frame.id).second) << "twice: " << frame.id;
      stored += layout.packets - std::popcount(frame.missing);
    }
    EXPECT_EQ(got.totals.offered, sent.size());
    EXPECT_EQ(got.totals.completed, stored);
    EXPECT_LE(got.totals.dropped(Drop::duplicate), sent.size() - distinct);
    EXPECT_GE(stored, pauses ? distinct : distinct - distinct / 20);
  }
}

}  // namespace
}  // namespace ringlane::test::packets

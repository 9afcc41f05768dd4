// Fields, counters, and the assembly of packets into frames.
#include <map>
#include <random>
#include <sstream>

#include "stream/sources/packets.hpp"

namespace ringlane::test::packets {
namespace {

using stream::Field;

TEST(Fields, ReadTheMaskedBitsShiftedDown) {
  const Bytes bytes("\x01\x02\x03\x04\x05\x06\x07\xF8");
  const auto read = [&](std::string_view text) {
    return Field::parse(text).read(std::as_bytes(std::span{bytes}));
  };
  EXPECT_EQ(read("0:8"), 0xF807060504030201);
  EXPECT_EQ(read("1:3:be"), 0x020304);
  EXPECT_EQ(read("6:2:0xfff0"), 0xF80);
  EXPECT_EQ(read("0x6:2:BE:0x03F0"), 0x3F);
  EXPECT_EQ(read("7:2"), std::nullopt);
  for (const char* text : {"", "4", "-1:2", "0:0", "0:9", "0:2:15", "0:2:0x0", "0:1:0x100",
                           "0:1:0x5", "0:2:be:le", "0:2:0xf:0xf", "18446744073709551615:8"}) {
    EXPECT_REFUSED(Field::parse(text)) << text;
  }
}

using Counters = PacketTest;

TEST_F(Counters, CountTheValuesThatNeverCame) {
  struct Case {
    const char* field;
    Words values;
    u64 missing;
  };
  for (const auto& [field, values, missing] : std::vector<Case>{
           {"0:8", {1, 2, 2, 2, 3}, 0},
           {"0:8", {1, 2, 5, 6, 9}, 4},
           {"0:8", {1, 3, 2, 5, 4, 3, 6}, 0},
           {"0:8", {~u64{0} - 1, ~u64{0}, 1}, 1},
           {"0:8", {1, 2, 1'000'000, 3, 4}, 0},  // One corrupt packet.
           {"0:8", {1, 2, 1'000'000, 1'000'001}, 999'997},
           {"0:8", {1, 2, 1'000'000}, 999'997},
           {"0:8", {50'000, 50'001, 1, 2, 4}, 1},  // A restart.
           {"0:2", {65'534, 2}, 3},
           {"0:1:0xf", {14, 15, 0, 1, 12, 12, 13}, 10},
       }) {
    Bytes file;
    for (const u64 value : values) {
      file += little(value, 8);
    }
    open({"file:" + scratch.write("values", file)},
         {.page_bytes = 8, .counter = Field::parse(field)});
    start();
    EXPECT_EQ(finish().totals.missing, missing) << testing::PrintToString(values);
  }
}

class Frames : public PacketTest {
 protected:
  /// Each frame's id and mask, in the order of delivery.
  using Seen = std::vector<std::pair<u64, u64>>;

  /// From words such as "7:013" for packets 0, 1 and 3 of frame 7, and "8" for all of frame 8.
  static Packets script(const std::string& words) {
    Packets packets;
    std::istringstream stream(words);
    for (std::string word; stream >> word;) {
      const std::size_t colon = word.find(':');
      for (const char place : colon == std::string::npos ? "0123" : word.substr(colon + 1)) {
        packets.push_back(packet(std::stoull(word), place - '0'));
      }
    }
    return packets;
  }

  Outcome assemble(const std::string& words, std::size_t pages = 16,
                   const stream::FrameLayout& layout = kFrames) {
    const Packets packets = script(words);
    Outcome got = play({capture_of(packets)}, {.frames = layout}, {.pages = pages});
    EXPECT_EQ(got.totals.offered, packets.size());
    return got;
  }

  /// Checks that each frame has its own payloads in their places, and zeros in the others.
  static Seen seen(const Outcome& got, std::size_t packets = kFrames.packets) {
    Seen frames;
    u64 completed = 0;
    u64 incomplete = 0;
    for (const Delivered& frame : got.pages) {
      Bytes expected;
      for (u64 place = 0; place < packets; ++place) {
        const bool missing = (frame.missing >> place & 1U) != 0;
        expected += missing ? Bytes(kPayloadBytes, 0) : payload_of(frame.id, place);
        completed += missing ? 0 : 1;
      }
      EXPECT_EQ(frame.bytes, expected) << "frame " << frame.id;
      incomplete += frame.missing != 0 ? 1 : 0;
      frames.emplace_back(frame.id, frame.missing);
    }
    EXPECT_EQ(got.totals.completed, completed);
    EXPECT_EQ(got.totals.incomplete_pages, incomplete);
    return frames;
  }
};

TEST_F(Frames, PacketsOutOfOrderMakeWholeFrames) {
  const Outcome got = assemble("1:31 2:2 3:3210 1:0 2:013 1:2");
  EXPECT_EQ(seen(got), (Seen{{1, 0}, {2, 0}, {3, 0}}));
  EXPECT_EQ(got.totals.total_dropped() + got.totals.missing, 0);
  EXPECT_EQ(got.pages[0].header, packet(1, 0).substr(0, kFrames.header_bytes));
}

TEST_F(Frames, ARepeatedPacketIsADuplicateAndChangesNothing) {
  const Outcome got = assemble("1:011 1:23 2 1:2 2:3");
  EXPECT_EQ(seen(got), (Seen{{1, 0}, {2, 0}}));
  EXPECT_EQ(got.totals.dropped(Drop::duplicate), 3);
}

TEST_F(Frames, MissingPacketsAreMarkedAndLeaveNothingOfEarlierFrames) {
  const Outcome got = assemble("1 2 3 4:023 5 7 8:3", 2);
  EXPECT_EQ(seen(got), (Seen{{1, 0}, {2, 0}, {3, 0}, {4, 0b0010}, {5, 0}, {7, 0}, {8, 0b0111}}));
  EXPECT_EQ(got.totals.missing, 1 + 4 + 3);
  EXPECT_EQ(got.totals.total_dropped(), 0);
}

TEST_F(Frames, JoiningMidFrameGivesOneIncompleteFrame) {
  const Outcome got = assemble("65535:23 65536 65537");
  EXPECT_EQ(seen(got), (Seen{{65'535, 0b0011}, {0, 0}, {1, 0}}));
  EXPECT_EQ(got.pages[0].header, packet(65'535, 2).substr(0, kFrames.header_bytes));
}

TEST_F(Frames, APacketSeveralFramesLateCompletesItsFrameOrIsLate) {
  const std::string words = "1:013 2 3 4 5 1:22 6";
  const Outcome roomy = assemble(words, 16);
  EXPECT_EQ(seen(roomy), (Seen{{1, 0}, {2, 0}, {3, 0}, {4, 0}, {5, 0}, {6, 0}}));
  const Outcome tight = assemble(words, 4);
  EXPECT_EQ(seen(tight), (Seen{{1, 0b0100}, {2, 0}, {3, 0}, {4, 0}, {5, 0}, {6, 0}}));
  EXPECT_EQ(tight.totals.dropped(Drop::late), 1);
  EXPECT_EQ(tight.totals.dropped(Drop::duplicate), 1);
  EXPECT_EQ(tight.totals.missing, 0);
}

TEST_F(Frames, AStrayPacketFromBeforeTheRunIsLate) {
  const Outcome got = assemble("10 11 3:1 12");
  EXPECT_EQ(seen(got), (Seen{{10, 0}, {11, 0}, {12, 0}}));
  EXPECT_EQ(got.totals.dropped(Drop::late), 1);
  EXPECT_EQ(got.totals.missing, 0);
}

TEST_F(Frames, ACorruptIdSpoilsNoOtherFrame) {
  EXPECT_EQ(seen(assemble("1 2:01 20000:1 2:23 3 4", 4)),
            (Seen{{1, 0}, {2, 0}, {3, 0}, {4, 0}, {20'000, 0b1101}}));
  EXPECT_EQ(seen(assemble("1 7:1 2:0 3:0 4 5 6 7", 4)).back(), (std::pair<u64, u64>{7, 0}));
}

TEST_F(Frames, UnorderedOnesDoNotWait) {
  stream::FrameLayout layout = kFrames;
  layout.in_order = false;
  EXPECT_EQ(seen(assemble("1:01 2 1:23", 16, layout)), (Seen{{2, 0}, {1, 0}}));
}

TEST_F(Frames, BadPacketsAreCountedByCause) {
  Packets packets = script("1:0123 2:9");
  packets.insert(packets.begin(), {"", "abc", packet(1, 0) + "more", packet(1, 1).substr(0, 20)});
  stream::FrameLayout layout = kFrames;
  const Outcome got = play({capture_of(packets)}, {.frames = layout});
  EXPECT_EQ(seen(got), (Seen{{1, 0}}));
  EXPECT_EQ(got.totals.dropped(Drop::malformed), 4);
  EXPECT_EQ(got.totals.dropped(Drop::too_large), 1);
  EXPECT_TRUE(mentions(got.warnings, {"index 9"}));

  layout.packet_bytes = 0;
  const Outcome filtered = play({capture_of(packets)}, {.only_bytes = 44, .frames = layout});
  EXPECT_EQ(seen(filtered), (Seen{{1, 0}}));
  EXPECT_EQ(filtered.totals.dropped(Drop::filtered), 4);
}

TEST_F(Frames, AStrayPacketDoesNotDecideTheSizeOfPackets) {
  Packets packets = script("1 2");
  packets.insert(packets.begin(), packet(1, 0).substr(0, 20));
  stream::FrameLayout layout = kFrames;
  layout.packet_bytes = 0;
  EXPECT_EQ(seen(play({capture_of(packets)}, {.frames = layout})), (Seen{{1, 0}, {2, 0}}));
}

TEST_F(Frames, LayoutsHaveFootersSteppedIndicesAndShortLastPackets) {
  const stream::FrameLayout layout{.id = Field::parse("0:1"),
                                   .index = Field::parse("1:1"),
                                   .packets = 3,
                                   .header_bytes = 2,
                                   .footer_bytes = 1,
                                   .packet_bytes = 7,
                                   .first_index = 'a',
                                   .index_step = 2};
  const Outcome got = play({capture_of({"1eij.", "1aabcd.", "1bXXXX.", "1cefgh."})},
                           {.page_bytes = 10, .frames = layout});
  EXPECT_EQ(got.contents(), Packets{"abcdefghij"});
  EXPECT_EQ(got.totals.dropped(Drop::malformed), 1);
}

TEST_F(Frames, SeveralSourcesFeedOneFrame) {
  Packets first;
  Packets second;
  Packets renumbered;
  Seen expected;
  for (u64 id = 0; id < 40; ++id) {
    first.insert(first.end(), {packet(id, 0), packet(id, 1)});
    for (u64 place = id == 7 ? 3 : 2; place < 4; ++place) {
      second.push_back(packet(id, place));
      renumbered.push_back(little(id, 2) + little(place - 2, 2) + payload_of(id, place));
    }
    expected.emplace_back(id, id == 7 ? 0b0100 : 0);
  }
  stream::FrameLayout layout = kFrames;
  EXPECT_EQ(seen(play({capture_of(first), capture_of(second)}, {.frames = layout})), expected);
  layout.split = true;
  EXPECT_EQ(seen(play({capture_of(first), capture_of(renumbered)}, {.frames = layout})), expected);
}

/// A network that loses, repeats and delays packets, by up to several rings of frames.
TEST_F(Frames, EveryPacketOfABadNetworkLandsInExactlyOneCounter) {
  constexpr u64 kFirst = 65'500;
  constexpr u64 kCount = 120;
  stream::FrameLayout layout = kFrames;
  layout.packets = 12;
  for (u64 seed = 0; seed < sized(24, 1000); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    std::multimap<u64, Bytes> arrivals;
    u64 distinct = 0;
    for (u64 time = 0; time < kCount * layout.packets; ++time) {
      const u64 copies = std::array{0, 2, 1}.at(std::min<u64>(random() % 20, 2));
      distinct += copies > 0 ? 1 : 0;
      for (u64 copy = 0; copy < copies; ++copy) {
        arrivals.emplace(time + random() % (random() % 25 == 0 ? 300 : 8),
                         packet(kFirst + time / layout.packets, time % layout.packets));
      }
    }
    Packets packets;
    for (const auto& arrival : arrivals) {
      packets.push_back(arrival.second);
    }
    const Outcome got = play({capture_of(packets)}, {.frames = layout}, {.pages = 8 + seed % 24});
    const Seen frames = seen(got, layout.packets);
    ASSERT_EQ(frames.size(), kCount);
    for (u64 index = 0; index < kCount; ++index) {
      ASSERT_EQ(frames[index].first, (kFirst + index) % 65'536);
    }
    EXPECT_EQ(got.totals.offered, packets.size());
    EXPECT_EQ(got.totals.dropped(Drop::duplicate), packets.size() - distinct);
    EXPECT_EQ(got.totals.completed + got.totals.dropped(Drop::late), distinct);
    EXPECT_EQ(got.totals.missing, kCount * layout.packets - distinct);
  }
}

TEST_F(Frames, AFullRingDropsWholeFramesAndSkipsTheirNumbers) {
  const Outcome got =
      play({capture_of(script("0 1 2 3 4 5 6 7 8 9"))}, {.frames = kFrames},
           {.pages = 2,
            .overflow = stream::Overflow::drop,
            .on_result = [this](const stream::Result& result) {
              EXPECT_EQ(result.sequence, result.info.frame_id);
              EXPECT_TRUE(eventually([&] { return so_far().total_dropped() == 32; }));
            }});
  EXPECT_EQ(seen(got), (Seen{{0, 0}, {1, 0}}));
  EXPECT_EQ(got.totals.dropped(Drop::ring_full), 32);
}

TEST_F(Frames, ImpossibleLayoutsAreRefused) {
  const auto open_with = [&](auto change, std::size_t page_bytes = 0) {
    stream::FrameLayout layout = kFrames;
    change(layout);
    open({"file:/dev/null"}, {.page_bytes = page_bytes, .frames = layout});
  };
  EXPECT_REFUSED(open_with([](auto& it) { it.packets = 0; }), "1 to");
  EXPECT_REFUSED(open_with([](auto& it) { it.packets = (1 << 20) + 1; }), "not 1048577");
  EXPECT_REFUSED(open_with([](auto& it) { it.header_bytes = 65'537; }), "not 65537");
  EXPECT_REFUSED(open_with([](auto& it) { it.packets = 257; }), "cannot number 257");
  EXPECT_REFUSED(open_with([](auto& it) { it.header_bytes = 44; }), "45");
  EXPECT_REFUSED(open_with([](auto& it) { it.packet_bytes = 0; }), "give their size");
  EXPECT_REFUSED(open_with([](auto& it) { it.packets = 5; }, 160), "does not fit");
}

}  // namespace
}  // namespace ringlane::test::packets

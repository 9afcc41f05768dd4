// From a capture's bytes to datagrams.
#include <random>

#include "io/datagrams.hpp"
#include "stream/sources/packets.hpp"

namespace ringlane::test::packets {
namespace {

using Captures = PacketTest;

struct LinkCase {
  u64 number;
  io::Link link;
  Bytes header;
};

std::vector<LinkCase> links_for(int version) {
  const Bytes type = big(version == 4 ? 0x0800 : 0x86DD, 2);
  const Bytes addresses = noise(1, 12);
  const Bytes tag = big(0x8100'0064, 4);
  const u64 family = version == 4 ? 2 : 30;
  return {{kEthernet, io::Link::ethernet, addresses + type},
          {kEthernet, io::Link::ethernet, addresses + tag + type},
          {kEthernet, io::Link::ethernet, addresses + big(0x88A8'0007, 4) + tag + type},
          {113, io::Link::linux_cooked, big(1, 4) + big(6, 2) + noise(2, 8) + type},
          {276, io::Link::linux_cooked_2, type + big(1, 6) + big(0x0001'0006, 4) + noise(2, 8)},
          {0, io::Link::loopback, little(family, 4)},
          {108, io::Link::loopback, big(family, 4)},
          {kRawIp, io::Link::raw_ip, ""}};
}

const Packets kPayloads{noise(1, 100), "", noise(2, 1501), noise(3, 1)};

/// kPayloads, the large one in fragments, and each record padded as Ethernet pads short ones.
Packets records_for(int version, const Bytes& link_header) {
  Packets records;
  for (const Bytes& payload : kPayloads) {
    for (const Bytes& packet : ip_packets(version, payload, records.size(), 512)) {
      records.push_back(link_header + packet + "pad");
    }
  }
  return records;
}

/// Overwrites, removes or repeats some of its bytes.
void mutate(Bytes& bytes, std::mt19937_64& random, std::size_t reach) {
  const std::size_t at = random() % std::min(reach, bytes.size() + 1);
  const std::size_t count = 1 + random() % 16;
  constexpr std::string_view kEdges("\x00\x01\x7F\x80\xFF\x11\x2C\x45\x60", 9);
  switch (at == bytes.size() ? 0 : random() % 8) {
    case 0:
      bytes.resize(at);
      break;
    case 1:
      bytes.erase(at, count);
      break;
    case 2:
      bytes.insert(at, bytes.substr(at, count));
      break;
    case 3:
    case 4:
      bytes[at] = kEdges[random() % kEdges.size()];
      break;
    default:
      bytes[at] = static_cast<char>(bytes[at] ^ 1U << random() % 8);
  }
}

TEST_F(Captures, EveryLinkGivesTheSameDatagrams) {
  for (const int version : {4, 6}) {
    for (const LinkCase& link : links_for(version)) {
      const Outcome got = play({pcap(link.number, records_for(version, link.header))});
      EXPECT_EQ(got.contents(), kPayloads) << "IPv" << version << " on link " << link.number;
      EXPECT_EQ(got.totals.offered, kPayloads.size());
      EXPECT_EQ(got.warnings, "");
    }
  }
}

TEST_F(Captures, EveryFormatGivesTheSameDatagrams) {
  const Packets records = records_for(4, links_for(4).front().header);
  constexpr u64 kNanoseconds = 0xA1B23C4D;
  for (const Bytes& file : {pcapng(kEthernet, records), pcap(kEthernet, records, big),
                            pcap(kEthernet, records, little, kNanoseconds)}) {
    EXPECT_EQ(play({file}).contents(), kPayloads);
  }
}

TEST_F(Captures, APcapngHasAnyMixOfLinksAndSections) {
  std::vector<std::pair<u64, Bytes>> records{{105, "not a link that is read"}};
  Packets sent;
  for (const LinkCase& link : links_for(4)) {
    sent.push_back(noise(sent.size(), 9));
    records.emplace_back(link.number, link.header + ip_packets(4, sent.back()).front());
  }
  const Outcome got = play({pcapng(records, big) + pcapng(kRawIp, ip_packets(6, "last"))});
  sent.emplace_back("last");
  EXPECT_EQ(got.contents(), sent);
  EXPECT_TRUE(mentions(got.warnings, {"skipped", "802.11"}));
}

TEST_F(Captures, OnlyUdpToThePortIsOffered) {
  const Bytes ethernet = links_for(4).front().header;
  Bytes tcp = ip_packets(4, "tcp").front();
  tcp[9] = 6;
  const Bytes file = pcap(kEthernet, {noise(1, 12) + big(0x0806, 2) + noise(2, 28), ethernet + tcp,
                                      ethernet + ip_packets(4, "other", 1, 512, 9).front(),
                                      ethernet + ip_packets(4, "ours").front()});
  EXPECT_EQ(play({file}).contents(), (Packets{"other", "ours"}));
  const Outcome ours = play({file}, {}, {.pages = 2}, ":7502");
  EXPECT_EQ(ours.contents(), Packets{"ours"});
  EXPECT_EQ(ours.totals.offered, 1);
  EXPECT_TRUE(mentions(play({file}, {}, {.pages = 2}, ":80").warnings, {"port 80", "port 7502"}));
}

TEST_F(Captures, FragmentsJoinInAnyOrder) {
  for (const int version : {4, 6}) {
    const Packets sent{noise(1, 65'000), noise(2, 3000)};
    Packets records = ip_packets(version, sent[0], 1, 1480);
    const Packets second = ip_packets(version, sent[1], 2, 1480);
    std::ranges::shuffle(records, std::mt19937_64(version));
    records.insert(records.begin() + 3, {second[2], Bytes(records[0]), second[0]});
    records.push_back(second[1]);
    const Outcome got = play({pcap(kRawIp, records)});
    EXPECT_EQ(got.contents(), sent);
    EXPECT_EQ(got.totals.total_dropped(), 0);
  }
}

TEST_F(Captures, DamagedDatagramsAreMalformedAndSpoilNoOther) {
  for (const int version : {4, 6}) {
    const Packets lacking = ip_packets(version, noise(1, 1200), 1, 512);
    const Packets one = ip_packets(version, noise(2, 1200), 2, 512);
    const Packets other = ip_packets(version, noise(3, 1200), 2, 512);
    const Bytes whole = ip_packets(version, noise(4, 300)).front();
    const Outcome got = play({pcap(kRawIp, {lacking[0], lacking[2], one[0], one[1], other[1],
                                            one[2], whole.substr(0, 96), whole})});
    EXPECT_EQ(got.contents(), Packets{noise(4, 300)});
    EXPECT_EQ(got.totals.dropped(Drop::malformed), 3);
    EXPECT_TRUE(mentions(got.warnings, {"cut short", "tcpdump -s 0"}));
  }
}

TEST_F(Captures, OneThatIsCutOffGivesItsWholeRecordsAndAWarning) {
  const Packets whole{ip_packets(4, "one").front(), ip_packets(4, "two").front()};
  Packets all = whole;
  all.push_back(ip_packets(4, "three").front());
  constexpr std::size_t kLastBlockBytes = 68;
  const Bytes next_generation = pcapng(kRawIp, all);
  for (const auto& [start, file] :
       {std::pair(pcap(kRawIp, whole), pcap(kRawIp, all)),
        std::pair(next_generation.substr(0, next_generation.size() - kLastBlockBytes),
                  next_generation)}) {
    EXPECT_EQ(play({start}).warnings, "");
    for (const std::size_t size : {start.size() + 1, start.size() + 16, file.size() - 1}) {
      const Outcome got = play({file.substr(0, size)});
      EXPECT_EQ(got.contents(), (Packets{"one", "two"}));
      EXPECT_TRUE(mentions(got.warnings, {"truncated", "2 whole"}));
    }
  }
}

TEST_F(Captures, WhatIsNoCaptureIsRefused) {
  EXPECT_REFUSED(play({""}), "not a pcap");
  EXPECT_REFUSED(play({noise(1, 100)}), "not a pcap");
  EXPECT_REFUSED(play({"\x1F\x8B" + noise(1, 100)}), "zcat");
  EXPECT_REFUSED(play({pcap(105, {})}), "802.11", "Ethernet");
  EXPECT_REFUSED(play({capture_of({"one"}) + Bytes(100, '\x7F')}), "after record 1");
  EXPECT_REFUSED(play({capture_of({})}, {}, {}, ":65536"), "65535");
}

/// Each record has an allocation of its own size, so that AddressSanitizer sees any read past it.
TEST(Datagrams, SurviveMutation) {
  u64 whole = 0;
  u64 damaged = 0;
  for (const int version : {4, 6}) {
    for (const LinkCase& link : links_for(version)) {
      const Packets records = records_for(version, link.header);
      std::mt19937_64 random(link.header.size() * version);
      io::DatagramDecoder decoder;
      const auto drain = [&] {
        while (const std::optional<io::Datagram> datagram = decoder.next()) {
          const std::vector<std::byte> copy(datagram->payload.begin(), datagram->payload.end());
          ASSERT_LE(copy.size(), datagram->damaged ? 0 : 65'527);
          ++(datagram->damaged ? damaged : whole);
        }
      };
      for (u64 round = 0; round < sized(16'000, 1'000'000); ++round) {
        Bytes record = records[random() % records.size()];
        for (u64 changes = random() % 4; changes > 0; --changes) {
          mutate(record, random, link.header.size() + 72);
        }
        const std::vector<char> exact(record.begin(), record.end());
        decoder.add(link.link, std::as_bytes(std::span{exact}));
        drain();
      }
      decoder.finish();
      drain();
    }
  }
  EXPECT_GT(whole, 1000);
  EXPECT_GT(damaged, 1000);
}

TEST_F(Captures, SurviveMutation) {
  Packets records;
  for (u64 count = 0; count < 24; ++count) {
    for (const Bytes& piece : ip_packets(count % 2 == 0 ? 4 : 6, packet(count / 4, count % 4),
                                         count, count % 3 == 0 ? 24 : 512)) {
      records.push_back(piece);
    }
  }
  u64 refused = 0;
  u64 frames = 0;
  for (u64 seed = 0; seed < sized(320, 20'000); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Bytes file = seed % 2 == 0 ? pcap(kRawIp, records) : pcapng(kRawIp, records);
    for (u64 changes = 1 + random() % 6; changes > 0; --changes) {
      mutate(file, random, file.size() + 1);
    }
    try {
      frames += play({file}, {.counter = kFrames.id, .frames = kFrames}, {.pages = 4}).pages.size();
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), ErrorCode::invalid_argument) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_GT(frames, 0);
}

}  // namespace
}  // namespace ringlane::test::packets

// udp://, on loopback.
#include <netdb.h>

#include <atomic>
#include <fstream>

#include "stream/sources/packets.hpp"
#include "stream/system.hpp"

namespace ringlane::test::packets {
namespace {

class Udp : public PacketTest {
 protected:
  ~Udp() override { pipeline.reset(); }

  void listen(stream::PacketOptions options = {},
              const std::vector<std::string>& inputs = {"udp://:0"}) {
    finishing_ = false;
    options.finish = [this] { return finishing_.load(); };
    open(inputs, std::move(options));
  }

  /// Always from the same port.
  void send(const Packets& datagrams, std::size_t input = 0) {
    const std::string address = source->inputs().at(input).listening;
    const std::size_t colon = address.rfind(':');
    addrinfo hints{};
    hints.ai_flags = AI_NUMERICHOST;
    hints.ai_socktype = SOCK_DGRAM;
    addrinfo* to = nullptr;
    ASSERT_EQ(getaddrinfo(address.starts_with('[') ? "::1" : "127.0.0.1", &address[colon + 1],
                          &hints, &to),
              0);
    if (!sender) {
      sender = stream::detail::OwnedDescriptor(socket(to->ai_family, SOCK_DGRAM, 0));
    }
    for (const Bytes& datagram : datagrams) {
      EXPECT_EQ(
          sendto(sender.get(), datagram.data(), datagram.size(), 0, to->ai_addr, to->ai_addrlen),
          std::ssize(datagram));
    }
    freeaddrinfo(to);
  }

  /// Loopback may deliver a datagram a little after it was sent.
  Outcome finish_after(u64 count) {
    EXPECT_TRUE(eventually([&] { return so_far().offered == count; })) << so_far().offered;
    finishing_ = true;
    return finish();
  }

  stream::detail::OwnedDescriptor sender;

 private:
  std::atomic<bool> finishing_ = false;
};

TEST_F(Udp, EachDatagramIsAPage) {
  const Packets sent{"one", "", noise(1, 65'507), noise(2, 8240)};
  listen();
  const stream::InputReport report = source->inputs().front();
  EXPECT_TRUE(report.listening.starts_with("127.0.0.1:")) << report.listening;
  EXPECT_GT(report.socket_buffer_bytes, 0);
  start({.pages = 2});
  send(sent);
  EXPECT_EQ(finish_after(sent.size()).contents(), sent);
}

TEST_F(Udp, ListensOnIpv6) {
  try {
    listen({}, {"udp://[::1]:0"});
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  start();
  send({"six"});
  EXPECT_EQ(finish_after(1).contents(), Packets{"six"});
}

TEST_F(Udp, WhatDoesNotSuitIsCountedAndKeepsItsNumber) {
  listen({.page_bytes = 100});
  start();
  send({noise(1, 101), noise(2, 100)});
  const Outcome got = finish_after(2);
  EXPECT_EQ(got.contents(), Packets{noise(2, 100)});
  EXPECT_EQ(got.pages.at(0).sequence, 1);
  EXPECT_EQ(got.totals.dropped(Drop::too_large), 1);
}

TEST_F(Udp, TheKernelsDropsAreCounted) {
  listen({.socket_buffer_bytes = 16'384});
  EXPECT_EQ(source->inputs().front().socket_buffer_bytes, 16'384);
  send(Packets(200, noise(1, 1000)));
  start();
  const Outcome got = finish_after(200);
  EXPECT_GT(got.totals.completed, 0);
  EXPECT_GT(got.totals.dropped(Drop::socket), 150);
  EXPECT_TRUE(mentions(got.warnings, {"rmem_max"}));
}

TEST_F(Udp, AFullRingDropsIfAskedTo) {
  listen();
  start({.pages = 4, .overflow = stream::Overflow::drop, .on_result = [this](const auto&) {
           EXPECT_TRUE(eventually([&] { return so_far().total_dropped() == 46; }));
         }});
  send(Packets(50, "page"));
  const Outcome got = finish_after(50);
  EXPECT_EQ(got.totals.dropped(Drop::ring_full), 46);
}

TEST_F(Udp, AnEmptyDatagramEndsTheInputIfAskedTo) {
  listen({.end_on_empty = true});
  send({"one", "two", "", "three"});
  start();
  EXPECT_EQ(finish().contents(), (Packets{"one", "two"}));
}

TEST_F(Udp, SeveralSocketsAndThreadsFeedOneFrame) {
  constexpr u64 kCount = 30;
  stream::FrameLayout layout = kFrames;
  layout.timeout = kForever;
  listen({.frames = layout, .udp_threads = 3}, {"udp://:0", "udp://127.0.0.1:0"});
  start({.pages = 2 * kCount});
  for (u64 id = 0; id < kCount; ++id) {
    send({packet(id, 0), packet(id, 2)}, 0);
    send({packet(id, 3), packet(id, 1)}, 1);
  }
  const Outcome got = finish_after(4 * kCount);
  ASSERT_EQ(got.totals.pages, kCount);
  for (const Delivered& frame : got.pages) {
    EXPECT_EQ(frame.bytes, payload_of(frame.id, 0) + payload_of(frame.id, 1) +
                               payload_of(frame.id, 2) + payload_of(frame.id, 3));
  }
}

TEST_F(Udp, AnIncompleteFrameIsDeliveredAfterItsTimeout) {
  stream::FrameLayout layout = kFrames;
  layout.timeout = 20ms;
  listen({.frames = layout});
  send({packet(5, 0), packet(5, 1), packet(5, 3)});
  start();
  ASSERT_TRUE(eventually([&] { return so_far().incomplete_pages == 1; }));
  send({packet(5, 2)});
  const Outcome got = finish_after(4);
  EXPECT_EQ(got.pages.at(0).missing, 0b0100);
  EXPECT_EQ(got.totals.dropped(Drop::late), 1);
}

TEST_F(Udp, ASenderThatStartsAgainOnAnotherPortBeginsAnAcquisition) {
  listen({.frames = kFrames});
  send({packet(1, 0), packet(1, 1)});
  const stream::detail::OwnedDescriptor first = std::move(sender);
  send({packet(1, 2), packet(1, 3)});
  start();
  const Outcome got = finish_after(4);
  EXPECT_EQ(got.totals.incomplete_pages, 2);
  EXPECT_TRUE(mentions(got.warnings, {"from both 127.0.0.1:", "and 127.0.0.1:"}));
}

TEST_F(Udp, TheSameFrameAfterAPauseIsANewAcquisition) {
  const Packets frame{packet(1, 0), packet(1, 1), packet(1, 2), packet(1, 3)};
  listen({.frames = kFrames});
  start();
  // A busy machine may miss a pause, so the frame comes until one was seen.
  u64 tries = 0;
  for (; tries < 20 && so_far().pages < 2; ++tries) {
    send(frame);
    std::this_thread::sleep_for(tries % 2 == 0 ? 1200ms : 100ms);
  }
  EXPECT_EQ(finish_after(tries * frame.size()).pages.at(1).acquisition, 1);
}

TEST_F(Udp, AHeaderGoesBesideItsPage) {
  listen({.page_bytes = 4, .header_bytes = 2});
  start();
  send({"#1abcd", "#", "#2abcde"});
  const Outcome got = finish_after(3);
  EXPECT_EQ(got.contents(), Packets{"abcd"});
  EXPECT_EQ(got.pages.at(0).header, "#1");
  EXPECT_EQ(got.totals.dropped(Drop::malformed), 1);
  EXPECT_EQ(got.totals.dropped(Drop::too_large), 1);
}

/// How many have joined a group on loopback. Both of the kernel's tables give the interface, the
/// group in hexadecimal, and then that number.
int members_on_loopback(const char* table, const std::string& group) {
  std::ifstream file(table);
  bool on_loopback = false;
  for (std::string word, before; file >> word; before = word) {
    on_loopback = word == "lo" || (on_loopback && (word != ":" || before == "lo"));
    if (int members = 0; on_loopback && word == group && file >> members) {
      return members;
    }
  }
  return 0;
}

/// Nothing is sent: the kernel reports neither the group of all hosts, nor one that is local to an
/// interface.
TEST_F(Udp, JoinsAMulticastGroupOnTheInterfaceNamedAndLeavesIt) {
  const auto members = [] { return members_on_loopback("/proc/net/igmp", "010000E0"); };
  const int before = members();
  if (before == 0) {
    GTEST_SKIP() << "this kernel does not list its multicast groups";
  }
  listen({.multicast_interface = "lo"}, {"udp://224.0.0.1:0"});
  EXPECT_EQ(members(), before + 1);
  auto beside = stream::open_packets({"udp://" + source->inputs().front().listening},
                                     {.multicast_interface = "127.0.0.1"});
  EXPECT_EQ(members(), before + 2);
  beside.reset();
  source.reset();
  EXPECT_EQ(members(), before);
  EXPECT_REFUSED(listen({.multicast_interface = "absent0"}, {"udp://224.0.0.1:0"}), "absent0");
  EXPECT_REFUSED(listen({.multicast_interface = "lo"}), "no multicast group");

  if (members_on_loopback("/proc/net/igmp6", "ff010000000000000000000000000001") != 0) {
    listen({.multicast_interface = "lo"}, {"udp://[ff01::7148]:0"});
    EXPECT_GE(members_on_loopback("/proc/net/igmp6", "ff010000000000000000000000007148"), 1);
  }
}

TEST_F(Udp, BadAddressesAreRefused) {
  listen();
  const std::string taken = "udp://" + source->inputs().front().listening;
  EXPECT_REFUSED(stream::open_packets({taken}), "in use");
  EXPECT_REFUSED(stream::open_packets({"udp://127.0.0.1"}), "names no port");
  EXPECT_REFUSED(stream::open_packets({"udp://127.0.0.1:65536"}), "65535");
}

}  // namespace
}  // namespace ringlane::test::packets

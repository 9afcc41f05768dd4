// Sources of packets: files, captures, UDP and ZeroMQ. docs/sources.md describes each.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <ringlane/stream/producer.hpp>
#include <ringlane/time.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ringlane::stream {

/// An unsigned number inside a packet.
struct Field {
  struct Part {
    std::size_t offset = 0;
    std::size_t bytes = 1;
    bool big_endian = false;
    std::uint64_t mask = 0;
  };

  std::size_t offset = 0;
  std::size_t bytes = 1;  ///< 1 to 8.
  bool big_endian = false;
  std::uint64_t mask = 0;  ///< One run of bits, which are shifted down. With 0, all of them.
  /// The high bits of a number that lies in two places, such as VDIF's seconds. The members above
  /// then give the low bits, which start again from 0 whenever these rise. At most 64 bits in all.
  std::optional<Part> high{};

  /// "OFFSET:BYTES[:be][:0xMASK]", or two of those as "HIGH,LOW". Throws Error.
  static Field parse(std::string_view text);

  /// Throws Error unless the members are as described. The calls below rely on it.
  void check() const;

  /// Nothing if the packet is too short.
  [[nodiscard]] std::optional<std::uint64_t> read(std::span<const std::byte> packet) const;

  /// The value after which it wraps.
  [[nodiscard]] std::uint64_t max() const;

  /// How long a packet must be to hold it.
  [[nodiscard]] std::size_t end_bytes() const;
};

/// How packets make a frame. A packet's payload, which lies between its header and its footer, goes
/// to place (index - first_index) / index_step. A missing packet's place holds zeros. Ids that
/// start again, and each further sender on an input, begin a new PageInfo::acquisition.
struct FrameLayout {
  Field id{};
  Field index{};
  std::size_t packets = 1;
  std::size_t header_bytes = 0;
  std::size_t footer_bytes = 0;
  /// Header and footer included. With 0: PacketOptions::only_bytes, or else the size that carries
  /// the most among the first 16 packets.
  std::size_t packet_bytes = 0;
  std::uint64_t first_index = 0;
  std::uint64_t index_step = 1;
  /// Each input fills an equal part of the frame, and numbers its packets from the part's start.
  bool split = false;
  /// A frame that has had no packet for this long is delivered as it is.
  Timeout timeout = std::chrono::milliseconds(500);
  /// A whole frame waits for the incomplete ones before it.
  bool in_order = true;
  std::uint64_t id_step = 1;  ///< From one frame's id to the next.
  bool mix_senders = false;   ///< Packets from different addresses or ports fill the same frames.
};

/// A JUNGFRAU module's 128 packets of 8,240 bytes.
inline constexpr FrameLayout kJungfrauFrames{.id = {.offset = 0, .bytes = 8},
                                             .index = {.offset = 12, .bytes = 4},
                                             .packets = 128,
                                             .header_bytes = 48,
                                             .packet_bytes = 8240};

/// One of several processes that stream the same stored files with the same options. The packets,
/// up to Options::count, are divided into equal runs. A frame goes to the share in whose run it is
/// closed. Pages keep the numbers that one process would give them, and the statistics add up to
/// its own. The last share alone counts what is missing, reports counters and gives warnings.
struct Share {
  std::size_t index = 0;
  std::size_t count = 1;

  [[nodiscard]] bool last() const { return index + 1 == count; }
};

inline constexpr std::size_t kAllParts = ~std::size_t{0};

struct PacketOptions {
  /// With 0: 4,096 for a raw file, a step of an array's first axis, 64 KiB for datagrams, 1 MiB for
  /// ZeroMQ, and for frames what they need. A frame's last packet may be short to end with its
  /// page.
  std::size_t page_bytes = 0;
  std::optional<std::size_t> only_bytes{};  ///< Packets of any other size are filtered.
  std::optional<Field> counter{};           ///< Its gaps, in each input, are Statistics::missing.
  /// Assembles frames, one to a page. Without a counter, what they lack is Statistics::missing. An
  /// array whose steps are as large as the frames holds whole frames, and is taken as it is.
  std::optional<FrameLayout> frames{};
  bool end_on_empty = false;  ///< A packet of no bytes ends its input.
  Share share{};

  std::size_t socket_buffer_bytes = std::size_t{64} << 20U;  ///< To ask for, for each UDP socket.
  unsigned udp_threads = 1;  ///< For each socket. More than one may reorder the packets.
  bool busy_poll = false;    ///< UDP threads never sleep.
  std::optional<std::string> subscribe{};  ///< ZeroMQ connects a SUB socket, for this prefix.

  /// Asked often, from any thread. Once it is true, the inputs take what has already arrived, and
  /// end. Pipeline::stop, by contrast, leaves that unread.
  std::function<bool()> finish{};
  /// Told of each kind of trouble once, by one thread at a time. By default, standard error is.
  std::function<void(const std::string&)> on_warning{};

  std::uint64_t counter_step = 1;  ///< From one packet's counter to the next.
  /// The header at the start of each file. If it is given, even as 0, any file is raw bytes.
  std::optional<std::size_t> skip_bytes{};
  /// Without `frames`: the start of each packet, which goes to PageInfo::header and not to its
  /// page. It implies `whole_pages`.
  std::size_t header_bytes = 0;
  /// Each page is a frame, so a raw file that is no whole number of pages is refused.
  bool whole_pages = false;
  /// "ADDRESS" or "ADDRESS:PORT", in numbers. If there are any, datagrams from others are filtered.
  std::vector<std::string> senders{};
  /// The name or address of the interface that joins multicast groups. By default, the system's
  /// route to the group decides.
  std::string multicast_interface{};
  /// The part of each ZeroMQ message that is the packet, from 0, or kAllParts to join them.
  /// Messages that lack it are filtered. Without it, a message of several parts is an error if it
  /// comes first, and otherwise malformed.
  std::optional<std::size_t> part{};
};

struct CounterReport {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  std::uint64_t gaps = 0;  ///< The places where it skipped.
};

struct InputReport {
  std::string name{};                     ///< As it was given.
  std::string listening{};                ///< UDP: "ADDRESS:PORT", with the port that it got.
  std::size_t socket_buffer_bytes = 0;    ///< UDP: what the kernel granted.
  std::string dtype{};                    ///< An array: NumPy's name for the elements.
  std::vector<std::size_t> step_shape{};  ///< An array: the shape without its first axis.
  std::optional<CounterReport> counter{};
};

class PacketSource : public Source {
 public:
  /// Thread-safe. The counters are final once the pipeline has ended.
  [[nodiscard]] virtual std::vector<InputReport> inputs() const = 0;

  /// Thread-safe. How many packets several shares divide, or 0 until they have been counted. Shares
  /// that disagree on it have not seen the same files.
  [[nodiscard]] virtual std::uint64_t shared_packets() const = 0;
};

/// Each input is "file:PATH[:DATASET]", "pcap:PATH[:PORT]", "udp://[ADDRESS]:PORT" or
/// "zmq+tcp://ADDRESS:PORT"; the path "-" is standard input. Sockets are ready when it returns. It
/// waits for a pipe's first bytes, which tell the format. A source of frames holds up to half of
/// the ring, so give a pipeline only one, with all the inputs. Throws Error.
std::shared_ptr<PacketSource> open_packets(const std::vector<std::string>& inputs,
                                           PacketOptions options = {});

}  // namespace ringlane::stream

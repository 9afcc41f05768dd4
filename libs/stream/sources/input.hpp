// The two kinds of input that a PacketSource reads, and how each is opened. All throw Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <ringlane/stream/sources.hpp>
#include <string>

#include "io/byte_reader.hpp"
#include "stream/sources/intake.hpp"

namespace ringlane::stream::detail {

/// Holds any UDP payload.
inline constexpr std::size_t kDatagramBytes = std::size_t{64} << 10U;

/// How long a socket's thread sleeps before it looks at the frames' timeouts and whether to end.
inline constexpr int kIdleMilliseconds = 2;

class Input {
 public:
  Input() = default;
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;
  virtual ~Input() = default;

  /// The page that suits it, if none was asked for.
  [[nodiscard]] virtual std::size_t packet_bytes() const = 0;
  [[nodiscard]] virtual InputReport report() const { return {}; }
  /// As Source::live.
  [[nodiscard]] virtual bool live() const { return true; }
};

/// A file or a pipe.
class Recording : public Input {
 public:
  /// Valid until the next call. Nothing at the end.
  virtual std::optional<Packet> next() = 0;

  /// Whether all of it is there already, so that next() never waits.
  [[nodiscard]] virtual bool stored() const = 0;

  /// How many packets a stored one has, if not more than `most`. Call it before next().
  virtual std::uint64_t count_packets(std::uint64_t most) = 0;
};

/// A file that is cut into packets of one size, so that any can be found without reading.
class CutFile : public Recording {
 public:
  /// Moves on past packets of a stored file. Gives the first, of which it reads only `head_bytes`.
  virtual Packet skip(std::uint64_t packets, std::size_t head_bytes) = 0;
};

class Socket : public Input {
 public:
  /// Feeds the intake until either ends. Called once on each of threads() threads.
  virtual void receive(std::size_t input) = 0;
  [[nodiscard]] virtual unsigned threads() const { return 1; }
};

/// The size of the packets into which a file is cut.
struct Cut {
  std::size_t raw_bytes = 0;    ///< With 0, 4,096.
  std::size_t array_bytes = 0;  ///< With 0, one step of the first axis.
};

/// For a file or a pipe. It refuses one that is to be shared, and cannot be.
std::unique_ptr<io::ByteReader> open_reader(const std::string& path, Intake& intake);

std::unique_ptr<Recording> open_file(const std::string& path_and_dataset, Cut cut, Intake& intake);
std::unique_ptr<Recording> open_pcap(const std::string& path_and_port, Intake& intake);
std::unique_ptr<Socket> open_udp(const std::string& address, Intake& intake);
std::unique_ptr<Socket> open_zeromq(const std::string& address, Intake& intake);

}  // namespace ringlane::stream::detail

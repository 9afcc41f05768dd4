#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace ringlane::io::h5 {

/// The start of an HDF5 file: version 3 of the superblock in the format's specification, with
/// addresses of 8 bytes.
class Superblock {
 public:
  using Bytes = std::array<std::uint8_t, 48>;

  [[nodiscard]] Bytes& bytes() { return bytes_; }

  /// Whether it is of that version, and its checksum is right.
  [[nodiscard]] bool is_valid() const;

  [[nodiscard]] std::uint64_t end_of_file() const;

  /// Makes it that of a closed file of this size.
  void mark_closed(std::uint64_t end_of_file);

 private:
  Bytes bytes_{};
};

}  // namespace ringlane::io::h5

// HDF5 files. libhdf5 brings some thirty libraries with it, so only the plug-in in hdf5/ links it,
// and this is that plug-in's interface. Every call throws Error, and any thread may make it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/dtype.hpp"

namespace ringlane::io {

class Hdf5Dataset {
 public:
  virtual ~Hdf5Dataset() = default;

  [[nodiscard]] virtual DType dtype() const = 0;
  /// It has at least one axis.
  [[nodiscard]] virtual Shape shape() const = 0;
  /// Steps of the first axis, in the host's byte order.
  virtual void read(std::uint64_t first, std::uint64_t steps, std::span<std::byte> bytes) = 0;
};

/// A member of a table's records, which have no padding.
struct Hdf5Column {
  std::string name{};
  DType dtype{};
  std::size_t count = 0;  ///< If not 0, it is an array.

  [[nodiscard]] std::size_t size_bytes() const {
    return dtype.size_bytes * std::max<std::size_t>(count, 1);
  }
};

/// A file with the datasets /data and /index, which grow. It can be read meanwhile, and opens as it
/// is if the process is killed.
class Hdf5Recording {
 public:
  struct Plan {
    std::string path{};  ///< Of an empty file, which may be renamed afterwards.
    std::string name{};  ///< For messages.
    DType element{};
    Shape row_shape{};
    std::vector<Hdf5Column> columns{};  ///< With none, there is no /index.
  };

  virtual ~Hdf5Recording() = default;

  /// Takes room on the disk for an append() of so many bytes. A failure harms nothing.
  virtual void reserve(std::size_t bytes) = 0;
  virtual void append(std::span<const std::byte> rows, std::span<const std::byte> records) = 0;
  virtual void close() = 0;
};

class Hdf5Library {
 public:
  virtual ~Hdf5Library() = default;

  /// With no `dataset`, the file's only array of numbers, or else the one with a usual name.
  [[nodiscard]] virtual std::unique_ptr<Hdf5Dataset> open(const std::string& path,
                                                          const std::string& dataset) const = 0;
  [[nodiscard]] virtual std::unique_ptr<Hdf5Recording> create(
      const Hdf5Recording::Plan& plan) const = 0;
};

/// The plug-in's one export. Its number rises whenever this header changes.
extern "C" const Hdf5Library* ringlane_hdf5_1();

}  // namespace ringlane::io

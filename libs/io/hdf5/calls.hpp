// Calling libhdf5: its lock, its handles, its errors and its types.
#pragma once

#include <hdf5.h>

#include <memory>
#include <mutex>
#include <optional>
#include <ringlane/error.hpp>
#include <string>
#include <utility>

#include "io/hdf5.hpp"

static_assert(H5_VERSION_GE(1, 10, 2), "HDF5 1.10.2 or later is needed");

namespace ringlane::io::h5 {

/// Held around every call, since many builds of libhdf5 are not thread-safe. It also keeps the
/// library from printing its errors.
class Lock {
 public:
  Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock();

 private:
  std::unique_lock<std::recursive_mutex> lock_;
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
};

/// Owns a file, a dataset, a type, a dataspace or a property list.
class Handle {
 public:
  explicit Handle(hid_t id = H5I_INVALID_HID) : id_(id) {}
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle();

  operator hid_t() const { return id_; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_;
};

/// Checks the results of calls that are made for one purpose.
class Checker {
 public:
  /// `action` is like "read 'a.h5'".
  Checker(ErrorCode code, std::string action) : code_(code), action_(std::move(action)) {}

  /// Throws Error, with the library's own cause, if `result` is negative.
  template <class Result>
  Result operator()(Result result) const {
    if (result < 0) {
      fail();
    }
    return result;
  }
  [[nodiscard]] Handle own(hid_t id) const { return Handle((*this)(id)); }

 private:
  [[noreturn]] void fail() const;

  ErrorCode code_;
  std::string action_;
};

/// In the host's byte order. bool, float16 and the complex types are as h5py stores them.
Handle type_of(DType dtype, const Checker& check);

/// Nothing if NumPy has no such type of number.
std::optional<DType> dtype_of(hid_t type);

/// Selects steps of the first axis of `space`, and returns a dataspace for as many in memory.
Handle select_steps(hid_t space, hsize_t first, hsize_t steps, const Checker& check);

std::unique_ptr<Hdf5Dataset> open_dataset(const std::string& path, const std::string& name);
std::unique_ptr<Hdf5Recording> create_recording(const Hdf5Recording::Plan& plan);

}  // namespace ringlane::io::h5

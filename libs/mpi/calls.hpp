// What every caller of MPI here needs.
#pragma once

#include <mpi.h>

#include <exception>
#include <optional>
#include <ringlane/device.hpp>
#include <ringlane/error.hpp>
#include <string_view>

namespace ringlane::mpi::detail {

/// Throws Error (system), with MPI's own words, unless `status` is MPI_SUCCESS.
void check(int status, std::string_view doing);

/// Any exception, as an Error that can be told to other ranks.
std::optional<Error> error_of(const std::exception_ptr& failure);

/// A communicator of ours, whose calls return errors. Making one is collective.
class Communicator {
 public:
  static Communicator duplicate(MPI_Comm parent);
  static Communicator split(MPI_Comm parent, int colour, int key);
  static Communicator node(MPI_Comm parent);

  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  [[nodiscard]] MPI_Comm get() const { return handle_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

 private:
  explicit Communicator(MPI_Comm handle);

  MPI_Comm handle_;
  int rank_ = 0;
  int size_ = 0;
};

/// Whether MPI may be given the addresses of a CUDA device's own memory.
bool takes_cuda_memory();

/// Such an MPI works in the CUDA context of the thread that calls it. Makes that the device's, or
/// does nothing for another MPI or another kind of device.
void show_mpi_the_device(const DeviceInfo& device);

}  // namespace ringlane::mpi::detail

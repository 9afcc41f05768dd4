#include "mpi/calls.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <array>
#include <new>
#include <ringlane/error.hpp>
#include <string>

namespace ringlane::mpi::detail {
namespace {

template <class Function>
Function* function_in(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

}  // namespace

void check(int status, std::string_view doing) {
  if (status == MPI_SUCCESS) {
    return;
  }
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error(ErrorCode::system, fmt::format("cannot {}: {}", doing, text.data()));
}

std::optional<Error> error_of(const std::exception_ptr& failure) {
  if (!failure) {
    return std::nullopt;
  }
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return Error(ErrorCode::out_of_memory, "the job needs more memory than this process may have");
  } catch (const std::exception& error) {
    return Error(ErrorCode::task_failed, error.what());
  } catch (...) {
    return Error(ErrorCode::task_failed, "something was thrown that is no std::exception");
  }
}

Communicator Communicator::duplicate(MPI_Comm parent) {
  MPI_Comm made = MPI_COMM_NULL;
  check(MPI_Comm_dup(parent, &made), "duplicate the communicator");
  return Communicator(made);
}

Communicator Communicator::split(MPI_Comm parent, int colour, int key) {
  MPI_Comm made = MPI_COMM_NULL;
  check(MPI_Comm_split(parent, colour, key, &made), "split the communicator");
  return Communicator(made);
}

Communicator Communicator::node(MPI_Comm parent) {
  MPI_Comm made = MPI_COMM_NULL;
  check(MPI_Comm_split_type(parent, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made),
        "find the ranks of this machine");
  return Communicator(made);
}

Communicator::Communicator(MPI_Comm handle) : handle_(handle) {
  MPI_Comm_set_errhandler(handle_, MPI_ERRORS_RETURN);
  MPI_Comm_rank(handle_, &rank_);
  MPI_Comm_size(handle_, &size_);
}

Communicator::~Communicator() {
  int finalised = 0;
  MPI_Finalized(&finalised);
  if (finalised == 0) {
    MPI_Comm_free(&handle_);
  }
}

bool takes_cuda_memory() {
  // Asked of the MPI that runs, which on a cluster is often not the one that was built against.
  static auto* const query = function_in<int()>(RTLD_DEFAULT, "MPIX_Query_cuda_support");
  // Open MPI 4 answers for its build. Its support may still be switched off, as conda's is.
  static const auto* const enabled =
      static_cast<const bool*>(dlsym(RTLD_DEFAULT, "opal_cuda_support"));
  return query != nullptr && query() == 1 && (enabled == nullptr || *enabled);
}

void show_mpi_the_device(const DeviceInfo& device) {
  if (device.backend != "cuda" || !takes_cuda_memory()) {
    return;
  }
  // The open Device keeps both the driver and the primary context alive.
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  int handle = 0;
  void* context = nullptr;
  function_in<int(int*, int)>(driver, "cuDeviceGet")(
      &handle, std::stoi(device.id.substr(device.id.find(':') + 1)));
  function_in<int(void**, int)>(driver, "cuDevicePrimaryCtxRetain")(&context, handle);
  function_in<int(void*)>(driver, "cuCtxSetCurrent")(context);
  function_in<int(int)>(driver, "cuDevicePrimaryCtxRelease_v2")(handle);
  dlclose(driver);
}

}  // namespace ringlane::mpi::detail

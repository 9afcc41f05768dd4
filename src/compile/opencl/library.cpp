#include "compile/opencl/library.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <ringlane/error.hpp>

#include "base/library.hpp"
#include "compile/source.hpp"

namespace ringlane::opencl {
namespace {

Api load_api() {
  const SharedLibrary library("libOpenCL.so.1",
                              "install ocl-icd-libopencl1 and your device's driver for OpenCL 1.2");
#define RINGLANE_FIND(name) library.get<decltype(::name)>(#name),
  return {RINGLANE_OPENCL_FUNCTIONS(RINGLANE_FIND)};
#undef RINGLANE_FIND
}

/// Calls clGetPlatformIDs or clGetDeviceIDs. Each fails where there are none.
template <class Id, class Function, class... Arguments>
std::vector<Id> list_ids(Function function, Arguments... arguments) {
  cl_uint count = 0;
  if (function(arguments..., 0, nullptr, &count) != CL_SUCCESS || count == 0) {
    return {};
  }
  std::vector<Id> ids(count);
  check(function(arguments..., count, ids.data(), nullptr), "list its devices");
  return ids;
}

std::vector<cl_device_id> find_devices() {
  std::vector<cl_device_id> found;
  for (cl_platform_id platform : list_ids<cl_platform_id>(api().clGetPlatformIDs)) {
    for (cl_device_id device :
         list_ids<cl_device_id>(api().clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL)) {
      if (query<std::string>(api().clGetDeviceInfo, device, CL_DEVICE_VERSION) >= "OpenCL 1.2") {
        found.push_back(device);
      }
    }
  }
  return found;
}

/// The statuses that a user can bring about.
std::string_view meaning_of(cl_int status) {
  switch (status) {
    case CL_DEVICE_NOT_AVAILABLE:
      return "the device is not available";
    case CL_COMPILER_NOT_AVAILABLE:
      return "the driver has no compiler";
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
      return "the device is out of memory";
    case CL_OUT_OF_RESOURCES:
      return "the device is out of resources, or a kernel has faulted";
    case CL_OUT_OF_HOST_MEMORY:
      return "the host is out of memory";
    case CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST:
      return "a command has failed";
    case CL_INVALID_BINARY:
      return "it is not a binary for this device and driver";
    case CL_INVALID_BUFFER_SIZE:
      return "the device takes no buffer of that size";
    default:
      return "the driver refused";
  }
}

}  // namespace

const Api& api() {
  static const Api loaded = load_api();
  return loaded;
}

void check(cl_int status, std::string_view action) {
  if (status == CL_SUCCESS) {
    return;
  }
  ErrorCode code = status == CL_INVALID_BINARY ? ErrorCode::invalid_argument : ErrorCode::system;
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
      status == CL_INVALID_BUFFER_SIZE) {
    code = ErrorCode::out_of_memory;
  }
  throw Error(
      code, fmt::format("OpenCL could not {}: {} (error {})", action, meaning_of(status), status));
}

const std::vector<cl_device_id>& devices() {
  static const std::vector<cl_device_id> found = find_devices();
  if (found.empty()) {
    throw Error(ErrorCode::unsupported,
                "no driver offers a device for OpenCL 1.2 or later; install your device's, or "
                "pocl-opencl-icd for the CPU");
  }
  return found;
}

bool has_extension(cl_device_id device, std::string_view name) {
  const auto all = query<std::string>(api().clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS);
  return std::ranges::count(detail::split(all, ' '), name) != 0;
}

std::optional<RecentPrograms::Entry> RecentPrograms::find(const std::string& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  return found != entries_.end() ? std::optional(*found) : std::nullopt;
}

void RecentPrograms::add(Entry entry) {
  constexpr std::size_t kMaxEntries = 16;
  const std::scoped_lock lock(mutex_);
  entries_.push_front(std::move(entry));
  entries_.resize(std::min(entries_.size(), kMaxEntries));
}

std::shared_ptr<const Context> Context::of(std::string_view id) {
  static std::mutex mutex;
  static std::map<cl_device_id, std::weak_ptr<const Context>> contexts;
  std::string choices;
  for (std::size_t index = 0; cl_device_id device : devices()) {
    const std::string known = fmt::format("opencl:{}", index++);
    if (id == known) {
      const std::scoped_lock lock(mutex);
      std::shared_ptr<const Context> context = contexts[device].lock();
      if (!context) {
        contexts[device] = context = std::make_shared<Context>(device);
      }
      return context;
    }
    choices += (choices.empty() ? "" : ", ") + known;
  }
  throw Error(ErrorCode::invalid_argument,
              fmt::format("there is no device '{}'; choose from {}", id, choices));
}

Context::Context(cl_device_id device) : device_(device) {
  const cl_context_properties properties[] = {
      CL_CONTEXT_PLATFORM,
      reinterpret_cast<cl_context_properties>(property<cl_platform_id>(CL_DEVICE_PLATFORM)), 0};
  context_ = create("open the device", api().clCreateContext, api().clReleaseContext, properties, 1,
                    &device_, nullptr, nullptr);
}

Shared<cl_command_queue> Context::make_queue() const {
  return create("make a queue", api().clCreateCommandQueue, api().clReleaseCommandQueue, get(),
                device_, 0);
}

Shared<cl_mem> Context::make_buffer(std::size_t size_bytes, const void* contents) const {
  return create(fmt::format("allocate {} bytes", size_bytes), api().clCreateBuffer,
                api().clReleaseMemObject, get(),
                CL_MEM_READ_WRITE | (contents != nullptr ? CL_MEM_COPY_HOST_PTR : 0), size_bytes,
                const_cast<void*>(contents));
}

}  // namespace ringlane::opencl

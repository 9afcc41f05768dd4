#include "backends/opencl/bus.hpp"

#include <fmt/core.h>

#include <future>
#include <limits>
#include <thread>

#include "base/integers.hpp"
#include "base/thread.hpp"

namespace ringlane::opencl {
namespace {

// Khronos's headers do not declare this extension.

constexpr cl_mem_flags kBusAddressable = cl_mem_flags{1} << 30U;
constexpr cl_mem_flags kExternalPhysical = cl_mem_flags{1} << 31U;
constexpr std::size_t kBusPageBytes = 4096;

struct BusAddresses {
  cl_ulong surface = 0;
  cl_ulong marker = 0;
};

using MakeResident = cl_int (*)(cl_command_queue, cl_uint, cl_mem*, cl_bool, BusAddresses*, cl_uint,
                                const cl_event*, cl_event*);
using WaitSignal = cl_int (*)(cl_command_queue, cl_mem, cl_uint, cl_uint, const cl_event*,
                              cl_event*);
using WriteSignal = cl_int (*)(cl_command_queue, cl_mem, cl_uint, cl_ulong, cl_uint,
                               const cl_event*, cl_event*);

template <class Function>
Function find_function(const Context& context, const char* name) {
  void* function = api().clGetExtensionFunctionAddressForPlatform(
      context.property<cl_platform_id>(CL_DEVICE_PLATFORM), name);
  if (function == nullptr) {
    throw Error(ErrorCode::unsupported,
                fmt::format("the driver names DirectGMA, but has no {}; update it", name));
  }
  return reinterpret_cast<Function>(function);
}

Shared<cl_mem> make_external(const Context& context, BusAddresses at, std::size_t size_bytes) {
  cl_int status = CL_SUCCESS;
  cl_mem buffer = api().clCreateBuffer(context.get(), kExternalPhysical | CL_MEM_WRITE_ONLY,
                                       size_bytes, &at, &status);
  if (status != CL_SUCCESS) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("OpenCL could not map {} bytes at the bus address {:#x} (error {}); "
                            "give the start of a board's BAR, once",
                            size_bytes, at.surface, status));
  }
  return {buffer, api().clReleaseMemObject};
}

/// The host cannot read a marker, so a thread waits for each of its values in turn, and counts them
/// in a word. A wait holds up its queue and cannot be cancelled, so it has a queue of its own.
class MarkerFollower {
 public:
  MarkerFollower(Facilities& device, Shared<cl_mem> buffer, const BusAddresses& addresses)
      : state_(std::make_shared<State>()) {
    state_->context = device.context;
    state_->buffer = std::move(buffer);
    state_->queue = device.context->make_queue();
    state_->loopback = make_external(*device.context, addresses, kBusPageBytes);
    state_->loopback_queue = device.context->make_queue();
    state_->wait = find_function<WaitSignal>(*device.context, "clEnqueueWaitSignalAMD");
    // The driver leaves in the marker what that memory held before, which would end the first
    // waits.
    write_marker(0);
    check(api().clFinish(state_->loopback_queue.get()), "clear a marker");
    ended_ = state_->ended.get_future();
    thread_ = start_thread("board marker", [state = state_, &device] {
      follow(*state, device.fault);
      state->ended.set_value();
    });
  }
  MarkerFollower(const MarkerFollower&) = delete;
  MarkerFollower& operator=(const MarkerFollower&) = delete;

  /// If the wait does not end, its thread keeps all that the driver would block in freeing.
  ~MarkerFollower() {
    constexpr std::chrono::milliseconds kPatience{200};
    {
      const std::scoped_lock lock(state_->mutex);
      state_->closing = true;
    }
    try {
      write_marker(kLastValue);  // AMD's driver waits for at least a value, so this ends any wait.
    } catch (const Error&) {     // NOLINT(bugprone-empty-catch): it is then abandoned.
    }
    ended_.wait_for(kPatience) == std::future_status::ready ? thread_.join() : thread_.detach();
  }

  [[nodiscard]] std::uint64_t* word() const { return &state_->count; }

 private:
  static constexpr cl_uint kLastValue = std::numeric_limits<cl_uint>::max();

  struct State {
    std::shared_ptr<const Context> context;
    Shared<cl_mem> buffer;
    Shared<cl_command_queue> queue;
    Shared<cl_mem> loopback;
    Shared<cl_command_queue> loopback_queue;
    WaitSignal wait = nullptr;
    std::promise<void> ended;

    std::mutex mutex;
    bool closing = false;  // From then on, the thread touches nothing of the device's.
    std::uint64_t count = 0;
  };

  static void follow(State& state, Fault& fault) {
    constexpr std::string_view kAction = "wait for a board's marker";
    try {
      for (std::uint64_t value = 1; value <= kLastValue; ++value) {
        cl_event event = nullptr;
        check(state.wait(state.queue.get(), state.buffer.get(), value, 0, nullptr, &event),
              kAction);
        const Shared<cl_event> owner(event, api().clReleaseEvent);
        check(api().clFlush(state.queue.get()), kAction);
        check(api().clWaitForEvents(1, &event), kAction);

        const std::scoped_lock lock(state.mutex);
        if (state.closing) {
          return;
        }
        // Only this thread writes it. Pairs with the load of whoever waits for the signal.
        abi::store<abi::Order::sequential>(&state.count, value);
        detail::notify(&state.count);
      }
    } catch (const Error& error) {
      const std::scoped_lock lock(state.mutex);
      if (!state.closing) {
        fault.set(error.what());
      }
    }
  }

  /// The GPU writes its own marker, as if it were a board's.
  void write_marker(cl_uint value) const {
    constexpr std::string_view kAction = "write a marker";
    cl_command_queue queue = state_->loopback_queue.get();
    check(find_function<WriteSignal>(*state_->context, "clEnqueueWriteSignalAMD")(
              queue, state_->loopback.get(), value, 0, 0, nullptr, nullptr),
          kAction);
    check(api().clFlush(queue), kAction);
  }

  std::shared_ptr<State> state_;
  std::future<void> ended_;
  std::thread thread_;
};

std::size_t in_whole_pages(std::size_t size_bytes) { return round_up(size_bytes, kBusPageBytes); }

/// Gives `buffer` addresses, for as long as the pin lives. That also keeps `companion`.
detail::Backend::Mapping adopt_pinned(AddressSpace& memory, Shared<cl_mem> buffer,
                                      std::size_t size_bytes, Origin origin,
                                      std::shared_ptr<void> companion = {}) {
  void* address = memory.adopt(std::move(buffer), size_bytes, origin);
  return {address, Memory::device, {address, [&memory, kept = std::move(companion)](void* at) {
                                      memory.release(at);
                                    }}};
}

}  // namespace

bool has_bus_memory(cl_device_id device) {
  return has_extension(device, "cl_amd_bus_addressable_memory");
}

detail::Backend::BusMapping allocate_on_bus(Facilities& device, std::size_t size_bytes) {
  const Context& context = *device.context;
  const std::string action =
      fmt::format("put {} bytes on the bus, where the driver sets the room", size_bytes);
  const Shared<cl_mem> buffer =
      create(action, api().clCreateBuffer, api().clReleaseMemObject, context.get(),
             kBusAddressable | CL_MEM_READ_WRITE, in_whole_pages(size_bytes), nullptr);
  cl_mem handle = buffer.get();
  BusAddresses at;
  check(find_function<MakeResident>(context, "clEnqueueMakeBuffersResidentAMD")(
            device.memory.transfers(), 1, &handle, CL_TRUE, &at, 0, nullptr, nullptr),
        action);
  check(at.surface == 0 || at.marker == 0 ? CL_MEM_OBJECT_ALLOCATION_FAILURE : CL_SUCCESS, action);
  const auto follower = std::make_shared<MarkerFollower>(device, buffer, at);
  return {.mapping = adopt_pinned(device.memory, buffer, size_bytes, Origin::on_bus, follower),
          .address = at.surface,
          .marker_address = at.marker,
          .marker = follower->word()};
}

detail::Backend::Mapping map_on_bus(Facilities& device, std::uint64_t address,
                                    std::size_t size_bytes) {
  if (address == 0 || address % kBusPageBytes != 0) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("{:#x} cannot be mapped; give a bus address that is a multiple of {}",
                            address, kBusPageBytes));
  }
  // The driver wants a marker of the same board, though none is written.
  return adopt_pinned(
      device.memory, make_external(*device.context, {address, address}, in_whole_pages(size_bytes)),
      size_bytes, Origin::board);
}

}  // namespace ringlane::opencl

// The mock driver's buffers, queues and events, and its bus.
#include <algorithm>
#include <deque>
#include <stdexcept>
#include <thread>

#include "opencl/mock_icd_state.hpp"

namespace mock = ringlane::test::mock;

struct _cl_event : mock::Object<_cl_event> {
  bool ended = false;
};

/// A thread runs its commands in order, each with the lock held.
struct _cl_command_queue : mock::Object<_cl_command_queue> {
  using Lock = std::unique_lock<std::mutex>;
  struct Command {
    std::function<void(Lock&)> run;
    std::shared_ptr<_cl_event> event;
  };

  std::deque<Command> commands;  // The first is running.
  bool closing = false;
  std::thread thread{[this] { serve(); }};

  /// Like AMD's, it waits for its commands.
  ~_cl_command_queue() {
    Lock lock(mock::state().mutex);
    closing = true;
    mock::state().changed.notify_all();
    lock.unlock();
    thread.join();
  }

  void serve() {
    while (true) {
      Command ended;  // It may hold a buffer, whose destructor takes the lock.
      Lock lock(mock::state().mutex);
      mock::state().changed.wait(lock, [&] { return closing || !commands.empty(); });
      if (commands.empty()) {
        return;
      }
      commands.front().run(lock);
      ended = std::move(commands.front());
      commands.pop_front();
      ended.event->ended = true;
      mock::state().changed.notify_all();
    }
  }
};

_cl_mem::~_cl_mem() {
  const std::scoped_lock lock(mock::state().mutex);
  mock::state().bus.erase(bus_address);
  mock::state().bus.erase(marker_address);
}

namespace ringlane::test::mock {
namespace {

using Lock = _cl_command_queue::Lock;

constexpr cl_mem_flags kBusAddressable = cl_mem_flags{1} << 30U;
constexpr cl_mem_flags kExternalPhysical = cl_mem_flags{1} << 31U;

struct BusAddresses {
  cl_ulong surface;
  cl_ulong marker;
};

cl_int wait_for_events(cl_uint count, const cl_event* events) {
  Lock lock(state().mutex);
  state().changed.wait(
      lock, [&] { return std::ranges::all_of(std::span(events, count), &_cl_event::ended); });
  return CL_SUCCESS;
}

/// The last three parameters of a clEnqueue function.
struct Events {
  cl_uint awaited_count = 0;
  const cl_event* awaited = nullptr;
  cl_event* made = nullptr;
};

cl_int enqueue(cl_command_queue queue, bool blocks, const Events& events,
               std::function<void(Lock&)> run) {
  if (events.awaited_count != 0) {
    return CL_INVALID_EVENT_WAIT_LIST;  // ringlane enqueues only what is ready.
  }
  cl_event event = _cl_event::make();
  {
    const std::scoped_lock lock(state().mutex);
    queue->commands.push_back({std::move(run), event->self});
    state().changed.notify_all();
  }
  if (blocks) {
    wait_for_events(1, &event);
  }
  if (events.made == nullptr) {
    return _cl_event::release(event);
  }
  *events.made = event;
  return CL_SUCCESS;
}

cl_mem make_external(std::size_t size, const BusAddresses& at, cl_int* status) {
  if (at.surface == 0 || at.marker == 0 || (at.surface | at.marker) % kPageBytes != 0) {
    return refuse(status, CL_INVALID_HOST_PTR);
  }
  const std::scoped_lock lock(state().mutex);
  if (state().on_bus(at.surface, size).empty() || state().on_bus(at.marker, 1).empty()) {
    return refuse(status, CL_MEM_OBJECT_ALLOCATION_FAILURE);
  }
  state().log.external.push_back({at.surface, at.marker, size});
  cl_mem buffer = _cl_mem::make(status);
  buffer->flags = kExternalPhysical;
  buffer->bytes = state().on_bus(at.surface, size);
  buffer->marker = state().on_bus(at.marker, sizeof(cl_uint));
  return buffer;
}

cl_mem make_buffer(cl_context, cl_mem_flags flags, std::size_t size, void* host, cl_int* status) {
  if (size == 0 || size > kMaxObjectBytes) {
    return refuse(status, CL_INVALID_BUFFER_SIZE);
  }
  if ((flags & kExternalPhysical) != 0) {
    return flags == (kExternalPhysical | CL_MEM_WRITE_ONLY)
               ? make_external(size, *static_cast<const BusAddresses*>(host), status)
               : refuse(status, CL_INVALID_VALUE);
  }
  if ((flags & (CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR)) != 0) {
    return refuse(status, CL_INVALID_VALUE);  // Nothing here would keep the two copies apart.
  }
  // The marker's page comes first. It is left as rubbish, like the rest.
  const auto storage = std::make_shared<std::vector<std::byte>>(kPageBytes + size, std::byte{0xA5});
  cl_mem buffer = _cl_mem::make(status);
  buffer->flags = flags;
  buffer->storage = storage;
  buffer->marker = std::span(*storage).first(kPageBytes);
  buffer->bytes = std::span(*storage).last(size);
  if ((flags & CL_MEM_COPY_HOST_PTR) != 0) {
    std::memcpy(buffer->bytes.data(), host, size);
  }
  return buffer;
}

bool holds(cl_mem buffer, std::size_t offset, std::size_t size) {
  return size != 0 && offset <= buffer->bytes.size() && size <= buffer->bytes.size() - offset;
}

cl_mem make_sub_buffer(cl_mem parent, cl_mem_flags, cl_buffer_create_type, const void* where,
                       cl_int* status) {
  const auto [offset, size] = *static_cast<const cl_buffer_region*>(where);
  if ((parent->flags & (kBusAddressable | kExternalPhysical)) != 0 || parent->marker.empty()) {
    return refuse(status, CL_INVALID_MEM_OBJECT);
  }
  if (offset % kBaseAlignment != 0 || !holds(parent, offset, size)) {
    return refuse(status, CL_MISALIGNED_SUB_BUFFER_OFFSET);
  }
  cl_mem buffer = _cl_mem::make(status);
  buffer->storage = parent->self;
  buffer->bytes = parent->bytes.subspan(offset, size);
  return buffer;
}

bool is_readable(cl_mem buffer, std::size_t offset, std::size_t size) {
  return (buffer->flags & kExternalPhysical) == 0 && holds(buffer, offset, size);
}

cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, std::size_t offset,
                   std::size_t size, void* to, cl_uint count, const cl_event* list,
                   cl_event* event) {
  if (!is_readable(buffer, offset, size)) {
    return CL_INVALID_VALUE;
  }
  return enqueue(queue, blocks != 0, {count, list, event},
                 [=, from = buffer->self](Lock&) { std::memcpy(to, &from->bytes[offset], size); });
}

cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, std::size_t offset,
                    std::size_t size, const void* from, cl_uint count, const cl_event* list,
                    cl_event* event) {
  if (!holds(buffer, offset, size)) {
    return CL_INVALID_VALUE;
  }
  return enqueue(queue, blocks != 0, {count, list, event},
                 [=, to = buffer->self](Lock&) { std::memcpy(&to->bytes[offset], from, size); });
}

cl_int copy_buffer(cl_command_queue queue, cl_mem source, cl_mem target, std::size_t from_offset,
                   std::size_t to_offset, std::size_t size, cl_uint count, const cl_event* list,
                   cl_event* event) {
  if (!is_readable(source, from_offset, size) || !holds(target, to_offset, size)) {
    return CL_INVALID_VALUE;
  }
  return enqueue(queue, false, {count, list, event},
                 [=, from = source->self, to = target->self](Lock&) {
                   std::memcpy(&to->bytes[to_offset], &from->bytes[from_offset], size);
                 });
}

cl_int run_kernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                  const std::size_t* offset, const std::size_t* global, const std::size_t* local,
                  cl_uint count, const cl_event* list, cl_event* event) {
  KernelRun run{.kernel = kernel->prototype.name, .arguments = kernel->arguments};
  std::copy_n(offset, offset != nullptr ? dimensions : 0, run.offset.begin());
  std::copy_n(global, dimensions, run.global.begin());
  std::copy_n(local, local != nullptr ? dimensions : 0, run.local.begin());
  std::vector<std::shared_ptr<_cl_mem>> buffers(kernel->buffers.size());
  std::ranges::transform(kernel->buffers, buffers.begin(), &std::weak_ptr<_cl_mem>::lock);
  return enqueue(queue, false, {count, list, event}, [run, buffers](Lock& lock) {
    state().log.runs.push_back(run);
    if (const auto body = state().bodies[run.kernel]) {
      lock.unlock();
      body(run);
      lock.lock();
    }
  });
}

cl_int make_resident(cl_command_queue queue, cl_uint buffer_count, cl_mem* buffers, cl_bool blocks,
                     BusAddresses* addresses, cl_uint count, const cl_event* list,
                     cl_event* event) {
  if (buffer_count != 1 || (buffers[0]->flags & kBusAddressable) == 0) {
    return CL_INVALID_OPERATION;
  }
  return enqueue(queue, blocks != 0, {count, list, event}, [=, buffer = buffers[0]->self](Lock&) {
    buffer->bus_address = state().plug_in(buffer->bytes);
    buffer->marker_address = state().plug_in(buffer->marker);
    *addresses = {buffer->bus_address, buffer->marker_address};
    state().log.resident.push_back({addresses->surface, addresses->marker, buffer->bytes.size()});
  });
}

/// AMD's driver compares as at least, though the extension's text says only "is written".
cl_int wait_for_marker(cl_command_queue queue, cl_mem buffer, cl_uint value, cl_uint count,
                       const cl_event* list, cl_event* event) {
  if ((buffer->flags & kBusAddressable) == 0) {
    return CL_INVALID_MEM_OBJECT;
  }
  return enqueue(queue, false, {count, list, event}, [value, held = buffer->self](Lock& lock) {
    state().log.marker_waits.push_back(value);
    ++state().blocked_queues;
    state().changed.wait(lock, [&] {
      cl_uint marker = 0;
      std::memcpy(&marker, held->marker.data(), sizeof marker);
      return marker >= value;
    });
    --state().blocked_queues;
  });
}

cl_int write_marker(cl_command_queue queue, cl_mem buffer, cl_uint value, cl_ulong offset,
                    cl_uint count, const cl_event* list, cl_event* event) {
  if ((buffer->flags & kExternalPhysical) == 0 || offset != 0) {
    return CL_INVALID_MEM_OBJECT;
  }
  return enqueue(queue, false, {count, list, event}, [value, held = buffer->self](Lock&) {
    if (!state().loses_signal_writes) {
      std::memcpy(held->marker.data(), &value, sizeof value);
    }
  });
}

}  // namespace

void add_queue_functions(cl_icd_dispatch& table) {
  table.clCreateBuffer = make_buffer;
  table.clCreateSubBuffer = make_sub_buffer;
  table.clReleaseMemObject = _cl_mem::release;
  table.clCreateCommandQueue = [](auto, auto, auto, cl_int* status) {
    return _cl_command_queue::make(status);
  };
  table.clReleaseCommandQueue = _cl_command_queue::release;
  table.clEnqueueReadBuffer = read_buffer;
  table.clEnqueueWriteBuffer = write_buffer;
  table.clEnqueueCopyBuffer = copy_buffer;
  table.clEnqueueNDRangeKernel = run_kernel;
  table.clFlush = [](cl_command_queue) { return CL_SUCCESS; };
  table.clFinish = [](cl_command_queue queue) { return enqueue(queue, true, {}, [](Lock&) {}); };
  table.clWaitForEvents = wait_for_events;
  table.clReleaseEvent = _cl_event::release;
}

void* find_bus_function(std::string_view name) {
  const std::map<std::string_view, void*> functions{
      {"clEnqueueMakeBuffersResidentAMD", reinterpret_cast<void*>(make_resident)},
      {"clEnqueueWaitSignalAMD", reinterpret_cast<void*>(wait_for_marker)},
      {"clEnqueueWriteSignalAMD", reinterpret_cast<void*>(write_marker)}};
  return functions.contains(name) ? functions.at(name) : nullptr;
}

std::uint64_t State::plug_in(std::span<std::byte> memory) {
  bus[next_bus_address] = memory;
  const std::size_t pages = memory.size() / kPageBytes + 2;  // An overrun finds nothing.
  return std::exchange(next_bus_address, next_bus_address + pages * kPageBytes);
}

std::span<std::byte> State::on_bus(std::uint64_t address, std::size_t size_bytes) const {
  for (const auto& [start, memory] : bus) {
    if (const std::uint64_t offset = address - start;
        offset < memory.size() && size_bytes <= memory.size() - offset) {
      return memory.subspan(offset, size_bytes);
    }
  }
  return {};
}

std::uint64_t plug_in(std::span<std::byte> memory) {
  const std::scoped_lock lock(state().mutex);
  return state().plug_in(memory);
}

void write_to_bus(std::uint64_t address, std::span<const std::byte> bytes) {
  const std::scoped_lock lock(state().mutex);
  const std::span<std::byte> target = state().on_bus(address, bytes.size());
  if (target.empty()) {
    throw std::out_of_range("nothing on the bus has the address " + std::to_string(address));
  }
  std::ranges::copy(bytes, target.begin());
  state().changed.notify_all();
}

void lose_signal_writes() {
  const std::scoped_lock lock(state().mutex);
  state().loses_signal_writes = true;
}

std::size_t blocked_queues() {
  const std::scoped_lock lock(state().mutex);
  return state().blocked_queues;
}

}  // namespace ringlane::test::mock

// Starting and ending the runtime, and the machine that it describes.
#include "atmi/runtime.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "atmi/cpu_task.hpp"

namespace ringlane::atmi {
namespace {

/// atmi_init and atmi_finalize write it under the mutex. Programs often exit without the second,
/// while tasks still run, so nothing else destroys it.
std::atomic<Runtime*> current_runtime = nullptr;
std::mutex lifetime_mutex;

}  // namespace

Runtime& Runtime::current() {
  Runtime* runtime = current_runtime.load();
  if (runtime == nullptr) {
    refuse("the runtime is not running; call atmi_init first");
  }
  return *runtime;
}

std::deque<Gpu>& Runtime::gpus() {
  std::call_once(found_, [this] {
    find_gpus();
    describe_machine();
  });
  return gpus_;
}

void Runtime::find_gpus() {
  const Device first = Device::open();
  const DeviceInfo& info = first.info();
  gpus_.emplace_back(info, first);
  const bool shares_all_memory =
      info.capabilities.host_memory && info.capabilities.shared_addresses;
  if (shares_all_memory) {
    return;
  }
  program_memory_.emplace();
  if (const char* chosen = std::getenv("RINGLANE_DEVICE"); chosen == nullptr || *chosen == '\0') {
    for (const DeviceInfo& other : Device::list()) {
      if (other.backend == info.backend && other.id != info.id) {
        gpus_.emplace_back(other);
      }
    }
  }
}

void Runtime::describe_machine() {
  const auto add = [this](atmi_devtype_t type, unsigned cores, const atmi_memory_t& memory) {
    devices_.push_back({type, cores, 1, &memories_.emplace_back(memory)});
  };
  const auto host_bytes =
      static_cast<unsigned long>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  add(ATMI_DEVTYPE_CPU, std::thread::hardware_concurrency(),
      {host_bytes, ATMI_MEMTYPE_FINE_GRAINED});
  const atmi_devtype_t kind = program_memory_ ? ATMI_DEVTYPE_dGPU : ATMI_DEVTYPE_iGPU;
  for (const Gpu& gpu : gpus_) {
    add(kind, gpu.info().compute_units, {gpu.info().memory_bytes, ATMI_MEMTYPE_COARSE_GRAINED});
  }

  machine_.device_count_by_type[ATMI_DEVTYPE_CPU] = 1;
  machine_.devices_by_type[ATMI_DEVTYPE_CPU] = devices_.data();
  for (const atmi_devtype_t type : {kind, ATMI_DEVTYPE_GPU}) {
    machine_.device_count_by_type[type] = gpus_.size();
    machine_.devices_by_type[type] = &devices_[1];
  }
}

Gpu& Runtime::gpu(int id) {
  if (id < -1 || id >= std::ssize(gpus())) {
    refuse("there is no GPU {}; choose from 0 to {}", id, gpus().size() - 1);
  }
  return gpus_[std::max(id, 0)];
}

atmi_machine_t& Runtime::machine() {
  gpus();
  return machine_;
}

void report_failure(const char* function) {
  try {
    throw;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ringlane-atmi: %s: %s\n", function, error.what());
  } catch (...) {
    std::fprintf(stderr, "ringlane-atmi: %s: a CPU task threw an exception\n", function);
  }
}

extern "C" {

atmi_task_handle_t ATMI_NULL_TASK_HANDLE = ~0UL;
atmi_taskgroup_handle_t ATMI_DEFAULT_TASKGROUP_HANDLE = 0;
atmi_place_t ATMI_DEFAULT_PLACE = ATMI_PLACE_GPU(0, 0);

atmi_status_t atmi_init(atmi_devtype_t types) {
  try {
    const std::scoped_lock lock(lifetime_mutex);
    if (current_runtime.load() == nullptr) {
      current_runtime.store(new Runtime);
    }
    if ((types & ATMI_DEVTYPE_GPU) != 0) {
      Runtime::current().gpus();
    }
    return ATMI_STATUS_SUCCESS;
  } catch (...) {
    report_failure(__func__);
    return ATMI_STATUS_ERROR;
  }
}

atmi_status_t atmi_finalize() {
  return with_runtime(__func__, [](Runtime& runtime) {
    if (in_cpu_task()) {
      refuse("a CPU task cannot end the runtime that runs it");
    }
    runtime.scheduler.drain();
    const std::scoped_lock lock(lifetime_mutex);
    delete current_runtime.exchange(nullptr);
  });
}

atmi_machine_t* atmi_machine_get_info() {
  atmi_machine_t* machine = nullptr;
  with_runtime(__func__, [&](Runtime& runtime) { machine = &runtime.machine(); });
  return machine;
}

atmi_status_t atmi_register_task_hostcall_handler(atmi_task_hostcall_handler_t /*handler*/) {
  return with_runtime(__func__, [](Runtime& /*runtime*/) {
    refuse("AMD's hostcall is not offered; a kernel's printf works without it");
  });
}

}  // extern "C"
}  // namespace ringlane::atmi

// What a program written for ATMI has around its calls. The tests run on the device that
// Device::open() gives.
#pragma once

#include <atmi_runtime.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstring>
#include <functional>
#include <ringlane/device.hpp>
#include <span>
#include <string>
#include <vector>

#define OK(call) EXPECT_EQ(call, ATMI_STATUS_SUCCESS)

namespace ringlane::atmi_test {

using u64 = std::uint64_t;
using Handle = atmi_task_handle_t;

inline constexpr atmi_place_t kCpu = ATMI_PLACE_CPU(0, 0);
inline constexpr atmi_place_t kGpu = ATMI_PLACE_GPU(0, 0);

const DeviceInfo& device_info();
/// The test kernels in the device's language, and as `ringlane compile` writes them.
std::string_view module_source();
std::string module_image();
atmi_status_t register_module(std::string_view code, atmi_platform_type_t type = AMDGCN);

/// Whether the call fails, and says `words` on standard error.
testing::AssertionResult fails(const std::function<atmi_status_t()>& call, std::string_view words);
testing::AssertionResult gives_no_task(const std::function<Handle()>& call, std::string_view words);

/// What `advance` leaves in a word that was 0, after the values 0 to `count` - 1.
u64 after_steps(u64 count);

/// The usual fields of an atmi_lparm_t.
struct Options {
  atmi_place_t place = kGpu;
  atmi_taskgroup_handle_t group = 0;
  std::vector<Handle> after{};
  unsigned long items = 1;
  atmi_task_t* info = nullptr;

  /// It points into this object.
  [[nodiscard]] atmi_lparm_t parameters() const;
};

template <class... Arguments>
Handle launch(const Options& options, atmi_kernel_t kernel, Arguments... arguments) {
  atmi_lparm_t parameters = options.parameters();
  void* pointers[] = {static_cast<void*>(&arguments)..., nullptr};
  return atmi_task_launch(&parameters, kernel, pointers);
}

/// A kernel with one implementation.
template <class... Arguments>
atmi_kernel_t gpu_kernel(const char* name) {
  const std::size_t sizes[] = {sizeof(Arguments)..., 0};  // NOLINT(bugprone-sizeof-expression)
  atmi_kernel_t kernel{};
  OK(atmi_kernel_create(&kernel, sizeof...(Arguments), sizes, 1, ATMI_DEVTYPE_GPU, name));
  return kernel;
}
template <class... Arguments>
atmi_kernel_t cpu_kernel(void (*function)(Arguments*...)) {
  const std::size_t sizes[] = {sizeof(Arguments)..., 0};  // NOLINT(bugprone-sizeof-expression)
  atmi_kernel_t kernel{};
  OK(atmi_kernel_create(&kernel, sizeof...(Arguments), sizes, 1, ATMI_DEVTYPE_CPU,
                        reinterpret_cast<atmi_generic_fp>(function)));
  return kernel;
}

/// The tests share one runtime, since opening a GPU is slow.
class Atmi : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  /// Ends the runtime. The next test starts another.
  static void finalize();

  static atmi_taskgroup_handle_t group(bool ordered);

  /// Zeroed, for every device, and until the test ends.
  template <class T>
  std::span<T> shared(std::size_t count = 1) {
    void* memory = allocate(count * sizeof(T), ATMI_DEVTYPE_CPU);
    std::memset(memory, 0, count * sizeof(T));
    return {static_cast<T*>(memory), count};
  }
  void* allocate(std::size_t size_bytes, atmi_devtype_t type);

  /// A template, and what activates it.
  static Handle placeholder();
  static void activate(Handle placeholder);

  /// With a GPU implementation, whose id is 0, and a CPU one.
  atmi_kernel_t advance{};

 private:
  std::vector<void*> allocations_;
};

}  // namespace ringlane::atmi_test

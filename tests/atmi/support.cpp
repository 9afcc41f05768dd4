#include "atmi/support.hpp"

#include <cstdio>
#include <ringlane/error.hpp>

#include "embedded/atmi_kernels_cl.hpp"
#include "embedded/atmi_kernels_cu.hpp"

namespace ringlane::atmi_test {
namespace {

bool is_running = false;

void advance_on_cpu(u64** state, const u64* value) { **state = (**state * 31) + *value; }

}  // namespace

const DeviceInfo& device_info() {
  static const DeviceInfo info = Device::open().info();
  return info;
}

std::string_view module_source() {
  return device_info().capabilities.cuda_source ? embedded::atmi_kernels_cu()
                                                : embedded::atmi_kernels_cl();
}

std::string module_image() {
  return compile(module_source(), device_info().target, {.name = "module"}).bytes;
}

atmi_status_t register_module(std::string_view code, atmi_platform_type_t type) {
  void* start = const_cast<char*>(code.data());
  std::size_t size = code.size();
  return atmi_module_register_from_memory(&start, &size, &type, 1);
}

testing::AssertionResult fails(const std::function<atmi_status_t()>& call, std::string_view words) {
  testing::internal::CaptureStderr();
  const atmi_status_t status = call();
  const std::string message = testing::internal::GetCapturedStderr();
  return testing::AssertionResult(status == ATMI_STATUS_ERROR &&
                                  message.find(words) != std::string::npos)
         << "status " << status << ": " << message;
}

testing::AssertionResult gives_no_task(const std::function<Handle()>& call,
                                       std::string_view words) {
  return fails(
      [&] { return call() == ATMI_NULL_TASK_HANDLE ? ATMI_STATUS_ERROR : ATMI_STATUS_SUCCESS; },
      words);
}

u64 after_steps(u64 count) {
  u64 state = 0;
  for (u64 value = 0; value < count; ++value) {
    state = (state * 31) + value;
  }
  return state;
}

atmi_lparm_t Options::parameters() const {
  ATMI_LPARM_1D(made, items);
  made->place = place;
  made->group = group;
  made->num_required = static_cast<int>(after.size());
  made->required = const_cast<Handle*>(after.data());
  made->task_info = info;
  made->profilable = ATMI_TRUE;
  return *made;
}

void Atmi::SetUp() {
  if (!std::exchange(is_running, true)) {
    OK(atmi_init(ATMI_DEVTYPE_ALL));
    OK(register_module(module_image()));
  }
  advance = gpu_kernel<u64*, u64>("advance");
  OK(atmi_kernel_add_cpu_impl(advance, reinterpret_cast<atmi_generic_fp>(advance_on_cpu), 1));
}

void Atmi::TearDown() {
  for (void* memory : is_running ? allocations_ : std::vector<void*>{}) {
    OK(atmi_free(memory));
  }
}

void Atmi::finalize() {
  OK(atmi_finalize());
  is_running = false;
}

atmi_taskgroup_handle_t Atmi::group(bool ordered) {
  atmi_taskgroup_handle_t made = 0;
  OK(atmi_taskgroup_create(&made, ordered));
  return made;
}

void* Atmi::allocate(std::size_t size_bytes, atmi_devtype_t type) {
  void*& memory = allocations_.emplace_back();
  OK(atmi_malloc(&memory, size_bytes, ATMI_MEM_PLACE(type, 0, 0)));
  return memory;
}

Handle Atmi::placeholder() { return atmi_task_template_create(gpu_kernel<>("nothing")); }

void Atmi::activate(Handle placeholder) {
  ATMI_LPARM(parameters);
  EXPECT_EQ(atmi_task_template_activate(placeholder, parameters, nullptr), placeholder);
}

}  // namespace ringlane::atmi_test

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  testing::InitGoogleTest(&argc, argv);
  try {
    std::printf("On %s\n", ringlane::atmi_test::device_info().id.c_str());
  } catch (const ringlane::Error& error) {
    std::printf("Skipped: %s\n", error.what());
    return kSkipped;
  }
  const int status = RUN_ALL_TESTS();
  return ringlane::atmi_test::is_running && atmi_finalize() != ATMI_STATUS_SUCCESS ? 1 : status;
}

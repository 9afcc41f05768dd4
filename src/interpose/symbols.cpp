// Choosing what the application gets in place of each function of the driver.
#include <algorithm>
#include <map>
#include <mutex>

#include "interpose/entry_points.hpp"
#include "interpose/process.hpp"

namespace ringlane::interpose {
namespace {

// A driver has about 700 functions, counting every version.
#define RINGLANE_MAX_CALLS 4096
#define RINGLANE_TEXT(value) RINGLANE_QUOTE(value)
#define RINGLANE_QUOTE(value) #value

/// These only ask, or change only the calling thread's state, so the application calls them itself.
constexpr auto kQueries = std::to_array<std::string_view>({"cuCtxGet",
                                                           "cuCtxPopCurrent",
                                                           "cuCtxPushCurrent",
                                                           "cuCtxSetCurrent",
                                                           "cuDeviceCanAccessPeer",
                                                           "cuDeviceGet",
                                                           "cuDevicePrimaryCtxGetState",
                                                           "cuDriverGet",
                                                           "cuEventCreate",
                                                           "cuEventDestroy",
                                                           "cuFuncGet",
                                                           "cuGetError",
                                                           "cuGetExportTable",
                                                           "cuInit",
                                                           "cuKernelGet",
                                                           "cuMemGetAddressRange",
                                                           "cuMemHostGet",
                                                           "cuModuleGetLoadingMode",
                                                           "cuOccupancy",
                                                           "cuPointerGet",
                                                           "cuStreamGet",
                                                           "cuStreamIsCapturing",
                                                           "cuTensorMapEncode",
                                                           "cuThreadExchangeStreamCaptureMode"});

/// These make things that no pending work can be using.
constexpr auto kMakers = std::to_array<std::string_view>(
    {"cuLibraryGet", "cuLibraryLoad", "cuLink", "cuMemAddressReserve", "cuMemAlloc", "cuMemCreate",
     "cuMemGetInfo", "cuMemHostAlloc", "cuModuleGet", "cuModuleLoad", "cuStreamCreate"});

struct Calls {
  std::mutex mutex;
  std::map<void*, void*> swapped;  // By the driver's function.
  std::array<DriverCall, RINGLANE_MAX_CALLS> list;
  std::atomic<std::size_t> count{0};
};

// Never destroyed: the application may call CUDA as it exits.
Calls& calls() {
  static auto* const instance = new Calls;
  return *instance;
}

int receive_call(DriverCall*& call, const Arguments& arguments) {
  return Process::get().receive({*call, arguments});
}

}  // namespace

extern "C" {
#pragma GCC visibility push(hidden)
[[gnu::used]] constinit std::array<DriverCall*, RINGLANE_MAX_CALLS> ringlane_stub_subjects{};
[[gnu::used]] extern constinit const auto ringlane_stub_receiver =
    receiver<DriverCall*, receive_call>();
extern std::array<std::array<std::byte, kStubBytes>, RINGLANE_MAX_CALLS> ringlane_stubs;
#pragma GCC visibility pop
}

asm(".pushsection .text; .balign 32; ringlane_stubs: .set offset, 0\n"
    ".rept " RINGLANE_TEXT(RINGLANE_MAX_CALLS) "\n"
    RINGLANE_STUB("ringlane_stub_subjects + offset", "ringlane_stub_receiver")
    ".balign 32; .set offset, offset + 8\n"
    ".endr; .popsection");

namespace {

std::string_view without_version(std::string_view symbol) {
  return symbol.substr(0, symbol.find('_'));
}

bool holds(std::string_view name, std::string_view part) {
  return name.find(part) != std::string_view::npos;
}

CUresult look_up(const Invocation& invocation, const char* name, void** function, int version,
                 cuuint64_t flags);

/// `is_exactly` tells whether the function is the one that a Hook with a version names.
void* swap(std::string_view name, void* real, bool is_per_thread,
           const std::function<bool(const Hook&)>& is_exactly) {
  Handler handler = name == "cuGetProcAddress" ? handle<look_up> : nullptr;
  for (const auto hooks : {launch_hooks(), copy_hooks(), wait_hooks(), lifetime_hooks()}) {
    for (const Hook& hook : hooks) {
      if (handler == nullptr &&
          (hook.version == 0 ? name.starts_with(hook.name)
                             : name == without_version(hook.name) && is_exactly(hook))) {
        handler = hook.handler;
      }
    }
  }
  const auto starts_name = [&](std::string_view start) { return name.starts_with(start); };
  if (handler == nullptr && std::ranges::any_of(kQueries, starts_name)) {
    return real;
  }

  const std::scoped_lock lock(calls().mutex);
  void*& stub = calls().swapped[real];
  const std::size_t index = calls().count.load();
  if (stub == nullptr && index == calls().list.size()) {
    Process::get().step_aside("the driver has more functions than the interposer has room for");
    return real;
  }
  if (stub == nullptr) {
    DriverCall& call = calls().list[index];
    call.name = name;
    call.real = real;
    call.handler =
        handler != nullptr ? handler : [](const Invocation& unknown) { return unknown.pass(); };
    call.is_per_thread = is_per_thread;
    call.blocks =
        !holds(name, "Async") && (name.starts_with("cuMemcpy") || name.starts_with("cuMemFree"));
    call.may_launch = holds(name, "Launch");
    call.leaves_streams_alone = !holds(name, "Async") && std::ranges::any_of(kMakers, starts_name);
    ringlane_stub_subjects[index] = &call;
    stub = &ringlane_stubs[index];
    calls().count.store(index + 1);
  }
  return stub;
}

// The driver is asked which function a Hook's version would give, so that a later version of a
// call, whose arguments we cannot know, is never taken for it.
CUresult look_up(const Invocation& invocation, const char* name, void** function, int /*version*/,
                 cuuint64_t flags) {
  const CUresult result = invocation.forward();
  if (result == CUDA_SUCCESS && *function != nullptr) {
    const auto is_exactly = [&](const Hook& hook) {
      void* known = nullptr;
      const Arguments question{
          {std::bit_cast<Word>(name), std::bit_cast<Word>(&known), Word(hook.version), flags}, {}};
      return question.forward_to(invocation.call.real) == CUDA_SUCCESS && known == *function;
    };
    *function = swap(without_version(name), *function,
                     flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, is_exactly);
  }
  return result;
}

}  // namespace

std::span<const DriverCall> known_calls() {
  return std::span(calls().list).first(calls().count.load());
}

}  // namespace ringlane::interpose

void* ringlane_interpose(const char* symbol, void* real) {
  using namespace ringlane::interpose;
  ringlane_interpose_attach();
  if (ringlane::cuda::is_loading_driver()) {
    return real;
  }
  std::string_view plain = symbol;
  const bool is_per_thread = plain.ends_with("_ptsz") || plain.ends_with("_ptds");
  plain = is_per_thread ? plain.substr(0, plain.rfind('_')) : plain;
  return swap(without_version(plain), real, is_per_thread,
              [&](const Hook& hook) { return hook.name == plain; });
}

#include "backends/cuda/mapping.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <map>
#include <mutex>
#include <vector>

#include "backends/cuda/garbage.hpp"
#include "backends/cuda/memory.hpp"
#include "backends/cuda/quiescence.hpp"

namespace ringlane::cuda {
namespace {

/// Whole pages.
struct Pages {
  std::uintptr_t begin;
  std::uintptr_t end;

  static Pages around(const void* address, std::size_t size_bytes) {
    const auto mask = static_cast<std::uintptr_t>(getpagesize()) - 1;
    const auto first = std::bit_cast<std::uintptr_t>(address);
    return {first & ~mask, (first + size_bytes + mask) & ~mask};
  }

  [[nodiscard]] void* address() const { return std::bit_cast<void*>(begin); }
  [[nodiscard]] std::size_t size_bytes() const { return end - begin; }
};

bool is_read_only(std::uintptr_t address) {
  std::ifstream maps("/proc/self/maps");
  Pages pages{};
  char dash = 0;
  std::string permissions;
  while (maps >> std::hex >> pages.begin >> dash >> pages.end >> permissions) {
    if (address >= pages.begin && address < pages.end) {
      return permissions.starts_with("r-");
    }
    maps.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return false;
}

/// The pages that this process has wrapped, and the driver's pinnings of them.
///
/// The driver refuses to pin a page twice, so overlapping wraps share pinnings. A pinning outlives
/// its wraps until the next Quiescence, and the user may free its pages and get the same addresses
/// back before then. So a page counts as pinned only while some wrap has covered it without a
/// break; to wrap any other page of a pinning, the pinning is made anew.
class Pins {
 public:
  bool touches(Pages pages) {
    const std::lock_guard lock(mutex_);
    return !pinnings_in(pages).empty();
  }

  /// Needs `context` current.
  void wrap(CUcontext context, Pages pages) {
    std::optional<Quiescence> quiescence;
    std::unique_lock lock(mutex_);
    if (!doubtful_pinnings(pages).empty()) {
      lock.unlock();
      quiescence.emplace(Quiescence::reach("wrap host memory that was wrapped before"));
      lock.lock();
      for (const Pages& pinning : doubtful_pinnings(pages)) {
        trim(pinning);
      }
    }
    try {
      for (const Pages& gap : parts(pages, false)) {
        pin(gap);
      }
    } catch (const Error&) {
      discard_unused(context, pages);
      throw;
    }
    count(pages, +1);
  }

  void unwrap(CUcontext context, Pages pages) {
    const std::lock_guard lock(mutex_);
    count(pages, -1);
    discard_unused(context, pages);
  }

 private:
  [[nodiscard]] int wraps_at(std::uintptr_t address) const {
    const auto after = wraps_.upper_bound(address);
    return after == wraps_.begin() ? 0 : std::prev(after)->second;
  }

  void count(Pages pages, int change) {
    const auto last = wraps_.try_emplace(pages.end, wraps_at(pages.end)).first;
    const auto first = wraps_.try_emplace(pages.begin, wraps_at(pages.begin)).first;
    std::for_each(first, last, [&](auto& step) { step.second += change; });
    for (const auto step : {last, first}) {
      if (step->second == wraps_at(step->first - 1)) {
        wraps_.erase(step);
      }
    }
  }

  /// The longest runs within `pages` that are wrapped, or that are not.
  [[nodiscard]] std::vector<Pages> parts(Pages pages, bool wrapped) const {
    std::vector<Pages> runs;
    for (std::uintptr_t begin = pages.begin; begin < pages.end;) {
      const auto step = wraps_.upper_bound(begin);
      const auto end = step == wraps_.end() ? pages.end : std::min(step->first, pages.end);
      if ((wraps_at(begin) > 0) == wrapped) {
        if (runs.empty() || runs.back().end != begin) {
          runs.push_back({begin, end});
        }
        runs.back().end = end;
      }
      begin = end;
    }
    return runs;
  }

  [[nodiscard]] std::vector<Pages> pinnings_in(Pages pages) const {
    std::vector<Pages> found;
    for (auto each = pinnings_.upper_bound(pages.begin);
         each != pinnings_.end() && each->second.begin < pages.end; ++each) {
      found.push_back(each->second);
    }
    return found;
  }

  /// The pinnings that hold a page of `pages` which no wrap covers.
  [[nodiscard]] std::vector<Pages> doubtful_pinnings(Pages pages) const {
    std::vector<Pages> found = pinnings_in(pages);
    std::erase_if(found, [&](const Pages& pinning) {
      const Pages shared{std::max(pinning.begin, pages.begin), std::min(pinning.end, pages.end)};
      return parts(shared, false).empty();
    });
    return found;
  }

  void pin(Pages pages) {
    constexpr unsigned kFlags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    CUresult result = driver().cuMemHostRegister(pages.address(), pages.size_bytes(), kFlags);
    if (result != CUDA_SUCCESS && is_read_only(pages.begin)) {
      result = driver().cuMemHostRegister(pages.address(), pages.size_bytes(),
                                          kFlags | CU_MEMHOSTREGISTER_READ_ONLY);
    }
    // A board's BAR has no pages to pin, and the driver takes it only when told what it is.
    if (result != CUDA_SUCCESS &&
        driver().cuMemHostRegister(pages.address(), pages.size_bytes(),
                                   kFlags | CU_MEMHOSTREGISTER_IOMEMORY) != CUDA_SUCCESS) {
      fail(result,
           fmt::format("pin the {} bytes of host memory at {:#x}, which must all be mapped, "
                       "and pinned by other code wholly or not at all",
                       pages.size_bytes(), pages.begin));
    }
    pinnings_.emplace(pages.end, pages);
  }

  /// Keeps only the wrapped pages of a pinning. Needs a Quiescence.
  void trim(Pages pinning) {
    driver().cuMemHostUnregister(pinning.address());
    pinnings_.erase(pinning.end);
    for (const Pages& run : parts(pinning, true)) {
      pin(run);
    }
  }

  [[nodiscard]] std::vector<Pages> unused_pinnings(Pages pages) const {
    std::vector<Pages> found = pinnings_in(pages);
    std::erase_if(found, [&](const Pages& pinning) { return !parts(pinning, true).empty(); });
    return found;
  }

  // Urgent, because the user's own cudaMemcpy trusts whatever pinning it finds.
  void discard_unused(CUcontext context, Pages pages) {
    for (const Pages& pinning : unused_pinnings(pages)) {
      const auto dispose = [this, pinning](const Quiescence&) {
        const std::lock_guard lock(mutex_);
        for (const Pages& still_unused : unused_pinnings(pinning)) {
          trim(still_unused);
        }
      };
      garbage::add(context, pinning.size_bytes(), dispose, garbage::Urgency::at_once);
    }
  }

  std::mutex mutex_;
  std::map<std::uintptr_t, int> wraps_;       // How many cover the pages from each key to the next.
  std::map<std::uintptr_t, Pages> pinnings_;  // By their end. They never overlap.
};

// Pinnings belong to the process, not to a device. Never destroyed: garbage refers to it.
Pins& pins() {
  static auto* const instance = new Pins;
  return *instance;
}

[[noreturn]] void refuse(ErrorCode code, const void* pointer, std::size_t size_bytes,
                         std::string_view cause) {
  throw Error(code, fmt::format("cannot wrap the {} bytes at {}: {}", size_bytes, pointer, cause));
}

/// For memory that the driver knew before.
Memory check_known(const Gpu& gpu, const Region& region, void* pointer, std::size_t size_bytes) {
  if (region.kind == Region::Kind::managed) {
    refuse(ErrorCode::unsupported, pointer, size_bytes,
           "they are managed memory; use cudaMalloc, cudaMallocHost or ordinary host memory");
  }
  const bool on_device = region.kind == Region::Kind::device;
  if (on_device && region.ordinal != gpu.ordinal) {
    refuse(ErrorCode::invalid_argument, pointer, size_bytes,
           fmt::format("they are on cuda:{0}, not cuda:{1}; wrap them on cuda:{0} and copy them",
                       region.ordinal, gpu.ordinal));
  }
  // The user may have pinned a range in several pieces.
  const void* last = static_cast<const std::byte*>(pointer) + size_bytes - 1;
  if (!region.whole && (on_device || locate(last, 1).kind != Region::Kind::pinned)) {
    refuse(ErrorCode::invalid_argument, pointer, size_bytes,
           "they reach past the end of the CUDA allocation in which they start");
  }
  return on_device ? Memory::device : Memory::host;
}

}  // namespace

detail::Backend::Mapping map(const Gpu& gpu, void* pointer, std::size_t size_bytes) {
  if (size_bytes == 0) {
    return {.address = pointer, .memory = Memory::host, .pin = nullptr};
  }
  const Pages pages = Pages::around(pointer, size_bytes);
  if (pages.end <= pages.begin || pages.size_bytes() < size_bytes) {
    refuse(ErrorCode::invalid_argument, pointer, size_bytes, "they reach past the last address");
  }

  // Else another thread could pin these pages between the two looks, and they would seem the
  // user's.
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  const ContextScope scope(gpu.context);
  const Region region = pins().touches(pages) ? Region{} : locate(pointer, size_bytes);

  detail::Backend::Mapping mapping{.address = pointer, .memory = Memory::host, .pin = nullptr};
  if (region.kind == Region::Kind::pageable) {
    pins().wrap(gpu.context, pages);
    mapping.pin = {pointer,
                   [context = gpu.context, pages](void*) { pins().unwrap(context, pages); }};
  } else {
    mapping.memory = check_known(gpu, region, pointer, size_bytes);
  }
  mapping.address = locate(pointer, size_bytes).seen_as;  // A BAR has another address there.
  if (mapping.address == nullptr) {
    refuse(ErrorCode::unsupported, pointer, size_bytes,
           "kernels cannot use that address on this system; allocate a Buffer and copy to it");
  }
  return mapping;
}

bool pinned_by_map(const void* address, std::size_t size_bytes) {
  return pins().touches(Pages::around(address, size_bytes));
}

}  // namespace ringlane::cuda

#include "backends/cuda/mapping.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <boost/icl/interval_map.hpp>
#include <boost/icl/separate_interval_set.hpp>
#include <fstream>
#include <limits>
#include <mutex>
#include <vector>

#include "backends/cuda/garbage.hpp"
#include "backends/cuda/memory.hpp"
#include "backends/cuda/quiescence.hpp"

namespace ringlane::cuda {
namespace {

namespace icl = boost::icl;

/// Whole pages.
using Pages = icl::right_open_interval<std::uintptr_t>;
using PageSet = icl::interval_set<std::uintptr_t, std::less, Pages>;

Pages pages_around(const void* address, std::size_t size_bytes) {
  const auto mask = static_cast<std::uintptr_t>(getpagesize()) - 1;
  const auto first = std::bit_cast<std::uintptr_t>(address);
  return {first & ~mask, (first + size_bytes + mask) & ~mask};
}

bool is_read_only(std::uintptr_t address) {
  std::ifstream maps("/proc/self/maps");
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  char dash = 0;
  std::string permissions;
  while (maps >> std::hex >> begin >> dash >> end >> permissions && address >= end) {
    maps.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return address >= begin && address < end && permissions.starts_with("r-");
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
    return icl::intersects(pinnings_, pages);
  }

  /// Needs `context` current.
  void wrap(CUcontext context, Pages pages) {
    std::optional<Quiescence> quiescence;
    std::unique_lock lock(mutex_);
    if (icl::intersects(pinnings_, unwrapped(pages))) {
      lock.unlock();
      quiescence.emplace(Quiescence::reach("wrap host memory that was wrapped before"));
      lock.lock();
      for (const Pages& gap : unwrapped(pages)) {
        std::ranges::for_each(pinnings_in(gap), [this](Pages pinning) { trim(pinning); });
      }
    }
    try {
      for (const Pages& gap : unwrapped(pages)) {
        pin(gap);
      }
    } catch (const Error&) {
      discard_unused(context, pages);
      throw;
    }
    wraps_.add({pages, 1});
  }

  void unwrap(CUcontext context, Pages pages) {
    const std::lock_guard lock(mutex_);
    wraps_.subtract({pages, 1});
    discard_unused(context, pages);
  }

 private:
  [[nodiscard]] PageSet unwrapped(Pages pages) const {
    PageSet rest(pages);
    for (auto [wrap, end] = wraps_.equal_range(pages); wrap != end; ++wrap) {
      rest -= wrap->first;
    }
    return rest;
  }

  [[nodiscard]] std::vector<Pages> pinnings_in(Pages pages) const {
    const auto [first, end] = pinnings_.equal_range(pages);
    return {first, end};
  }

  void pin(Pages pages) {
    constexpr unsigned kFlags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    const auto try_pin = [&](unsigned flags) {
      return driver().cuMemHostRegister(std::bit_cast<void*>(pages.lower()), icl::length(pages),
                                        kFlags | flags);
    };
    CUresult result = try_pin(0);
    if (result != CUDA_SUCCESS && is_read_only(pages.lower())) {
      result = try_pin(CU_MEMHOSTREGISTER_READ_ONLY);
    }
    // A board's BAR has no pages to pin, and the driver takes it only when told what it is.
    if (result != CUDA_SUCCESS && try_pin(CU_MEMHOSTREGISTER_IOMEMORY) != CUDA_SUCCESS) {
      fail(result,
           fmt::format("pin the {} bytes of host memory at {:#x}, which must all be mapped, "
                       "and pinned by other code wholly or not at all",
                       icl::length(pages), pages.lower()));
    }
    pinnings_.add(pages);
  }

  /// Keeps only the wrapped pages of a pinning. Needs a Quiescence.
  void trim(Pages pinning) {
    driver().cuMemHostUnregister(std::bit_cast<void*>(pinning.lower()));
    pinnings_.erase(pinning);
    for (const Pages& run : PageSet(pinning) - unwrapped(pinning)) {
      pin(run);
    }
  }

  [[nodiscard]] std::vector<Pages> unused_pinnings(Pages pages) const {
    std::vector<Pages> found = pinnings_in(pages);
    std::erase_if(found, [&](const Pages& pinning) { return icl::intersects(wraps_, pinning); });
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
      garbage::add(context, icl::length(pinning), dispose, garbage::Urgency::at_once);
    }
  }

  std::mutex mutex_;
  // How many cover each page.
  icl::interval_map<std::uintptr_t, int, icl::partial_absorber, std::less, icl::inplace_plus,
                    icl::inter_section, Pages>
      wraps_;
  icl::separate_interval_set<std::uintptr_t, std::less, Pages> pinnings_;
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
  const Pages pages = pages_around(pointer, size_bytes);
  if (icl::length(pages) < size_bytes) {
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
  return pins().touches(pages_around(address, size_bytes));
}

}  // namespace ringlane::cuda

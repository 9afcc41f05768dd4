// Preloaded into ringlane-bench, it gives the mock driver the kernel of `roundtrip`, and puts a
// board's BAR on its bus: the file /proc/self/fd/99, at the bus's first address.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "opencl/mock_icd.hpp"

namespace ringlane::test::mock {
namespace {

constexpr int kBarDescriptor = 99;
constexpr std::size_t kBarBytes = 4096;

void take_page(const KernelRun& run) {
  const std::span<std::uint32_t> page = run.memory<std::uint32_t>(0);
  for (std::uint32_t index = 0; index < run.value<std::uint32_t>(1); ++index) {
    run.memory<std::uint32_t>(3)[0] += page[index] != run.value<std::uint32_t>(2) + index ? 1 : 0;
  }
  if (const auto address = run.value<std::uint64_t>(6); address != 0) {
    std::atomic_ref(run.memory<std::uint64_t>(4)[run.value<std::uint64_t>(5) / sizeof address])
        .store(address);
  }
}

[[gnu::constructor]] void plug_in_board() {
  if (dup2(memfd_create("bar", 0), kBarDescriptor) < 0 ||
      ftruncate(kBarDescriptor, kBarBytes) != 0) {
    std::abort();
  }
  void* bar = mmap(nullptr, kBarBytes, PROT_READ | PROT_WRITE, MAP_SHARED, kBarDescriptor, 0);
  plug_in({static_cast<std::byte*>(bar), kBarBytes});
  define("take_page", take_page);
}

}  // namespace
}  // namespace ringlane::test::mock

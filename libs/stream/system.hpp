// Owners of file descriptors and mappings.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <ringlane/device.hpp>
#include <utility>

#include "stream/support.hpp"

namespace ringlane::stream::detail {

class OwnedDescriptor {
 public:
  explicit OwnedDescriptor(int descriptor = -1) : descriptor_(descriptor) {}
  OwnedDescriptor(OwnedDescriptor&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)) {}
  OwnedDescriptor& operator=(OwnedDescriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~OwnedDescriptor() {
    if (descriptor_ >= 0) {
      close(descriptor_);
    }
  }

  [[nodiscard]] int get() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }

 private:
  int descriptor_;
};

/// Part of a file, mapped for reading and writing, for as long as this or a task needs it.
class SharedMapping {
 public:
  SharedMapping(const OwnedDescriptor& file, std::size_t size_bytes, const std::string& name,
                std::size_t offset_bytes = 0)
      : size_bytes_(size_bytes) {
    void* address = mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(),
                         static_cast<off_t>(offset_bytes));
    if (address == MAP_FAILED) {
      fail_to(fmt::format("map {} bytes of {}", size_bytes, name));
    }
    // Lets go of the file, but keeps the addresses. A device's pinning of them may last longer, and
    // would pass for that of a new mapping there.
    address_.reset(address, [size_bytes](void* mapped) {
      // NOLINTNEXTLINE(bugprone-unused-return-value): if it fails, the file merely stays mapped.
      mmap(mapped, size_bytes, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    });
  }

  [[nodiscard]] void* data() const { return address_.get(); }
  [[nodiscard]] Buffer wrap(const Device& device) const {
    return device.wrap(data(), size_bytes_, address_);
  }

 private:
  std::shared_ptr<void> address_;
  std::size_t size_bytes_;
};

}  // namespace ringlane::stream::detail

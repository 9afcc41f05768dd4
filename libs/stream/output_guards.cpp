#include "stream/output_guards.hpp"

#include <algorithm>
#include <utility>

#include "stream/support.hpp"

namespace ringlane::stream::detail {

OutputGuards::OutputGuards(std::size_t slots, std::size_t stages) : slots_(slots) {
  constexpr std::size_t kTotalBytes = std::size_t{32} << 20U;
  constexpr std::size_t kMinBytes = 64;
  margin_bytes_ = std::clamp(kTotalBytes / slots / std::max<std::size_t>(stages, 1), kMinBytes,
                             GuardedBuffer::Shape{}.margin_bytes);
}

GuardedBuffer OutputGuards::allocate(const Device& device, const Stage& stage,
                                     std::size_t alignment, Memory memory) {
  GuardedBuffer out = allocate_for_pages(slots_, [&] {
    return GuardedBuffer(device, {stage.out_bytes, slots_, margin_bytes_, alignment, memory});
  });
  outputs_.push_back({stage.kernel.info().name, out});
  return out;
}

void OutputGuards::check(std::size_t first_slot, std::size_t slots, Warnings& warnings) {
  for (Output& output : outputs_) {
    const GuardedBuffer::Damage damage = output.memory.damage(first_slot, slots);
    if (damage == GuardedBuffer::Damage::none) {
      continue;
    }
    const std::string trouble = fmt::format(
        "stage '{}': the kernel wrote outside this array, its output of {} bytes; check its shape "
        "and its grid",
        output.stage, output.memory.buffer().size_bytes());
    if (damage == GuardedBuffer::Damage::beyond) {
      throw Error(ErrorCode::task_failed,
                  trouble + ". It wrote so far that other pages' outputs may be damaged");
    }
    if (!std::exchange(output.reported, true)) {
      warnings.give(trouble);
    }
  }
}

}  // namespace ringlane::stream::detail

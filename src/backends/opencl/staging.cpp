#include "backends/opencl/staging.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/integers.hpp"
#include "compile/opencl/program.hpp"
#include "embedded/opencl_merge_cl.hpp"

namespace ringlane::opencl {
namespace {

using Word = std::uint64_t;

/// All ones in each byte that is not zero.
Word byte_mask(Word bits) {
  constexpr Word kLow = 0x7f7f'7f7f'7f7f'7f7f;
  return (((((bits & kLow) + kLow) | bits) & ~kLow) >> 7U) * 0xff;
}

/// Each aligned word changes at once, so that a signal that watches it sees no torn value. Relaxed:
/// the stream's next store releases them all.
void merge_on_host(std::byte* home, const std::byte* before, const std::byte* after,
                   std::size_t size) {
  for (std::size_t index = 0; index < size;) {
    if (reinterpret_cast<std::uintptr_t>(home + index) % sizeof(Word) != 0 ||
        size - index < sizeof(Word)) {
      if (before[index] != after[index]) {
        home[index] = after[index];
      }
      ++index;
      continue;
    }
    Word old_word = 0;
    Word new_word = 0;
    std::memcpy(&old_word, before + index, sizeof(Word));
    std::memcpy(&new_word, after + index, sizeof(Word));
    const std::atomic_ref word(*reinterpret_cast<Word*>(home + index));
    if (const Word changed = byte_mask(old_word ^ new_word); changed == ~Word{0}) {
      word.store(new_word, std::memory_order_relaxed);
    } else if (changed != 0) {
      while (!word.compare_exchange_weak(old_word, (old_word & ~changed) | (new_word & changed),
                                         std::memory_order_relaxed)) {
      }
    }
    index += sizeof(Word);
  }
}

bool any_overlap(const std::vector<Range>& some, const std::vector<Range>& others) {
  return std::ranges::find_first_of(some, others, &Range::overlaps) != some.end();
}

}  // namespace

Staging::Staging(std::shared_ptr<const Context> context)
    : context_(std::move(context)),
      alignment_(std::max(1U, context_->property<cl_uint>(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8)) {}

std::shared_ptr<void> Staging::reserve(std::vector<Range> written) {
  std::unique_lock lock(reserved_mutex_);
  released_.wait(lock, [&] {
    return std::ranges::none_of(reserved_,
                                [&](const auto& other) { return any_overlap(written, other); });
  });
  const auto entry = reserved_.insert(reserved_.end(), std::move(written));
  lock.unlock();
  return {this, [entry](Staging* self) {
            const std::scoped_lock relock(self->reserved_mutex_);
            self->reserved_.erase(entry);
            self->released_.notify_all();
          }};
}

Copy Staging::copy_in(cl_command_queue queue, const Use& use) const {
  const Range& home = use.range;
  Copy copy{home};
  if (!home.buffer) {
    if (use.writes) {
      copy.before_on_host.assign(home.address, home.address + home.size);
    }
    copy.buffer =
        context_->make_buffer(home.size, use.writes ? copy.before_on_host.data() : home.address);
    return copy;
  }
  const auto duplicate = [&](const Shared<cl_mem>& source, std::size_t offset) {
    Shared<cl_mem> buffer = context_->make_buffer(home.size);
    check(api().clEnqueueCopyBuffer(queue, source.get(), buffer.get(), offset, 0, home.size, 0,
                                    nullptr, nullptr),
          "copy an unaligned view");
    return buffer;
  };
  copy.buffer = duplicate(home.buffer, home.offset);
  if (use.writes) {
    copy.before = duplicate(copy.buffer, 0);
  }
  return copy;
}

void Staging::copy_out(cl_command_queue queue, const Copy& copy) {
  if (copy.before) {
    merge_on_device(queue, copy);
    check(api().clFinish(queue), "run a kernel");
  } else if (!copy.before_on_host.empty()) {
    std::vector<std::byte> after(copy.home.size);
    check(api().clEnqueueReadBuffer(queue, copy.buffer.get(), CL_TRUE, 0, after.size(),
                                    after.data(), 0, nullptr, nullptr),
          "run a kernel");
    merge_on_host(copy.home.address, copy.before_on_host.data(), after.data(), after.size());
  }
}

void Staging::merge_on_device(cl_command_queue queue, const Copy& copy) {
  constexpr std::string_view kAction = "write an unaligned view back";
  const std::scoped_lock lock(merge_mutex_);
  if (!merge_) {
    merge_ = BuiltProgram::from_source(context_, std::string(embedded::opencl_merge_cl()))
                 .make_kernel("merge");
  }
  cl_uint index = 0;
  const auto pass = [&](auto value) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a buffer is passed as its handle.
    check(api().clSetKernelArg(merge_.get(), index++, sizeof value, &value), kAction);
  };
  pass(copy.home.buffer.get());
  pass(cl_ulong{copy.home.offset});
  pass(copy.before.get());
  pass(copy.buffer.get());
  pass(cl_ulong{copy.home.size});
  // Some drivers compile again for each size of group.
  const std::size_t group =
      std::min<std::size_t>(64, context_->property<std::size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE));
  const std::size_t threads = round_up(copy.home.size, group);
  check(api().clEnqueueNDRangeKernel(queue, merge_.get(), 1, nullptr, &threads, &group, 0, nullptr,
                                     nullptr),
        kAction);
}

}  // namespace ringlane::opencl

// Turning a page into tasks, and reading what they left.
#include <algorithm>
#include <cstring>
#include <utility>

#include "stream/chain.hpp"
#include "stream/kernels.hpp"
#include "stream/support.hpp"

namespace ringlane::stream::detail {
namespace {

constexpr Launch kOneThread{.grid = 1, .block = 1};

}  // namespace

std::size_t Chain::resume(std::size_t slot, bool as_expected, Progress& progress) {
  const bool stale = is_stale(slot);
  if (stale) {
    slot_revisions_[slot] = revision_;
  }
  if (progress.settled_bytes == 0) {
    if (!has_backlog()) {
      turn_ = 0;
    } else if (++turn_pages_ >= backlog_pages_) {
      turn_pages_ = 0;
      turn_ = turn_ + 1 < queues_.size() ? turn_ + 1 : 0;
    }
    progress.queue = turn_;
    return 0;
  }
  if (as_expected && !stale) {
    return progress.settled_bytes;
  }
  clear(grid_sums_, slot, progress);
  return 0;
}

void Chain::fetch(std::size_t slot, std::size_t end_bytes, Progress& progress) const {
  // Below this, setting up the copy engine takes longer than its higher rate saves.
  constexpr std::size_t kCopyEngineBytes = std::size_t{4} << 20U;
  if (fetched_.device == nullptr || end_bytes <= progress.settled_bytes) {
    return;
  }
  const std::size_t offset = slot * pages_.stride + progress.settled_bytes;
  const std::size_t bytes = end_bytes - progress.settled_bytes;
  const Queue& queue = queues_[progress.queue];
  progress.last =
      bytes >= kCopyEngineBytes
          ? queue.copy(fetched_.buffer.view(offset, bytes), pages_.buffer.view(offset, bytes))
          : queue.submit(copy_, sweep_launch(device_, copy_, bytes), pages_.device + offset, bytes,
                         0, fetched_.device + offset);
}

void Chain::clear(const Slots& slots, std::size_t slot, Progress& progress) const {
  progress.last = queues_[progress.queue].submit(clear_, sweep_launch(device_, clear_, slots.bytes),
                                                 slots.on_device(slot), slots.bytes);
}

/// How many of the step's blocks have their input, once the page's first bytes are there.
std::size_t Chain::blocks_within(const Step& step, std::size_t page_bytes) const {
  if (!step.in_pieces || page_bytes == 0) {
    return 0;
  }
  if (!step.input) {
    return page_bytes / step.stage.block_bytes;
  }
  const Step& before = steps_[*step.input];
  const std::size_t each = before.stage.out_bytes / before.blocks();
  return blocks_within(before, page_bytes) * each / step.stage.block_bytes;
}

void Chain::prepare(Step& step, const Input& input, std::size_t first_block) const {
  StageHead head{input.page, input.bytes, input.sequence, step.out.on_device(input.slot)};
  if (step.input) {
    head.page = steps_[*step.input].out.on_device(input.slot);
    head.bytes = steps_[*step.input].stage.out_bytes;
  } else if (!shape_.armed) {
    head.page = (fetched_.device != nullptr ? fetched_ : pages_).on_device(input.slot);
  }
  std::memcpy(step.bytes.data(), &head, sizeof head);
  if (step.port_offset) {
    abi::PagePort port = port_;
    port.stage = static_cast<abi::u16>(&step - steps_.data());
    port.record = reinterpret_cast<abi::PageRecord*>(records_.on_device(input.slot));
    port.grid_sum = reinterpret_cast<abi::GridSum*>(grid_sums_.on_device(input.slot)) + port.stage;
    port.flags |= input.incomplete ? abi::kIncomplete : 0;
    port.first_block = static_cast<abi::u16>(first_block);
    port.blocks = static_cast<abi::u16>(step.in_pieces ? step.blocks() : 0);
    std::memcpy(step.bytes.data() + *step.port_offset, &port, sizeof port);
  }
}

/// Pieces are large, and halve as the page's end comes near. One that would still be running when
/// the page is published would only delay the rest.
bool Chain::is_worth_a_piece(std::size_t bytes, Progress& progress) const {
  constexpr std::size_t kLargePieceBytes = std::size_t{64} << 10U;
  constexpr double kStepNs = 10'000;  // What a stage takes for a piece, on a GPU.
  const std::size_t fresh = bytes - std::min<std::size_t>(bytes, progress.settled_bytes);
  const std::size_t rest = shape_.page.page_bytes - bytes;
  if (fresh < std::min(rest, kLargePieceBytes)) {
    return false;
  }
  const std::int64_t now_ns = monotonic_ns();
  const auto fresh_ns = static_cast<double>(now_ns - progress.settled_ns);
  const double rest_ns = fresh_ns * static_cast<double>(rest) / static_cast<double>(fresh);
  const auto steps =
      std::ranges::count_if(steps_, &Step::in_pieces) + (fetched_.stride != 0 ? 1 : 0);
  if (progress.settled_bytes != 0 &&
      std::min(fresh_ns, rest_ns) < kStepNs * static_cast<double>(steps)) {
    return false;
  }
  progress.settled_ns = now_ns;
  return true;
}

void Chain::settle(std::size_t slot, std::size_t bytes, Progress& progress) {
  // Pieces only shorten a wait that a backlog makes long anyway.
  if (!starts_early_ || bytes >= shape_.page.page_bytes || has_backlog()) {
    return;
  }
  if (fetched_.device != nullptr) {
    bytes -= bytes % kPageAlignment;
  }
  if (!is_worth_a_piece(bytes, progress)) {
    return;
  }
  const std::size_t worked_bytes = resume(slot, true, progress);
  fetch(slot, bytes, progress);
  for (Step& step : steps_) {
    const std::size_t first = blocks_within(step, worked_bytes);
    if (const std::size_t end = blocks_within(step, bytes); end > first) {
      Launch piece = step.stage.launch;
      piece.grid = end - first;
      piece.release = Fence::none;  // The last piece releases them all.
      prepare(step, {.slot = slot, .bytes = shape_.page.page_bytes}, first);
      progress.last = queues_[progress.queue].submit(step.stage.kernel, piece, step.arguments);
    }
  }
  progress.settled_bytes = static_cast<u32>(bytes);
}

void Chain::forget(std::size_t slot, Progress& progress) const {
  if (std::exchange(progress.settled_bytes, 0) != 0) {
    clear(grid_sums_, slot, progress);
    progress.last.wait();
  }
}

Task Chain::submit(const Input& input, Progress& progress) {
  const bool whole = input.bytes == shape_.page.page_bytes && !input.incomplete;
  const std::size_t worked_bytes = resume(input.slot, whole, progress);
  if (by_views_) {
    return submit_views(input, progress);
  }
  fetch(input.slot, input.bytes, progress);
  progress.settled_bytes = 0;
  Task awaiting;
  if (steps_.empty() && input.arrival != nullptr) {
    awaiting = queues_[progress.queue].barrier({.waits = {*input.arrival}});
  }
  for (Step& step : steps_) {
    const std::size_t first = blocks_within(step, worked_bytes);
    prepare(step, input, first);
    if (first != 0) {
      Launch rest = step.stage.launch;
      rest.grid = step.blocks() - first;
      rest.release =
          &step == &steps_.back() || !(&step + 1)->in_pieces ? Fence::system : Fence::none;
      progress.last = queues_[progress.queue].submit(step.stage.kernel, rest, step.arguments);
      continue;
    }
    if (!step.stage.fills_out && step.out.device != step.out.host) {
      clear(step.out, input.slot, progress);
    }
    progress.last = submit_whole(step, input, progress.queue);
    if (input.arrival != nullptr && &step == &steps_.front()) {
      awaiting = progress.last;
    }
  }
  return awaiting;
}

Task Chain::submit_whole(Step& step, const Input& input, u32 queue) const {
  const Stage& stage = step.stage;
  const bool takes_turns = !stage.independent && queues_.size() > 1;
  const bool changes_queue = takes_turns && std::exchange(step.previous_queue, queue) != queue;
  const bool awaits_page = input.arrival != nullptr && &step == &steps_.front();
  const bool guarded = step.may_be_skipped || input.note != nullptr;
  Task task;
  if (changes_queue || awaits_page || guarded) {
    TaskOptions options;
    if (awaits_page) {
      options.waits = {*input.arrival};
    }
    if (changes_queue) {
      options.after = {step.previous};
    }
    task = guarded ? submit_guarded(step, input, queues_[queue], options)
                   : queues_[queue].submit(options, stage.kernel, stage.launch, step.arguments);
  } else {
    task = queues_[queue].submit(stage.kernel, stage.launch, step.arguments);
  }
  if (takes_turns) {
    step.previous = task;
  }
  return task;
}

Submission Chain::submission_of(const Step& step) {
  const Launch& launch = step.stage.launch;
  const auto narrow = [](auto extent) { return static_cast<u32>(extent); };
  Submission task{.head = {},
                  .tail = {},
                  .grid = {narrow(launch.grid.x), narrow(launch.grid.y), narrow(launch.grid.z)},
                  .block = {narrow(launch.block.x), narrow(launch.block.y), narrow(launch.block.z)},
                  .shared_bytes = narrow(launch.shared_bytes)};
  std::memcpy(&task, step.bytes.data(), step.bytes.size());
  return task;
}

Gate Chain::gate_of(const Step& step, const Input& input) const {
  return {.record = &record(input.slot),
          .note = input.note != nullptr ? input.note : &record(input.slot).note,
          .max_bytes = shape_.page.page_bytes,
          .count = count_,
          .reads_page = step.input ? 0U : 1U};
}

Task Chain::submit_guarded(const Step& step, const Input& input, const Queue& queue,
                           const TaskOptions& options) const {
  const Launch& launch = step.stage.launch;
  const Gate gate = gate_of(step, input);
  if (step.guard == Guard::device) {
    return queue.submit(options, gate_, kOneThread, queue, step.stage.kernel, gate,
                        submission_of(step));
  }
  auto decide = [gate, launch, kernel = step.stage.kernel, bytes = step.bytes, side = side_queue_,
                 records = records_.buffer]() mutable {
    StageHead head{};
    std::memcpy(&head, bytes.data(), sizeof head);
    if (pass(gate, head)) {
      std::memcpy(bytes.data(), &head, sizeof head);
      side->submit(kernel, launch, arguments_in(bytes, kernel)).wait();
    }
  };
  return queue.host(std::move(decide), options);
}

void Chain::add_to_batch(const Input& input) {
  if (is_stale(input.slot)) {
    slot_revisions_[input.slot] = revision_;
  }
  batch_entries_[batched_pages_++ & (batch_entries_.size() - 1)] = {
      static_cast<u32>(input.slot), static_cast<u32>(input.bytes), input.sequence};
}

Task Chain::submit_batch(std::size_t pages) {
  Step& step = steps_.front();
  prepare(step, {.slot = 0}, 0);
  Batch batch{.entries = static_cast<const BatchEntry*>(batch_memory_.data()),
              .first = batched_pages_ - static_cast<u32>(pages),
              .mask = static_cast<u32>(batch_entries_.size() - 1),
              .page_stride = static_cast<u32>(pages_.stride),
              .out_stride = static_cast<u32>(step.out.stride),
              .tail_strides = {}};
  if (step.port_offset) {
    u32* port = &batch.tail_strides[(*step.port_offset - sizeof(StageHead)) / sizeof(u64)];
    port[offsetof(abi::PagePort, record) / sizeof(u64)] = static_cast<u32>(records_.stride);
    port[offsetof(abi::PagePort, grid_sum) / sizeof(u64)] = static_cast<u32>(grid_sums_.stride);
  }
  const Queue& queue = batch_queues_[batches_++ % batch_queues_.size()];
  return queue.submit(fan_out_, {.block = pages}, queue, step.stage.kernel, batch,
                      submission_of(step));
}

void Chain::hand_back(std::size_t slot, const abi::PageNote* note, u64 receipt,
                      Progress& progress) {
  if (by_views_) {
    hand_back_views(slot, note, receipt, progress);
    return;
  }
  const void* word = static_cast<std::byte*>(receipt_words_.data()) + receipt_offset_bytes_;
  progress.last =
      queues_[progress.queue].submit(hand_back_, kOneThread, note, &record(slot), word, receipt);
}

void Chain::describe(std::size_t slot, Result& result) {
  const abi::PageRecord& page = record(slot);
  const u64 rejecter = hears_back_ ? page.rejected : 0;
  result.rejected = rejecter != 0;
  const bool replied = (port_.flags & abi::kWantsReplies) != 0 && page.replied_ns != 0;
  result.reply = replied ? std::optional(page.reply) : std::nullopt;
  result.revision = slot_revisions_[slot]->number;
  const auto output_of = [&](const Step& step) {
    return step.out.host == nullptr
               ? std::span<const std::byte>()
               : std::span(step.out.host + slot * step.out.stride, step.stage.out_bytes);
  };
  for (std::size_t index = 0; index < stages_; ++index) {
    const bool reached = !result.rejected || index < rejecter;
    observations_[index] = steps_[index].stage.observer && reached ? output_of(steps_[index])
                                                                   : std::span<const std::byte>();
  }
  result.observations = std::span(observations_).first(stages_);
  if (page_copy_ && !result.rejected) {
    result.page = output_of(steps_[*page_copy_]).first(result.bytes);
  }
  if (last_output_ && !result.rejected) {
    const Step& step = steps_[*last_output_];
    result.out = output_of(step);
    result.device_out = step.out.on_device(slot);
  }
}

void Chain::recycle(std::size_t slot) const {
  for (const Step& step : steps_) {
    if (!step.stage.fills_out && step.out.host != nullptr) {
      std::memset(step.out.host + slot * step.out.stride, 0, step.out.bytes);
    }
  }
  if (hears_back_) {
    abi::PageRecord& page = record(slot);
    page.rejected = 0;
    page.refused = 0;
    page.replied_ns = 0;
  }
}

}  // namespace ringlane::stream::detail

#include "stream/chain.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "stream/external_source.hpp"
#include "stream/support.hpp"

namespace ringlane::stream::detail {
namespace {

using Overlap = PageQueues::Overlap;

/// What the PageRefs of all pages share.
abi::PagePort common_port(const std::optional<Replies>& replies) {
  abi::PagePort port{};
  if (replies) {
    const std::size_t width = replies->word.size_bytes();
    if (width != 0 && ((width != sizeof(abi::u32) && width != sizeof(abi::u64)) ||
                       std::bit_cast<std::uintptr_t>(replies->word.data()) % width != 0)) {
      refuse("stream: the word for replies has {} bytes; give a view of 4 or 8, aligned", width);
    }
    port.reply_word = width == 0 ? nullptr : replies->word.data();
    port.flags = abi::kWantsReplies | (width == sizeof(abi::u32) ? abi::kNarrowReply : 0);
  }
  return port;
}

/// Outputs in host memory are cleared as their slot is recycled.
bool needs_clearing(const Step& step, const SlotArray& out) {
  return !step.stage.fills_out && out.is_in_device_memory();
}

Overlap overlap_of(const Plan& plan, const PageMemory& memory, bool replies_on_host) {
  if (std::ranges::none_of(plan.steps, [](const Step& step) { return step.stage.independent; })) {
    return Overlap::none;
  }
  const bool is_one_task = plan.steps.size() == 1 && memory.fetched().empty() && !replies_on_host &&
                           !needs_clearing(plan.steps[0], memory.output(0));
  if (!is_one_task) {
    return Overlap::queues;
  }
  return plan.steps[0].stage.launch.grid == Dim3() ? Overlap::blocks : Overlap::tasks;
}

void clear(const SlotArray& array, std::size_t slot, Chain::Progress& progress) {
  if (!array.empty()) {
    progress.last = progress.queue->fill(array.view(slot, array.bytes()), std::byte{0});
  }
}

}  // namespace

Chain::Chain(const Device& device, const Options& options, const Plan& plan,
             const PageMemory& memory)
    : plan_(plan),
      memory_(memory),
      shares_addresses_(device.capabilities().shared_addresses),
      early_tasks_(std::ranges::count_if(plan.steps, &Step::in_pieces) +
                   (shares_addresses_ && !memory.fetched().empty() ? 1 : 0)),
      reply_word_(options.replies ? options.replies->word : Buffer()),
      fetcher_(device, options, plan, memory),
      queues_(device, {.overlap = overlap_of(plan, memory,
                                             !shares_addresses_ && reply_word_.size_bytes() != 0),
                       .tasks = 2 * plan.steps.size() * memory.slots(),
                       .in_order = options.in_order}) {
  const abi::PagePort port = common_port(options.replies);
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    calls_.emplace_back(
        device, plan.steps[index], index, memory, port,
        index < plan.stages ? options.stages[index].constants : std::vector<Constant>());
  }
  if (std::ranges::any_of(plan.steps, [](const Step& step) { return step.stage.independent; })) {
    turns_.resize(plan.steps.size());
  }
  fetcher_.warm_up(queues_.first());
}

void Chain::set_constants(std::size_t stage, const std::vector<Constant>& constants) {
  if (stage >= plan_.stages) {
    refuse("stream: there is no stage {}; there are {}, numbered from 0", stage, plan_.stages);
  }
  calls_[stage].set_constants(constants);
  ++revision_;
}

void Chain::settle(std::size_t slot, std::size_t bytes, Progress& progress) {
  const std::size_t page_bytes = memory_.pages().bytes();
  // Pieces only shorten a wait that a backlog makes long anyway.
  if (early_tasks_ == 0 || bytes >= page_bytes || queues_.has_backlog()) {
    return;
  }
  if (!memory_.fetched().empty()) {
    bytes -= bytes % kPageAlignment;
  }
  if (!is_worth_a_piece(bytes, progress)) {
    return;
  }
  if (progress.settled_bytes == 0) {
    progress.queue = &queues_.first();
  }
  const std::size_t worked_bytes = resume(slot, true, progress);
  PageInput page{.slot = slot, .data = {&memory_.pages(), slot}, .bytes = page_bytes};
  fetch(page, bytes, progress);
  for (std::size_t index = 0; index < plan_.steps.size(); ++index) {
    const std::size_t first = plan_.blocks_within(plan_.steps[index], worked_bytes);
    if (const std::size_t end = plan_.blocks_within(plan_.steps[index], bytes); end > first) {
      submit_piece(index, page, first, end, progress);
    }
  }
  progress.settled_bytes = static_cast<std::uint32_t>(bytes);
}

void Chain::forget(std::size_t slot, Progress& progress) const {
  if (std::exchange(progress.settled_bytes, 0) != 0) {
    clear(memory_.grid_sums(), slot, progress);
    progress.last.wait();
  }
}

void Chain::submit(PageInput page, Progress& progress) {
  if (progress.settled_bytes == 0) {
    progress.queue = &queues_.choose();
  }
  const bool is_whole = page.bytes == page.data.array->bytes() && !page.incomplete;
  const std::size_t worked_bytes = resume(page.slot, is_whole, progress);
  fetch(page, page.bytes, progress);
  progress.settled_bytes = 0;
  for (std::size_t index = 0; index < plan_.steps.size(); ++index) {
    const Step& step = plan_.steps[index];
    if (const std::size_t first = plan_.blocks_within(step, worked_bytes); first != 0) {
      submit_piece(index, page, first, step.blocks(), progress);
    } else {
      submit_step(index, page, progress);
    }
  }
}

std::size_t Chain::resume(std::size_t slot, bool is_as_expected, Progress& progress) {
  const bool is_stale = std::exchange(progress.revision, revision_) != revision_;
  if (progress.settled_bytes == 0 || (is_as_expected && !is_stale)) {
    return progress.settled_bytes;
  }
  clear(memory_.grid_sums(), slot, progress);
  return 0;
}

/// Pieces are large, and halve as the page's end comes near. One that would still be running when
/// the page is published would only delay the rest.
bool Chain::is_worth_a_piece(std::size_t bytes, Progress& progress) const {
  constexpr std::size_t kLargePieceBytes = std::size_t{64} << 10U;
  constexpr double kTaskNs = 10'000;  // What a stage takes for a piece, on a GPU.
  const std::size_t fresh = bytes - std::min<std::size_t>(bytes, progress.settled_bytes);
  const std::size_t rest = memory_.pages().bytes() - bytes;
  if (fresh < std::min(rest, kLargePieceBytes)) {
    return false;
  }
  const std::int64_t time_ns = now_ns();
  const auto fresh_ns = static_cast<double>(time_ns - progress.settled_ns);
  const double rest_ns = fresh_ns * static_cast<double>(rest) / static_cast<double>(fresh);
  if (progress.settled_bytes != 0 &&
      std::min(fresh_ns, rest_ns) < kTaskNs * static_cast<double>(early_tasks_)) {
    return false;
  }
  progress.settled_ns = time_ns;
  return true;
}

/// If stages read pages from device memory, fetches the page up to `end_bytes` and points it there.
void Chain::fetch(PageInput& page, std::size_t end_bytes, Progress& progress) const {
  if (memory_.fetched().empty()) {
    return;
  }
  if (end_bytes > progress.settled_bytes) {
    progress.last = fetcher_.fetch(*progress.queue, page.slot, progress.settled_bytes, end_bytes);
  }
  page.data = {&memory_.fetched(), page.slot};
}

void Chain::submit_piece(std::size_t index, const PageInput& page, std::size_t first_block,
                         std::size_t end_block, Progress& progress) {
  const Step& step = plan_.steps[index];
  Launch piece = step.stage.launch;
  piece.grid = end_block - first_block;
  if (end_block != step.blocks()) {
    piece.release = Fence::none;  // The last piece releases them all.
  }
  progress.last = progress.queue->submit(step.stage.kernel, piece,
                                         calls_[index].arguments_for(page, first_block));
}

TaskOptions Chain::options_for(const Step& step, std::size_t slot, const Task* earlier) const {
  TaskOptions options;
  if (earlier != nullptr) {
    options.after = {*earlier};
  }
  if (step.may_be_skipped) {
    options.only_if = {
        .word = memory_.records().view(slot, sizeof(abi::u64), offsetof(abi::PageRecord, rejected)),
        .comparison = Comparison::equal,
        .value = 0};
  }
  return options;
}

void Chain::submit_step(std::size_t index, const PageInput& page, Progress& progress) {
  const Step& step = plan_.steps[index];
  const Stage& stage = step.stage;
  if (needs_clearing(step, memory_.output(index))) {
    clear(memory_.output(index), page.slot, progress);
  }
  Turn* const turn = stage.independent || turns_.empty() ? nullptr : &turns_[index];
  const Task* const earlier =
      turn != nullptr && turn->queue != progress.queue ? &turn->task : nullptr;
  const Arguments arguments = calls_[index].arguments_for(page);
  // Even empty options would be a tenth of a small page's cost.
  progress.last = earlier == nullptr && !step.may_be_skipped
                      ? progress.queue->submit(stage.kernel, stage.launch, arguments)
                      : progress.queue->submit(options_for(step, page.slot, earlier), stage.kernel,
                                               stage.launch, arguments);
  if (!shares_addresses_ && step.port) {
    finish_on_host(index, page.slot, progress);
  }
  if (turn != nullptr) {
    *turn = {progress.last, progress.queue};
  }
}

/// A stage in OpenCL C can neither reach the word for replies, nor say which stage it is.
void Chain::finish_on_host(std::size_t index, std::size_t slot, Progress& progress) const {
  // What page_reply of <ringlane/device/stream.cl> leaves in PageRecord::replied_ns.
  constexpr abi::u64 kNotSent = std::numeric_limits<std::int64_t>::max();
  const bool may_stop_others = plan_.steps[index].may_reject() && index + 1 < plan_.steps.size();
  if (!may_stop_others && reply_word_.size_bytes() == 0) {
    return;
  }
  const Buffer record = memory_.records().view(slot, sizeof(abi::PageRecord));
  progress.last = progress.queue->host([record, index, word = reply_word_] {
    abi::PageRecord& page = record.host_span<abi::PageRecord>().front();
    page.rejected = std::min<abi::u64>(page.rejected, index + 1);
    if (page.replied_ns == kNotSent && word.size_bytes() != 0) {
      word.size_bytes() == sizeof(abi::u32) ? write_word(word, static_cast<abi::u32>(page.reply))
                                            : write_word(word, page.reply);
      page.replied_ns = now_ns();
    }
  });
}

}  // namespace ringlane::stream::detail

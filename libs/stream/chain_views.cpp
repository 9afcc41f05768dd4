// Turning a page into tasks for a device whose kernels take views of buffers, and share no memory
// with the host while they run. Host tasks are then the gates, and send replies and receipts.
#include <algorithm>
#include <limits>
#include <utility>

#include "stream/chain.hpp"
#include "stream/external_source.hpp"
#include "stream/support.hpp"

namespace ringlane::stream::detail {
namespace {

/// What page_reply of <ringlane/device/stream.cl> leaves in PageRecord::replied_ns.
constexpr u64 kNotSent = std::numeric_limits<std::int64_t>::max();

}  // namespace

/// One run of a stage. It holds its arguments, so that a gate can submit it later.
class Chain::ViewCall {
 public:
  ViewCall(const Chain& chain, const Step& step, const Input& input)
      : kernel_(step.stage.kernel),
        launch_(step.stage.launch),
        index_(&step - chain.steps_.data()),
        port_offset_(step.port_offset),
        revision_(chain.revision_),
        bytes_(step.input ? chain.steps_[*step.input].stage.out_bytes : input.bytes),
        sequence_(input.sequence),
        input_(chain.input_of(step, input)),
        out_(step.out.view(input.slot)),
        record_(chain.records_.view(input.slot)) {}

  [[nodiscard]] Task submit(const Queue& queue, const TaskOptions& options = {}) const {
    // The device may have to copy the view, so a short page gets a short one.
    const std::size_t used_bytes = round_up(std::max<u64>(bytes_, 1), kPageAlignment);
    const Buffer page = input_.view(0, std::min(used_bytes, input_.size_bytes()));
    std::vector<Argument> arguments{page, bytes_, sequence_, out_};
    std::size_t constant = 0;
    for (const Parameter& own : std::span(kernel_.info().parameters).subspan(kHeadParameters)) {
      arguments.push_back(own.offset_bytes == port_offset_
                              ? Argument(record_)
                              : argument_of(revision_->constants[index_][constant++]));
    }
    return queue.submit(options, kernel_, launch_, arguments);
  }

  /// Runs the stage to its end, if it is to run.
  void run_gated(const Gate& gate, const Queue& queue) {
    // A stage does not know its number, but each one after it has a gate.
    gate.record->rejected = std::min<u64>(gate.record->rejected, index_);
    if (StageHead head{nullptr, bytes_, sequence_, nullptr}; pass(gate, head)) {
      bytes_ = head.bytes;
      sequence_ = head.sequence;
      submit(queue).wait();
    }
  }

 private:
  Kernel kernel_;
  Launch launch_;
  std::size_t index_;
  std::optional<std::size_t> port_offset_;
  std::shared_ptr<const Revision> revision_;
  u64 bytes_;
  u64 sequence_;
  Buffer input_;
  Buffer out_;
  Buffer record_;
};

Buffer Chain::input_of(const Step& step, const Input& input) const {
  if (step.input) {
    return steps_[*step.input].out.view(input.slot);
  }
  if (shape_.armed) {
    return ring_.view(input.page - static_cast<const std::byte*>(ring_.data()),
                      round_up(shape_.page.page_bytes, kPageAlignment));
  }
  return (fetched_.device != nullptr ? fetched_ : pages_).view(input.slot);
}

Task Chain::submit_views(const Input& input, Progress& progress) {
  const Queue& queue = queues_[progress.queue];
  Task awaiting;
  if (input.arrival != nullptr) {
    awaiting = queue.barrier({.waits = {*input.arrival}});
  }
  if (fetched_.device != nullptr && input.bytes != 0) {
    queue.copy(fetched_.view(input.slot), pages_.view(input.slot).view(0, input.bytes));
  }
  for (Step& step : steps_) {
    if (!step.stage.fills_out && step.out.stride != 0 && step.out.host == nullptr) {
      queue.fill(step.out.view(input.slot).view(0, step.out.bytes), std::byte{0});
    }
    TaskOptions options;
    if (!step.stage.independent &&
        std::exchange(step.previous_queue, progress.queue) != progress.queue) {
      options.after = {step.previous};
    }
    ViewCall call(*this, step, input);
    if (step.may_be_skipped || input.note != nullptr) {
      progress.last = queue.host([call = std::move(call), gate = gate_of(step, input),
                                  side = side_queue_]() mutable { call.run_gated(gate, *side); },
                                 options);
    } else {
      progress.last = call.submit(queue, options);
    }
    if (step.port_offset && port_.reply_word != nullptr) {
      progress.last = submit_reply(input.slot, queue);
    }
    step.previous = progress.last;
  }
  return awaiting;
}

Task Chain::submit_reply(std::size_t slot, const Queue& queue) const {
  return queue.host([page = &record(slot), records = records_.buffer, word = reply_word_] {
    if (page->replied_ns == kNotSent) {
      word.size_bytes() == sizeof(u32) ? write_word(word, static_cast<u32>(page->reply))
                                       : write_word(word, page->reply);
      page->replied_ns = monotonic_ns();
    }
  });
}

void Chain::hand_back_views(std::size_t slot, const abi::PageNote* note, u64 receipt,
                            Progress& progress) {
  const Queue& queue = queues_[progress.queue];
  const bool on_host = receipt_words_.memory() == Memory::host;
  if (on_host || note != nullptr) {
    const Buffer word =
        on_host ? receipt_words_.view(receipt_offset_bytes_, sizeof(u64)) : Buffer();
    progress.last =
        queue.host([page = &record(slot), records = records_.buffer, note, word, receipt] {
          if (note != nullptr) {
            page->note = *note;
          }
          if (word.size_bytes() != 0) {
            write_word(word, receipt);
          }
        });
  }
  if (!on_host) {
    progress.last = queue.submit(hand_back_, {}, receipt_words_, receipt_offset_bytes_, receipt);
  }
}

}  // namespace ringlane::stream::detail

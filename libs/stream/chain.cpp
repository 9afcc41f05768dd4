// Checking a pipeline's stages, and giving them their memory and their queues.
#include "stream/chain.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "stream/kernels.hpp"
#include "stream/support.hpp"

namespace ringlane::stream::detail {
namespace {

constexpr std::size_t kOutAlignment = 16;

std::int64_t volume(const Dim3& dim) { return dim.x * dim.y * dim.z; }

void check_head(const KernelInfo& info, bool cuda) {
  using Kind = Parameter::Kind;
  bool fits = info.parameters.size() >= kHeadParameters;
  for (std::size_t index = 0; fits && index < kHeadParameters; ++index) {
    const Parameter& parameter = info.parameters[index];
    const bool is_address = index == 0 || index == kHeadParameters - 1;
    const bool untyped = parameter.kind == Kind::integer || parameter.kind == Kind::unknown;
    const bool whole =
        parameter.kind == Kind::signed_integer || parameter.kind == Kind::unsigned_integer;
    fits = parameter.size_bytes == sizeof(u64) &&
           (untyped || (is_address ? parameter.kind == Kind::pointer : whole));
  }
  if (!fits) {
    refuse("kernel '{}' is no stage: its parameters must start with ({})", info.name,
           cuda ? "const unsigned char* page, unsigned long long bytes, "
                  "unsigned long long sequence, unsigned char* out"
                : "__global const uchar* page, ulong bytes, ulong sequence, __global uchar* out");
  }
}

/// The constant is known to suit the parameter.
void put(const Constant& constant, const Parameter& parameter, std::byte* target) {
  const auto put_bits = [&](auto value) {
    std::memcpy(target, &value, std::min(sizeof value, parameter.size_bytes));
  };
  std::visit(
      [&]<class T>(const T& value) {
        if constexpr (std::is_same_v<T, Buffer>) {
          put_bits(value.data());
        } else if constexpr (std::is_same_v<T, std::vector<std::byte>>) {
          std::ranges::copy(value, target);
        } else if constexpr (std::is_same_v<T, Constant::Local>) {
          put_bits(value.size_bytes);
        } else if (parameter.kind == Parameter::Kind::floating ||
                   (parameter.kind == Parameter::Kind::unknown && std::is_same_v<T, double>)) {
          parameter.size_bytes == sizeof(float) ? put_bits(static_cast<float>(value))
                                                : put_bits(static_cast<double>(value));
        } else {
          value > 0 ? put_bits(static_cast<std::uint64_t>(value))
                    : put_bits(static_cast<std::int64_t>(value));
        }
      },
      constant.value());
}

void check_blocks(const Stage& stage, bool has_port) {
  constexpr std::int64_t kMaxBlocks = 0xffff;
  const Dim3& grid = stage.launch.grid;
  if (!has_port || !stage.independent || !stage.fills_out || grid != Dim3(grid.x) ||
      grid.x > kMaxBlocks) {
    refuse(
        "stage '{}': block_bytes needs a PageRef, independent, fills_out and a grid of up to "
        "{} x 1 x 1",
        stage.kernel.info().name, kMaxBlocks);
  }
}

/// Whether a running kernel can submit this one, and the executor is large enough for it.
bool fits_gate(const Device& device, const Stage& stage, Arguments arguments) {
  constexpr std::int64_t kMaxThreads = 65'536;
  Launch launch = stage.launch;
  const bool small = launch.path == Path::resident || device.capabilities().host_memory ||
                     volume(launch.grid) <= kMaxThreads / volume(launch.block);
  if (!small || launch.path == Path::launch || !device.capabilities().device_side_enqueue) {
    return false;
  }
  try {
    launch.path = Path::resident;
    device.make_graph().add(stage.kernel, launch, arguments);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Argument Chain::argument_of(const Constant& constant) {
  return std::visit(
      []<class T>(const T& value) {
        if constexpr (std::is_same_v<T, std::vector<std::byte>>) {
          return Argument::from_bytes(value);
        } else if constexpr (std::is_same_v<T, Constant::Local>) {
          return local(value.size_bytes);
        } else {
          return Argument(value);
        }
      },
      constant.value());
}

std::vector<Argument> Chain::arguments_in(const Packed& bytes, const Kernel& kernel) {
  std::vector<Argument> arguments;
  for (const Parameter& parameter : kernel.info().parameters) {
    arguments.push_back(
        Argument::from_bytes({bytes.data() + parameter.offset_bytes, parameter.size_bytes}));
  }
  return arguments;
}

Chain::Chain(const Device& device, const Options& options, const Shape& shape)
    : device_(device),
      by_views_(!device.capabilities().shared_addresses),
      shape_(shape),
      count_(shape.armed ? options.count : ~u64{0}),
      stages_(options.stages.size()) {
  if (stages_ > kMaxStages) {
    refuse("stream: {} stages are too many; use at most {}", stages_, kMaxStages);
  }
  if (!by_views_) {  // Otherwise few pipelines need any of them, and compiling takes longer.
    const Program program = compile_kernels(device);
    copy_ = program.kernel("copy_page");
    clear_ = program.kernel("clear_output");
    gate_ = program.kernel("gate_stage");
    fan_out_ = program.kernel("fan_out");
    hand_back_ = program.kernel("hand_back");
  }

  if (options.replies) {
    reply_word_ = options.replies->word;
    const std::size_t width = reply_word_.size_bytes();
    if (width != 0 && ((width != sizeof(u32) && width != sizeof(u64)) ||
                       std::bit_cast<std::uintptr_t>(reply_word_.data()) % width != 0)) {
      refuse("stream: the word for replies has {} bytes; give a view of 4 or 8, aligned", width);
    }
    port_.reply_word = width == 0 ? nullptr : reply_word_.data();
    port_.flags = abi::kWantsReplies | (width == sizeof(u32) ? abi::kNarrowReply : 0);
  }
  hears_back_ = options.replies.has_value() || shape.armed;

  Revision first;
  for (const Stage& stage : options.stages) {
    add_step(stage);
    first.constants.push_back(stage.constants);
  }
  revision_ = std::make_shared<Revision>(std::move(first));
  slot_revisions_.assign(shape.slots, revision_);
  place_outputs(options.results, shape.armed && options.copy_pages);

  const std::size_t mask_bytes = round_up(shape.page.packets_per_page, 64) / 8;
  records_ = allocate(sizeof(abi::PageRecord) + mask_bytes + shape.page.header_bytes,
                      alignof(abi::PageRecord), Memory::host);
  if (!by_views_) {
    grid_sums_ =
        allocate(steps_.size() * sizeof(abi::GridSum), sizeof(abi::GridSum), Memory::device);
  }
  if (!shape.armed) {
    place_ring(options.memory);
  }
  make_queues(options);
}

void Chain::attach(const Buffer& ring, const Buffer& words, std::size_t word_offset_bytes) {
  ring_ = ring;
  receipt_words_ = words;
  receipt_offset_bytes_ = word_offset_bytes;
  if (by_views_ && words.memory() == Memory::device) {
    hand_back_ = compile_kernels(device_).kernel("write_register");
  }
}

void Chain::add_step(const Stage& stage) {
  const KernelInfo& info = stage.kernel.info();
  check_head(info, device_.capabilities().cuda_source);
  if (stage.out_bytes > kMaxPageBytes) {
    refuse("stage '{}': an output of {} bytes is too large; use at most {}", info.name,
           stage.out_bytes, kMaxPageBytes);
  }
  Step step;
  step.stage = stage;
  step.stage.constants.clear();  // A Revision holds them, for no longer than they are used.
  step.stage.launch.acquire = Fence::system;
  step.stage.launch.release = Fence::system;
  if (const auto port = std::ranges::find_if(info.parameters, is_page_ref);
      port != info.parameters.end()) {
    if ((port->kind == Parameter::Kind::pointer) != by_views_) {
      refuse("stage '{}': declare its PageRef as {}", info.name,
             by_views_ ? "__global PageRef*" : "a value, not a pointer");
    }
    step.port_offset = port->offset_bytes;
  }
  if (!steps_.empty()) {
    const Step& before = steps_.back();
    const bool feeds = before.stage.out_bytes != 0 && !before.stage.observer;
    step.input = feeds ? steps_.size() - 1 : before.input;
    step.may_be_skipped =
        before.may_be_skipped || (before.port_offset && !before.stage.never_rejects);
  }
  hears_back_ |= step.port_offset && !stage.never_rejects;
  bind(step, stage.constants);
  if (stage.block_bytes != 0) {
    check_blocks(stage, step.port_offset.has_value());
    step.in_pieces = !by_views_ && splits(step);
  }
  if (step.bytes.size() <= abi::kPayloadBytes && fits_gate(device_, stage, step.arguments)) {
    step.guard = Guard::device;
  }
  if (stage.out_bytes != 0 && !(stage.observer && step.input)) {
    last_output_ = steps_.size();
  }
  steps_.push_back(std::move(step));
}

/// Whether it is known which of the step's blocks each part of a page lets start.
bool Chain::splits(const Step& step) const {
  const Step* before = step.input ? &steps_[*step.input] : nullptr;
  const std::size_t bytes = before != nullptr ? before->stage.out_bytes : shape_.page.page_bytes;
  return !step.may_be_skipped && bytes % step.blocks() == 0 &&
         bytes / step.blocks() == step.stage.block_bytes &&
         (before == nullptr || (before->in_pieces && bytes % before->blocks() == 0));
}

void Chain::bind(Step& step, const std::vector<Constant>& constants) const {
  const KernelInfo& info = step.stage.kernel.info();
  const std::size_t wanted = info.parameters.size() - kHeadParameters - (step.port_offset ? 1 : 0);
  if (constants.size() != wanted) {
    refuse("stage '{}' takes {} arguments of its own, but was given {}", info.name, wanted,
           constants.size());
  }
  const Parameter& last = info.parameters.back();
  Packed bytes(last.offset_bytes + last.size_bytes);
  const auto for_each_constant = [&](const auto& visit) {
    auto constant = constants.begin();
    for (std::size_t index = kHeadParameters; index < info.parameters.size(); ++index) {
      if (info.parameters[index].offset_bytes != step.port_offset) {
        visit(*constant++, index);
      }
    }
  };

  // A graph checks the launch and the arguments as a submission would, and runs nothing.
  std::vector<Argument> trial = arguments_in(bytes, step.stage.kernel);
  for_each_constant([&](const Constant& given, std::size_t at) { trial[at] = argument_of(given); });
  device_.make_graph().add(step.stage.kernel, step.stage.launch, trial);

  for_each_constant([&](const Constant& given, std::size_t at) {
    put(given, info.parameters[at], bytes.data() + info.parameters[at].offset_bytes);
  });
  step.bytes = std::move(bytes);
  step.arguments = arguments_in(step.bytes, step.stage.kernel);
}

Stage Chain::copy_stage(std::size_t bytes) {
  if (by_views_) {
    copy_ = compile_kernels(device_).kernel("copy_page");
  }
  return {.kernel = copy_,
          .launch = sweep_launch(device_, copy_, bytes),
          .out_bytes = bytes,
          .independent = true,
          .fills_out = true,
          .guard_out = false};
}

/// What stages read stays on the device. If the host wants it too, a last step copies it.
void Chain::place_outputs(Memory results, bool copies_page) {
  const bool one_memory = device_.capabilities().host_memory;
  if (last_output_ && results == Memory::host && !one_memory &&
      steps_.back().input == last_output_) {
    add_step(copy_stage(steps_[*last_output_].stage.out_bytes));
  }
  if (copies_page) {
    const std::optional<std::size_t> last_output = last_output_;
    page_copy_ = steps_.size();
    add_step(copy_stage(shape_.page.page_bytes));
    steps_.back().stage.observer = true;
    steps_.back().input.reset();
    last_output_ = last_output;
  }
  const auto is_guarded = [](const Step& step) {
    return step.stage.guard_out && step.stage.out_bytes != 0;
  };
  guards_ = OutputGuards(shape_.slots, std::ranges::count_if(steps_, is_guarded));
  for (std::size_t index = 0; index < steps_.size(); ++index) {
    Step& step = steps_[index];
    const bool on_host =
        one_memory || step.stage.observer || (index == last_output_ && results == Memory::host);
    const Memory memory = on_host ? Memory::host : Memory::device;
    if (is_guarded(step)) {
      const GuardedBuffer out =
          guards_.allocate(device_, step.stage, alignment_in(memory, kOutAlignment), memory);
      step.out = slots_in(out.strided(), out.stride_bytes(), step.stage.out_bytes);
    } else {
      step.out = allocate(step.stage.out_bytes, kOutAlignment, memory);
    }
  }
}

void Chain::place_ring(std::optional<Memory> memory) {
  const bool read_whole =
      std::ranges::any_of(steps_, [](const Step& step) { return !step.input && !step.in_pieces; });
  const bool fetches = memory ? memory == Memory::device && !steps_.empty()
                              : shape_.page.packets_per_page > 1 && read_whole;
  pages_ = allocate(shape_.page.page_bytes, kPageAlignment, Memory::host);
  if (fetches && !device_.capabilities().host_memory) {
    fetched_ = allocate(shape_.page.page_bytes, kPageAlignment, Memory::device);
  }
  starts_early_ =
      !by_views_ && (fetched_.device != nullptr || std::ranges::any_of(steps_, &Step::in_pieces));
}

Chain::Slots Chain::allocate(std::size_t bytes, std::size_t alignment, Memory memory) const {
  if (bytes == 0) {
    return {};
  }
  const std::size_t stride = round_up(bytes, alignment_in(memory, alignment));
  const Buffer buffer = allocate_for_pages(
      shape_.slots, [&] { return device_.allocate(stride * shape_.slots, memory); });
  buffer.fill(u64{0});  // Also, no memory is then first touched while an instrument waits.
  return slots_in(buffer, stride, bytes);
}

std::size_t Chain::alignment_in(Memory memory, std::size_t alignment) const {
  // A GPU's OpenCL takes a view of its memory in place only if it starts on a multiple of this.
  constexpr std::size_t kViewAlignment = 512;
  return by_views_ && memory == Memory::device ? kViewAlignment : alignment;
}

Chain::Slots Chain::slots_in(Buffer buffer, std::size_t stride, std::size_t bytes) {
  auto* const device = static_cast<std::byte*>(buffer.data());
  std::byte* host =
      buffer.memory() == Memory::host ? buffer.host_span<std::byte>().data() : nullptr;
  return {std::move(buffer), device, host, stride, bytes};
}

/// One page's tasks follow each other in one ordered queue, and a page that is a single independent
/// task needs no order at all. Each queue in use takes a worker, whose polling slows the others, so
/// all but the first wait for a backlog.
void Chain::make_queues(const Options& options) {
  constexpr std::size_t kMinTasks = 4096;
  constexpr std::size_t kMaxTasks = std::size_t{1} << 20U;
  constexpr std::size_t kPacketsPerArmedStep = 16;
  constexpr u32 kMaxQueues = 8;
  // Enough for a worker to fetch at once, and for the producer to get ahead of its polling.
  constexpr std::size_t kTurnPages = 28;
  const bool overlap = !shape_.armed && std::ranges::any_of(steps_, [](const Step& step) {
    return step.stage.independent;
  });
  const bool adds_tasks = by_views_ && (fetched_.device != nullptr || port_.reply_word != nullptr);
  const bool lone = overlap && steps_.size() == 1 && !starts_early_ && !adds_tasks &&
                    (steps_[0].stage.fills_out || steps_[0].out.device == steps_[0].out.host);
  const bool wide = std::ranges::any_of(
      steps_, [](const Step& step) { return volume(step.stage.launch.grid) > 1; });
  side_queue_ = std::make_shared<Queue>(device_.make_queue({.name = "stream", .ordered = false}));
  // A batch ends as a whole, and may wait for its last pages, which a reply should not. Nor would a
  // trace show its pages.
  constexpr std::size_t kMinBatchSlots = 256;
  const bool batches = lone && !wide && steps_[0].guard == Guard::device && options.in_order &&
                       !options.replies && !side_queue_->options().timestamps &&
                       shape_.slots >= kMinBatchSlots;
  if (batches) {
    make_batch_queues();
  }
  // On a CPU, the workers share one unordered queue well.
  const bool spreads = overlap && !batches && !(lone && device_.capabilities().host_memory);
  std::size_t count = spreads ? std::clamp(device_.workers() / 2, 1U, kMaxQueues) : 1;
  backlog_pages_ = lone && !wide ? kTurnPages : 1;
  const std::size_t tasks =
      shape_.slots * (steps_.size() + 1) * (shape_.armed ? kPacketsPerArmedStep : 1);
  while (queues_.size() < count) {
    queues_.push_back(device_.make_queue(
        {.name = "stream",
         .ordered = !lone,
         .capacity_tasks = std::clamp(std::bit_ceil(tasks), kMinTasks, kMaxTasks),
         .keep_warm = queues_.empty()}));
  }
}

/// A batch takes two workers: one waits for its end, and one runs its pages.
void Chain::make_batch_queues() {
  constexpr std::size_t kMaxBatchPages = 128;
  constexpr std::size_t kMinBatches = 8;  // In the ring.
  constexpr u32 kMaxQueues = 7;
  batch_pages_ = std::min(kMaxBatchPages, shape_.slots / kMinBatches);
  batch_memory_ = device_.allocate(std::bit_ceil(shape_.slots) * sizeof(BatchEntry), Memory::host);
  batch_entries_ = batch_memory_.host_span<BatchEntry>();
  batch_queues_.resize(std::clamp((device_.workers() - 1) / 2, 1U, kMaxQueues));
  for (Queue& queue : batch_queues_) {
    queue = device_.make_queue({.name = "stream"});
  }
}

void Chain::set_constants(std::size_t stage, const std::vector<Constant>& constants) {
  if (stage >= stages_) {
    refuse("stream: there is no stage {}; there are {}, numbered from 0", stage, stages_);
  }
  auto next = std::make_shared<Revision>(*revision_);
  ++next->number;
  next->constants[stage] = constants;
  bind(steps_[stage], constants);
  revision_ = std::move(next);
}

}  // namespace ringlane::stream::detail

#include "backends/cuda/resident_ring.hpp"

#include <algorithm>

#include "backends/cuda/context.hpp"

namespace ringlane::cuda {

ResidentRing::ResidentRing(Context& context, CUstream stream, u64* word, const Options& options)
    : context_(context),
      stream_(stream),
      word_(word),
      options_(options),
      ring_block_(context.host_pool.allocate_zeroed(sizeof(executor::Ring))),
      state_block_(context.make_run_state(stream)),
      ring_(ring_block_.as<executor::Ring>()) {}

ResidentRing::Run ResidentRing::next_run(u64 first) const {
  const executor::RingRun run{.setup = {.state = state_block_.as<executor::RunState>(),
                                        .number = number_ + 1,
                                        .completed = word_,
                                        .width = {},
                                        .arena_bytes = 0},
                              .ring = ring_,
                              .first = first,
                              .value_offset = value_offset_,
                              .idle_ns = options_.idle_ns,
                              .lease_ns = options_.lease_ns,
                              .rereads = options_.rereads ? 1U : 0U};
  return {run, shape_};
}

void ResidentRing::launch(const Run& run) const {
  const ContextScope scope(context_.gpu.context);
  context_.linker.launch(run.argument, run.shape, stream_);
}

void ResidentRing::count_in(const Run& run) {
  number_ = run.argument.setup.number;
  first_ = run.argument.first;
  started_ns_ = detail::now_ns();
}

void ResidentRing::open(const RunShape& shape, u64 value) {
  shape_ = shape;
  value_offset_ = value - position_;
  opened_at_ = position_;
  const Run run = next_run(position_);
  launch(run);
  count_in(run);
  is_open_ = true;
}

void ResidentRing::close() {
  write_end(number_);
  is_open_ = false;
}

// The next run is launched first, so that it is there as soon as this one ends. It starts at
// `first`, or wherever this one has stopped if that is later.
void ResidentRing::renew_from(u64 first) {
  const Run run = next_run(first);
  launch(run);
  count_in(run);
  hand_over_to(run);
}

// After this, close() ends both runs, and has_left() refers to the new one.
ResidentRing::Run ResidentRing::prepare_successor() {
  const Run run = next_run(position_);
  count_in(run);
  return run;
}

void ResidentRing::hand_over_to(const Run& run) {
  if (is_open_ && number_ == run.argument.setup.number) {
    write_end(number_ - 1);
  }
}

void ResidentRing::write_end(u64 number) {
  abi::Packet packet{};
  packet.op = abi::Op::end;
  std::memcpy(packet.payload, &number, sizeof number);
  write(&packet);
}

void ResidentRing::write_with_arguments(const abi::Packet& packet,
                                        std::span<const std::byte> arguments) {
  write(&packet);
  for (u32 slot = 0; slot < packet.argument_slots; ++slot) {
    std::array<std::byte, sizeof packet> part{};
    const std::size_t size = std::min(part.size(), arguments.size());
    std::ranges::copy(arguments.first(size), part.begin());
    arguments = arguments.subspan(size);
    write<abi::Order::sequential>(part.data());
  }
}

void ResidentRing::count_room(u64 completed) {
  // Values from before this run have another offset, and cannot be turned into positions.
  if (completed >= opened_at_ + value_offset_) {
    taken_ = std::max(taken_, std::min(completed, value()) - value_offset_);
  }
}

}  // namespace ringlane::cuda

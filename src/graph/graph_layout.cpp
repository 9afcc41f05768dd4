// Lays a graph out in device memory, as strands or as woven lanes.
#include <algorithm>

#include "graph/graph_image.hpp"
#include "graph/graph_weave.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

using protocol::Fork;

constexpr u32 kWaitLaneSlots = 2;  // The wait, and the packet that closes its lane.

u32 slots_for(std::size_t bytes) { return (bytes + sizeof(Slot) - 1) / sizeof(Slot); }

}  // namespace

/// The image's memory, on the host while it is being written.
class GraphImage::Staging {
 public:
  /// The RunControl comes first, then `words` that start as 0, and then the slots.
  Staging(GraphImage& image, std::size_t words, u32 slots)
      : image_(image),
        head_slots_(1 + slots_for(words * sizeof(u64))),
        size_bytes_((head_slots_ + slots) * sizeof(Slot)) {
    DeviceState& device = *image.device_;
    image.memory_ =
        device.executor_pool.allocate(size_bytes_ + protocol::kStrandOverrun * sizeof(Slot));
    image.slots_ = image.memory_.as<Slot>() + head_slots_;
    image.slot_count_ = slots;
    // Pinned memory is copied sooner, but only small pieces of it come cheap.
    if (device.host_pool.pools(size_bytes_)) {
      pinned_ = device.host_pool.allocate(size_bytes_);
      std::fill_n(start(), head_slots_, Slot{});
    } else {
      pageable_.resize(head_slots_ + slots);
    }
  }

  [[nodiscard]] Slot* slots() { return start() + head_slots_; }
  [[nodiscard]] u64* device_words() const {
    return reinterpret_cast<u64*>(image_.memory_.as<Slot>() + 1);
  }
  void upload() { image_.device_->backend->copy(image_.memory_.as<Slot>(), start(), size_bytes_); }

 private:
  Slot* start() { return pinned_ ? pinned_.as<Slot>() : pageable_.data(); }

  GraphImage& image_;
  std::size_t head_slots_;
  std::size_t size_bytes_;
  Block pinned_;
  std::vector<Slot> pageable_;
};

/// Lays strands out in two passes: the first only counts, so that the second knows every address.
class GraphImage::Builder {
 public:
  Builder(GraphImage& image, const GraphShape& shape)
      : image_(image), shape_(shape), device_(*image.device_), starts_(shape.sink() + 1) {}

  void build() {
    lay_out();
    const u32 strand_slots = next_;
    Staging staging(image_, strand_slots, strand_slots + next_extra_);
    image_.admit(lanes_, std::min(strands_, branches_ + 1));
    image_.start_ = starts_[shape_.source()];

    output_ = staging.slots();
    arrivals_ = staging.device_words();
    next_ = 0;
    next_extra_ = strand_slots;
    lanes_ = 0;
    lay_out();
    staging.upload();
  }

 private:
  [[nodiscard]] bool counting() const { return output_ == nullptr; }

  /// Whether the node's one successor has no other predecessor, and so joins its strand.
  [[nodiscard]] bool chains(u32 node) const {
    const std::span<const u32> successors = shape_.successors(node);
    return successors.size() == 1 && shape_.indegree(successors[0]) == 1;
  }

  void lay_out() {
    std::vector<bool> laid(starts_.size());
    for (u32 node : shape_.order()) {
      if (laid[node]) {
        continue;
      }
      starts_[node] = next_;
      ++strands_;
      for (add_node(node); chains(node); add_node(node)) {
        node = shape_.successors(node)[0];
        laid[node] = true;
      }
      add_forks(shape_.successors(node));
    }
  }

  void add(auto make) {
    if (!counting()) {
      write_slot(output_[next_], make(), 0);
    }
    ++next_;
  }

  void add_node(u32 node) {
    if (node == shape_.sink()) {
      add([&] {
        return make_packet(Op::repeat, protocol::Loop{image_.control(), image_.start()});
      });
      return;
    }
    if (node == shape_.source()) {
      return;
    }
    const Work& work = *image_.work(node);
    if (const auto* kernel = work.as<KernelWork>(); kernel != nullptr && work.is_resident()) {
      add_kernel(node, *kernel);
    } else if (const auto* wait = work.as<Await>()) {
      add_wait(wait->operands());
    } else if (const auto* update = work.as<Alter>()) {
      add([&] { return make_packet(Op::update, update->operands()); });
    } else if (!work.is_resident()) {
      add_call(node, work);
    }
    for (const auto& lane : work.children()) {
      add_wait(lane->drained());
    }
  }

  void add_kernel(u32 node, const KernelWork& kernel) {
    Place& place = image_.places_[node];
    place.slot = next_;
    if (kernel.is_large()) {
      place.arguments =
          std::exchange(next_extra_, next_extra_ + slots_for(kernel.arguments.bytes.size()));
    }
    add([&] {
      if (kernel.is_large()) {
        std::ranges::copy(kernel.argument_bytes(),
                          reinterpret_cast<std::byte*>(output_ + place.arguments));
      }
      Packet packet{};
      image_.describe(packet, node, *image_.work(node));
      return packet;
    });
  }

  void add_wait(protocol::Wait wait) {
    const u32 first = std::exchange(next_extra_, next_extra_ + kWaitLaneSlots);
    const std::size_t lane = lanes_++;
    add([&] {
      wait.abort = &image_.control()->abort;
      write_slot(output_[first], make_packet(Op::wait, wait), 0);
      write_slot(output_[first + 1],
                 make_packet(Op::close, protocol::Close{image_.slots_ + next_ + 1, 0, {}}), 1);
      const protocol::LaneSetup setup{image_.slots_ + first,
                                      nullptr,
                                      nullptr,
                                      nullptr,
                                      nullptr,
                                      ~0U,
                                      protocol::LaneKind::ordered,
                                      protocol::kStrandPriority,
                                      false};
      return make_packet(Op::open, protocol::Open{setup, 0, image_.lanes_[lane]}, abi::kLast);
    });
  }

  void add_call(u32 node, const Work& work) {
    const bool by_worker = device_.shares_cores() && work.as<KernelWork>() == nullptr;
    image_.sends_messages_ |= !by_worker;
    add([&] {
      const Site& site = image_.sites_.emplace_back(&image_, node, image_.slots_ + next_ + 1);
      return make_packet(Op::call, protocol::Call{std::bit_cast<u64>(&site),
                                                  by_worker ? nullptr : device_.resident.outbox()});
    });
  }

  void add_forks(std::span<const u32> successors) {
    branches_ += successors.empty() ? 0 : successors.size() - 1;
    while (!successors.empty()) {
      const u32 count = std::min<std::size_t>(successors.size(), Fork::kMaxEdges);
      add([&] {
        Fork fork{image_.slots_, arrivals_, count, 0, {}};
        for (u32 edge = 0; edge < count; ++edge) {
          fork.edges[edge] = {starts_[successors[edge]], shape_.indegree(successors[edge])};
        }
        return make_packet(Op::fork, fork, count == successors.size() ? abi::kLast : 0);
      });
      successors = successors.subspan(count);
    }
  }

  GraphImage& image_;
  const GraphShape& shape_;
  DeviceState& device_;
  std::vector<u32> starts_;  // Of the nodes that begin strands.
  u64* arrivals_ = nullptr;
  Slot* output_ = nullptr;
  u32 next_ = 0;
  u32 next_extra_ = 0;  // Wait lanes and large arguments follow the strands.
  std::size_t lanes_ = 0;
  u64 strands_ = 0;
  u64 branches_ = 0;
};

void GraphImage::lay_out_strands(const GraphShape& shape) { Builder(*this, shape).build(); }

/// In place and all at once: a processor stalls if it copies a packet whose fields it has just set.
void GraphImage::describe_lane(const std::vector<Stitch>& lane, const u64* progress, u32 first_slot,
                               std::vector<Packet>& packets) {
  packets.assign(lane.size(), {});
  for (u32 index = 0; index < lane.size(); ++index) {
    const Stitch& stitch = lane[index];
    Packet& packet = packets[index];
    if (stitch.node == Stitch::kPrelude) {
      // It has the shape of the first bundle, for which the crew then takes its seats.
      const u32 node = lane[1 + stitch.bundle.waits].node;
      describe(packet, node, *work(node));
      packet.entry = protocol::kEmptyEntry;
      packet.flags |= abi::kBundle;
      packet.argument_bytes = stitch.bundle.pack();
    } else if (stitch.node == Stitch::kWait) {
      packet.op = Op::wait;
      new (packet.payload) protocol::Wait{progress + stitch.lane, stitch.position, nullptr, nullptr,
                                          abi::Until::at_least};
    } else {
      places_[stitch.node].slot = first_slot + index;
      places_[stitch.node].bundle = stitch.bundle;
      describe(packet, stitch.node, *work(stitch.node));
    }
  }
}

/// The slots are the strand that starts a round, the lanes' openings, and the lanes. The words are
/// each lane's progress.
void GraphImage::lay_out_woven(const std::vector<std::vector<Stitch>>& weave) {
  const auto lanes = static_cast<u32>(weave.size());
  u32 next = 1 + slots_for(lanes * sizeof(protocol::Open));
  u32 slots = next;
  u32 awaited = 0;  // A bit for each lane.
  for (const std::vector<Stitch>& lane : weave) {
    slots += lane.size() + 1;
    for (const Stitch& stitch : lane) {
      awaited |= stitch.node == Stitch::kWait ? 1U << stitch.lane : 0;
    }
  }
  Staging staging(*this, lanes, slots);
  u64* progress = staging.device_words();
  write_slot(staging.slots()[0], launcher(abi::kLast), 0);

  auto* openings = reinterpret_cast<protocol::Open*>(staging.slots() + 1);
  std::vector<Packet> packets;
  for (u32 lane = 0; lane < lanes; ++lane) {
    const protocol::LaneSetup setup{
        .slots = slots_ + next,
        .host_done = nullptr,
        .device_done = (awaited >> lane & 1U) != 0 ? progress + lane : nullptr,
        .host_taken = nullptr,
        .times = nullptr,
        .mask = ~0U,
        .kind = protocol::LaneKind::woven,
        .priority = protocol::kStrandPriority,
        .warm = false};
    new (openings + lane) protocol::Open{setup, 0, lanes_[lane]};
    describe_lane(weave[lane], progress, next, packets);
    packets.push_back(
        make_packet(Op::close, protocol::Close{nullptr, lanes, {control(), start()}}));
    for (const Packet& packet : packets) {
      write_slot(staging.slots()[next++], packet, 0);
    }
  }
  staging.upload();
}

Packet GraphImage::launcher(u8 flags) const {
  if (!woven_) {
    return make_fork(start(), false, flags);
  }
  const protocol::Fabric fabric{reinterpret_cast<const protocol::Open*>(slots_ + 1),
                                static_cast<u32>(lanes_.size())};
  return make_packet(Op::weave, fabric, flags);
}

}  // namespace ringlane::detail

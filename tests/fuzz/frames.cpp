// The assembly of frames. The first bytes choose the layout, and the rest are packets. They go to a
// ring that stands in for the pipeline's, and holds the assembler to Producer's contract.
#include <algorithm>
#include <bit>

#include "stream/sources/intake.hpp"
#include "support.hpp"

namespace ringlane::stream {

using fuzz::check;

class detail::PipelineState {
 public:
  struct Slot {
    std::vector<std::byte> bytes{};    // Empty unless it is claimed.
    std::vector<std::byte> settled{};  // What must not change any more.
  };

  PipelineState(PageShape page_shape, std::size_t pages) : shape(page_shape), slots(pages) {}

  Slot& claimed(const Page& page) {
    Slot& slot = slots.at(page.index);
    check(page.bytes.data() == slot.bytes.data(), "a page is used only while it is claimed");
    return slot;
  }

  PageShape shape;
  std::vector<Slot> slots;
  std::uint64_t unaccounted_packets = 0;
  Producer producer{*this};
};

std::uint64_t Producer::offer(std::uint64_t packets) {
  state_.unaccounted_packets += packets;
  return packets;
}

std::optional<Page> Producer::claim() {
  const auto slot = std::ranges::find_if(state_.slots, [](auto& s) { return s.bytes.empty(); });
  check(slot != state_.slots.end(), "the assembler never waits for a page that it holds");
  slot->bytes.assign(shape().page_bytes, std::byte{0xEE});
  return Page{slot->bytes, static_cast<std::uint32_t>(slot - state_.slots.begin())};
}

std::optional<Page> Producer::try_claim() { return claim(); }

void Producer::settle(const Page& page, std::size_t bytes) {
  check(bytes <= page.bytes.size(), "what is settled lies in the page");
  state_.claimed(page).settled.assign(page.bytes.data(), page.bytes.data() + bytes);
}

void Producer::publish(const Page& page, std::size_t bytes, const PageInfo& info) {
  check(bytes <= shape().page_bytes && info.header.size() == shape().header_bytes,
        "a frame fits its page");
  check(std::ranges::equal(state_.claimed(page).settled,
                           page.bytes.first(state_.claimed(page).settled.size())),
        "what was settled has not changed");
  std::size_t missing = 0;
  for (const std::uint64_t word : info.missing) {
    missing += std::popcount(word);
  }
  check(info.packets + missing == shape().packets_per_page, "a packet is there, or is missing");
  state_.unaccounted_packets -= info.packets;
  release(page);
}

void Producer::release(const Page& page) { state_.claimed(page) = {}; }

void Producer::drop(Drop /*cause*/, std::uint64_t packets, std::uint64_t /*pages*/) {
  state_.unaccounted_packets -= packets;
}

void Producer::count_missing(std::int64_t /*packets*/) {}
bool Producer::stopping() const { return false; }
const PageShape& Producer::shape() const { return state_.shape; }
std::size_t Producer::pages() const { return state_.slots.size(); }

}  // namespace ringlane::stream

namespace ringlane::fuzz {
namespace {

constexpr std::size_t kInputs = 2;

stream::Field cut_field(Cutter& cutter) {
  const stream::Field field{.offset = cutter.byte() % 8,
                            .bytes = 1 + cutter.byte() % 8,
                            .big_endian = cutter.byte() % 2 == 1,
                            .mask = cutter.byte()};
  field.check();
  return field;
}

void assemble_frames(std::string_view input) {
  Cutter cutter(input);
  const auto flag = [&] { return cutter.byte() % 2 == 1; };
  stream::FrameLayout layout{.id = cut_field(cutter),
                             .index = cut_field(cutter),
                             .packets = 1 + cutter.byte() % 80,
                             .header_bytes = cutter.byte() % 16,
                             .footer_bytes = cutter.byte() % 4,
                             .first_index = cutter.byte(),
                             .index_step = 1 + cutter.byte(),
                             .timeout = flag() ? Timeout(1) : kForever,
                             .in_order = flag()};
  layout.split = flag() && layout.packets % kInputs == 0;
  const std::size_t payload_bytes = 1 + cutter.byte() % 16;
  layout.packet_bytes = flag() ? layout.header_bytes + payload_bytes + layout.footer_bytes : 0;
  const std::size_t page_bytes = layout.packets * payload_bytes - cutter.byte() % payload_bytes;
  const stream::PacketOptions options{.counter = flag() ? std::optional(layout.id) : std::nullopt,
                                      .frames = layout};

  stream::detail::PipelineState ring({page_bytes, layout.packets, layout.header_bytes},
                                     1 + cutter.byte() % 8);
  stream::detail::Warnings warnings([](const std::string&) {});
  stream::detail::Intake intake(options, kInputs, warnings);
  intake.start(ring.producer);
  for (std::int64_t pauses = 0; !cutter.empty();) {
    const std::size_t from = cutter.byte() % kInputs;
    const std::vector<std::byte> bytes = cutter.packet();
    // Its last byte also picks its sender and its time, so that restarts of every kind come up.
    const unsigned last = bytes.empty() ? 1 : std::to_integer<unsigned>(bytes.back());
    const stream::detail::Packet packet{
        .bytes = bytes,
        .size = bytes.size(),
        .sender = {.port = last % 7 == 0},
        .captured = std::chrono::seconds(pauses += last % 5 == 0 ? 60 : 0)};
    if (bytes.empty()) {
      intake.idle();
    }
    intake.take(from, {&packet, 1});
  }
  intake.finish();
  check(ring.unaccounted_packets == 0, "each packet is published or dropped, once");
  check(std::ranges::all_of(ring.slots, [](auto& slot) { return slot.bytes.empty(); }),
        "each page is given back");
}

}  // namespace
}  // namespace ringlane::fuzz

RINGLANE_FUZZ_TARGET(ringlane::fuzz::assemble_frames)

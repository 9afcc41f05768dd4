// Opens the inputs, sizes their pages, and gives them their threads.
#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <ringlane/error.hpp>
#include <ringlane/stream/sources.hpp>
#include <thread>

#include "base/thread.hpp"
#include "io/dtype.hpp"
#include "stream/sources/input.hpp"
#include "stream/support.hpp"

namespace ringlane::stream {
namespace detail {
namespace {

constexpr std::size_t kMaxInputs = 256;
constexpr unsigned kMaxUdpThreads = 64;
constexpr std::size_t kMaxSocketBufferBytes = (std::size_t{1} << 30U) - 1;  // The kernel's own.
// The page for frames whose packets' size is not known yet, at most.
constexpr std::size_t kMaxGuessedFrameBytes = std::size_t{64} << 20U;
// A finishing pipe is read until it is empty, or for this much: more than it and its reader buffer.
constexpr std::size_t kPipeAllowanceBytes = std::size_t{512} << 10U;

template <class... Values>
void require(bool condition, fmt::format_string<Values...> format, Values&&... values) {
  if (!condition) {
    refuse(format, std::forward<Values>(values)...);
  }
}

void check_step(std::string_view what, const Field& field, std::uint64_t step) {
  require(step >= 1 && step <= field.max(), "{} goes up to {}, and cannot rise by {}", what,
          field.max(), step);
}

void check_frames(const FrameLayout& layout, std::size_t inputs) {
  layout.id.check();
  layout.index.check();
  require(layout.packets >= 1 && layout.packets <= kMaxPacketsPerPage,
          "a frame has 1 to {} packets, not {}", kMaxPacketsPerPage, layout.packets);
  require(layout.header_bytes <= kMaxHeaderBytes && layout.footer_bytes <= kMaxHeaderBytes,
          "a packet's header and footer have at most {} bytes each, not {} and {}", kMaxHeaderBytes,
          layout.header_bytes, layout.footer_bytes);
  check_step("the frames' id", layout.id, layout.id_step);
  require(layout.timeout.count() > 0, "the frame timeout must be positive");
  require(!layout.split || layout.packets % inputs == 0,
          "a frame's {} packets do not split evenly between {} inputs", layout.packets, inputs);
  const std::size_t places = layout.split ? layout.packets / inputs : layout.packets;
  require(layout.index_step >= 1 && layout.first_index <= layout.index.max() &&
              (layout.index.max() - layout.first_index) / layout.index_step >= places - 1,
          "a packet index of at most {} cannot number {} packets from {} in steps of {}",
          layout.index.max(), places, layout.first_index, layout.index_step);
  const std::size_t least_bytes = std::max({layout.header_bytes + layout.footer_bytes + 1,
                                            layout.id.end_bytes(), layout.index.end_bytes()});
  require(layout.packet_bytes == 0 ||
              (layout.packet_bytes >= least_bytes && layout.packet_bytes <= kMaxPageBytes),
          "the frame's header, fields and payload need packets of {} to {} bytes, not {}",
          least_bytes, kMaxPageBytes, layout.packet_bytes);
}

PacketOptions checked(PacketOptions options, std::size_t inputs) {
  require(inputs >= 1 && inputs <= kMaxInputs, "a source has 1 to {} inputs, not {}", kMaxInputs,
          inputs);
  require(options.page_bytes <= kMaxPageBytes, "a page has at most {} bytes, not {}", kMaxPageBytes,
          options.page_bytes);
  require(options.udp_threads >= 1 && options.udp_threads <= kMaxUdpThreads,
          "a socket has 1 to {} threads, not {}", kMaxUdpThreads, options.udp_threads);
  require(options.share.index < options.share.count, "{} shares have no number {}",
          options.share.count, options.share.index);
  if (!options.share.last()) {
    options.on_warning = [](const std::string&) {};
  }
  options.socket_buffer_bytes = std::min(options.socket_buffer_bytes, kMaxSocketBufferBytes);
  if (options.counter) {
    options.counter->check();
    check_step("the counter", *options.counter, options.counter_step);
  }
  require(options.header_bytes <= (options.frames ? 0 : kMaxHeaderBytes),
          "a page's header has at most {} bytes, and that of a frame's packets is in their layout",
          kMaxHeaderBytes);
  if (options.frames) {
    if (options.frames->packet_bytes == 0) {
      options.frames->packet_bytes = options.only_bytes.value_or(0);
    }
    check_frames(*options.frames, inputs);
  }
  return options;
}

std::size_t payload_bytes(const FrameLayout& layout) {
  return layout.packet_bytes - layout.header_bytes - layout.footer_bytes;
}

std::size_t frame_page_bytes(const FrameLayout& layout, std::size_t asked_bytes) {
  if (layout.packet_bytes == 0) {
    return asked_bytes != 0 ? asked_bytes
                            : std::min(layout.packets * kDatagramBytes, kMaxGuessedFrameBytes);
  }
  const std::size_t frame_bytes = layout.packets * payload_bytes(layout);
  const std::size_t page_bytes =
      std::min(asked_bytes != 0 ? asked_bytes : kMaxPageBytes, frame_bytes);
  require(page_bytes > frame_bytes - payload_bytes(layout),
          "a frame of {} packets has {} bytes, and does not fit a page of {}", layout.packets,
          frame_bytes, page_bytes);
  return page_bytes;
}

/// A recording and its next packet, for merging.
struct Cursor {
  std::size_t input = 0;
  Recording* recording = nullptr;
  std::size_t allowance_bytes = 0;  // What it still gives once the inputs are finishing.
  std::optional<Packet> packet{};
  std::optional<std::uint64_t> id{};
  std::optional<std::uint64_t> previous_id{};
  std::uint64_t acquisition = 0;
};

class Inputs final : public PacketSource {
 public:
  Inputs(const std::vector<std::string>& names, PacketOptions options)
      : names_(names),
        options_(checked(std::move(options), names.size())),
        warnings_(options_.on_warning),
        intake_(options_, names.size(), warnings_) {
    require(std::ranges::count_if(names, [](auto& name) { return name.ends_with(":-"); }) <= 1,
            "only one input can be standard input");
    for (const std::string& name : names) {
      inputs_.push_back(open(name));
    }
    if (options_.frames && holds_whole_frames()) {
      options_.frames.reset();
    }
    check_same_types();
    shape_ = choose_shape();
  }

  [[nodiscard]] PageShape shape() const override { return shape_; }
  [[nodiscard]] bool assembles_frames() const override { return options_.frames.has_value(); }

  [[nodiscard]] bool live() const override { return std::ranges::any_of(inputs_, &Input::live); }

  [[nodiscard]] std::size_t used_bytes() const override {
    if (options_.frames) {
      return options_.frames->packet_bytes == 0 ? 0 : shape_.page_bytes;
    }
    const std::size_t only_bytes = options_.only_bytes.value_or(0);
    return only_bytes > options_.header_bytes
               ? std::min(only_bytes - options_.header_bytes, shape_.page_bytes)
               : shape_.page_bytes;
  }

  [[nodiscard]] Layout layout() const override {
    const InputReport first = inputs_.front()->report();
    const std::optional<ElementType> element = io::parse_dtype(first.dtype);
    if (options_.frames || !element || used_bytes() % element->size_bytes != 0) {
      return {};
    }
    const auto has_its_steps = [&](const auto& input) {
      const InputReport report = input->report();
      return report.dtype == first.dtype && report.step_shape == first.step_shape;
    };
    const bool in_steps = io::size_of(*element, first.step_shape) == used_bytes() &&
                          std::ranges::all_of(inputs_, has_its_steps);
    return {element, in_steps ? std::optional(first.step_shape) : std::nullopt};
  }

  [[nodiscard]] std::vector<InputReport> inputs() const override {
    std::vector<InputReport> reports;
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      InputReport& report = reports.emplace_back(inputs_[input]->report());
      report.name = names_[input];
      report.counter = intake_.counter(input);
    }
    return reports;
  }

  [[nodiscard]] std::uint64_t shared_packets() const override { return shared_packets_.load(); }

  void run(Producer& producer) override {
    require(!started_.exchange(true), "the source '{}' has fed a pipeline already; open it again",
            names_.front());
    intake_.start(producer);
    const std::vector<std::function<void()>> jobs = make_jobs();
    std::vector<std::exception_ptr> failures(jobs.size());
    const auto attempt = [&](std::size_t job) {
      try {
        jobs[job]();
      } catch (...) {
        failures[job] = std::current_exception();
        intake_.abandon();
      }
    };
    std::vector<std::jthread> threads;
    try {
      for (std::size_t job = 1; job < jobs.size(); ++job) {
        threads.push_back(start_thread<std::jthread>("input", [&, job] {
          producer.pin_thread();
          attempt(job);
        }));
      }
    } catch (...) {
      intake_.abandon();
      throw;
    }
    attempt(0);
    threads.clear();
    intake_.finish();
    for (const std::exception_ptr& failure : failures) {
      if (failure) {
        std::rethrow_exception(failure);
      }
    }
  }

 private:
  std::unique_ptr<Input> open(const std::string& name) {
    if (const auto path = after(name, "file:")) {
      return open_frames_or_pages(*path);
    }
    if (const auto path = after(name, "pcap:")) {
      return open_pcap(*path, intake_);
    }
    require(options_.share.count == 1, "'{}' cannot be shared, as only files and captures can",
            name);
    if (const auto address = after(name, "udp://")) {
      return open_udp(*address, intake_);
    }
    if (const auto address = after(name, "zmq+tcp://")) {
#ifdef RINGLANE_ZMQ
      return open_zeromq(*address, intake_);
#else
      lack_zeromq(name);
#endif
    }
    refuse("'{}' is not file:PATH, pcap:PATH[:PORT], udp://ADDRESS:PORT or zmq+tcp://ADDRESS:PORT",
           name);
  }

  /// A file has no packets of its own: it is cut into pages, or into the packets of frames.
  std::unique_ptr<Input> open_frames_or_pages(const std::string& path) {
    if (!options_.frames) {
      return open_file(path, {.raw_bytes = options_.page_bytes, .array_bytes = options_.page_bytes},
                       intake_);
    }
    const std::size_t packet_bytes = options_.frames->packet_bytes;
    auto file = open_file(path, {.raw_bytes = packet_bytes}, intake_);
    require(packet_bytes != 0 || !file->report().dtype.empty(),
            "'{}' does not say where its packets end; give their size", path);
    if (packet_bytes != 0 && file->packet_bytes() != packet_bytes) {
      const std::size_t frame_bytes = options_.frames->packets * payload_bytes(*options_.frames);
      require(file->packet_bytes() == frame_bytes,
              "'{}' has steps of {} bytes, which are neither packets of {} nor frames of {}", path,
              file->packet_bytes(), packet_bytes, frame_bytes);
    }
    return file;
  }

  void check_same_types() const {
    const std::string first = inputs_.front()->report().dtype;
    for (std::size_t input = 1; !options_.frames && !first.empty() && input < inputs_.size();
         ++input) {
      const std::string other = inputs_[input]->report().dtype;
      require(other.empty() || other == first,
              "'{}' holds {} and '{}' holds {}; convert one, or stream them one after another",
              names_.front(), first, names_[input], other);
    }
  }

  [[nodiscard]] bool holds_whole_frames() const {
    const FrameLayout& layout = *options_.frames;
    const auto whole = [&](const std::unique_ptr<Input>& input) {
      return layout.packet_bytes != 0 && !input->report().dtype.empty() &&
             input->packet_bytes() != layout.packet_bytes;
    };
    const bool all = std::ranges::all_of(inputs_, whole);
    require(all || std::ranges::none_of(inputs_, whole),
            "some inputs hold whole frames and others hold packets; stream them one after another");
    return all;
  }

  [[nodiscard]] PageShape choose_shape() const {
    if (const std::optional<FrameLayout>& layout = options_.frames) {
      return {.page_bytes = frame_page_bytes(*layout, options_.page_bytes),
              .packets_per_page = layout->packets,
              .header_bytes = layout->header_bytes};
    }
    std::size_t largest_bytes = 0;
    for (const auto& input : inputs_) {
      largest_bytes = std::max(largest_bytes, input->packet_bytes() - options_.header_bytes);
    }
    return {.page_bytes = options_.page_bytes != 0 ? options_.page_bytes
                                                   : std::max<std::size_t>(largest_bytes, 1),
            .header_bytes = options_.header_bytes};
  }

  /// Stored files share one thread, so that the same files always give the same result.
  std::vector<std::function<void()>> make_jobs() {
    std::vector<std::function<void()>> jobs;
    std::vector<Cursor> stored;
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      if (auto* socket = dynamic_cast<Socket*>(inputs_[input].get())) {
        jobs.insert(jobs.end(), socket->threads(), [socket, input] { socket->receive(input); });
        continue;
      }
      Cursor cursor{input, static_cast<Recording*>(inputs_[input].get())};
      if (cursor.recording->stored()) {
        stored.push_back(cursor);
      } else {
        cursor.allowance_bytes = kPipeAllowanceBytes;
        jobs.emplace_back([this, cursor] { play({cursor}); });
      }
    }
    if (!stored.empty()) {
      jobs.emplace_back([this, stored] {
        if (options_.share.count == 1 || find_share(stored)) {
          play(stored);
        }
      });
    }
    return jobs;
  }

  /// Moves on to the share's first packet, unless what comes before has to be played to know the
  /// pages. Returns false if the inputs are to end.
  bool find_share(const std::vector<Cursor>& cursors) {
    const auto ending = [&] { return intake_.stopping() || intake_.finishing(); };
    std::vector<std::uint64_t> lengths;
    std::uint64_t packets = 0;
    for (const Cursor& cursor : cursors) {
      packets += lengths.emplace_back(
          cursor.recording->count_packets(intake_.producer().count() - packets));
    }
    if (ending()) {
      return false;
    }
    shared_packets_.store(packets);
    std::uint64_t before = intake_.share_producer().divide(packets);
    const auto cut = [](const Cursor& cursor) { return dynamic_cast<CutFile*>(cursor.recording); };
    if (options_.frames || !std::ranges::all_of(cursors, cut)) {
      return true;
    }
    const Field* counter = options_.share.last() && options_.counter ? &*options_.counter : nullptr;
    for (const Cursor& cursor : cursors) {
      const std::uint64_t skipped = std::min(before, lengths[cursor.input]);
      if (counter == nullptr) {
        cut(cursor)->skip(skipped, 0);
      }
      for (std::uint64_t packet = 0; counter != nullptr && packet < skipped && !ending();
           ++packet) {
        intake_.follow(cursor.input, cut(cursor)->skip(1, counter->end_bytes()));
      }
      intake_.share_producer().jump(skipped);
      before -= skipped;
    }
    return !ending();
  }

  /// One after another; or for frames side by side, always from the one that is furthest behind.
  void play(std::vector<Cursor> cursors) {
    std::erase_if(cursors, [&](Cursor& cursor) { return !advance(cursor); });
    while (!cursors.empty() && !intake_.stopping()) {
      const auto cursor = std::ranges::min_element(
          cursors, [&](const Cursor& one, const Cursor& other) { return behind(one, other); });
      if (!intake_.take(cursor->input, {&*cursor->packet, 1}) || !may_go_on(*cursor) ||
          !advance(*cursor)) {
        cursors.erase(cursor);
      }
    }
  }

  bool may_go_on(Cursor& cursor) const {
    if (!intake_.finishing()) {
      return true;
    }
    cursor.allowance_bytes -= std::min(cursor.allowance_bytes, cursor.packet->size + 1);
    return cursor.allowance_bytes > 0;
  }

  bool advance(Cursor& cursor) {
    cursor.packet = cursor.recording->next();
    if (cursor.packet && options_.frames) {
      const bool wanted = !intake_.filters(*cursor.packet);
      cursor.acquisition = intake_.acquisition_of(cursor.input);
      cursor.previous_id = std::exchange(
          cursor.id, wanted ? options_.frames->id.read(cursor.packet->bytes) : std::nullopt);
    }
    return cursor.packet.has_value();
  }

  /// Within an acquisition, a recording is as far as the earlier of its last two ids, so a corrupt
  /// one does not hold it up.
  [[nodiscard]] bool behind(const Cursor& one, const Cursor& other) const {
    if (one.acquisition != other.acquisition) {
      return one.acquisition < other.acquisition;
    }
    if (!one.id || !other.id) {
      return !one.id && other.id;
    }
    const std::uint64_t max = options_.frames->id.max();
    const auto earlier = [&](std::uint64_t a, std::uint64_t b) {
      return ((a - b) & max) > max / 2;
    };
    const auto position = [&](const Cursor& cursor) {
      return cursor.previous_id && earlier(*cursor.previous_id, *cursor.id) ? *cursor.previous_id
                                                                            : *cursor.id;
    };
    return earlier(position(one), position(other));
  }

  std::vector<std::string> names_;
  PacketOptions options_;
  Warnings warnings_;
  Intake intake_;
  std::vector<std::unique_ptr<Input>> inputs_;
  PageShape shape_;
  std::atomic<bool> started_ = false;
  std::atomic<std::uint64_t> shared_packets_ = 0;
};

}  // namespace

}  // namespace detail

std::shared_ptr<PacketSource> open_packets(const std::vector<std::string>& inputs,
                                           PacketOptions options) {
  return std::make_shared<detail::Inputs>(inputs, std::move(options));
}

}  // namespace ringlane::stream

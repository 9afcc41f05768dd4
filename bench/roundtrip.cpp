// The engine has one free page at a time, so each page's whole loop is exposed: the write to the
// register, the DMA, the marker, the dispatch and the kernel.
#include "roundtrip.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>
#include <nlohmann/json.hpp>

#include "embedded/bench_roundtrip_cl.hpp"
#include "embedded/bench_roundtrip_cu.hpp"
#include "harness.hpp"
#include "stream/board.hpp"

namespace ringlane::bench {
namespace {

using detail::Awaited;
using detail::Backoff;
using detail::now_ns;

struct RoundtripOptions {
  std::string device{};
  bool json = false;
  std::size_t pages = 16;
  std::size_t rounds = 100;
  stream::BoardOptions board{};
};

struct Way {
  const char* name;
  bool device_waits;
  bool kernel_writes;
};

constexpr std::array kWays{
    Way{"host waits, host writes", false, false}, Way{"host waits, kernel writes", false, true},
    Way{"device waits, host writes", true, false}, Way{"device waits, kernel writes", true, true}};

/// Microseconds.
using Series = std::vector<double>;

struct Findings {
  // For each page, over the rounds.
  std::vector<Series> wait{};
  std::vector<Series> gap{};
  std::vector<Series> kernel{};
  // For each round.
  Series schedule{};
  Series round_trip{};
};

double to_us(std::int64_t ns) { return static_cast<double>(ns) / 1e3; }

Kernel compile_take_page(const Device& device) {
  return (device.capabilities().cuda_source
              ? device.compile(embedded::bench_roundtrip_cu(), {.name = "roundtrip.cu"})
              : device.compile(embedded::bench_roundtrip_cl(), {.name = "roundtrip.cl"}))
      .kernel("take_page");
}

class Experiment {
 public:
  Experiment(const Device& device, const RoundtripOptions& options)
      : device_(device),
        rounds_(options.rounds),
        setup_(options.board),
        board_(setup_),
        ring_(board_.attach(device, {.pages = options.pages})),
        marker_(ring_.bus_marker ? *ring_.bus_marker : device.watch(ring_.marker)),
        kernel_(compile_take_page(device)),
        wrong_(device.allocate(sizeof(std::uint32_t))),
        queue_(device.make_queue({.name = "roundtrip",
                                  .capacity_tasks = 4 * 4096,
                                  .timestamps = true,
                                  .keep_warm = true})),
        next_(ring_.count) {
    wrong_.fill(std::uint32_t{0});
    board_.start();
    marker_.wait(Comparison::at_least, next_, kTimeout);  // It fills the pages queued at its reset.
  }

  Findings run(const Way& way) {
    Findings warm_up = empty_findings();
    round(way, warm_up);
    Findings findings = empty_findings();
    for (std::size_t count = 0; count < rounds_; ++count) {
      round(way, findings);
    }
    std::uint32_t wrong = 0;
    wrong_.download(std::span(&wrong, 1));
    require(wrong == 0 || !emulated(), fmt::format("{} words differ from the pattern", wrong));
    return findings;
  }

  [[nodiscard]] std::string source() const { return board_.name(); }

 private:
  /// What the host knows of one page. A time of 0 is left for the task's own to give.
  struct Leg {
    Task task{};
    std::int64_t queued_ns = 0;
    std::int64_t seen_ns = 0;
  };

  [[nodiscard]] bool emulated() const { return setup_.path.empty() || setup_.emulation; }
  [[nodiscard]] Findings empty_findings() const {
    const std::vector<Series> pages(ring_.count);
    return {pages, pages, pages};
  }
  [[nodiscard]] std::uint32_t ticks() const {
    return board_.bar().at<std::uint32_t>(setup_.registers.ticks).load();
  }

  Task submit(const Way& way, std::size_t place) {
    const std::uint64_t page = next_ + place;
    const auto words = static_cast<std::uint32_t>(setup_.page_bytes / sizeof(std::uint32_t));
    const bool writes = way.kernel_writes && place + 1 < ring_.count;
    // A device without shared addresses may copy a buffer back, so the BAR goes only where it is
    // used.
    const Buffer input = ring_.pages.view(place * ring_.stride, setup_.page_bytes);
    const std::array<Argument, 7> arguments{input,
                                            words,
                                            static_cast<std::uint32_t>(page * words),
                                            wrong_,
                                            writes ? ring_.receipt : no_bar_,
                                            writes ? ring_.receipt_offset_bytes : 0,
                                            writes ? board_.receipt_for(page + 1) : 0};
    const Launch launch{
        .block = device_.capabilities().host_memory ? 1 : std::min(512U, kernel_.info().max_block)};
    const std::int64_t start_ns = now_ns();
    Task task = way.device_waits ? queue_.submit({.waits = {marker_.at_least(page + 1)}}, kernel_,
                                                 launch, arguments)
                                 : queue_.submit(kernel_, launch, arguments);
    schedule_ns_ += now_ns() - start_ns;
    return task;
  }

  void await_marker(std::uint64_t value) const {
    const Stopwatch waited;
    for (Backoff backoff(Awaited::input); marker_.value() < value; backoff.pause()) {
      if (backoff.has_ticked() && waited.elapsed_us() > kTimeoutUs) {
        marker_.wait(Comparison::at_least, value, Timeout::zero());
      }
    }
  }

  void round(const Way& way, Findings& findings) {
    constexpr std::int64_t kTickNs = 4;
    std::vector<Leg> legs(ring_.count);
    schedule_ns_ = 0;
    for (std::size_t place = 0; way.device_waits && place < legs.size(); ++place) {
      legs[place].task = submit(way, place);
    }
    const std::uint32_t first_tick = ticks();
    for (std::size_t place = 0; place < legs.size(); ++place) {
      Leg& leg = legs[place];
      if (place == 0 || !way.kernel_writes) {
        leg.queued_ns = now_ns();
        board_.bar()
            .at<std::uint64_t>(setup_.registers.free_page)
            .store(board_.receipt_for(next_ + place), std::memory_order_release);
      }
      if (!way.device_waits) {
        await_marker(next_ + place + 1);
        leg.seen_ns = now_ns();
        leg.task = submit(way, place);
      }
      if (!way.kernel_writes || place + 1 == legs.size()) {
        leg.task.wait(kTimeout);
      }
    }
    findings.round_trip.push_back(to_us(kTickNs * (ticks() - first_tick)));
    findings.schedule.push_back(to_us(schedule_ns_));
    next_ += legs.size();

    std::int64_t ended_ns = 0;
    for (std::size_t place = 0; place < legs.size(); ++place) {
      const Leg& leg = legs[place];
      const TaskTimes times = leg.task.times();
      const std::int64_t seen_ns = leg.seen_ns != 0 ? leg.seen_ns : times.ready_ns;
      findings.wait[place].push_back(
          to_us(seen_ns - (leg.queued_ns != 0 ? leg.queued_ns : ended_ns)));
      findings.gap[place].push_back(to_us(times.started_ns - seen_ns));
      findings.kernel[place].push_back(to_us(times.ended_ns - times.started_ns));
      ended_ns = times.ended_ns;
    }
  }

  Device device_;
  std::size_t rounds_;
  stream::BoardOptions setup_;
  stream::detail::Board board_;
  stream::detail::Board::Ring ring_;
  Signal marker_;
  Kernel kernel_;
  Buffer wrong_;
  Buffer no_bar_;
  Queue queue_;
  std::uint64_t next_;  // The number of the round's first page.
  std::int64_t schedule_ns_ = 0;
};

using AllFindings = std::array<Findings, kWays.size()>;

void print_roundtrip_tables(const AllFindings& all) {
  const auto heading = [](const char* title, const char* row, const std::string& columns) {
    fmt::print("\n{}\n{:6}", title, "");
    for (const Way& way : kWays) {
      fmt::print("{:>29}", way.name);
    }
    fmt::print("\n{0:<6}{1:>29}{1:>29}{1:>29}{1:>29}\n", row, columns);
  };
  const auto row = [&](const std::string& name, const auto& cells) {
    fmt::print("{:<6}", name);
    for (const Findings& findings : all) {
      fmt::print("{:>29}", cells(findings));
    }
    fmt::print("\n");
  };
  heading("Each page, in us: the median over the rounds", "page",
          fmt::format("{:>9}{:>9}{:>9}", "wait", "gap", "kernel"));
  for (std::size_t page = 0; page < all[0].wait.size(); ++page) {
    row(std::to_string(page), [&](const Findings& found) {
      return fmt::format("{:9.2f}{:9.2f}{:9.2f}", median(found.wait[page]), median(found.gap[page]),
                         median(found.kernel[page]));
    });
  }
  heading("Each round, in us; the round trip by the engine's counter", "round",
          fmt::format("{:>12}{:>12}", "schedule", "round trip"));
  for (std::size_t round = 0; round < all[0].schedule.size(); ++round) {
    row(std::to_string(round), [&](const Findings& found) {
      return fmt::format("{:12.2f}{:12.2f}", found.schedule[round], found.round_trip[round]);
    });
  }
  row("median", [](const Findings& found) {
    return fmt::format("{:12.2f}{:12.2f}", median(found.schedule), median(found.round_trip));
  });
}

nlohmann::ordered_json ways_as_json(const AllFindings& all) {
  const auto medians = [](const std::vector<Series>& pages) {
    Series values(pages.size());
    std::ranges::transform(pages, values.begin(), median);
    return values;
  };
  auto ways = nlohmann::ordered_json::array();
  for (std::size_t index = 0; index < kWays.size(); ++index) {
    ways.push_back({{"waiter", kWays[index].device_waits ? "device" : "host"},
                    {"writer", kWays[index].kernel_writes ? "kernel" : "host"},
                    {"wait_us", medians(all[index].wait)},
                    {"gap_us", medians(all[index].gap)},
                    {"kernel_us", medians(all[index].kernel)},
                    {"schedule_us", all[index].schedule},
                    {"round_trip_us", all[index].round_trip}});
  }
  return ways;
}

void run_roundtrip(const RoundtripOptions& options) {
  const Device device = Device::open(options.device);
  Experiment experiment(device, options);
  AllFindings all;
  std::ranges::transform(kWays, all.begin(), [&](const Way& way) { return experiment.run(way); });
  if (!options.json) {
    fmt::print("roundtrip on {} ({}): {} pages of {} bytes from {}\n", device.info().name,
               device.info().id, options.pages, options.board.page_bytes, experiment.source());
    print_roundtrip_tables(all);
    return;
  }
  using Json = nlohmann::ordered_json;
  const Json report = {{"version", 1},
                       {"bench", "roundtrip"},
                       {"backend", device.info().backend},
                       {"device", device.info().name},
                       {"source", experiment.source()},
                       {"page_bytes", options.board.page_bytes},
                       {"ways", ways_as_json(all)}};
  fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

/// As `ringlane stream` has them, but with times in seconds alone.
void add_board_options(CLI::App& parser, stream::BoardOptions& board) {
  using Text = const std::string&;
  parser.add_option("--page-bytes", board.page_bytes, "A multiple of --packet-bytes");
  parser.add_option("--packet-bytes", board.packet_bytes, "A PCIe packet. 0 is 256 if that fits");
  CLI::Option* bar =
      parser.add_option("--bar", board.path, "A board's BAR, in place of the emulator");
  bar->type_name("PATH");
  parser
      .add_flag_callback(
          "--emulate", [&board] { board.emulation.emplace(); },
          "Put the emulator behind --bar, an ordinary file")
      ->needs(bar);
  CLI::Option* memory =
      parser.add_option("--ring-file", board.memory_path, "Maps memory that the board can reach");
  memory->type_name("PATH");
  const auto set_bus_address = [&board](std::uint64_t address) {
    board.bus_address = [address](const Buffer&) { return address; };
  };
  parser
      .add_option_function<std::uint64_t>("--bus-address", set_bus_address,
                                          "Where the board finds --ring-file")
      ->needs(memory);
  parser.add_option("--bar-address", board.bar_address,
                    "For DirectGMA: where the GPU finds the BAR");
  parser.add_option("--address-flag", board.address_flag, "Turns on 64-bit addresses");

  const auto add_list = [&](const char* name, const char* form, const char* help,
                            std::function<void(Text)> take) {
    parser.add_option(name)->description(help)->type_name(form)->take_all()->each(std::move(take));
  };
  add_list("--register", "NAME=OFFSET", "Moves a register, such as free_page=0x150",
           [&board](Text text) { board.registers.assign(text); });
  add_list("--startup", "OFFSET=VALUE", "Writes a 32-bit register after the reset",
           [&board](Text text) { board.startup.push_back(stream::RegisterWrite::parse(text)); });
  add_list("--shutdown", "OFFSET=VALUE", "Writes one once the engine has stopped",
           [&board](Text text) { board.shutdown.push_back(stream::RegisterWrite::parse(text)); });

  const auto add_pause = [&](const char* name, const char* help, std::chrono::nanoseconds& pause) {
    const auto set = [&pause](double seconds) {
      pause = std::chrono::round<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds));
    };
    parser.add_option_function<double>(name, set, help)
        ->type_name("SECONDS")
        ->check(CLI::Range(0.0, 10.0));
  };
  add_pause("--reset-pause", "On both sides of the reset", board.reset_pause);
  add_pause("--write-pause", "After each register write", board.write_pause);
}

}  // namespace

void add_roundtrip(CLI::App& app) {
  const auto options = std::make_shared<RoundtripOptions>();
  CLI::App* parser = app.add_subcommand("roundtrip", "A DMA engine's pages, handed back four ways");
  parser->option_defaults()->always_capture_default();
  parser->add_option("--device", options->device, "Default: RINGLANE_DEVICE, else the best")
      ->type_name("ID");
  parser->add_flag("--json", options->json, "Print one JSON object in place of the tables");
  parser->add_option("--pages", options->pages, "In a round")->check(CLI::Range(1, 4096));
  parser->add_option("--rounds", options->rounds, "For each way")->check(CLI::Range(1, 10'000));
  add_board_options(*parser, options->board);
  parser->callback([options] { run_roundtrip(*options); });
}

}  // namespace ringlane::bench

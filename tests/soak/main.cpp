// Starts the players, calls the idle gaps and keeps watch.
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "embedded/soak_common_hpp.hpp"
#include "embedded/soak_kernels_cu.hpp"
#include "soak.hpp"

namespace soak {
namespace {

using Clock = std::chrono::steady_clock;

struct Settings {
  std::string device;
  u64 seconds = 60;
  u64 seed = Clock::now().time_since_epoch().count();
  u64 threads = 10;
  u64 patience = 60;
};

constexpr u64 kMaxThreads = 64;
constexpr u64 kMaxSeconds = 1'000'000'000;

struct Scene {
  const char* name;
  void (*play)(Player&);
  u32 odds;                        ///< A player that draws it plays it one time in so many.
  u32 most_at_once = kMaxThreads;  ///< So that the players do not all end up in a slow one.
  std::atomic<u32> playing{0};
  std::atomic<u64> played{0};
};

// A kernel that waits holds its worker, and a GPU loads no code meanwhile: hence one at a time.
std::array<Scene, 10> scenes{{{"web", web, 1},
                              {"graph", graph, 1},
                              {"burst", burst, 2},
                              {"stream", streaming, 4, 2},
                              {"compile", compiling, 8, 1},
                              {"rally", rally, 4},
                              {"rally with a kernel", rally_with_kernel, 8, 1},
                              {"family", family, 4},
                              {"meeting", meeting, 4, 1},
                              {"foreign", foreign, 2, 2}}};

/// What a thread is doing, for the watchdog. Relaxed, or ThreadSanitizer would take these for
/// synchronisation between the players, and miss races.
struct Post {
  void begin(const char* what) {
    since.store(Clock::now(), std::memory_order_relaxed);
    doing.store(what, std::memory_order_relaxed);
  }
  [[nodiscard]] const char* what() const { return doing.load(std::memory_order_relaxed); }
  [[nodiscard]] double seconds() const {
    const Clock::time_point start = since.load(std::memory_order_relaxed);
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  std::atomic<const char*> doing{nullptr};
  std::atomic<Clock::time_point> since{Clock::now()};
};

Settings settings;
std::array<Post, kMaxThreads + 1> posts;  // The first is the main thread's.
std::atomic<const Device*> watched{nullptr};
std::atomic<bool> over{false};

void keep_watch() {
  for (;; std::this_thread::sleep_for(250ms)) {
    for (const Post& post : posts) {
      if (post.what() != nullptr && post.seconds() > settings.patience) {
        fail(fmt::format("something has hung for {} s", settings.patience));
      }
    }
  }
}

void attempt(Post& post, const char* what, auto action) {
  post.begin(what);
  try {
    action();
  } catch (const std::exception& error) {
    fail(fmt::format("'{}' threw: {}", what, error.what()));
  } catch (const Planned&) {
    fail(fmt::format("'{}' met a planned failure in the wrong place", what));
  }
  post.begin(nullptr);
}

/// The players begin with one scene each, so that the shortest run has them all.
void play(Commons& commons, u32 number) {
  constexpr auto kRelaxed = std::memory_order_relaxed;  // As in Post.
  Player player(commons, mix(settings.seed) + number);
  Scene* scene = &scenes[number % scenes.size()];
  do {
    const bool suits = scene->play != foreign || commons.device.capabilities().native_streams;
    if (scene->playing.fetch_add(1, kRelaxed) < scene->most_at_once && suits) {
      attempt(posts[number + 1], scene->name, [&] { scene->play(player); });
      scene->played.fetch_add(1, kRelaxed);
    }
    scene->playing.fetch_sub(1, kRelaxed);
    player.rest();
    do {
      scene = &scenes[player.below(scenes.size())];
    } while (!player.one_in(scene->odds));
  } while (!over.load());
}

/// Holds all players, until the executor has parked or until it is just about to.
bool idle_gap(Commons& commons, Random& random) {
  commons.gap.store(true);
  poll([&] { return commons.resting.load() == settings.threads; });
  if (random.one_in(2)) {
    poll([&] { return commons.device.parked(); });
  } else {
    std::this_thread::sleep_for(10ms + random.below(30'000) * 1us);
  }
  const bool parked = commons.device.parked();
  commons.gap.store(false);
  poll([&] { return commons.resting.load() == 0; });
  return parked;
}

void furnish(Commons& commons) {
  commons.device = Device::open(settings.device);
  watched.store(&commons.device);
  fmt::print("soaking {} for {} s with {} threads and seed {}\n", commons.device.info().id,
             settings.seconds, settings.threads, settings.seed);
  std::fflush(stdout);
  commons.program = build(commons.device, embedded::soak_kernels_cu());
  if (commons.device.capabilities().native_streams) {
    make_foreign_streams(commons, settings.threads);
  }
  for (const std::size_t capacity : {64, 4096}) {
    for (const bool ordered : {true, false}) {
      (ordered ? commons.ordered : commons.unordered)
          .push_back(commons.device.make_queue(
              {.name = fmt::format("shared {} {}", ordered ? "ordered" : "unordered", capacity),
               .ordered = ordered,
               .capacity_tasks = capacity}));
    }
  }
}

void run() {
  std::optional<Commons> commons(std::in_place);
  commons->patience = settings.patience * 1s;
  attempt(posts[0], "opening", [&] { furnish(*commons); });

  std::vector<std::thread> players;
  players.reserve(settings.threads);
  for (u32 number = 0; number < settings.threads; ++number) {
    players.emplace_back(play, std::ref(*commons), number);
  }
  Random random(settings.seed);
  const Clock::time_point end = Clock::now() + settings.seconds * 1s;
  u64 gaps = 0;
  u64 parks = 0;
  // A gap waits for the slowest scene, so the work between two lasts longer than that took.
  for (Clock::duration gap = 500ms;; ++gaps) {
    const Clock::time_point start = Clock::now() + 2 * gap + random.size(11) * 1ms;
    std::this_thread::sleep_until(std::min(start, end));
    if (start >= end) {
      break;
    }
    attempt(posts[0], "idle gap", [&] { parks += idle_gap(*commons, random) ? 1 : 0; });
    gap = Clock::now() - start;
  }
  over.store(true);
  for (std::thread& player : players) {
    player.join();
  }
  attempt(posts[0], "parking", [&] { poll([&] { return commons->device.parked(); }); });
  watched.store(nullptr);
  attempt(posts[0], "closing", [&] { commons.reset(); });

  for (const Scene& scene : scenes) {
    fmt::print("{:>10}  {}\n", scene.played.load(), scene.name);
  }
  fmt::print("{:>10}  idle gaps, of which {} parked the executor\nall results were right\n", gaps,
             parks);
}

bool parse(std::string_view flag, std::string_view text) {
  const auto number = [&](u64& value, u64 least, u64 most) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    return error == std::errc{} && end == text.end() && least <= value && value <= most;
  };
  if (flag == "--device") {
    settings.device = text;
    return true;
  }
  return (flag == "--seconds" && number(settings.seconds, 0, kMaxSeconds)) ||
         (flag == "--seed" && number(settings.seed, 0, ~u64{0})) ||
         (flag == "--threads" && number(settings.threads, 1, kMaxThreads)) ||
         (flag == "--patience" && number(settings.patience, 1, kMaxSeconds));
}

}  // namespace

void fail(const std::string& what) {
  static std::atomic<bool> failing{false};
  while (failing.exchange(true)) {
    pause();  // The first to fail ends the process.
  }
  fmt::print(stderr, "FAILED with --seed {} --threads {}: {}\n", settings.seed, settings.threads,
             what);
  for (std::size_t thread = 0; thread < posts.size(); ++thread) {
    if (const char* doing = posts[thread].what()) {
      fmt::print(stderr, "thread {}: '{}' for {:.1f} s\n", thread, doing, posts[thread].seconds());
    }
  }
  constexpr unsigned kDumpSeconds = 10;
  alarm(kDumpSeconds);  // The dump needs a lock, which may be what is stuck.
  if (const Device* device = watched.load()) {
    fmt::print(stderr, "{}\n", device->dump());
  }
  std::_Exit(1);
}

Program build(const Device& device, std::string_view source, CompileOptions options) {
  options.headers = {{"common.hpp", std::string(embedded::soak_common_hpp())}};
  return device.compile(source, options);
}

}  // namespace soak

int main(int argc, char** argv) {
  for (int index = 1; index < argc; index += 2) {
    if (index + 1 == argc || !soak::parse(argv[index], argv[index + 1])) {
      fmt::print(stderr,
                 "usage: ringlane-soak [--device ID] [--seconds S] [--seed N] [--threads 1..{}] "
                 "[--patience S]\n",
                 soak::kMaxThreads);
      return 2;
    }
  }
  std::thread(soak::keep_watch).detach();
  soak::run();
}

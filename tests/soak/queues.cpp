// Scenes of one queue, or of a few.
#include <mutex>

#include "embedded/soak_variant_cu.hpp"
#include "soak.hpp"

namespace soak {
namespace {

/// The host's side of a rally. The ball is plain memory, which only the signal keeps in order.
void serve(Player& player, const Signal& turn, const Buffer& ball, u32 rounds) {
  u64& value = ball.host_span<u64>()[0];
  for (u32 round = 0; round < rounds; ++round) {
    const u64 served = value = player.next();
    turn.add(1);
    const u64 seen = turn.wait(Comparison::at_least, 2 * round + 2);
    check(seen == 2 * round + 2 && value == mix(served),
          "rally: round {} came back at turn {} as {:#x}, not {:#x}", round, seen, value,
          mix(served));
  }
}

}  // namespace

/// Thousands of plain kernels, while their operands, and sometimes their queue, are destroyed.
void burst(Player& player) {
  const bool ordered = player.one_in(2);
  const bool shared = player.one_in(2);
  Queue own = player.queue({.ordered = ordered,
                            .capacity_tasks = player.pick<std::size_t>({64, 4096}),
                            .keep_warm = player.one_in(8)});
  const Queue& queue =
      shared ? player.one_of(ordered ? player.commons.ordered : player.commons.unordered) : own;
  const Kernel kernel = player.kernel(ordered ? "fold" : "accumulate");
  const u32 launch_odds = player.pick({4, 64, 1 << 30});
  u64 expected = player.next();
  const Buffer state = player.device.upload(std::span{&expected, 1});  // Where atomics work.
  u64 value = 0;
  Buffer operand;
  std::vector<Task> tasks(player.size(12));
  for (Task& task : tasks) {
    if (operand.size_bytes() == 0 || player.one_in(128)) {
      operand = {};  // Were it freed too soon, the next would be likely to take its place.
      operand = player.device.allocate(player.size(player.one_in(16) ? 18 : 6) * sizeof(u64),
                                       player.memory());
      operand.fill(value = player.next());
    }
    const u64 key = player.next();
    const Path path = player.one_in(launch_odds) ? Path::launch : Path::automatic;
    task = queue.submit(kernel, {.path = path}, state, operand, key);
    expected = ordered ? mix(expected + value + key) : expected + mix(value + key);
  }
  operand = {};

  const u32 way = shared && !ordered ? 0 : player.below(5);
  if (way == 0) {
    own = {};
    for (const Task& task : tasks) {
      task.wait();
    }
  } else if (way == 1) {
    player.one_of(player.commons.unordered).barrier({.after = {queue.so_far()}}).wait();
  } else if (way == 2 && !shared) {
    poll([&] { return queue.idle(); });
  } else if (way == 3 && ordered) {
    poll([&] { return tasks.back().done(); });
  } else {
    queue.wait();
  }
  check_word("burst", state, expected);
}

/// Kernels that submit kernels.
void family(Player& player) {
  const std::shared_lock no_frees(player.commons.whole_gpu);
  const Queue queue = player.queue({.capacity_tasks = player.pick<std::size_t>({64, 1024})});
  const Kernel split = player.kernel("split");
  u64 expected = player.next();
  const Buffer sum = player.device.upload(std::span{&expected, 1});
  for (u32 left = player.size(2); left > 0; --left) {
    const u64 low = player.below(1U << 30U);
    const u64 high = low + player.size(10);
    queue.submit(split, {.path = player.path()}, queue, split, sum, low, high);
    for (u64 number = low; number < high; ++number) {
      expected += mix(number);
    }
  }
  queue.wait();
  check_word("family", sum, expected);
}

/// The host and tasks that wait for it take turns.
void rally(Player& player) {
  const Queue queue = player.queue({.ordered = player.one_in(2), .capacity_tasks = 256});
  const Signal turn = player.signal();
  const Buffer ball = player.device.allocate(sizeof(u64), Memory::host);
  const Buffer zero = player.word(0);
  const u32 rounds = player.size(5);
  for (u32 round = 0; round < rounds; ++round) {
    queue.submit({.waits = {turn.at_least(2 * round + 1)}, .updates = {turn.adding(1)}},
                 player.kernel("fold"), {.path = player.path()}, ball, zero, 0);
  }
  player.rest();
  serve(player, turn, ball, rounds);
  queue.wait();
}

/// The same with one running kernel. A signal whose home is the host needs no call of a GPU's
/// driver, which could be waiting for that kernel.
void rally_with_kernel(Player& player) {
  const std::shared_lock no_frees(player.commons.whole_gpu);
  const Queue queue = player.queue({.capacity_tasks = 64});
  const Signal turn = player.device.make_signal({.home = SignalHome::host});
  const Buffer ball = player.device.allocate(sizeof(u64), Memory::host);
  const u32 rounds = player.size(4);
  const Task task = queue.submit(player.kernel("answer"), {.path = player.path()}, turn, ball,
                                 rounds, player.patience_ns());
  serve(player, turn, ball, rounds);
  task.wait();
}

/// Blocks that wait for one another: those of one kernel, or of several that are submitted in turn.
void meeting(Player& player) {
  const std::shared_lock no_frees(player.commons.whole_gpu);
  const bool ordered = player.one_in(2);
  const u32 kernels = player.size(3);
  const u32 blocks = player.size(2);
  std::vector<Queue> queues(ordered ? kernels : 1);
  for (Queue& queue : queues) {
    queue = player.queue({.ordered = ordered});
  }
  u64 arrived = 0;
  u64 expected = player.next();
  const Buffer arrivals = player.device.upload(std::span{&arrived, 1});
  const Buffer sum = player.device.upload(std::span{&expected, 1});
  for (u32 rounds = player.size(3); rounds > 0; --rounds) {
    arrived += kernels * blocks;
    for (u32 kernel = 0; kernel < kernels; ++kernel) {
      const u64 key = player.next();
      queues[kernel % queues.size()].submit(
          player.kernel("meet"),
          {.grid = blocks, .block = player.pick({1, 32, 33}), .path = player.path()}, arrivals,
          arrived, sum, key, player.patience_ns());
      expected += blocks * mix(key);
    }
    for (const Queue& queue : queues) {
      queue.wait();
    }
  }
  check_word("meeting", sum, expected);
}

/// Loads a program beside the others' work, and lets go of it while its tasks are queued.
void compiling(Player& player) {
  // The host's compiler takes a second for each that it has not seen.
  const u64 variant = player.below(player.device.capabilities().ptx ? 1000 : 2);
  Program program = build(player.device, embedded::soak_variant_cu(),
                          {.defines = {{"VARIANT", std::to_string(variant)}}});
  const Buffer result = player.word(0);
  const Queue& queue = player.one_of(player.commons.ordered);
  u64 expected = variant;
  for (u32 left = player.size(6); left > 0; --left) {
    const u64 key = player.next();
    queue.submit(program.kernel("advance"), {.path = player.path()}, key);
    expected = mix(expected + key + variant);
  }
  const Task copied = queue.copy(result, program.variable("state"));
  program = {};
  copied.wait();
  check_word("compile", result, expected);
}

}  // namespace soak

// Random calls from several threads take effect in an order that CUDA's rules allow.
//
// Each piece of work writes a new cell from the cells of the work that the rules put before it. If
// it runs too early, it reads a zero, and its cell differs from the model's.
#include <algorithm>
#include <bit>
#include <memory>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "program.hpp"

namespace program {
namespace {

constexpr std::size_t kThreads = 2;  // In each world.
// The streams: the legacy one, two blocking, two non-blocking, and each thread's own.
constexpr std::size_t kLegacy = 0;
constexpr std::size_t kFirstNonBlocking = 3;
constexpr std::size_t kFirstPerThread = 5;
constexpr std::size_t kStreams = kFirstPerThread + kThreads;
static_assert(kStreams == Sum::kInputs);
constexpr std::size_t kCells = 3000;

/// A vector clock: each stream's last cell that is sure to have been written. Cell 0 never is.
struct Clock {
  void join(const Clock& other) {
    std::ranges::transform(cells, other.cells, cells.begin(), std::ranges::max);
  }
  [[nodiscard]] std::size_t latest() const { return std::ranges::max(cells); }

  std::array<std::size_t, kStreams> cells{};
};

bool is_blocking(std::size_t stream) {
  return stream < kFirstNonBlocking || stream >= kFirstPerThread;
}

/// Streams and cells that some threads share. A lock puts their calls in the model's order, except
/// while they wait. Another world's calls race with them all.
class World {
 public:
  /// With `has_mirror`, kernels also write their cells to memory that the host reads in place.
  World(const Program& program, bool has_mirror) : program_(program) {
    for (std::size_t stream = kLegacy + 1; stream < kFirstPerThread; ++stream) {
      OK(cuStreamCreate(&handles_[stream], is_blocking(stream) ? 0 : CU_STREAM_NON_BLOCKING));
    }
    std::fill(handles_.begin() + kFirstPerThread, handles_.end(), CU_STREAM_PER_THREAD);
    for (Event& event : events_) {
      OK(cuEventCreate(&event.handle, CU_EVENT_DISABLE_TIMING));
    }
    if (has_mirror) {
      OK(cuMemHostAlloc(std::bit_cast<void**>(&mirror_), kCells * sizeof(Word), 0));
      std::fill_n(mirror_, kCells, 0);
    }
  }

  /// A thread stays with one stream for a while, as programs do, so that runs and batches form.
  void play(std::size_t thread, unsigned seed) {
    OK(cuCtxSetCurrent(program_.context));
    std::mt19937 random(seed);
    for (std::size_t stream = kLegacy;;) {
      if (random() % 12 == 0) {
        stream = random() % (kFirstPerThread + 1);
        stream += stream == kFirstPerThread ? thread : 0;
      }
      std::unique_lock lock(mutex_);
      if (expected_.size() == kCells) {
        return;
      }
      const unsigned choice = random() % 100;
      if (choice < 55) {
        add_kernel(stream);
      } else if (choice < 70) {
        add_copy(stream, random);
      } else if (choice < 76) {
        use_event(stream, events_[random() % events_.size()], random() % 2 == 0);
      } else {
        wait(stream, random, lock);
      }
    }
  }

  void check_all() const {
    OK(cuCtxSynchronize());
    std::vector<Word> cells(kCells);
    OK(cuMemcpyDtoH(cells.data(), cells_, kCells * sizeof(Word)));
    const auto wrong = std::ranges::mismatch(cells, expected_).in1 - cells.begin();
    EXPECT_EQ(wrong, kCells) << "is the first cell that is wrong";
  }

 private:
  struct Event {
    CUevent handle = nullptr;
    Clock clock;
  };

  [[nodiscard]] CUdeviceptr address(std::size_t cell) const { return cells_ + cell * sizeof(Word); }

  /// CUDA's rules: what comes before the stream's next piece of work.
  [[nodiscard]] Clock before(std::size_t stream) const {
    Clock clock = clocks_[stream];
    clock.join(awaited_);
    for (std::size_t other = 0; other < kStreams; ++other) {
      if (is_blocking(stream) && is_blocking(other) && (stream == kLegacy || other == kLegacy)) {
        clock.join(clocks_[other]);
      }
    }
    return clock;
  }

  Clock& enter(std::size_t stream) { return clocks_[stream] = before(stream); }

  CUdeviceptr add_cell(std::size_t stream, Word value) {
    enter(stream).cells[stream] = expected_.size();
    expected_.push_back(value);
    return address(expected_.size() - 1);
  }

  void add_kernel(std::size_t stream) {
    Sum sum;
    Word value = 1;
    const Clock inputs = before(stream);
    for (std::size_t input = 0; input < kStreams; ++input) {
      sum.inputs[input] = address(inputs.cells[input]);
      value += expected_[inputs.cells[input]];
    }
    const std::size_t cell = expected_.size();
    is_mirrored_[cell] = mirror_ != nullptr;
    sum.output = add_cell(stream, value);
    sum.mirror = mirror_ != nullptr ? std::bit_cast<CUdeviceptr>(mirror_ + cell) : sum.output;
    OK(program_.launch(sum, handles_[stream]));
  }

  /// A copy, an upload, a fill, or a call that the interposer does not know.
  void add_copy(std::size_t stream, std::mt19937& random) {
    const bool is_async = stream != kLegacy || random() % 2 == 0;
    CUstream handle = handles_[stream];
    const std::size_t source = before(stream).latest();
    const unsigned kind = random() % 4;
    const Word value = kind == 0 ? expected_[source] : random() * 0x1'0000'0001;
    const CUdeviceptr to = add_cell(stream, value);
    if (kind == 0) {
      OK(is_async ? cuMemcpyDtoDAsync(to, address(source), sizeof value, handle)
                  : cuMemcpyDtoD(to, address(source), sizeof value));
    } else if (kind == 1) {
      OK(is_async ? cuMemcpyHtoDAsync(to, &value, sizeof value, handle)
                  : cuMemcpyHtoD(to, &value, sizeof value));
    } else if (kind == 2) {
      OK(is_async ? cuMemsetD32Async(to, value, 2, handle) : cuMemsetD32(to, value, 2));
    } else {
      OK(is_async ? cuStreamWriteValue64(handle, to, value, 0)
                  : cuMemsetD2D32(to, sizeof value, value, 2, 1));
    }
  }

  void use_event(std::size_t stream, Event& event, bool records) {
    if (records) {
      event.clock = enter(stream);
      OK(cuEventRecord(event.handle, handles_[stream]));
    } else {
      enter(stream).join(event.clock);
      OK(cuStreamWaitEvent(handles_[stream], event.handle, 0));
    }
  }

  void wait(std::size_t stream, std::mt19937& random, std::unique_lock<std::mutex>& lock) {
    CUstream handle = handles_[stream];
    Clock ended = before(stream);
    const unsigned kind = random() % 12;
    if (kind == 0) {
      for (const Clock& clock : clocks_) {
        ended.join(clock);
      }
    } else if (kind == 1) {  // Another thread could record it again, so the lock stays.
      const Event& event = events_[random() % events_.size()];
      ended = event.clock;
      OK(cuEventSynchronize(event.handle));
    }

    lock.unlock();
    Word downloaded = 0;
    if (kind == 0) {
      OK(cuCtxSynchronize());
    } else if (kind > 1 && kind < 6) {
      OK(cuMemcpyDtoHAsync(&downloaded, address(ended.latest()), sizeof downloaded, handle));
    } else if (kind == 6) {
      while (cuStreamQuery(handle) == CUDA_ERROR_NOT_READY) {
        std::this_thread::yield();
      }
    } else if (kind > 6) {
      OK(cuStreamSynchronize(handle));
    }
    lock.lock();

    EXPECT_EQ(downloaded, kind > 1 && kind < 6 ? expected_[ended.latest()] : 0);
    for (const std::size_t cell : ended.cells) {
      EXPECT_TRUE(!is_mirrored_[cell] || mirror_[cell] == expected_[cell]) << "cell " << cell;
    }
    awaited_.join(ended);
  }

  const Program& program_;
  const CUdeviceptr cells_ = Program::zeros(kCells);
  Word* mirror_ = nullptr;
  std::array<CUstream, kStreams> handles_{};

  std::mutex mutex_;
  std::vector<Word> expected_{0};
  std::vector<bool> is_mirrored_ = std::vector<bool>(kCells);
  std::array<Clock, kStreams> clocks_;
  std::array<Event, 3> events_;
  Clock awaited_;  // By any thread, which puts it before all later work.
};

void play_worlds(Program& program, std::size_t count, bool has_mirror, unsigned& seed) {
  SCOPED_TRACE(testing::Message() << "seed " << seed);
  std::vector<std::unique_ptr<World>> worlds(count);
  std::ranges::generate(worlds, [&] { return std::make_unique<World>(program, has_mirror); });
  std::vector<std::jthread> threads(count * kThreads);
  for (std::size_t thread = 0; thread < threads.size(); ++thread) {
    threads[thread] =
        std::jthread(&World::play, worlds[thread / kThreads].get(), thread % kThreads, seed++);
  }
  threads.clear();
  std::ranges::for_each(worlds, &World::check_all);
}

TEST_F(Program, RandomCallsKeepCudasOrder) {
  count_until_resident();
  auto seed = static_cast<unsigned>(GTEST_FLAG_GET(random_seed));
  // A mirror turns --defer-waits off for good, so it comes last.
  for (const bool has_mirror : {false, true}) {
    play_worlds(*this, 1, has_mirror, seed);
    play_worlds(*this, 2, has_mirror, seed);
  }
}

}  // namespace
}  // namespace program

#include "backends/cuda/stopwatch.hpp"

#include <algorithm>

namespace ringlane::cuda {

void Stopwatch::read(u64 completed) {
  const auto load = [](const u64* word) { return abi::load<abi::Order::acquire>(word); };
  while (!laps_.empty()) {
    Lap& lap = laps_.front();
    // A schedule reports its end before the clock is read after it.
    if (lap.words ? load(lap.ended_ns) == 0 : completed < lap.value) {
      break;
    }
    const u64 started_ns = load(lap.started_ns);
    const u64 ended_ns = std::max(load(lap.ended_ns), started_ns);
    if (lap.estimate != nullptr) {
      const u64 step_ns =
          lap.earlier_ns != nullptr ? started_ns - load(lap.earlier_ns) : lap.discount_ns;
      lap.estimate->add(ended_ns - started_ns - std::min(step_ns, ended_ns - started_ns));
    }
    if (keeps_times_) {
      times_.push_back({lap.value, started_ns, ended_ns});
    }
    if (--lap.tasks == 0) {
      laps_.pop_front();
    } else {
      ++lap.value;
      lap.started_ns += kSlotWords;
      lap.ended_ns += kSlotWords;
    }
  }
}

}  // namespace ringlane::cuda

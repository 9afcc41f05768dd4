#include <ringlane/cuda.hpp>

#include "multigrid.cuh"

const ringlane::Queue& queue() {
  static const auto made = ringlane::Device::open("cuda").make_queue();
  return made;
}

void relax(const Level& level, int sweeps) {
  for (int half = 0; half < 2 * sweeps; ++half) {
    queue().submit(smooth, {grid_for(level.n / 2, level.n), kBlock}, level, half % 2);
  }
}

void v_cycle(const Level* level) {
  if (level->n == kCoarsestCells) {
    relax(*level, kCoarsestSweeps);
    return;
  }
  const dim3 grid = grid_for(level->n / 2, level->n / 2);
  relax(*level, kSweeps);
  queue().submit(restrict_residual, {grid, kBlock}, level[0], level[1]);
  v_cycle(level + 1);
  queue().submit(add_correction, {grid, kBlock}, level[0], level[1]);
  relax(*level, kSweeps);
}

void simulate(int steps) {
  const std::vector<Level> levels = make_levels();
  const dim3 patch = grid_for(kPatch, kPatch);
  for (int step = 0; step < steps; ++step) {
    queue().submit(deposit, {patch, kBlock}, levels[0], corner_at(step), 1);
    for (int cycle = 0; cycle < kCyclesPerStep; ++cycle) {
      v_cycle(levels.data());
    }
    queue().submit(deposit, {patch, kBlock}, levels[0], corner_at(step), 0);
  }
  check(cudaDeviceSynchronize());
  finish(levels);
}

int main(int argc, char** argv) { return timed_main(argc, argv, kSteps, simulate); }

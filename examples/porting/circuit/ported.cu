#include <ringlane/cuda.hpp>

#include "circuit.cuh"

const ringlane::Queue& queue() {
  static const auto made = ringlane::Device::open("cuda").make_queue();
  return made;
}

void try_step(const Circuit& c) {
  const auto& k = c.slopes.k;
  queue().submit(extrapolate, {kGrid, kBlock}, c.trial, c.state, k[0], 0.5 * c.step);
  queue().submit(derive, {kGrid, kBlock}, k[1], c.trial, c.time + 0.5 * c.step);
  queue().submit(extrapolate, {kGrid, kBlock}, c.trial, c.state, k[1], 0.75 * c.step);
  queue().submit(derive, {kGrid, kBlock}, k[2], c.trial, c.time + 0.75 * c.step);
  queue().submit(combine, {kGrid, kBlock}, c.trial, c.state, c.slopes, c.step);
  queue().submit(derive, {kGrid, kBlock}, k[3], c.trial, c.time + c.step);
  queue().submit(estimate_error, {1, kSections}, c.error, c.slopes, c.step);
  check(cudaStreamSynchronize(nullptr));
}

void simulate(int duration) {
  Circuit circuit(duration);
  while (circuit.time < circuit.end) {
    try_step(circuit);
    circuit.judge();
  }
  circuit.finish();
}

int main(int argc, char** argv) { return timed_main(argc, argv, kDuration, simulate); }

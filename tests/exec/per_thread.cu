// This file is compiled with --default-stream=per-thread, so its calls reach the driver's functions
// that end in _ptsz and _ptds.
#include "features.cuh"

#ifndef CUDA_API_PER_THREAD_DEFAULT_STREAM
#error "Compile this file with --default-stream=per-thread"
#endif

namespace {

/// Chain::run would launch from its own file, where a null stream is the legacy one.
void run_in_own_stream(Chain& chain, unsigned count) {
  for (unsigned done = 0; done < count; ++done) {
    CHECK(cudaLaunchKernel(reinterpret_cast<const void*>(step), chain.blocks(), kThreads,
                           chain.next().pointers().data(), 0, nullptr));
  }
}

void per_thread_stream() {
  on_threads(3, [](int) {
    Chain chain;
    chain.exercise(cudaStreamPerThread);
    for (unsigned turn = 0; turn < 100; ++turn) {
      run_in_own_stream(chain, turn % 7);
      chain.run(cudaStreamPerThread, turn % 3);
      // The legacy stream orders itself with each thread's.
      chain.run(cudaStreamLegacy, turn % 2);
      run_in_own_stream(chain, 1);
      unsigned word = 0;
      CHECK(cudaMemcpy(&word, chain.latest(), sizeof word, cudaMemcpyDeviceToHost));
      EXPECT(word == chain.expected());
    }
    run_in_own_stream(chain, 100);
    CHECK(cudaStreamSynchronize(nullptr));
    chain.verify(Stream());
  });

  // Two threads' streams do not wait for each other, and a thread's work outlives it.
  Chain chain;
  const Words words(Words::mapped, 2);
  await_one<<<1, 1, 0, cudaStreamPerThread>>>(words);
  on_threads(1, [&](int) {
    run_in_own_stream(chain, 1000);
    chain.verify(cudaStreamPerThread);
    words.on_host() = 1;
    run_in_own_stream(chain, 1000);
  });
  CHECK(cudaDeviceSynchronize());
  const bool gave_up = words[1] != 0;
  EXPECT(!gave_up);
  chain.verify(cudaStreamPerThread);
}
const Case kPerThreadStream("per-thread-stream", per_thread_stream);

}  // namespace

// The kernels and the memory that every case uses.
#include <algorithm>
#include <numeric>
#include <vector>

#include "features.cuh"

__global__ void step(const unsigned* in, unsigned* out, unsigned n, unsigned k) {
  take_step(in, out, n, k);
}

__global__ void step_with(const unsigned* in, unsigned* out, unsigned n, const unsigned* k) {
  take_step(in, out, n, *k);
}

__global__ void copy_word(unsigned* to, const unsigned* from) { *to = *from; }

__global__ void add_to_word(unsigned* word, unsigned amount) { atomicAdd(word, amount); }

__global__ void await_one(unsigned* words) {
  if (!await_word(words, 1)) {
    words[1] = 1;
  }
}

Words::Words(Place place, std::size_t count) : place_(place) {
  const std::size_t size_bytes = count * sizeof(unsigned);
  if (place == device) {
    CHECK(cudaMalloc(&words_, size_bytes));
    CHECK(cudaMemset(words_, 0, size_bytes));
    CHECK(cudaStreamSynchronize(nullptr));
    return;
  }
  CHECK(place == mapped ? cudaHostAlloc(&words_, size_bytes, cudaHostAllocMapped)
                        : cudaMallocManaged(&words_, size_bytes));
  std::fill_n(words_, count, 0);
}

Words::~Words() { CHECK(place_ == mapped ? cudaFreeHost(words_) : cudaFree(words_)); }

Chain::Chain(unsigned blocks) : n_(blocks * kThreads) {
  std::vector<unsigned> values(n_);
  std::iota(values.begin(), values.end(), 0);
  CHECK(cudaMalloc(&memory_, 2 * n_ * sizeof(unsigned)));
  CHECK(cudaMemcpy(memory_, values.data(), n_ * sizeof(unsigned), cudaMemcpyHostToDevice));
  // A copy from pageable memory may return before it has arrived.
  CHECK(cudaStreamSynchronize(nullptr));
}

Chain::~Chain() { CHECK(cudaFree(memory_)); }

unsigned Chain::expected(unsigned element) const {
  return (element + shift_) % n_ * factor_ + term_;
}

void Chain::run(cudaStream_t stream, unsigned count) {
  for (unsigned done = 0; done < count; ++done) {
    const Arguments arguments = next();
    step<<<blocks(), kThreads, 0, stream>>>(arguments.in, arguments.out, n_, arguments.k);
    CHECK(cudaGetLastError());
  }
}

void Chain::run_with(cudaStream_t stream, const unsigned* word, unsigned value) {
  const Arguments arguments = swap_halves(value);
  account_for(value);
  step_with<<<blocks(), kThreads, 0, stream>>>(arguments.in, arguments.out, n_, word);
  CHECK(cudaGetLastError());
}

void Chain::exercise(cudaStream_t stream) {
  for (unsigned waited = 0; waited < 200; ++waited) {
    run(stream, 1);
    CHECK(cudaStreamSynchronize(stream));
  }
  run(stream, 1000);
}

Chain::Arguments Chain::next() {
  account_for(++steps_);
  return swap_halves(steps_);
}

Chain::Arguments Chain::swap_halves(unsigned k) {
  const unsigned* const in = latest();
  in_second_half_ = !in_second_half_;
  return {in, latest(), n_, k};
}

void Chain::account_for(unsigned k) {
  shift_ = (shift_ + kShift) % n_;
  factor_ *= kFactor;
  term_ = term_ * kFactor + k;
}

void Chain::verify(cudaStream_t stream) const {
  std::vector<unsigned> values(n_);
  CHECK(cudaMemcpyAsync(values.data(), latest(), n_ * sizeof(unsigned), cudaMemcpyDeviceToHost,
                        stream));
  CHECK(cudaStreamSynchronize(stream));
  for (unsigned element = 0; element < n_; ++element) {
    EXPECT(values[element] == expected(element));
  }
}

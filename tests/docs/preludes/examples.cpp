// The C++ of the docs. Each function declares what one page assumes, and checks what it did.
#include <ringlane/stream/shm.h>

#include <array>
#include <cassert>
#include <cstring>
#include <fstream>
#include <iostream>
#include <ringlane/code_object.hpp>
#include <ringlane/linalg.hpp>
#include <ringlane/stream.hpp>
#include <thread>

#ifdef WITH_CUDA
#include <ringlane/cuda.hpp>

// It needs a GPU. Nothing calls it, so it is compiled but not linked.
inline void porting(void (*k)(float*, int), dim3 grid, dim3 block, unsigned shared, float* p,
                    int n) {
#include "porting.1.cuda"
}
#endif

namespace {

using Floats = std::vector<float>;

template <class T>
T first(const ringlane::Buffer& buffer) {
  T value{};
  buffer.download(std::span{&value, 1});
  return value;
}

ringlane::Buffer filled(const ringlane::Device& device, std::size_t count, float value) {
  const Floats values(count, value);
  return device.upload(std::span{values});
}

void readme() {
  const int n = 1000;
  Floats xs(n, 3), ys(n, 1);
#include "README.1.cpp"
  assert(ys == Floats(n, 7));
}

void api() {
  const int n = 1000;
  Floats xs(n, 3), ys(n, 1);
#include "api.1.cpp"
  assert(ys == Floats(n, 7));
}

void assembly() {
#include "assembly.1.cpp"
  assert(object.target.starts_with("gfx90a") && object.version == 5);
}

void cholesky() {
  const int n = 2;
  std::vector<double> entries{4, 2, 2, 10}, values{6, 12};
#include "cholesky.1.cpp"
  assert(info == 0 && std::abs(first<double>(b.buffer) - 1) < 1e-12);
}

void compiling() {
  const auto device = ringlane::Device::open();
#include "compiling.1.cpp"
  const auto x = filled(device, 1, 2);
  device.make_queue().submit(scale, {}, x).wait();
  assert(first<float>(x) == 64);
}

void cpu() {
  const auto device = ringlane::Device::open();
  const auto out = device.allocate(64 * sizeof(unsigned), ringlane::Memory::host);
  const auto lanes = device.compile_file("kernels.cu").kernel("lanes");
  device.make_queue().submit(lanes, {.block = 64}, out).wait();
  assert(out.host_span<unsigned>()[37] == 5);
}

void hsa() {
#include "hsa.1.c"
  using Kernarg = decltype(kernarg);
  const auto saxpy = ringlane::Device::open().compile_file("saxpy.cu").kernel("saxpy");
  const std::array offsets{offsetof(Kernarg, a), offsetof(Kernarg, x), offsetof(Kernarg, y),
                           offsetof(Kernarg, n)};
  for (std::size_t index = 0; index < offsets.size(); ++index) {
    assert(saxpy.info().parameters.at(index).offset_bytes == offsets[index]);
  }
}

/// What the kernel `stage` gives for a page that starts with 41.
int through_stage(const ringlane::Device& device, const ringlane::Program& program) {
  namespace stream = ringlane::stream;
  std::ofstream("page.raw").put(41);
  int out = 0;
  const auto keep = [&](const stream::Result& result) { out = static_cast<int>(result.out[0]); };
  stream::Pipeline(device, {.sources = {stream::open_packets({"file:page.raw"})},
                            .stages = {{.kernel = program.kernel("stage"), .out_bytes = 1}},
                            .on_result = keep})
      .wait();
  return out;
}

void opencl() {
  std::vector<std::uint64_t> values(256);
  values[63] = 7;
#include "opencl.1.cpp"
  assert(first<std::uint64_t>(words) == 7);
  assert(through_stage(device, device.compile_file("reverse.cl")) == 42);
}

void recording() {
  const auto device = ringlane::Device::open();
  namespace stream = ringlane::stream;
#include "recording.1.cpp"
  assert(night->outputs().front() == "night_000000.npy");
}

void sources() {
  std::ofstream packets("packets.raw");
  for (int index = 0; index < 128; ++index) {
    packets << std::string(8240, '\0').replace(12, 1, 1, static_cast<char>(index));
  }
  packets.close();
  const auto device = ringlane::Device::open();
  const auto pedestal = filled(device, 3 * ringlane::stream::kJungfrauPixels, 0);
  const auto gain = filled(device, 3 * ringlane::stream::kJungfrauPixels, 1);
#include "sources.1.cpp"
  assert(pipeline.statistics().pages == 1 && pipeline.statistics().completed == 128);
}

void streams() {
  const std::jthread producer([] {
    int more = 3;
    const auto fill = [&](void* page) { std::memset(page, 2 + more--, 4096); };
#include "streams.1.c"
  });
  const auto device = ringlane::Device::open();
  const auto program = device.compile_file("kernels.cu");
  const auto pedestals = filled(device, 1024, 0);
  static int above = 0;
#define ELIDED above += static_cast<int>(result.out[1023]);
#include "streams.1.cpp"
  assert(totals.pages == 3 && above == 2);
  assert(through_stage(device, program) == 42);
}

void tasks() {
  using namespace ringlane;
  const Device device = Device::open();
  const Program program = device.compile_file("kernels.cu");
  const Queue io = device.make_queue(), work = device.make_queue(), queue = device.make_queue();
  const Launch launch{};

  const Kernel blur = program.kernel("blur"), edges = program.kernel("edges");
  const Floats pixels{2, 6};
  const Buffer staging = device.upload(std::span{pixels}), input = filled(device, 2, 0);
  const Buffer a = filled(device, 1, -1), b = filled(device, 1, -1);
  Floats saved;
  const auto save = [&](auto... buffers) { saved = {first<float>(buffers)...}; };
#include "tasks.1.cpp"
  assert(saved == (Floats{4, 4}));

  const Kernel advance = program.kernel("advance"), check = program.kernel("check");
  const Buffer state = filled(device, 1, 0);
  const Signal converged = device.make_signal();
#include "tasks.2.cpp"
  assert(std::abs(first<float>(state) - 0.15F) < 1e-6F);

  const Kernel split = program.kernel("split");
  const Buffer sum = filled(device, 2, 0);
  queue.submit(split, {}, work, split, std::array{0.0, 2.0}, sum).wait();
  assert(first<double>(sum) == 32);
}

}  // namespace

/// Runs the page that is named, or lists them.
int main(int count, char** words) {
  const std::pair<std::string_view, void (*)()> pages[] = {{"README", readme},
                                                           {"api", api},
                                                           {"assembly", assembly},
                                                           {"cholesky", cholesky},
                                                           {"compiling", compiling},
                                                           {"cpu", cpu},
                                                           {"hsa", hsa},
                                                           {"opencl", opencl},
                                                           {"recording", recording},
                                                           {"sources", sources},
                                                           {"streams", streams},
                                                           {"tasks", tasks}};
  for (const auto& [name, run] : pages) {
    if (count == 1) {
      std::cout << name << '\n';
    } else if (name == words[1]) {
      run();
    }
  }
}

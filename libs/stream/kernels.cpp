// The built-in stages.
#include "stream/kernels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <ringlane/stream/stage.hpp>

#include "embedded/stream_kernels_cl.hpp"
#include "embedded/stream_kernels_cu.hpp"
#include "stream/support.hpp"

namespace ringlane::stream {
namespace detail {

/// A warp has this much in flight at once.
constexpr std::size_t kWarpBytes = 4096;

namespace {

bool takes_opencl(const Device& device) { return !device.capabilities().cuda_source; }

Program compile_opencl(const Device& device, Pixel pixel = Pixel::float32) {
  constexpr std::array kPixelTypes{"uchar", "ushort", "float"};
  CompileOptions options{.name = "stream_kernels.cl",
                         .defines = {{"PIXEL", kPixelTypes.at(static_cast<std::size_t>(pixel))}},
                         .compiler_options = {"-cl-fp32-correctly-rounded-divide-sqrt"}};
  try {
    return device.compile(embedded::stream_kernels_cl(), options);
  } catch (const Error&) {
    options.compiler_options.clear();  // A device that cannot divide exactly refuses the option.
    return device.compile(embedded::stream_kernels_cl(), options);
  }
}

/// The same for every page, since a driver may compile a kernel again for each size of group.
std::size_t group_size(const Kernel& kernel) {
  constexpr std::uint32_t kMaxGroup = 256;
  return std::bit_floor(std::min(kernel.info().max_block, kMaxGroup));
}

}  // namespace

Program compile_kernels(const Device& device) {
  if (takes_opencl(device)) {
    return compile_opencl(device);
  }
  return device.compile(embedded::stream_kernels_cu(), {.name = "stream_kernels.cu"});
}

Kernel copy_kernel(const Device& device) { return compile_kernels(device).kernel("copy_page"); }

void prepare_resident(const Device& device, const Kernel& kernel, Launch launch,
                      Arguments arguments) {
  if (launch.path == Path::automatic && !launch.cooperative &&
      device.capabilities().resident_kernels) {
    launch.path = Path::resident;
    try {
      device.make_graph().add(kernel, launch, arguments);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is launched, as report() says.
    }
  }
}

Launch sweep_launch(const Device& device, const Kernel& kernel, std::size_t bytes) {
  const auto pieces = [&](std::size_t piece_bytes, std::size_t most) {
    return std::clamp<std::size_t>(divide_up(bytes, piece_bytes), 1, most);
  };
  if (device.capabilities().host_memory) {
    constexpr std::size_t kWorthAWorkerBytes = std::size_t{128} << 10U;
    return {.grid = pieces(kWorthAWorkerBytes, device.workers()), .block = 1};
  }
  constexpr std::size_t kWarp = 32;
  constexpr std::size_t kBlockWarps = 4;
  constexpr std::size_t kMaxBlocks = 1024;
  if (takes_opencl(device)) {
    return {.grid = pieces(kBlockWarps * kWarpBytes, kMaxBlocks), .block = group_size(kernel)};
  }
  // One block is always quicker resident. For more, the runtime measures.
  const std::size_t blocks = pieces(kBlockWarps * kWarpBytes, kMaxBlocks);
  const bool resident = kernel.info().path == Path::resident && blocks == 1;
  return {.grid = blocks,
          .block = pieces(kWarpBytes, kBlockWarps) * kWarp,
          .path = resident ? Path::resident : Path::automatic};
}

}  // namespace detail

namespace {

Stage built_in(const Program& program, std::string_view name) {
  return {.kernel = program.kernel(name),
          .independent = true,
          .fills_out = true,
          .never_rejects = true,
          .guard_out = false};
}

/// A stage of device/kernels.cl, as one work-group.
Stage one_group(const Program& program, std::string_view name) {
  Stage stage = built_in(program, name);
  stage.launch.block = detail::group_size(stage.kernel);
  return stage;
}

/// A stage whose blocks each read their share of `input_bytes`.
Stage sweep(const Device& device, std::string_view name, std::size_t input_bytes) {
  constexpr std::size_t kChunkBytes = 16;
  Stage stage = built_in(detail::compile_kernels(device), name);
  stage.launch = detail::sweep_launch(device, stage.kernel, input_bytes);
  const auto blocks = static_cast<std::size_t>(stage.launch.grid.x);
  if (blocks > 1 && input_bytes % (blocks * kChunkBytes) == 0) {
    stage.block_bytes = input_bytes / blocks;
  }
  return stage;
}

Stage cuda_checksum(const Device& device, std::size_t input_bytes) {
  const bool small = !device.capabilities().host_memory && input_bytes <= detail::kWarpBytes;
  Stage stage = sweep(device, small ? "checksum_small" : "checksum", input_bytes);
  if (small) {
    constexpr std::size_t kSmallBlock = 128;  // As in device/kernels.cu.
    stage.launch.block = kSmallBlock;
  }
  return stage;
}

Stage cuda_jungfrau(const Device& device) {
  // On a GPU each thread takes 8 pixels, so that a piece is read all at once, by many workers.
  constexpr std::size_t kThreads = 128;
  const bool cpu = device.capabilities().host_memory;
  const std::size_t blocks = cpu ? kJungfrauPackets : kJungfrauPixels / (8 * kThreads);
  Stage stage = built_in(detail::compile_kernels(device), "jungfrau");
  stage.launch = {.grid = blocks, .block = cpu ? 1 : kThreads};
  stage.block_bytes = kJungfrauPixels * sizeof(std::uint16_t) / blocks;
  return stage;
}

Stage opencl_jungfrau(const Device& device) {
  Stage stage = one_group(detail::compile_opencl(device), "jungfrau");
  stage.launch.grid = kJungfrauPixels / stage.launch.block.x;
  return stage;
}

}  // namespace

bool is_page_ref(const Parameter& parameter) {
  const std::string_view type = parameter.type;
  if (parameter.kind == Parameter::Kind::pointer) {
    return type.substr(0, type.find_last_not_of(" *") + 1).ends_with("PageRef");
  }
  return type.ends_with("PageRef") && parameter.size_bytes == sizeof(abi::PagePort);
}

Stage checksum(const Device& device, std::size_t input_bytes) {
  Stage stage = detail::takes_opencl(device) ? one_group(detail::compile_opencl(device), "checksum")
                                             : cuda_checksum(device, input_bytes);
  stage.out_bytes = sizeof(std::uint64_t);
  stage.out_layout = {ElementType{ElementType::Kind::unsigned_integer, stage.out_bytes},
                      std::vector<std::size_t>{}};
  stage.observer = true;
  stage.reinterpret = true;
  return stage;
}

Stage jungfrau(const Device& device, const Buffer& pedestal, const Buffer& gain) {
  constexpr std::size_t kOutBytes = kJungfrauPixels * sizeof(float);
  constexpr std::size_t kGains = 3;
  constexpr std::size_t kRows = 512;
  constexpr std::size_t kAlignment = 16;
  for (const Buffer* table : {&pedestal, &gain}) {
    if (table->size_bytes() != kGains * kOutBytes ||
        reinterpret_cast<std::uintptr_t>(table->data()) % kAlignment != 0) {
      detail::refuse(
          "jungfrau: the {} table has {} bytes; give 3 x 512 x 1024 floats, aligned to 16",
          table == &gain ? "gain" : "pedestal", table->size_bytes());
    }
  }
  Stage stage = detail::takes_opencl(device) ? opencl_jungfrau(device) : cuda_jungfrau(device);
  stage.out_bytes = kOutBytes;
  stage.constants = {pedestal, gain};
  stage.out_layout = {ElementType{ElementType::Kind::floating, sizeof(float)},
                      {{kRows, kJungfrauPixels / kRows}}};
  stage.input_element = {ElementType::Kind::unsigned_integer, sizeof(std::uint16_t)};
  return stage;
}

Stage veto(const Device& device, std::size_t input_bytes, const VetoOptions& options) {
  constexpr std::array kNames{"veto_uint8", "veto_uint16", "veto_float32"};
  constexpr std::array kElements{ElementType{}, ElementType{ElementType::Kind::unsigned_integer, 2},
                                 ElementType{ElementType::Kind::floating, 4}};
  Stage stage =
      detail::takes_opencl(device)
          ? one_group(detail::compile_opencl(device, options.pixel), "veto")
          : sweep(device, kNames.at(static_cast<std::size_t>(options.pixel)), input_bytes);
  stage.constants = {options.threshold, options.min_pixels};
  stage.never_rejects = false;
  stage.input_element = kElements.at(static_cast<std::size_t>(options.pixel));
  return stage;
}

}  // namespace ringlane::stream

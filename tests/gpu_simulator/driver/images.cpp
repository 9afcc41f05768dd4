#include "driver/images.hpp"

#include <cstdio>
#include <cstring>

struct CUlinkState_st {
  simulator::JitOptions options;
  simulator::Image image{};
  std::string output{};
};

namespace simulator {
namespace {

// A linked image is this, then its register limit and its texts as C strings, then an empty string.
constexpr const char* kLinkedMagic = "simulated cubin, version 1";
constexpr const char* kElfMagic = "\177ELF";
constexpr const char* kFatbinMagic = "\x50\xed\x55\xba";
constexpr const char* kFatbinWrapperMagic = "\xb1\x43\x62\x46";

template <class T>
T field(const char* bytes, u64 offset) {
  T value;
  std::memcpy(&value, bytes + offset, sizeof value);
  return value;
}

/// The newest uncompressed PTX that the device can run.
std::string ptx_in_fatbin(const char* fatbin) {
  constexpr u16 kPtxKind = 1;
  constexpr u64 kCompressedFlags = 0xa000;
  std::map<u32, std::string> texts;
  const char* entry = fatbin + field<u16>(fatbin, 6);
  for (const char* end = entry + field<u64>(fatbin, 8); entry < end;) {
    const char* payload = entry + field<u32>(entry, 4);
    const auto size_bytes = field<u64>(entry, 8);
    const auto architecture = field<u32>(entry, 28);
    if (field<u16>(entry, 0) == kPtxKind && architecture <= kArchitecture &&
        (field<u64>(entry, 40) & kCompressedFlags) == 0) {
      texts[architecture].assign(payload, strnlen(payload, size_bytes));
    }
    entry = payload + size_bytes;
  }
  require(!texts.empty(), CUDA_ERROR_NO_BINARY_FOR_GPU);
  return texts.rbegin()->second;
}

}  // namespace

JitOptions::JitOptions(unsigned count, CUjit_option* keys, void** values) {
  std::map<CUjit_option, void*> given;
  for (unsigned index = 0; index < count; ++index) {
    given[keys[index]] = values[index];
  }
  max_registers = std::bit_cast<u64>(given[CU_JIT_MAX_REGISTERS]);
  error_log = {static_cast<char*>(given[CU_JIT_ERROR_LOG_BUFFER]),
               u32(std::bit_cast<u64>(given[CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]))};
}

Image Image::read(const void* data) {
  require(data != nullptr);
  const char* bytes = static_cast<const char*>(data);
  const std::string_view start = bytes;
  require(!start.starts_with(kElfMagic), CUDA_ERROR_NO_BINARY_FOR_GPU);
  if (start.starts_with(kFatbinWrapperMagic)) {
    return read(field<const void*>(bytes, 8));
  }
  if (start.starts_with(kFatbinMagic)) {
    return {{ptx_in_fatbin(bytes)}};
  }
  if (start != kLinkedMagic) {
    require(start.find(".version") != start.npos, CUDA_ERROR_INVALID_IMAGE);
    return {{bytes}};
  }
  const auto next = [&] { return bytes += std::strlen(bytes) + 1; };
  Image image{.max_registers = u32(std::atoi(next()))};
  while (*next() != '\0') {
    image.texts.emplace_back(bytes);
  }
  return image;
}

std::shared_ptr<const Program> Image::link(const JitOptions& options) const {
  const Unlocked unlocked;
  try {
    return std::make_shared<Program>(texts,
                                     max_registers != 0 ? max_registers : options.max_registers);
  } catch (const Failure& failure) {
    std::snprintf(options.error_log.data(), options.error_log.size(), "%s",
                  failure.message.c_str());
    throw;
  }
}

DRIVER_CALL(cuLinkCreate, unsigned count, CUjit_option* keys, void** values, CUlinkState* state) {
  current();
  give(state, create(CUlinkState_st{{count, keys, values}}));
}

DRIVER_CALL(cuLinkAddData, CUlinkState state, CUjitInputType type, void* data, size_t size_bytes,
            const char*, unsigned count, CUjit_option* keys, void** values) {
  require(type != CU_JIT_INPUT_PTX || std::memchr(data, 0, size_bytes) != nullptr,
          CUDA_ERROR_INVALID_PTX);
  Image& image = checked(state).image;
  for (std::string& text : Image::read(data).texts) {
    image.texts.push_back(std::move(text));
  }
  image.max_registers = std::max({image.max_registers, state->options.max_registers,
                                  JitOptions(count, keys, values).max_registers});
  ++shared.counts.linked_texts;
}

DRIVER_CALL(cuLinkComplete, CUlinkState state, void** cubin, size_t* size_bytes) {
  shared.changed.wait(shared.mutex, [] { return !knobs.holds_links; });
  const Image& image = checked(state).image;
  std::ignore = image.link(state->options);
  state->output = std::string(kLinkedMagic) + '\0' + std::to_string(image.max_registers) + '\0';
  for (const std::string& text : image.texts) {
    state->output += text + '\0';
  }
  state->output += '\0';
  give(cubin, state->output.data());
  offer(size_bytes, state->output.size());
}

DRIVER_CALL(cuLinkDestroy, CUlinkState state) { destroy(state); }

}  // namespace simulator

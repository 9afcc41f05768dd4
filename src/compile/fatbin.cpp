// NVIDIA does not document the fatbin. Its layout here is that of CUDA 12 and 13.
#include "compile/fatbin.hpp"

#include <elf.h>
#include <fmt/core.h>
#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <vector>

#include "compile/cubin.hpp"
#include "compile/cuda_binary.hpp"
#include "compile/extent.hpp"
#include "compile/ptx/adapter.hpp"

namespace ringlane::detail {
namespace {

constexpr std::string_view kFatbinMagic = "\x50\xED\x55\xBA";
constexpr std::string_view kWrapperMagic = "\xB1\x43\x62\x46";

/// Of one cubin, once it is decompressed.
constexpr std::size_t kMaxCubinBytes = std::size_t{1} << 30;
/// Real code shrinks about 20 times. The bound keeps a damaged size from taking much memory.
constexpr std::size_t kMaxCompressionRatio = 2000;

/// As in the toolkit's fatbinary_section.h.
struct FatbinWrapper {
  static constexpr std::uint32_t kLinkedVersion = 2;

  std::uint32_t magic;
  std::uint32_t version;
  const char* fatbin;
};

struct FatbinHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_bytes;
  std::uint64_t payload_bytes;
};

/// What every entry's header starts with.
struct EntryStart {
  static constexpr std::uint16_t kPtx = 1;
  static constexpr std::uint16_t kCubin = 2;

  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_bytes;
  std::uint64_t payload_bytes;
};

/// What follows it, for PTX and cubins.
struct EntryFields {
  static constexpr std::uint64_t kLz4 = 0x2000;
  static constexpr std::uint64_t kZstd = 0x8000;
  static constexpr std::uint64_t kOneArchitecture = 0x100000;  // As sm_90a.
  static constexpr std::uint64_t kOneFamily = 0x200000;        // As sm_100f.

  std::uint32_t compressed_bytes;
  std::uint32_t options_offset;  // In the header, of a Span; 0 if there is none.
  std::uint32_t code_version;
  std::uint32_t architecture;
  std::uint64_t name;
  std::uint64_t flags;
  std::uint64_t reserved;
  std::uint64_t decompressed_bytes;
};

struct Span {
  std::uint32_t offset;
  std::uint32_t size;
};

struct FatbinEntry {
  std::uint16_t kind;
  Extent header;
  Extent payload;

  [[nodiscard]] EntryFields fields() const { return header.read<EntryFields>(sizeof(EntryStart)); }
  [[nodiscard]] std::uint32_t architecture() const { return fields().architecture; }
  [[nodiscard]] std::uint64_t scope() const {
    return fields().flags & (EntryFields::kOneArchitecture | EntryFields::kOneFamily);
  }
};

using FatbinEntries = std::vector<FatbinEntry>;

Extent whole_fatbin(const Extent& start) {
  const auto header = start.read<FatbinHeader>(0);
  start.require(header.header_bytes >= sizeof(header) && header.payload_bytes != 0,
                "it holds no code");
  return start.part(
      0, header.header_bytes + start.part(header.header_bytes, header.payload_bytes).bytes.size());
}

FatbinEntries entries_of(std::string_view bytes) {
  const Extent fatbin = whole_fatbin({bytes, "fatbin"});
  FatbinEntries entries;
  for (std::uint64_t at = fatbin.read<FatbinHeader>(0).header_bytes; at < fatbin.bytes.size();) {
    const auto start = fatbin.read<EntryStart>(at);
    fatbin.require(start.header_bytes >= sizeof(start), "an entry has no header");
    entries.push_back({start.kind, fatbin.part(at, start.header_bytes),
                       fatbin.part(at + start.header_bytes, start.payload_bytes)});
    at += start.header_bytes + start.payload_bytes;
  }
  return entries;
}

/// The entry's contents, in the fatbin or else in `storage`.
std::string_view contents_of(const FatbinEntry& entry, std::size_t limit_bytes,
                             std::string& storage) {
  const EntryFields fields = entry.fields();
  if ((fields.flags & (EntryFields::kLz4 | EntryFields::kZstd)) == 0) {
    return entry.payload.bytes;
  }
  const std::string_view packed = entry.payload.part(0, fields.compressed_bytes).bytes;
  entry.payload.require(
      packed.size() <= limit_bytes &&
          fields.decompressed_bytes <= std::min(limit_bytes, packed.size() * kMaxCompressionRatio),
      "an entry states too large a size");
  storage.resize(fields.decompressed_bytes);
  // Each gives an error as a value that no size can equal.
  const std::size_t size =
      (fields.flags & EntryFields::kZstd) != 0
          ? ZSTD_decompress(storage.data(), storage.size(), packed.data(), packed.size())
          : static_cast<std::size_t>(LZ4_decompress_safe(packed.data(), storage.data(),
                                                         static_cast<int>(packed.size()),
                                                         static_cast<int>(storage.size())));
  entry.payload.require(size == storage.size(), "an entry cannot be decompressed");
  return storage;
}

bool runs_on(const FatbinEntry& entry, std::uint32_t gpu) {
  const std::uint32_t own = entry.architecture();
  if (entry.scope() == EntryFields::kOneArchitecture) {
    return own == gpu;
  }
  const bool is_portable = entry.kind == EntryStart::kPtx && entry.scope() == 0;
  return own <= gpu && (is_portable || own / 10 == gpu / 10);
}

/// Of the entries of one kind that the GPU can run, those for the newest architecture.
FatbinEntries best_for(FatbinEntries entries, std::uint16_t kind, std::uint32_t gpu) {
  std::erase_if(entries,
                [&](const auto& each) { return each.kind != kind || !runs_on(each, gpu); });
  std::uint32_t newest = 0;
  for (const FatbinEntry& entry : entries) {
    newest = std::max(newest, entry.architecture());
  }
  std::erase_if(entries, [&](const auto& each) { return each.architecture() != newest; });
  return entries;
}

PtxSource no_ptx(std::string reason) { return {.text = {}, .reason = std::move(reason)}; }

constexpr std::string_view kRelocatable =
    "it is relocatable device code; compile it without -rdc or CUDA_SEPARABLE_COMPILATION";

PtxSource as_source(std::string_view text) {
  text = text.substr(0, text.find('\0'));
  if (text.size() > ptx::kMaxModuleBytes) {
    return no_ptx(fmt::format("its PTX is over the limit of {} MiB", ptx::kMaxModuleBytes >> 20U));
  }
  if (text.find(".version") == std::string_view::npos) {
    return no_ptx("its code is neither PTX nor a cubin");
  }
  return {.text = std::string(text), .reason = {}};
}

/// nvcc records the options that it gave the assembler, for the driver to use too.
PtxSource read_ptx(const FatbinEntry& entry) {
  std::string_view options;
  if (const std::uint32_t offset = entry.fields().options_offset; offset != 0) {
    const auto span = entry.header.read<Span>(offset);
    options = entry.header.part(span.offset, span.size).bytes;
  }
  const auto has = [&](std::string_view text) { return options.find(text) != std::string::npos; };
  if (has("--compile-only")) {
    return no_ptx(std::string(kRelocatable));
  }
  // Adapted code is assembled without these, and might give other results.
  for (const std::string_view option :
       {"-O0", "-O1", "-O2", "opt-level", "-Ofc", "Ofast-compile", "lcm", "load-cache"}) {
    if (has(option)) {
      return no_ptx(fmt::format("it was assembled with the option '{}'", option));
    }
  }
  std::string storage;
  PtxSource source = as_source(contents_of(entry, ptx::kMaxModuleBytes, storage));
  if (!source.text.empty() && (has("fmad false") || has("fmad=false"))) {
    source.text += ptx::kUnfusedMark;
  }
  return source;
}

PtxSource find_in_fatbin(std::string_view bytes, std::uint32_t gpu) {
  FatbinEntries texts = entries_of(bytes);
  const char* force_jit = std::getenv("CUDA_FORCE_PTX_JIT");
  const bool ignores_cubins = force_jit != nullptr && std::string_view(force_jit) == "1";
  const FatbinEntries cubins =
      ignores_cubins ? FatbinEntries{} : best_for(texts, EntryStart::kCubin, gpu);
  std::erase_if(texts, [&](const auto& each) {
    return each.kind != EntryStart::kPtx || !runs_on(each, gpu);
  });
  if (texts.empty()) {
    return no_ptx(fmt::format("its program holds no PTX for sm_{}", gpu));
  }
  if (cubins.size() > 1) {
    return no_ptx(fmt::format("its program holds several machine codes for sm_{}", gpu));
  }
  if (cubins.empty()) {
    texts = best_for(texts, EntryStart::kPtx, gpu);
  } else {
    std::string storage;
    const std::optional<std::uint32_t> origin =
        virtual_architecture_of(contents_of(cubins[0], kMaxCubinBytes, storage));
    if (!origin) {
      return no_ptx("its machine code does not say which PTX it was made from");
    }
    std::erase_if(texts, [&](const auto& each) {
      return each.architecture() != *origin || each.scope() != cubins[0].scope();
    });
    if (texts.empty()) {
      return no_ptx(
          fmt::format("it was compiled for compute_{0}, and its program does not hold "
                      "that PTX; put {0}, without -real, in CUDA_ARCHITECTURES",
                      *origin));
    }
  }
  if (texts.size() > 1) {
    return no_ptx(
        fmt::format("its program holds several PTX texts for compute_{}", texts[0].architecture()));
  }
  return read_ptx(texts[0]);
}

}  // namespace

DriverImage find_driver_image(const void* image, std::size_t limit_bytes) {
  const auto* start = static_cast<const char*>(image);
  // No magic number holds a NUL, so this stays within even the shortest text.
  const auto starts_with = [&](std::string_view magic) {
    return limit_bytes >= magic.size() && std::strncmp(start, magic.data(), magic.size()) == 0;
  };
  bool is_linked = false;
  if (starts_with(kWrapperMagic)) {
    const Extent extent{{start, limit_bytes}, "fatbin"};
    const auto wrapper = extent.read<FatbinWrapper>(0);
    extent.require(wrapper.fatbin != nullptr, "its wrapper is empty");
    is_linked = wrapper.version == FatbinWrapper::kLinkedVersion;
    start = wrapper.fatbin;
  }
  if (starts_with(kFatbinMagic)) {
    return {whole_fatbin({{start, limit_bytes}, "fatbin"}).bytes, is_linked};
  }
  if (starts_with(ELFMAG)) {
    return {{start, cubin_size({start, limit_bytes})}, is_linked};
  }
  const Extent text{{start, ::strnlen(start, limit_bytes)}, "PTX"};
  text.require(text.bytes.size() < limit_bytes, "it has no end");
  return {text.bytes, is_linked};
}

PtxSource find_ptx(const DriverImage& image, std::uint32_t architecture) {
  if (image.is_linked) {
    return no_ptx(std::string(kRelocatable));
  }
  if (image.bytes.starts_with(ELFMAG)) {
    return no_ptx("it was loaded from a cubin, which holds no PTX");
  }
  try {
    return looks_like_fatbin(image.bytes) ? find_in_fatbin(image.bytes, architecture)
                                          : as_source(image.bytes);
  } catch (const Error& error) {
    return no_ptx(error.what());
  }
}

bool looks_like_fatbin(std::string_view bytes) { return bytes.starts_with(kFatbinMagic); }

void check_fatbin(std::string_view bytes) { entries_of(bytes); }

}  // namespace ringlane::detail

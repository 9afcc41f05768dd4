#include "compile/cubin.hpp"

#include <elf.h>

#include <algorithm>
#include <ringlane/error.hpp>

#include "compile/extent.hpp"

namespace ringlane::detail {
namespace {

/// Shared, local and zeroed memory have sizes but no bytes, under several types of NVIDIA's own.
bool occupies_file(const Elf64_Shdr& section) {
  const bool is_memory = section.sh_type >= SHT_LOPROC && (section.sh_flags & SHF_WRITE) != 0;
  return section.sh_type != SHT_NULL && section.sh_type != SHT_NOBITS && !is_memory;
}

struct Cubin {
  explicit Cubin(std::string_view bytes) : file{bytes, "cubin"}, header(file.read<Elf64_Ehdr>(0)) {
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_CUDA) {
      throw Error(ErrorCode::invalid_argument,
                  "this ELF file is not a 64-bit cubin; give the kernel's source, or the output of "
                  "`ringlane compile` or `nvcc --cubin`");
    }
    file.require(header.e_shentsize == sizeof(Elf64_Shdr) &&
                     (header.e_phnum == 0 || header.e_phentsize == sizeof(Elf64_Phdr)),
                 "its tables have entries of the wrong size");
    // ELF keeps a count or an index that needs over 16 bits in the first section's header.
    const Elf64_Shdr first = section(0);
    sections = header.e_shnum != 0 ? header.e_shnum : first.sh_size;
    const std::uint64_t names = header.e_shstrndx != SHN_XINDEX ? header.e_shstrndx : first.sh_link;
    file.require(names < sections, "it has no table of section names");
  }

  [[nodiscard]] Elf64_Shdr section(std::uint64_t index) const {
    return file.read<Elf64_Shdr>(header.e_shoff + (index * sizeof(Elf64_Shdr)));
  }

  Extent file;
  Elf64_Ehdr header;
  std::uint64_t sections = 0;
};

/// The start of the section .note.nv.cuinfo, which CUDA 12 calls .note.nv.cuver.
struct CudaNote {
  static constexpr std::uint32_t kType = 1000;

  Elf64_Nhdr header;
  char owner[12];
  std::uint16_t version;
  std::uint16_t virtual_architecture;
};

}  // namespace

std::size_t cubin_size(std::string_view bytes) {
  const Cubin cubin(bytes);
  std::uint64_t end = sizeof(Elf64_Ehdr);
  const auto include = [&](std::uint64_t offset, std::uint64_t size) {
    end = std::max(end, offset + cubin.file.part(offset, size).bytes.size());
  };
  for (std::uint64_t index = 0; index < cubin.sections; ++index) {
    if (const Elf64_Shdr section = cubin.section(index); occupies_file(section)) {
      include(section.sh_offset, section.sh_size);
    }
  }
  include(cubin.header.e_shoff, cubin.sections * sizeof(Elf64_Shdr));
  for (std::uint64_t index = 0; index < cubin.header.e_phnum; ++index) {
    const std::uint64_t offset = cubin.header.e_phoff + (index * sizeof(Elf64_Phdr));
    const auto segment = cubin.file.read<Elf64_Phdr>(offset);
    include(offset, sizeof(segment));
    include(segment.p_offset, segment.p_filesz);
  }
  return end;
}

std::optional<std::uint32_t> virtual_architecture_of(std::string_view bytes) {
  constexpr unsigned kLastAbiWithFlags = 7;
  const Cubin cubin(bytes);
  if (cubin.header.e_ident[EI_ABIVERSION] <= kLastAbiWithFlags) {
    return (cubin.header.e_flags >> 16U) & 0xffU;
  }
  for (std::uint64_t index = 0; index < cubin.sections; ++index) {
    const Elf64_Shdr section = cubin.section(index);
    if (section.sh_type == SHT_NOTE && section.sh_size >= sizeof(CudaNote)) {
      const auto note = cubin.file.read<CudaNote>(section.sh_offset);
      if (note.header.n_type == CudaNote::kType && note.header.n_namesz == sizeof(note.owner)) {
        return note.virtual_architecture;
      }
    }
  }
  return std::nullopt;
}

}  // namespace ringlane::detail

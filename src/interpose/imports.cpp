#include "interpose/imports.hpp"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <bit>
#include <cctype>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace ringlane::interpose {
namespace {

/// Appends the names of the undefined symbols that look like the driver's.
void list_imports(const dl_phdr_info& object, std::vector<std::string>& imports) {
  const ElfW(Sym)* symbols = nullptr;
  const char* names = nullptr;
  const std::uint32_t* hashes = nullptr;
  for (const ElfW(Phdr) & header : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    for (const auto* entry = std::bit_cast<const ElfW(Dyn)*>(object.dlpi_addr + header.p_vaddr);
         header.p_type == PT_DYNAMIC && entry->d_tag != DT_NULL; ++entry) {
      // The loader has relocated these, unless the section is read-only.
      const ElfW(Addr) address =
          entry->d_un.d_ptr + (entry->d_un.d_ptr < object.dlpi_addr ? object.dlpi_addr : 0);
      symbols = entry->d_tag == DT_SYMTAB ? std::bit_cast<const ElfW(Sym)*>(address) : symbols;
      names = entry->d_tag == DT_STRTAB ? std::bit_cast<const char*>(address) : names;
      hashes = entry->d_tag == DT_GNU_HASH ? std::bit_cast<const std::uint32_t*>(address) : hashes;
    }
  }
  // The hash table's second word counts the symbols that it leaves out, which are the undefined.
  for (const ElfW(Sym) & symbol : std::span(symbols, hashes != nullptr ? hashes[1] : 0)) {
    const std::string_view name = names + symbol.st_name;
    if (symbol.st_shndx == SHN_UNDEF && name.size() > 2 && name.starts_with("cu") &&
        std::isupper(name[2]) != 0) {
      imports.emplace_back(name);
    }
  }
}

}  // namespace

std::optional<std::string> find_unseen_import() {
  static std::atomic<std::uint64_t> seen_loads{0};
  struct Search {
    std::vector<std::string> imports;
    bool is_new = false;
  } search;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* data) {
        auto& [imports, is_new] = *static_cast<Search*>(data);
        is_new = is_new || seen_loads.exchange(object->dlpi_adds) != object->dlpi_adds;
        if (is_new) {
          list_imports(*object, imports);
        }
        return is_new ? 0 : 1;
      },
      &search);

  // Under `ringlane exec` the interposer comes first, so any symbol that it exports is found there.
  for (const std::string& name : search.imports) {
    const auto is_in = [&](const char* file) {
      void* library = dlopen(file, RTLD_NOW | RTLD_NOLOAD);
      return library != nullptr && dlsym(library, name.c_str()) != nullptr;
    };
    if (is_in("libcuda.so.1") && !is_in(RINGLANE_INTERPOSER_SONAME)) {
      return name;
    }
  }
  return std::nullopt;
}

}  // namespace ringlane::interpose

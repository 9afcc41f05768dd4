#include "compile/host/shared_object.hpp"

#include <dlfcn.h>
#include <elf.h>
#include <fmt/core.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <ringlane/error.hpp>
#include <system_error>

namespace ringlane::host {
namespace {

[[noreturn]] void refuse(std::string_view cause) {
  throw Error(
      ErrorCode::invalid_argument,
      fmt::format("cannot load the compiled kernels: {}; compile them again on this machine",
                  cause));
}

template <class Record>
Record read_record(std::string_view bytes, std::size_t table_offset, std::size_t index = 0) {
  if (table_offset > bytes.size() || (bytes.size() - table_offset) / sizeof(Record) <= index) {
    refuse("the shared object is cut short");
  }
  Record record;
  std::memcpy(&record, bytes.data() + table_offset + (index * sizeof record), sizeof record);
  return record;
}

/// A path to the open file that no earlier call gave. The dynamic loader takes two objects with one
/// path for the same, and descriptors are reused, so a count is spelled out in `./` and `/`.
std::string unique_path(int descriptor) {
  static std::atomic<std::uint64_t> loads{0};  // Relaxed: only its values must differ.
  // With the process's number rather than "self", a debugger finds the file too.
  std::error_code ignored;
  std::string path =
      "/proc/" + std::filesystem::read_symlink("/proc/self", ignored).string() + "/fd/";
  for (auto count = loads.fetch_add(1, std::memory_order_relaxed); count != 0; count /= 2) {
    path += count % 2 != 0 ? "./" : "/";
  }
  return path + std::to_string(descriptor);
}

/// The loader gives a closed object's addresses to a later one, under a lock that ThreadSanitizer
/// cannot see. Each close and each open change this word, so that it sees their order too.
std::atomic<std::uint64_t> loader_calls{0};

int close_object(void* handle) {
  ++loader_calls;
  return dlclose(handle);
}

void* open_from_memory(std::string_view bytes) {
  // The section headers come last. Without them, the loader would map pages past the file's end.
  const auto header = read_record<Elf64_Ehdr>(bytes, 0);
  read_record<Elf64_Shdr>(bytes, header.e_shoff, header.e_shnum - std::size_t{1});

  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      fdopen(memfd_create("ringlane-kernels", MFD_CLOEXEC), "w"), std::fclose);
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fflush(file.get()) != 0) {
    throw Error(ErrorCode::system, fmt::format("cannot make a file in memory for the kernels: {}",
                                               std::generic_category().message(errno)));
  }
  void* handle = dlopen(unique_path(fileno(file.get())).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    refuse(dlerror());
  }
  ++loader_calls;
  return handle;
}

}  // namespace

SharedObject::SharedObject(std::string_view bytes)
    : handle_(open_from_memory(bytes), close_object),
      module_(static_cast<const cpu_abi::Module*>(dlsym(handle_.get(), cpu_abi::kModuleSymbol))) {
  if (module_ == nullptr) {
    refuse("ringlane did not build the shared object");
  }
  if (module_->version > cpu_abi::kVersion) {
    refuse(fmt::format("they have version {} of the CPU interface, and this ringlane has {}",
                       module_->version, cpu_abi::kVersion));
  }
  read_symbols(bytes);
}

void SharedObject::read_symbols(std::string_view bytes) {
  link_map* map = nullptr;
  dlinfo(handle_.get(), RTLD_DI_LINKMAP, static_cast<void*>(&map));
  const auto header = read_record<Elf64_Ehdr>(bytes, 0);
  const auto section = [&](std::size_t index) {
    return read_record<Elf64_Shdr>(bytes, header.e_shoff, index);
  };

  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr table = section(index);
    const std::size_t count = table.sh_type == SHT_SYMTAB ? table.sh_size / sizeof(Elf64_Sym) : 0;
    for (std::size_t row = 0; row < count; ++row) {
      const auto symbol = read_record<Elf64_Sym>(bytes, table.sh_offset, row);
      const std::size_t name_offset = section(table.sh_link).sh_offset + symbol.st_name;
      if (symbol.st_shndx == SHN_UNDEF || name_offset >= bytes.size()) {
        continue;
      }
      const std::string name(
          bytes.substr(name_offset, bytes.find('\0', name_offset) - name_offset));
      if (symbol.st_shndx >= header.e_shnum) {
        flags_.insert(name);
        continue;
      }
      auto* const address = reinterpret_cast<std::byte*>(map->l_addr + symbol.st_value);
      if (name.find('.') != std::string::npos) {
        continue;  // The compiler's own alias or clone.
      }
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) {
        functions_.emplace(address, name);
      } else if (ELF64_ST_TYPE(symbol.st_info) == STT_TLS) {
        thread_local_bytes_.emplace(name, symbol.st_size);
      } else if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT) {
        const bool is_writable = (section(symbol.st_shndx).sh_flags & SHF_WRITE) != 0;
        variables_.emplace(name, Variable{{address, symbol.st_size}, is_writable});
      }
    }
  }
}

const std::string& SharedObject::function_symbol(const void* address) const {
  const auto found = functions_.find(address);
  if (found == functions_.end()) {
    refuse("their symbols were stripped");
  }
  return found->second;
}

}  // namespace ringlane::host

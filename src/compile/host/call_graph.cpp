#include "compile/host/call_graph.hpp"

#include <elf.h>

#include <algorithm>

#include "compile/extent.hpp"

namespace ringlane::host {

CallGraph::CallGraph(std::string_view object) {
  const detail::Extent file{object, "compiler's object file"};
  const auto header = file.read<Elf64_Ehdr>(0);
  file.require(header.e_shnum != 0, "it has over 65,000 functions");
  std::vector<Elf64_Shdr> sections(header.e_shnum);
  for (std::size_t index = 0; index < sections.size(); ++index) {
    sections[index] = file.read<Elf64_Shdr>(header.e_shoff + (index * sizeof(Elf64_Shdr)));
  }
  symbols_by_section_.resize(sections.size());

  const auto table = std::ranges::find(sections, SHT_SYMTAB, &Elf64_Shdr::sh_type);
  file.require(table != sections.end() && table->sh_link < sections.size(), "it has no symbols");
  const Elf64_Shdr& strings = sections[table->sh_link];
  const std::string_view names = file.part(strings.sh_offset, strings.sh_size).bytes;
  for (std::size_t at = 0; at < table->sh_size; at += sizeof(Elf64_Sym)) {
    const auto symbol = file.read<Elf64_Sym>(table->sh_offset + at);
    const std::string_view name = names.substr(std::min<std::size_t>(symbol.st_name, names.size()));
    const std::size_t section = symbol.st_shndx < sections.size() ? symbol.st_shndx : 0;
    symbols_by_section_[section].push_back(symbols_.size());
    symbols_.push_back(
        {name.substr(0, name.find('\0')), section, ELF64_ST_TYPE(symbol.st_info) == STT_FUNC});
  }

  for (const Elf64_Shdr& section : sections) {
    for (std::size_t at = 0; section.sh_type == SHT_RELA && at < section.sh_size;
         at += sizeof(Elf64_Rela)) {
      const std::size_t target = ELF64_R_SYM(file.read<Elf64_Rela>(section.sh_offset + at).r_info);
      file.require(target < symbols_.size() && section.sh_info < sections.size(),
                   "a relocation is wild");
      symbols_[target].referring_sections.push_back(section.sh_info);
    }
  }
}

std::vector<std::string_view> CallGraph::callers_of(
    std::initializer_list<std::string_view> prefixes) const {
  std::vector<std::size_t> pending;
  for (const Symbol& symbol : symbols_) {
    if (std::ranges::any_of(prefixes,
                            [&](auto prefix) { return symbol.name.starts_with(prefix); })) {
      pending.insert(pending.end(), symbol.referring_sections.begin(),
                     symbol.referring_sections.end());
      pending.push_back(symbol.section);
    }
  }
  std::vector<std::string_view> callers;
  std::vector<bool> is_seen(symbols_by_section_.size());
  is_seen[0] = true;
  while (!pending.empty()) {
    const std::size_t section = pending.back();
    pending.pop_back();
    if (is_seen[section]) {
      continue;
    }
    is_seen[section] = true;
    for (const std::size_t index : symbols_by_section_[section]) {
      const Symbol& symbol = symbols_[index];
      pending.insert(pending.end(), symbol.referring_sections.begin(),
                     symbol.referring_sections.end());
      if (symbol.is_function) {
        callers.push_back(symbol.name);
      }
    }
  }
  return callers;
}

}  // namespace ringlane::host

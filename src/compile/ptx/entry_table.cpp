#include "compile/ptx/entry_table.hpp"

#include <fmt/format.h>

#include <vector>

namespace ringlane::ptx {

std::string entry_table(std::span<const std::string_view> symbols) {
  // The linker finds what an indirect call may reach, and so the executor's registers and stack, by
  // this signature.
  constexpr std::string_view kParameters =
      "(.param .b32 packet, .param .b32 arguments, .param .b32 thread, .param .b32 block_x, "
      ".param .b32 block_yz, .param .b32 barrier_number, .param .b32 barrier_threads, "
      ".param .b32 arena)";
  constexpr std::string_view kNothing = "ringlane_nothing";
  std::string text = ".version 7.0\n.target sm_75\n.address_size 64\n";
  text += fmt::format(".func {}{} {{ ret; }}\n", kNothing, kParameters);
  std::vector<std::string_view> entries;
  for (const std::string_view symbol : symbols) {
    if (!symbol.empty()) {
      text += fmt::format(".extern .func {}{};\n", symbol, kParameters);
    }
    entries.push_back(symbol.empty() ? kNothing : symbol);
  }
  return text + fmt::format(".visible .const .align 8 .u64 ringlane_entries[{}] = {{{}}};\n",
                            entries.size(), fmt::join(entries, ",\n"));
}

}  // namespace ringlane::ptx

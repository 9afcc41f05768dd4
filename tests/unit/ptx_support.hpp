// Small PTX modules for the adapter's tests.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "compile/ptx/adapter.hpp"
#include "compile_support.hpp"

namespace ringlane::ptx {

using compile_test::mentions;
using compile_test::refuses;

inline constexpr std::string_view kHeader = ".version 8.0\n.target sm_90\n.address_size 64\n";
inline constexpr std::string_view kRegisters =
    ".reg .pred %p<4>; .reg .b32 %r<8>; .reg .b64 %rd<4>; .reg .f32 %f<8>;";

inline std::string function(std::string_view name, std::string_view body) {
  return fmt::format(".func {}() {{\n{}\n{}\nret;\n}}\n", name, kRegisters, body);
}

/// A module with one kernel, k(n, data), in which %r0 is n, %r1 the thread and %rd0 the pointer.
inline std::string module_with(std::string_view body, std::string_view before = {}) {
  return fmt::format(
      "{}{}\n.visible .entry k(.param .u32 n, .param .u64 data) {{\n{}\n"
      "ld.param.u32 %r0, [n]; ld.param.u64 %rd0, [data]; mov.u32 %r1, %tid.x;\n{}\nret;\n}}\n",
      kHeader, before, kRegisters, body);
}

inline Entry entry_with(std::string_view body, std::string_view before = {}) {
  return Module::parse(module_with(body, before)).entries().back();
}

}  // namespace ringlane::ptx

#include "compile/cuda_binary.hpp"

#include <elf.h>

#include "compile/cubin.hpp"
#include "compile/fatbin.hpp"

namespace ringlane::detail {

bool looks_like_cuda_binary(std::string_view bytes) {
  return bytes.starts_with(ELFMAG) || looks_like_fatbin(bytes);
}

void check_cuda_binary(std::string_view bytes) {
  if (looks_like_fatbin(bytes)) {
    check_fatbin(bytes);
  } else {
    cubin_size(bytes);
  }
}

}  // namespace ringlane::detail

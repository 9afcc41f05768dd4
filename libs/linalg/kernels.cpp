#include "linalg/kernels.hpp"

#include <array>
#include <string_view>
#include <utility>

#include "embedded/linalg_abi_hpp.hpp"
#include "embedded/linalg_blocks_cu.hpp"
#include "embedded/linalg_check_cu.hpp"
#include "embedded/linalg_factor_cu.hpp"
#include "embedded/linalg_follow_cuh.hpp"
#include "embedded/linalg_instructions_cuh.hpp"
#include "embedded/linalg_product_cuh.hpp"
#include "embedded/linalg_root_cuh.hpp"
#include "embedded/linalg_schedule_cuh.hpp"
#include "embedded/linalg_small_cu.hpp"
#include "embedded/linalg_solve_cu.hpp"
#include "embedded/linalg_stairs_hpp.hpp"
#include "embedded/linalg_strips_cuh.hpp"
#include "embedded/linalg_tile_cuh.hpp"
#include "embedded/linalg_trailing_cu.hpp"
#include "embedded/linalg_wire_cuh.hpp"

namespace ringlane::linalg {

Program compile_kernels(const Device& device, Source source, Scalar scalar,
                        std::map<std::string, std::string> defines) {
  using File = std::pair<const char*, std::string_view>;
  // In the order of Source.
  const std::array sources{
      File{"factor.cu", embedded::linalg_factor_cu()},
      File{"small.cu", embedded::linalg_small_cu()},
      File{"trailing.cu", embedded::linalg_trailing_cu()},
      File{"solve.cu", embedded::linalg_solve_cu()},
      File{"check.cu", embedded::linalg_check_cu()},
      File{"blocks.cu", embedded::linalg_blocks_cu()},
  };
  const std::array headers{
      File{"abi.hpp", embedded::linalg_abi_hpp()},
      File{"follow.cuh", embedded::linalg_follow_cuh()},
      File{"instructions.cuh", embedded::linalg_instructions_cuh()},
      File{"product.cuh", embedded::linalg_product_cuh()},
      File{"root.cuh", embedded::linalg_root_cuh()},
      File{"schedule.cuh", embedded::linalg_schedule_cuh()},
      File{"stairs.hpp", embedded::linalg_stairs_hpp()},
      File{"strips.cuh", embedded::linalg_strips_cuh()},
      File{"tile.cuh", embedded::linalg_tile_cuh()},
      File{"wire.cuh", embedded::linalg_wire_cuh()},
  };
  const auto& [name, text] = sources.at(static_cast<std::size_t>(source));
  defines["LINALG_REAL"] = scalar == Scalar::float32 ? "float" : "double";
  CompileOptions options{.name = name, .defines = std::move(defines)};
  for (const auto& [header_name, header_text] : headers) {
    options.headers.emplace(header_name, header_text);
  }
  return device.compile(text, options);
}

}  // namespace ringlane::linalg

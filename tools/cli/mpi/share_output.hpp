#pragma once

#include <optional>
#include <ringlane/linalg.hpp>
#include <span>
#include <string>

#include "cli/mpi/share.hpp"

namespace ringlane::cli {

/// Collective. Makes the file that write_matrix would, from each rank's `own` entries. With a
/// `triangle`, the other one is written as zeros.
void write_shares(const Share& share, std::span<const std::byte> own, const std::string& path,
                  const io::Shape& shape, std::optional<linalg::Triangle> triangle = {});

}  // namespace ringlane::cli

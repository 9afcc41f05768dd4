#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "io/scratch.hpp"
#include "mpi/shared_file.hpp"

namespace ringlane::mpi::detail {

/// Collective. Puts rank 0's `header` in `whole`, and then each rank's `part` without its first
/// `skip_bytes`. With `shrink`, a part gives its room back as it moves, so that the disk holds it
/// only once.
void join_parts(const Job& job, SharedFile& whole, std::span<const std::byte> header,
                io::ScratchFile& part, std::uint64_t skip_bytes, bool shrink);

/// Collective. Refuses a device, a pipe, and a folder that the ranks do not share.
void check_joinable(const Job& job, const std::string& path);

}  // namespace ringlane::mpi::detail

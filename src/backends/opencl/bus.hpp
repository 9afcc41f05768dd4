// DirectGMA, which is cl_amd_bus_addressable_memory: boards write a GPU's memory, and it theirs.
#pragma once

#include "backends/opencl/stream.hpp"
#include "runtime/backend.hpp"

namespace ringlane::opencl {

[[nodiscard]] bool has_bus_memory(cl_device_id device);

// As Backend's. `device` outlives the pins.

detail::Backend::BusMapping allocate_on_bus(Facilities& device, std::size_t size_bytes);
detail::Backend::Mapping map_on_bus(Facilities& device, std::uint64_t address,
                                    std::size_t size_bytes);

}  // namespace ringlane::opencl

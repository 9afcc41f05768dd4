// The named shared memory behind Device::open_shared_signal.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace ringlane::detail {

/// Maps the word of this name, making it if need be. Throws Error.
std::shared_ptr<std::uint64_t> open_shared_word(const std::string& name);

/// Those that have it open keep it. Does nothing if there is none.
void remove_shared_word(const std::string& name);

}  // namespace ringlane::detail

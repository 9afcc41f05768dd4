// The copies that the host makes, and blocks for.
#pragma once

#include "runtime/resources.hpp"

namespace ringlane::detail {

// These throw Error unless the thing can be done.

[[noreturn]] void refuse_buffer(const std::string& why);
void check_copy(const Region& to, const Region& from);
void check_fill(const Region& to, std::size_t pattern_bytes);
/// `region` must start with an aligned word of `device`. `what` names it for the message.
void check_word(const DeviceState& device, const Region& region, std::size_t size_bytes,
                std::string_view what);

// These are ordered with no task.

/// The regions may be on any devices.
void copy_now(const Region& to, const Region& from);
void read_now(void* to, const Region& from);

// These come after the tasks that were given the buffer.

void await_uses(const BufferState& buffer);
void upload(const Region& to, const void* from);
void download(void* to, const Region& from);

}  // namespace ringlane::detail

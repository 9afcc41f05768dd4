// Waiting for the application's streams.
#pragma once

#include "interpose/app_context.hpp"

namespace ringlane::interpose {

/// Waits for the stream, or with none for the whole context. If a run does not report the end
/// within a moment, it flushes and calls `ask_driver`, which waits as the application has asked
/// CUDA to.
CUresult await(AppContext& context, AppStream* stream, const std::function<CUresult()>& ask_driver);
CUresult await(AppStream& stream);

}  // namespace ringlane::interpose

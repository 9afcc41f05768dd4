#pragma once

#include "backends/cpu/executor.hpp"

namespace ringlane::cpu {

/// A stream has no thread. While it has commands, it is a job of the executor's workers.
std::unique_ptr<detail::Stream> make_stream(Executor& executor,
                                            const detail::StreamOptions& options,
                                            detail::StreamObserver& observer);

}  // namespace ringlane::cpu

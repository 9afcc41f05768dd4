// What ringlane costs other CUDA code in the same process.
#pragma once

#include "baselines.hpp"
#include "subject.hpp"

namespace ringlane::bench {

/// Submit, wait, and then synchronise the whole device, as another library would.
Result foreign_sync(const Subject& subject, Baselines& baselines);

/// cuBLAS's products alone, and while another thread runs a task every 5 ms.
Result beside_gemm(const Subject& subject);

}  // namespace ringlane::bench

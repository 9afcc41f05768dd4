// The resident executor. Each block is a worker: a steward warp that runs protocol::Scheduler, and
// a crew that runs the adapted kernels which the host links in.
#include "backends/cuda/device/executor_steward.cuh"

using namespace ringlane::cuda;

static_assert(ringlane::cuda::kMaxEntries == ringlane::protocol::kMaxEntries);

extern "C" __global__ void __launch_bounds__(kWorkerThreads, 1)
    ringlane_executor(const __grid_constant__ LeaseArguments lease) {
  if (threadIdx.x < kCrewThreads) {
    serve_as_crew();
    return;
  }
  cabin.arena_bytes = lease.arena_bytes;
  cabin.turnaround_cycles = 0;
  cabin.burst = 1;
  Steward steward(lease);
  Scheduler<Steward>(steward).work();
  steward.leave();
}

// Such a variable turns --defer-waits off for its whole process, so only one of the programs has
// it.
#include "features.cuh"

__managed__ unsigned in_managed;

__global__ void double_managed() { in_managed *= 2; }

namespace {

void managed_variable() {
  Chain chain;
  for (unsigned round = 0; round < 50; ++round) {
    in_managed = round;
    chain.run(nullptr, 40);
    double_managed<<<1, 1>>>();
    CHECK(cudaDeviceSynchronize());
    EXPECT(in_managed == 2 * round);
  }
  chain.verify(nullptr);
}
const Case kManagedVariable("managed-variable", managed_variable);

}  // namespace

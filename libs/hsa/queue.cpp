// Making and ending queues, and their indices.
#include "hsa/queue.hpp"

#include <algorithm>
#include <bit>

#include "hsa/processor.hpp"
#include "hsa/runtime.hpp"

namespace ringlane::hsa {
namespace {

// The API passes the queue as const even to change its indices.
AqlQueue& whole(const hsa_queue_t* queue) {
  return static_cast<AqlQueue&>(const_cast<hsa_queue_t&>(*queue));
}

std::uint64_t checked_handle(const hsa_queue_t* queue) {
  require(queue != nullptr);
  return handle_of(queue);  // An AqlQueue starts with its only base.
}

}  // namespace

AqlQueue::AqlQueue(std::uint32_t packets, hsa_queue_type32_t queue_type,
                   std::uint32_t queue_features, bool soft)
    : hsa_queue_t{}, ring(packets), reservations(!soft) {
  static std::atomic<std::uint64_t> count = 0;
  type = queue_type;
  features = queue_features;
  base_address = ring.data();
  doorbell_signal.handle = handle_of(&doorbell);
  size = packets;
  id = count++;
  doorbell.doorbell_of = &reservations;
}

extern "C" {

hsa_status_t hsa_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                              QueueCallback callback, void* data, uint32_t /*private_segment_size*/,
                              uint32_t /*group_segment_size*/, hsa_queue_t** queue) {
  return with_runtime([&](Runtime& runtime) {
    Agent& owner = runtime.agent(agent);
    require(queue != nullptr && std::has_single_bit(size) && size <= kMaxQueuePackets);
    require(type <= HSA_QUEUE_TYPE_COOPERATIVE);
    require(type != HSA_QUEUE_TYPE_COOPERATIVE, HSA_STATUS_ERROR_INVALID_QUEUE_CREATION);
    runtime.memory.share_with(owner);

    const auto made = std::make_shared<AqlQueue>(
        std::max(size, kMinQueuePackets), type,
        owner.is_host() ? HSA_QUEUE_FEATURE_AGENT_DISPATCH : HSA_QUEUE_FEATURE_KERNEL_DISPATCH,
        false);
    made->callback = callback;
    made->callback_data = data;
    made->thread.start("HSA queue",
                       [processor = std::make_shared<Processor>(runtime.shared_from_this(), owner,
                                                                made)] { processor->run(); });
    runtime.queues.add(made);
    *queue = made.get();
  });
}

hsa_status_t hsa_soft_queue_create(hsa_region_t region, uint32_t size, hsa_queue_type32_t type,
                                   uint32_t features, hsa_signal_t doorbell_signal,
                                   hsa_queue_t** queue) {
  return with_runtime([&](Runtime& runtime) {
    require(queue != nullptr && std::has_single_bit(size) && type <= HSA_QUEUE_TYPE_SINGLE);
    require(doorbell_signal.handle != 0);
    runtime.signals.at(doorbell_signal.handle);
    const Pool& pool = runtime.pool(region.handle, HSA_STATUS_ERROR_INVALID_REGION);
    require(size * sizeof(Packet) <= pool.size_bytes, HSA_STATUS_ERROR_OUT_OF_RESOURCES);
    const auto made = std::make_shared<AqlQueue>(size, type, features, true);
    made->doorbell_signal = doorbell_signal;
    runtime.queues.add(made);
    *queue = made.get();
  });
}

hsa_status_t hsa_queue_destroy(hsa_queue_t* queue) {
  return with_runtime(
      [&](Runtime& runtime) { runtime.queues.remove(checked_handle(queue))->thread.stop(); });
}

hsa_status_t hsa_queue_inactivate(hsa_queue_t* queue) {
  return with_runtime(
      [&](Runtime& runtime) { runtime.queues.at(checked_handle(queue))->thread.stop(); });
}

hsa_status_t hsa_amd_profiling_set_profiler_enabled(hsa_queue_t* queue, int enable) {
  return with_runtime([&](Runtime& runtime) {
    runtime.queues.at(checked_handle(queue))->profiled.store(enable != 0);
  });
}

#define DEFINE_LOADS(order)                                               \
  uint64_t hsa_queue_load_read_index_##order(const hsa_queue_t* queue) {  \
    return whole(queue).read_index.load();                                \
  }                                                                       \
  uint64_t hsa_queue_load_write_index_##order(const hsa_queue_t* queue) { \
    return whole(queue).reservations.write_index();                       \
  }
DEFINE_LOADS(relaxed)
DEFINE_LOADS(acquire)
DEFINE_LOADS(scacquire)
#undef DEFINE_LOADS

#define DEFINE_STORES(order)                                                           \
  void hsa_queue_store_read_index_##order(const hsa_queue_t* queue, uint64_t value) {  \
    whole(queue).read_index.store(value);                                              \
  }                                                                                    \
  void hsa_queue_store_write_index_##order(const hsa_queue_t* queue, uint64_t value) { \
    whole(queue).reservations.update([&](uint64_t) { return value; });                 \
  }
DEFINE_STORES(relaxed)
DEFINE_STORES(release)
DEFINE_STORES(screlease)
#undef DEFINE_STORES

#define DEFINE_UPDATES(order)                                                               \
  uint64_t hsa_queue_add_write_index_##order(const hsa_queue_t* queue, uint64_t value) {    \
    return whole(queue).reservations.update([&](uint64_t index) { return index + value; }); \
  }                                                                                         \
  uint64_t hsa_queue_cas_write_index_##order(const hsa_queue_t* queue, uint64_t expected,   \
                                             uint64_t value) {                              \
    return whole(queue).reservations.update(                                                \
        [&](uint64_t index) { return index == expected ? value : index; });                 \
  }
DEFINE_UPDATES(relaxed)
DEFINE_UPDATES(acquire)
DEFINE_UPDATES(release)
DEFINE_UPDATES(acq_rel)
DEFINE_UPDATES(scacquire)
DEFINE_UPDATES(screlease)
DEFINE_UPDATES(scacq_screl)
#undef DEFINE_UPDATES

}  // extern "C"
}  // namespace ringlane::hsa

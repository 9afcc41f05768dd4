// Warp collectives. A lane that has returned takes no part, and a shuffle from it gives 0.
#pragma once

#include "block.cuh"

namespace __ringlane {

template <class Visit>
inline void for_each_lane(u32 lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) {
    visit(static_cast<u32>(__builtin_ctz(lanes)));
  }
}

inline void combine_nothing(abi::Lane*, u32) {}

inline void combine_shuffle(abi::Lane* lanes, u32 members) {
  for_each_lane(members, [&](u32 lane) {
    const u32 source = lanes[lane].operand;
    lanes[lane].result = (members >> source & 1) != 0 ? lanes[source].value : 0;
  });
}

/// Gives the lanes whose value is not 0 in the low half of the result, and the rest in the high.
inline void combine_vote(abi::Lane* lanes, u32 members) {
  u32 yes = 0;
  for_each_lane(members, [&](u32 lane) { yes |= u32{lanes[lane].value != 0} << lane; });
  for_each_lane(members, [&](u32 lane) { lanes[lane].result = u64{members & ~yes} << 32 | yes; });
}

/// Gives the lanes with the same value in the low half of the result, and the rest in the high.
inline void combine_match(abi::Lane* lanes, u32 members) {
  for_each_lane(members, [&](u32 lane) {
    u32 same = 0;
    for_each_lane(
        members, [&](u32 other) { same |= u32{lanes[other].value == lanes[lane].value} << other; });
    lanes[lane].result = u64{members & ~same} << 32 | same;
  });
}

template <class T, T (*operation)(T, T)>
void combine_reduce(abi::Lane* lanes, u32 members) {
  T total = T(lanes[__builtin_ctz(members)].value);
  for_each_lane(members & (members - 1),
                [&](u32 lane) { total = operation(total, T(lanes[lane].value)); });
  for_each_lane(members, [&](u32 lane) { lanes[lane].result = total; });
}

template <class T>
inline T shuffle(u32 mask, T value, u32 source) {
  u64 words[(sizeof(T) + sizeof(u64) - 1) / sizeof(u64)] = {};
  __builtin_memcpy(words, &value, sizeof value);
  for (u64& word : words) {
    word = Pause()->collective(mask, combine_shuffle, word, source);
  }
  __builtin_memcpy(static_cast<void*>(&value), words, sizeof value);
  return value;
}

inline u64 vote(u32 mask, int vote) { return Pause()->collective(mask, combine_vote, vote, 0); }

template <class T>
inline u64 match(u32 mask, T value) {
  return Pause()->collective(mask, combine_match, to_word(value), 0);
}

}  // namespace __ringlane

inline void __syncwarp(unsigned mask = ~0U) {
  __ringlane::Pause()->collective(mask, __ringlane::combine_nothing, 0, 0);
}

inline unsigned __activemask(unsigned site = __builtin_LINE()) {
  return __ringlane::Pause()->converge(site);
}

template <class T>
inline T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  const unsigned lane = __ringlane::lane_rank();
  return __ringlane::shuffle(mask, value, ((lane & -width) | (source & (width - 1))) % warpSize);
}

template <class T>
inline T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  const unsigned lane = __ringlane::lane_rank();
  delta %= warpSize;
  return __ringlane::shuffle(mask, value, (lane & (width - 1)) >= delta ? lane - delta : lane);
}

template <class T>
inline T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  const unsigned lane = __ringlane::lane_rank();
  const unsigned source = lane + delta % warpSize;
  const unsigned last = (lane | (width - 1)) % warpSize;
  return __ringlane::shuffle(mask, value, source <= last ? source : lane);
}

/// A lane may read from an earlier segment of `width` lanes, but not from a later one.
template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize) {
  const unsigned lane = __ringlane::lane_rank();
  const unsigned source = (lane ^ bits) % warpSize;
  return __ringlane::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

inline unsigned __ballot_sync(unsigned mask, int vote) { return __ringlane::vote(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ringlane::vote(mask, vote) >> 32 == 0; }
inline int __uni_sync(unsigned mask, int vote) {
  return __ringlane::match(mask, vote != 0) >> 32 == 0;
}

template <class T>
inline unsigned __match_any_sync(unsigned mask, T value) {
  return __ringlane::match(mask, value);
}

template <class T>
inline unsigned __match_all_sync(unsigned mask, T value, int* agree) {
  const __ringlane::u64 lanes = __ringlane::match(mask, value);
  *agree = lanes >> 32 == 0;
  return *agree ? lanes : 0;
}

#define __RINGLANE_REDUCE(name, T, result)                               \
  namespace __ringlane {                                                 \
  inline T name(T a, T b) { return result; }                             \
  }                                                                      \
  inline T __##name##_sync(unsigned mask, T value) {                     \
    using namespace __ringlane;                                          \
    return Pause()->collective(mask, combine_reduce<T, name>, value, 0); \
  }

__RINGLANE_REDUCE(reduce_add, unsigned, a + b)
__RINGLANE_REDUCE(reduce_add, int, unsigned(a) + b)
__RINGLANE_REDUCE(reduce_min, unsigned, a < b ? a : b)
__RINGLANE_REDUCE(reduce_min, int, a < b ? a : b)
__RINGLANE_REDUCE(reduce_max, unsigned, a < b ? b : a)
__RINGLANE_REDUCE(reduce_max, int, a < b ? b : a)
__RINGLANE_REDUCE(reduce_and, unsigned, (a & b))
__RINGLANE_REDUCE(reduce_or, unsigned, a | b)
__RINGLANE_REDUCE(reduce_xor, unsigned, a ^ b)
#undef __RINGLANE_REDUCE

// The PTX that adapted functions gain: how they learn their task, and how threads that have
// returned avoid blocking those that have not.
//
// The hardware stops counting a thread in barriers and collectives when it exits. A resident thread
// never exits, so a kernel whose threads can skip one by returning uses these protocols instead.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compile/ptx/survey.hpp"

namespace ringlane::ptx {

/// Each applies to all of a kernel or to none of it, because threads at different statements, even
/// in different functions, may be waiting for each other.
struct Protocols {
  /// Threads that have returned keep coming to barriers until all have.
  bool drains_barriers = false;
  /// Collectives leave out the lanes that have returned.
  bool tracks_lanes = false;
  bool takes_idle_lanes = false;
  /// The block is one warp or less, so a barrier is a warp collective, and idle lanes just return.
  bool is_one_warp = false;

  static Protocols for_whole_warps(const Traits& kernel);
  static Protocols for_ragged_blocks(const Traits& kernel);
  /// For the blocks of one warp that would otherwise drain barriers.
  static Protocols for_one_warp(const Traits& kernel);

  /// What they take from the start of the arena. A multiple of its alignment.
  [[nodiscard]] std::uint32_t scratch_bytes() const;
};

/// Where an adapted function's threads go to return.
inline constexpr std::string_view kReturnLabel = "$rl_return";
/// The lanes to run a collective over, after gather_lanes.
inline constexpr std::string_view kMembers = "%rl_members";
inline constexpr std::string_view kArena = "%rl_arena";
inline constexpr std::string_view kArguments = "%rl_arguments";

/// The register that stands for one bit of TaskRegisters.
std::string task_register_name(std::size_t bit);

/// What a function is told about its task: input "x" is parameter $rl_x and register %rl_x.
std::vector<std::string_view> inputs_of(const Traits& traits, const Protocols& protocols);

/// `.param` declarations, separated by commas. A kernel takes those of the calling convention.
std::string declare_inputs(const Function& function, const Traits& traits,
                           const Protocols& protocols);

/// The start of a kernel that passes a block of one warp on to the function `symbol`.
std::string hand_over_one_warp(std::string_view symbol);

std::string prologue(const Function& function, const Summary& summary, const Protocols& protocols);
/// From kReturnLabel to `ret`.
std::string epilogue(const Function& function, const Traits& traits, const Protocols& protocols);

/// A plain barrier stays aligned if it was, since kernels rely on that to bring a warp together.
/// In a block of one warp, it is over kMembers.
std::string barrier(const Protocols& protocols, bool is_aligned);
/// `operation` is ".popc", ".and" or ".or".
std::string barrier_vote(const Protocols& protocols, bool is_aligned, std::string_view operation,
                         std::string_view result, std::string_view predicate);

/// For a block of one warp: puts in kMembers the lanes of `mask` that belong to the block.
std::string drop_idle_lanes(std::string_view mask);

/// Jumps to `whole` if all lanes of `mask` are here together. Otherwise waits until each has
/// arrived or returned, and falls through with the former in kMembers. Its labels start with
/// `site`.
std::string gather_lanes(std::string_view mask, std::string_view site, std::string_view whole);

/// Marks the lanes for which `predicate` holds as returned, ahead of the branch that takes them
/// out.
std::string mark_returning(std::string_view predicate);

/// `exit` in a called function, and what follows each call that may have come to one.
std::string begin_exit();
std::string continue_exit();

}  // namespace ringlane::ptx

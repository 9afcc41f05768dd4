#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "compat/code_object.hpp"
#include "hsa/agent.hpp"

namespace ringlane::hsa {

/// A kernel of an executable. Its handle is also its kernel object.
struct Symbol {
  Symbol(Agent& owner, compat::KernelPtr loaded) : agent(owner), kernel(std::move(loaded)) {}

  Agent& agent;
  compat::KernelPtr kernel;
  std::atomic<bool> frozen = false;  ///< Set with its executable's, and read by any thread.
};

struct Executable {
  hsa_profile_t profile = HSA_PROFILE_BASE;
  hsa_default_float_rounding_mode_t rounding = HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR;

  std::mutex mutex;  ///< Guards the rest.
  bool frozen = false;
  std::vector<std::shared_ptr<Symbol>> symbols;
};

}  // namespace ringlane::hsa

// Links the resident executor with the adapted kernels of every program that is loaded.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/code.hpp"
#include "backends/cuda/keeper.hpp"
#include "backends/cuda/transfers.hpp"
#include "compile/ptx/adapter.hpp"
#include "runtime/backend.hpp"

namespace ringlane::cuda {

/// One program's part of the executor. Once it is dropped, the next link leaves it out and may give
/// its entries to others.
struct Residency;

/// Kernels of one PTX module that want a place in the executor: those whose path is resident.
struct Applicant {
  const ptx::Module& module;
  std::string_view identity;  ///< The same in every run, and seldom another applicant's.
  /// Of a variable in the unadapted module. Throws Error if it cannot tell.
  std::function<void*(const std::string& symbol)> address_of;
  std::span<detail::LoadedKernel> kernels;
  std::shared_ptr<const Residency>& residency;  ///< Set if any of them becomes resident.
};

/// Thread-safe.
class Linker {
 public:
  /// Gives `keeper` an executor with no kernels. The references must outlive the linker.
  Linker(const Gpu& gpu, std::uint32_t arena_bytes, Transfers& transfers, Keeper& keeper);

  /// Makes the kernels whose path is resident callable, and sets their LoadedKernel::resident. One
  /// for which that fails takes the launch path, with the reason. `code` is `module` as loaded, and
  /// owns the variables. Returns null if no kernel became resident.
  std::shared_ptr<const Residency> admit(const ptx::Module& module, std::string_view text,
                                         const Code& code, std::span<detail::LoadedKernel> kernels);
  /// The same for several at once, in one link if none of them fails.
  void admit(std::span<const Applicant> applicants);

 private:
  using Residents = std::vector<std::shared_ptr<const Residency>>;

  void add(std::span<const Applicant> applicants);
  std::shared_ptr<const Residency> prepare(const Applicant& applicant,
                                           const Residents& residents) const;
  void relink(const Residents& residents);

  const Gpu& gpu_;
  std::uint32_t arena_bytes_;
  Transfers& transfers_;
  Keeper& keeper_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<const Residency>> residents_;
};

/// Moves a kernel to the launch path.
void demote(detail::LoadedKernel& kernel, std::string reason);

}  // namespace ringlane::cuda

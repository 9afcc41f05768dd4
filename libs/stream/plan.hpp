#pragma once

#include <optional>
#include <ringlane/stream/pipeline.hpp>
#include <vector>

namespace ringlane::stream::detail {

/// A stage's own parameters come after this many.
inline constexpr std::size_t kHeadParameters = 4;
inline constexpr std::size_t kMaxStages = 64;

/// A stage, and its place among the others.
struct Step {
  Stage stage;                         // Without its constants, which a StageCall holds.
  std::optional<std::size_t> input{};  // The step whose output it reads, if not the page.
  std::optional<std::size_t> port{};   // Which parameter is its PageRef.
  bool may_be_skipped = false;         // An earlier step can reject the page.
  bool in_pieces = false;              // Its blocks can start before the page is whole.

  [[nodiscard]] std::size_t blocks() const { return stage.launch.grid.x; }
  [[nodiscard]] bool may_reject() const { return port && !stage.never_rejects; }
};

/// What is run on each page, and what each step reads: the user's stages, and then the copies that
/// bring results to the host. It does not change, so any thread may read it.
class Plan {
 public:
  /// Throws Error if a stage does not suit. With `copies_page`, the page itself is a result.
  Plan(const Device& device, const Options& options, bool copies_page);

  /// How many of the step's blocks have their input, once the page's first bytes are there.
  [[nodiscard]] std::size_t blocks_within(const Step& step, std::size_t page_bytes) const;

  std::vector<Step> steps;
  std::size_t stages;                      // How many of the steps are the user's.
  std::optional<std::size_t> last_output;  // The step that gives Result::out.
  std::optional<std::size_t> page_copy;    // The step that gives Result::page.

 private:
  void add(const Stage& stage, const Capabilities& capabilities, std::size_t page_bytes);
  [[nodiscard]] bool can_split(const Step& step, std::size_t page_bytes) const;
};

}  // namespace ringlane::stream::detail

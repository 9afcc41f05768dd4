// From --stage and the options that follow it, to a pipeline's stages.
#pragma once

#include <cstdint>
#include <optional>
#include <ringlane/stream/pipeline.hpp>
#include <string>
#include <vector>

#include "cli/kernel_arguments.hpp"
#include "cli/source.hpp"
#include "cli/stream/flags.hpp"
#include "cli/stream/layout.hpp"

namespace ringlane::cli {

struct StageReport {
  std::string name{};
  std::string kernel{};
  Launch launch{};  ///< In a StreamReport, with the path that it took.
  std::size_t out_bytes = 0;
  std::optional<std::uint64_t> byte_sum{};  ///< Of a checksum.
};

/// What --out holds for each page.
struct Recorded {
  PageLayout layout{};
  bool is_page = false;  ///< The page as it came, which may be shorter than the layout.
};

class StreamStages {
 public:
  /// Reads the arrays, and needs no device. Throws Error.
  explicit StreamStages(Flags& flags);

  [[nodiscard]] bool starts_with_jungfrau() const;

  /// The files that hold their kernels.
  [[nodiscard]] std::vector<std::string> kernel_paths() const;

  /// The arrays that they read and write.
  [[nodiscard]] std::vector<std::string> paths() const;
  [[nodiscard]] std::vector<std::string> output_paths() const;

  /// Compiles the stages, for pages like `page`. They use this object's memory. Throws Error.
  std::vector<stream::Stage> build(const Device& device, const CompilerFlags& compiler,
                                   PageLayout page);

  /// Chooses what to record: the last output, leaving checksums aside unless there is nothing but
  /// them; or else the page. Adds a stage if the host would not get that. Throws Error.
  Recorded record(const Device& device, bool external, std::vector<stream::Stage>& stages) const;

  /// Adds up the checksums. For the pipeline's thread.
  void observe(const stream::Result& result);

  /// Gives the stages what their files of constants hold now. Throws Error, and then changes none.
  void reload(const Device& device, const stream::Pipeline& pipeline) const;

  // These two follow the pipeline's end.

  /// Writes the `out` and `inout` arguments, and returns their paths.
  std::vector<std::string> save();
  [[nodiscard]] std::vector<StageReport> reports() const;

 private:
  enum class Kind : std::uint8_t { checksum, jungfrau, veto, file };

  struct Entry {
    Kind kind = Kind::file;
    std::string name{};
    stream::Stage stage{};
    PageLayout output{};
    std::uint64_t byte_sum = 0;
    // Of a stage from a file.
    std::optional<KernelArguments> arguments{};
    bool reinterpret = false;
    bool out_bytes_given = false;
  };

  static void read_file_flags(Entry& entry, Flags flags);
  static void build_file_stage(const Device& device, const CompilerFlags& compiler, Entry& entry);
  void read_stage_list(Flags& flags);
  [[nodiscard]] bool has(Kind kind) const;
  [[nodiscard]] stream::Stage make_jungfrau(const Device& device) const;
  [[nodiscard]] stream::Stage make_veto(const Device& device, const PageLayout& input) const;

  std::vector<Entry> entries_;
  PageLayout passed_on_;  // What a further stage would read.
  std::string pedestal_path_;
  std::string gain_path_;
  stream::VetoOptions veto_;
  std::optional<std::size_t> pixel_;
};

}  // namespace ringlane::cli

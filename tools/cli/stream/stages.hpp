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

namespace ringlane::cli {

struct StageReport {
  std::string name{};
  std::string kernel{};
  Launch launch{};  ///< In a StreamReport, with the path that it took.
  std::size_t out_bytes = 0;
  std::optional<std::uint64_t> byte_sum{};  ///< Of a checksum.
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

  /// Compiles the stages, for that source's pages. They use this object's memory. Throws Error.
  std::vector<stream::Stage> build(const Device& device, const CompilerFlags& compiler,
                                   const stream::Source& source);

  /// For Options::row_stage: the last that has an output and is no checksum. Throws Error if it is
  /// not clear what --out is to hold.
  [[nodiscard]] std::optional<std::size_t> row_stage() const;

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
    std::uint64_t byte_sum = 0;
    // Of a stage from a file.
    std::optional<KernelArguments> arguments{};
    bool out_bytes_given = false;
  };

  static void read_file_flags(Entry& entry, Flags flags);
  static void build_file_stage(const Device& device, const CompilerFlags& compiler, Entry& entry);
  void read_stage_list(Flags& flags);
  [[nodiscard]] bool has(Kind kind) const;
  [[nodiscard]] stream::Stage make_jungfrau(const Device& device) const;
  [[nodiscard]] stream::Stage make_veto(const Device& device, std::size_t bytes,
                                        std::optional<ElementType> input) const;

  std::vector<Entry> entries_;
  std::string pedestal_path_;
  std::string gain_path_;
  stream::VetoOptions veto_;
  std::optional<std::size_t> pixel_;
};

}  // namespace ringlane::cli

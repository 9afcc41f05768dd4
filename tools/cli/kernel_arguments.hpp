// The --arg options of one kernel: from text, to buffers on the device, to output files.
#pragma once

#include <ringlane/device.hpp>
#include <ringlane/stream/guarded_buffer.hpp>
#include <ringlane/stream/stage.hpp>
#include <string>
#include <variant>
#include <vector>

#include "cli/value.hpp"
#include "io/npy.hpp"

namespace ringlane::cli {

/// What --arg takes, for --help.
extern const char* const kArgumentHelp;

/// An `in`, `out` or `inout` argument.
struct ArrayArgument {
  io::Array array{};          ///< What the kernel starts from; after save(), what it left.
  std::string input_path{};   ///< Only for `in`.
  std::string output_path{};  ///< Empty for `in`.
  stream::GuardedBuffer memory{};
  bool read_only = false;  ///< The parameter points to const.
};

class KernelArguments {
 public:
  /// Reads the inputs and checks that the outputs can be written. Throws Error.
  explicit KernelArguments(const std::vector<std::string>& texts);

  /// Each input_path, or each output_path.
  [[nodiscard]] std::vector<std::string> paths(std::string ArrayArgument::* which) const;

  /// Matches the arguments with the parameters and uploads the arrays. The result refers to this
  /// object. Throws Error if an array's type contradicts its pointer's, unless `reinterpret`.
  std::vector<Argument> bind(const Device& device, const KernelInfo& kernel, bool reinterpret);

  /// The same for a stream's stage, whose first parameters and PageRef take no argument.
  std::vector<stream::Constant> bind_stage(const Device& device, const KernelInfo& kernel,
                                           bool reinterpret);

  /// Replaces the `in` arrays among what bind_stage gave with what their files hold now. Returns
  /// whether there are any.
  bool reread(const Device& device, std::vector<stream::Constant>& constants) const;

  /// Puts back what the kernel may have changed.
  void restore() const;

  /// Downloads the outputs and writes their files. Warns if the kernel wrote outside an array.
  std::vector<const ArrayArgument*> save();

 private:
  struct Entry {
    std::string option;  // As it was typed, for messages.
    std::variant<Value, ArrayArgument> value;
  };

  void upload(const Device& device, const KernelInfo& kernel,
              const std::vector<Parameter>& parameters, bool reinterpret);

  std::vector<Entry> entries_;
};

}  // namespace ringlane::cli

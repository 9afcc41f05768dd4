// A file of kernels, and how to compile it.
#pragma once

#include <ringlane/device.hpp>
#include <string>
#include <vector>

#include "cli/command.hpp"

namespace ringlane::cli {

/// -D, -I, -X and --instantiate.
class CompilerFlags {
 public:
  /// `others`, and then these, which point into this object.
  std::vector<Option> options(std::vector<Option> others);

  [[nodiscard]] CompileOptions compile_options() const;

  /// The kernel `name`, or with none the only one, of a file; it shows the compiler's warnings.
  /// `how_to_name` stands before a kernel's name on the command line, for messages.
  [[nodiscard]] Kernel compile_kernel(const Device& device, const std::string& path,
                                      const std::string& name, std::string_view how_to_name) const;

 protected:
  std::string code_object_version_;

 private:
  std::vector<std::string> defines_;
  CompileOptions options_;
};

class Source : public CompilerFlags {
 public:
  /// The same, after the file.
  std::vector<Option> options_with_file(std::vector<Option> others);

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// Whether `path` is a regular file that starts as an AMD code object. A pipe is not read.
bool holds_code_object(const std::string& path);

/// The bytes of such a file. Throws Error.
std::string read_code_object_file(const std::string& path);

/// Shows the compiler's warnings, if there are any, on standard error.
void show_log(const std::string& log);

}  // namespace ringlane::cli

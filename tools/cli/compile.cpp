// `ringlane inspect` and `ringlane compile`: both compile a file and list its kernels.
#include <fmt/core.h>

#include <filesystem>
#include <ringlane/code_object.hpp>

#include "base/output_file.hpp"
#include "cli/command.hpp"
#include "cli/kernel_listing.hpp"
#include "cli/parse.hpp"
#include "cli/session.hpp"
#include "cli/source.hpp"
#include "cli/text.hpp"
#include "io/file.hpp"

namespace ringlane::cli {
namespace {

Binary compile_for(const Source& source, const std::string& target) {
  Binary binary = compile_file(source.path(), target, source.compile_options());
  show_log(binary.log);
  return binary;
}

struct Listing {
  std::vector<Json::Member> members;
  std::string text;  ///< Follows the file's name.
};

Listing list(const std::string& target, const std::vector<KernelInfo>& kernels) {
  return {{{"target", target}, {"kernels", kernels_as_json(kernels)}},
          fmt::format("for {}\n{}", target, kernels_as_text(kernels))};
}

Listing list(const CodeObject& object) {
  return {
      {{"target", object.target},
       {"format", "amd-code-object"},
       {"code_object_version", object.version},
       {"linked", object.is_linked},
       {"kernels", kernels_as_json(object)}},
      fmt::format("for {}: an AMD code object of version {}{}\n{}", object.target, object.version,
                  object.is_linked ? "" : ", not linked", kernels_as_text(object))};
}

class InspectCommand final : public Command {
 public:
  Usage usage() override {
    return {
        .name = "inspect",
        .summary = "Show each kernel's parameters, limits and path",
        .options = source_.options_with_file(
            {{"--target", &target_, "TARGET", "Compile for sm_XX, gfxXXX or cpu, with no device"},
             {"--disassemble", &disassemble_, "", "List an AMD code object's instructions"}})};
  }

  Result run(Session& session) override {
    const Listing listing = inspect(session);
    return {Json::object(listing.members), source_.path() + ' ' + listing.text};
  }

 private:
  Listing inspect(Session& session) const {
    const bool wants_device = !session.device_id().empty() || session.tracing();
    if (!target_.empty()) {
      if (wants_device) {
        refuse("--target", "no device is opened, so leave out --device and --trace");
      }
      const Binary binary = compile_for(source_, target_);
      if (is_code_object(binary.bytes)) {
        return inspect_code_object(binary.bytes);
      }
      refuse_to_disassemble();
      return list(binary.target, binary.kernels);
    }
    if (!wants_device && holds_code_object(source_.path())) {
      return inspect_code_object(read_code_object_file(source_.path()));
    }
    refuse_to_disassemble();
    session.choose_device_for(source_.path());
    const Device& device = session.device();
    const Program program = device.compile_file(source_.path(), source_.compile_options());
    show_log(program.log());
    std::vector<KernelInfo> kernels;
    for (const Kernel& kernel : program.kernels()) {
      kernels.push_back(kernel.info());
    }
    return list(device.info().target, kernels);
  }

  [[nodiscard]] Listing inspect_code_object(const std::string& bytes) const {
    try {
      Listing listing = list(read_code_object(bytes));
      if (disassemble_) {
        const std::string instructions = disassemble_code_object(bytes);
        listing.members.emplace_back("disassembly", instructions);
        listing.text += '\n' + instructions;
      }
      return listing;
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("{}: {}", source_.path(), error.what()));
    }
  }

  void refuse_to_disassemble() const {
    if (disassemble_) {
      refuse("--disassemble",
             "it takes an AMD code object, or assembly with a --target such as gfx90a, and no "
             "--device");
    }
  }

  Source source_;
  std::string target_;
  bool disassemble_ = false;
};

class CompileCommand final : public Command {
 public:
  Usage usage() override {
    return {.name = "compile",
            .summary = "Compile ahead of time, to a file that runs with no compiler",
            .options = source_.options_with_file(
                {{"--target", &target_, "TARGET", "sm_XX, gfxXXX, opencl:N or cpu", true},
                 {"-o,--output", &output_, "OUT", "Where to write the program", true}}),
            .uses_device = false};
  }

  Result run(Session& /*session*/) override {
    std::error_code absent;
    if (std::filesystem::equivalent(source_.path(), output_, absent)) {
      refuse("-o", fmt::format("'{}' is the source, which would be lost", output_));
    }
    check_writable(output_);
    const Binary binary = compile_for(source_, target_);
    Listing listing = is_code_object(binary.bytes) ? list(read_code_object(binary.bytes))
                                                   : list(binary.target, binary.kernels);
    write_file(output_, {std::as_bytes(std::span{binary.bytes})});
    listing.members.insert(listing.members.end() - 1,
                           {{"output", output_}, {"size_bytes", binary.bytes.size()}});
    return {
        Json::object(listing.members),
        fmt::format("wrote {} ({}) {}", output_, format_bytes(binary.bytes.size()), listing.text)};
  }

 private:
  Source source_;
  std::string target_;
  std::string output_;
};

}  // namespace

std::unique_ptr<Command> make_inspect_command() { return std::make_unique<InspectCommand>(); }
std::unique_ptr<Command> make_compile_command() { return std::make_unique<CompileCommand>(); }

}  // namespace ringlane::cli

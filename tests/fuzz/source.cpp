// CUDA C++: its encodings, the search for kernels, and the translation for the CPU.
#include "compile/source.hpp"

#include "compile/amd/recognise.hpp"
#include "compile/element.hpp"
#include "compile/host/translator.hpp"
#include "compile/signature.hpp"
#include "support.hpp"

namespace ringlane::fuzz {
namespace {

void translate_source(std::string_view input) {
  const std::string text = detail::clean_source(input, "k.cu");
  detail::is_ptx(text, "k.cu");
  accepts([&] { amd::is_assembly(text, "k.cu"); });

  detail::Declarations declarations;
  declarations.scan(text);
  check(declarations.parameter_names("k", 2).size() == 2, "each parameter has a name, or a blank");

  Parameter pointer{.type = text, .kind = Parameter::Kind::pointer};
  detail::derive_element(pointer);

  const std::string with_prelude = "int prelude;\n" + text;
  host::ProgramText program(with_prelude, "/built-in");
  host::translate(program, {});
}

}  // namespace
}  // namespace ringlane::fuzz

RINGLANE_FUZZ_TARGET(ringlane::fuzz::translate_source)

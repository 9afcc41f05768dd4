// What is typed on the command line. Each parser gets the whole input.
#include <ringlane/stream/sources.hpp>

#include "cli/kernel_arguments.hpp"
#include "cli/parse.hpp"
#include "support.hpp"

namespace ringlane::fuzz {
namespace {

/// An `out:` argument is rightly as large as its shape says.
bool asks_for_much_memory(std::string_view text) {
  constexpr std::size_t kMaxBytes = 1U << 16U;
  io::Shape shape;
  accepts([&] { shape = cli::parse_shape("", text.substr(text.rfind(':') + 1)); });
  const std::size_t bytes = ringlane::io::size_of(io::DType{}, shape);
  return text.starts_with("out:") && bytes > kMaxBytes && bytes < SIZE_MAX;
}

void parse_arguments(std::string_view text) {
  // With no slash, it names only files in the working folder.
  if (text.find('/') == std::string_view::npos && !asks_for_much_memory(text)) {
    accepts([&] { cli::KernelArguments({std::string(text)}); });
  }
  accepts([&] { cli::parse_extents("--grid", text); });
  accepts([&] { cli::parse_offsets("--offset", text); });
  accepts([&] { check(cli::parse_timeout("--timeout", text).count() > 0, "a time is positive"); });

  const auto field = stream::Field::parse(text);
  const std::optional<std::uint64_t> value = field.read(std::as_bytes(std::span{text}));
  check(value.value_or(0) <= field.max(), "a field's value is at most its maximum");
}

}  // namespace
}  // namespace ringlane::fuzz

RINGLANE_FUZZ_TARGET(ringlane::fuzz::parse_arguments)

#include "stream/layouts.hpp"

#include <algorithm>

#include "io/dtype.hpp"
#include "stream/support.hpp"

namespace ringlane::stream {
namespace {

using detail::refuse;

constexpr std::size_t kPageParameter = 0;
constexpr std::size_t kOutParameter = 3;

/// A kernel that is no stage lacks it, and is refused elsewhere.
Parameter parameter_of(const Stage& stage, std::size_t index) {
  const std::vector<Parameter>& parameters = stage.kernel.info().parameters;
  return parameters.size() > kOutParameter ? parameters[index] : Parameter{};
}

void check_type(const Stage& stage, const Parameter& parameter, ElementType given,
                std::string_view what, std::vector<std::string>& warnings) {
  const ElementMatch match =
      stage.reinterpret ? ElementMatch::same : match_element(parameter, given);
  if (match == ElementMatch::same) {
    return;
  }
  const std::string taker = stage.input_element && what != "output"
                                ? "it"
                                : fmt::format("the kernel's '{}{}{}'", parameter.type,
                                              parameter.name.empty() ? "" : " ", parameter.name);
  const std::string clash =
      fmt::format("stage '{}': its {} is {}, but {} takes {}", stage.kernel.info().name, what,
                  to_string(given), taker, to_string(*parameter.element));
  if (match == ElementMatch::different) {
    refuse("{}; {}, or pass the bytes as they are (--reinterpret)", clash,
           what == "output" ? "give the output the kernel's type" : "convert the data");
  }
  warnings.push_back(clash);
}

}  // namespace

Layout output_layout(const Stage& stage) {
  Layout layout = stage.out_layout;
  const std::optional<ElementType> written = parameter_of(stage, kOutParameter).element;
  if (!layout.element && !layout.shape && written && stage.out_bytes % written->size_bytes == 0) {
    layout.element = written;
  }
  return layout;
}

std::vector<std::string> check_types(const std::vector<Stage>& stages,
                                     std::optional<ElementType> page) {
  std::vector<std::string> warnings;
  std::optional<ElementType> input = page;
  std::string what = "page";
  for (const Stage& stage : stages) {
    Parameter reads = parameter_of(stage, kPageParameter);
    reads.element = stage.input_element ? stage.input_element : reads.element;
    if (input && !(stage.input_element && input == ElementType{})) {
      check_type(stage, reads, *input, what, warnings);
    }
    if (stage.out_bytes == 0) {
      continue;
    }
    const std::string& name = stage.kernel.info().name;
    detail::check_layout(stage.out_layout, stage.out_bytes,
                         fmt::format("the output of stage '{}'", name));
    if (const std::optional<ElementType> output = stage.out_layout.element) {
      check_type(stage, parameter_of(stage, kOutParameter), *output, "output", warnings);
    }
    if (!stage.observer) {
      input = output_layout(stage).element;
      what = fmt::format("input, from stage '{}',", name);
    }
  }
  return warnings;
}

namespace detail {

void check_layout(const Layout& layout, std::size_t bytes, const std::string& owner) {
  const ElementType element = layout.element.value_or(ElementType{});
  if (!io::is_supported(element)) {
    refuse("{} cannot hold {}; the types are {}", owner, to_string(element), io::dtype_names());
  }
  const std::size_t its_bytes = io::size_of(element, layout.shape.value_or(io::Shape{}));
  if (layout.shape ? bytes != its_bytes : bytes % its_bytes != 0) {
    refuse("{} has {} bytes, which does not suit its layout of {} bytes of {}", owner, bytes,
           its_bytes, to_string(element));
  }
}

std::optional<std::size_t> choose_row_stage(const Options& options) {
  const std::vector<Stage>& stages = options.stages;
  const bool all_observe = std::ranges::all_of(stages, &Stage::observer);
  std::optional<std::size_t> last;
  for (std::size_t index = 0; index < stages.size(); ++index) {
    last = stages[index].out_bytes != 0 && (all_observe || !stages[index].observer) ? index : last;
  }
  const std::optional<std::size_t> chosen = options.row_stage ? options.row_stage : last;
  if (chosen != last &&
      !(*chosen < stages.size() && stages[*chosen].observer && stages[*chosen].out_bytes != 0)) {
    refuse("stream: rows cannot come from stage {}; name an observer that has an output", *chosen);
  }
  return chosen;
}

}  // namespace detail
}  // namespace ringlane::stream

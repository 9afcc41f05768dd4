// From --out and the options of the recorder, to a pipeline's sinks.
#pragma once

#include <memory>
#include <ringlane/stream/sinks.hpp>
#include <string>
#include <vector>

#include "cli/stream/flags.hpp"

namespace ringlane::cli {

using Sinks = std::vector<std::shared_ptr<stream::Sink>>;

struct OutputRequest {
  std::string file{};  ///< --out is one of these two, or neither.
  std::string forwarder{};
  stream::RecordOptions options{};

  /// The recording must not replace any of `inputs`.
  static OutputRequest read(Flags& flags, std::vector<std::string> inputs);

  [[nodiscard]] bool takes_rows() const { return !file.empty() || !forwarder.empty(); }
  [[nodiscard]] bool records() const {
    return !file.empty() || !options.index.value_or("").empty();
  }

  /// May wait for a pipe's reader.
  [[nodiscard]] Sinks open() const;
};

}  // namespace ringlane::cli

#include "cli/stream/outputs.hpp"

#include <utility>

#include "cli/parse.hpp"

namespace ringlane::cli {
namespace {

std::optional<std::string> read_output(Flags& flags, std::string_view option) {
  std::optional<std::string> name = flags.text(option);
  if (name == "-" || name == "") {
    refuse(option, "standard output is for the totals; name a file or a pipe");
  }
  return name;
}

}  // namespace

OutputRequest OutputRequest::read(Flags& flags, std::vector<std::string> inputs) {
  OutputRequest request;
  const std::string out = read_output(flags, "--out").value_or("");
  (stream::is_forwarder(out) ? request.forwarder : request.file) = out;
  if (request.file.find("://") != std::string::npos) {
    refuse("--out " + out, "give a file, shm:NAME or zmq+tcp://ADDRESS:PORT");
  }
  request.options.index = read_output(flags, "--index");
  if (flags.has("--no-index")) {
    request.options.index = "";
  }
  if (request.records()) {
    request.options.overwrite = flags.has("--overwrite");
    request.options.rows_per_file = flags.number("--rows-per-file", 1).value_or(0);
  }
  request.options.inputs = std::move(inputs);
  return request;
}

Sinks OutputRequest::open() const {
  Sinks sinks;
  if (!forwarder.empty()) {
    sinks.push_back(stream::open_forwarder(forwarder));
  }
  if (records()) {
    sinks.push_back(stream::open_recorder(file, options));
  }
  return sinks;
}

}  // namespace ringlane::cli

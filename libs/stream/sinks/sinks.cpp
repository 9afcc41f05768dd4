// Choosing a forwarder by its name, and the sinks that are callbacks.
#include <ringlane/stream/sinks.hpp>

#include "base/output_file.hpp"
#include "stream/sinks/forwarders.hpp"
#include "stream/support.hpp"

namespace ringlane::stream {
namespace {

std::span<const std::byte> payload_of(const Result& result) {
  const std::span<const std::byte> bytes = result.device_out != nullptr ? result.out : result.page;
  if (bytes.data() == nullptr) {
    detail::refuse(
        "stream: the host has neither the page nor an output to pass on; give a stage out_bytes, "
        "and leave Options::results as Memory::host");
  }
  return bytes;
}

}  // namespace

bool is_forwarder(const std::string& name) {
  return detail::after(name, "shm:") || detail::after(name, "zmq+tcp://");
}

std::shared_ptr<Sink> open_forwarder(const std::string& name) {
  if (const std::optional<std::string> ring = detail::after(name, "shm:")) {
    return detail::open_shm_sink(*ring);
  }
  if (const std::optional<std::string> address = detail::after(name, "zmq+tcp://")) {
#ifdef RINGLANE_ZMQ
    return detail::open_zeromq_sink(*address);
#else
    detail::lack_zeromq(name);
#endif
  }
  detail::refuse("'{}' is not shm:NAME or zmq+tcp://ADDRESS:PORT", name);
}

std::function<void(const Result&)> forward_to(Producer& producer) {
  return [&producer](const Result& result) {
    if (!result.rejected) {
      producer.write(payload_of(result), {.frame_id = result.info.frame_id,
                                          .arrival_ns = result.info.arrival_ns,
                                          .acquisition = result.info.acquisition});
    }
  };
}

struct FileSink::State : OutputFile {
  using OutputFile::OutputFile;
};

FileSink::FileSink(const std::string& path) : state_(std::make_shared<State>(path)) {}

void FileSink::operator()(const Result& result) const {
  if (!result.rejected) {
    state_->write(payload_of(result));
  }
}

void FileSink::close() const { state_->commit(); }

}  // namespace ringlane::stream

#include "stream/sinks/outputs.hpp"

#include <algorithm>
#include <utility>

#include "stream/layouts.hpp"
#include "stream/support.hpp"

namespace ringlane::stream::detail {

Outputs::Outputs(const Options& options)
    : sinks_(options.sinks), stage_(choose_row_stage(options)) {
  if (std::ranges::count(sinks_, nullptr) != 0) {
    refuse("stream: a sink is null");
  }
  takes_rows_ = std::ranges::any_of(sinks_, &Sink::takes_rows);
  observed_ = stage_ && options.stages[*stage_].observer;
  if (takes_rows_ && stage_ && !observed_ && options.results == Memory::device) {
    refuse(
        "stream: sinks need the last output on the host; leave Options::results as Memory::host");
  }
}

void Outputs::open(SinkSetup setup, const Options& options) {
  if (stage_) {
    setup.layout = output_layout(options.stages[*stage_]);
    setup.row_bytes = options.stages[*stage_].out_bytes;
    setup.sized_by_first_page = false;
  }
  while (opened_ < sinks_.size()) {
    sinks_[opened_++]->open(setup);
  }
}

void Outputs::start() const {
  for (const std::shared_ptr<Sink>& sink : sinks_) {
    sink->start();
  }
}

void Outputs::write(const Result& result) const {
  for (const std::shared_ptr<Sink>& sink : sinks_) {
    const bool has_row = !result.rejected && sink->takes_rows();
    sink->write(result, !has_row    ? std::span<const std::byte>()
                        : observed_ ? result.observations[*stage_]
                        : stage_    ? result.out
                                    : result.page);
  }
}

std::exception_ptr Outputs::close(bool failed) {
  std::exception_ptr first;
  for (const std::shared_ptr<Sink>& sink : std::span{sinks_}.first(std::exchange(opened_, 0))) {
    try {
      sink->close(failed || first);
    } catch (...) {
      first = first ? first : std::current_exception();
    }
  }
  return first;
}

}  // namespace ringlane::stream::detail

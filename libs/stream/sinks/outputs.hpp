#pragma once

#include <memory>
#include <optional>
#include <ringlane/stream/sinks.hpp>
#include <vector>

namespace ringlane::stream::detail {

/// A pipeline's sinks, and which part of a result is their row.
class Outputs {
 public:
  /// Throws Error if the host would not get the rows.
  explicit Outputs(const Options& options);
  Outputs(const Outputs&) = delete;
  Outputs& operator=(const Outputs&) = delete;
  /// Closes the sinks as failed, unless they are closed.
  ~Outputs() { close(true); }

  /// Whether the rows are the pages themselves.
  [[nodiscard]] bool need_pages() const { return takes_rows_ && !stage_; }

  /// `setup` describes the pages. Each sink is told of the rows instead.
  void open(SinkSetup setup, const Options& options);
  void start() const;
  void write(const Result& result) const;
  /// Closes every sink, and returns the first failure.
  std::exception_ptr close(bool failed);

 private:
  std::vector<std::shared_ptr<Sink>> sinks_;
  std::size_t opened_ = 0;
  bool takes_rows_ = false;
  std::optional<std::size_t> stage_;
  bool observed_ = false;  // That stage is an observer.
};

}  // namespace ringlane::stream::detail

// Output for people.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ringlane::cli {

using Row = std::vector<std::string>;

/// Lines up the rows' cells. `alignment` has an 'l' or an 'r' for each column; the default is 'l'.
std::string format_table(const std::vector<Row>& rows, std::string_view alignment = {});

/// "512 B", "79.6 GiB".
std::string format_bytes(std::size_t bytes);

/// "2.91 us", "1.20 s".
std::string format_duration(std::chrono::duration<double> duration);

/// A line on standard error, in the place of any StatusLine.
void note(std::string_view message);
void warn(std::string_view message);

/// Silences those two, or ends that. Any thread may call it.
void hush(bool silent);

/// A line on standard error that is rewritten, if that is a terminal and the work takes long.
class StatusLine {
 public:
  StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine();

  /// Whether it is time to show() another.
  [[nodiscard]] bool due() const;
  void show(std::string_view text);

 private:
  std::chrono::steady_clock::time_point next_update_;
  bool on_terminal_;
  bool shown_ = false;
};

/// A StatusLine that counts work done.
class Progress {
 public:
  Progress(std::string_view unit, std::uint64_t total) : unit_(unit), total_(total) {}

  void update(std::uint64_t done);

 private:
  std::string unit_;
  std::uint64_t total_;
  StatusLine line_;
};

}  // namespace ringlane::cli

#include "cli/text.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

namespace ringlane::cli {
namespace {

// Shorter work shows no progress, and longer work is not slowed by it.
constexpr std::chrono::milliseconds kProgressInterval{250};
constexpr std::string_view kClearLine = "\r\x1b[K";

// Any thread writes it. It guards no data, so relaxed order suffices.
std::atomic<bool> hushed;

std::string three_digits(double value, std::string_view unit) {
  const int decimals = value < 9.995 ? 2 : value < 99.95 ? 1 : 0;
  return fmt::format("{:.{}f} {}", value, decimals, unit);
}

}  // namespace

std::string format_table(const std::vector<Row>& rows, std::string_view alignment) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string table;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const bool right = column < alignment.size() && alignment[column] == 'r';
      line += right ? fmt::format("{:>{}}  ", row[column], widths[column])
                    : fmt::format("{:<{}}  ", row[column], widths[column]);
    }
    line.erase(line.find_last_not_of(' ') + 1);
    table += line + '\n';
  }
  return table;
}

std::string format_bytes(std::size_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) {
    value /= 1024;
  }
  return unit == 0 ? fmt::format("{} B", bytes) : three_digits(value, kUnits[unit]);
}

std::string format_duration(std::chrono::duration<double> duration) {
  const double seconds = duration.count();
  if (seconds < 1e-3) {
    return three_digits(seconds * 1e6, "us");
  }
  return seconds < 1 ? three_digits(seconds * 1e3, "ms") : three_digits(seconds, "s");
}

void note(std::string_view message) {
  if (!hushed.load(std::memory_order_relaxed)) {
    fmt::print(stderr, "{}ringlane: {}\n", isatty(STDERR_FILENO) != 0 ? kClearLine : "", message);
  }
}

void hush(bool silent) { hushed.store(silent, std::memory_order_relaxed); }

void warn(std::string_view message) { note(fmt::format("warning: {}", message)); }

StatusLine::StatusLine()
    : next_update_(std::chrono::steady_clock::now() + kProgressInterval),
      on_terminal_(isatty(STDERR_FILENO) != 0) {}

StatusLine::~StatusLine() {
  if (shown_) {
    std::fwrite(kClearLine.data(), 1, kClearLine.size(), stderr);
  }
}

bool StatusLine::due() const {
  return on_terminal_ && std::chrono::steady_clock::now() >= next_update_;
}

void StatusLine::show(std::string_view text) {
  // A line that wrapped could not be cleared.
  winsize window{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0) {
    text = text.substr(0, window.ws_col - 1U);
  }
  fmt::print(stderr, "{}{}", kClearLine, text);
  shown_ = true;
  next_update_ = std::chrono::steady_clock::now() + kProgressInterval;
}

void Progress::update(std::uint64_t done) {
  if (line_.due()) {
    line_.show(fmt::format("{} of {} {}", done, total_, unit_));
  }
}

}  // namespace ringlane::cli

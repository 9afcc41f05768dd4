#include "io/matrix_market.hpp"

#include <fast_float/fast_float.h>
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <deque>
#include <iterator>
#include <limits>
#include <ringlane/error.hpp>
#include <utility>

#include "base/output_file.hpp"
#include "io/containers.hpp"
#include "io/file.hpp"

namespace ringlane::io {
namespace {

constexpr std::size_t kMaxExtent = std::numeric_limits<std::int32_t>::max();
constexpr std::string_view kBanner = "%%MatrixMarket matrix coordinate real symmetric";

void split(std::string_view line, std::vector<std::string_view>& words) {
  const auto is_space = [](char c) { return c == ' ' || c == '\t' || c == '\f' || c == '\v'; };
  words.clear();
  for (const auto* end = line.begin();;) {
    const auto* begin = std::find_if_not(end, line.end(), is_space);
    if (begin == line.end()) {
      return;
    }
    end = std::find_if(begin, line.end(), is_space);
    words.emplace_back(begin, end);
  }
}

bool starts_comment(std::string_view word) { return word[0] == '%' || word[0] == '#'; }

std::string lower_case(std::string_view word) {
  std::string result(word);
  for (char& c : result) {
    c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  return result;
}

/// The start of a word, safe to show on a terminal.
std::string quote(std::string_view word) {
  constexpr std::size_t kShown = 40;
  std::string text(word.substr(0, kShown));
  std::ranges::replace_if(text, [](char c) { return c < ' ' || c > '~'; }, '?');
  return fmt::format("'{}{}'", text, word.size() > kShown ? "..." : "");
}

std::string_view without_plus(std::string_view word) {
  return word.starts_with('+') && !word.starts_with("+-") ? word.substr(1) : word;
}

std::size_t parse_count(const LineReader& lines, std::string_view word, std::string_view what,
                        std::size_t min, std::size_t max) {
  const std::string_view digits = without_plus(word);
  std::size_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc{} || end != digits.end() || value < min || value > max) {
    lines.refuse(fmt::format("the {} is {}; it must be a whole number from {} to {}", what,
                             quote(word), min, max));
  }
  return value;
}

double parse_value(const LineReader& lines, std::string_view word) {
  std::string text = lower_case(without_plus(word));
  std::ranges::replace(text, 'd', 'e');  // Fortran's exponent.
  double value = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = fast_float::from_chars(text.data(), last, value);
  if (error == std::errc::invalid_argument || end != last) {
    lines.refuse(fmt::format("{} is not a number", quote(word)));
  }
  if (std::isinf(value) && text.find("inf") == std::string::npos) {
    lines.refuse(fmt::format("{} is too large for float64", quote(word)));
  }
  return value;
}

/// Whether this could be the third line of a Harwell-Boeing file: a type such as RSA, then sizes.
bool is_harwell_boeing_type(const std::vector<std::string_view>& words) {
  const std::string type = words.size() >= 4 ? lower_case(words[0]) : "";
  return type.size() == 3 && type.find_first_of("rcpiq") == 0 &&
         type.find_first_of("suhzr", 1) == 1 && type.find_first_of("ae", 2) == 2;
}

[[noreturn]] void refuse_container(const LineReader& lines, const Container& container) {
  const std::string cause =
      container.advice == kUnpack
          ? fmt::format("an archive, or compressed ({}); unpack it, and name the .mtx or .npy file",
                        container.name)
          : fmt::format("a {} file; save the matrix as .npy or Matrix Market", container.name);
  throw Error(ErrorCode::invalid_argument, fmt::format("'{}' is {}", lines.path(), cause));
}

/// Says what else the file seems to be. `first` is the line that should have been the banner.
[[noreturn]] void refuse_other_format(LineReader& lines, std::string_view first) {
  std::string cause = fmt::format("it must start with a line like '{}'", kBanner);
  std::vector<std::string_view> words;
  if (first.starts_with("\xFF\xFE") || first.starts_with("\xFE\xFF")) {
    cause = "it is UTF-16 text; save it as UTF-8";
  } else if (first.starts_with("\x93NUMPY")) {
    cause = "it is a .npy file that is gzipped or comes through a pipe; give the plain file";
  } else if (const Container* named = container_named(lines.path());
             named != nullptr && !has_extension(lines.path(), ".gz")) {
    refuse_container(lines, *named);
  } else if (lines.next()) {
    split(lines.next().value_or(""), words);
    if (is_harwell_boeing_type(words)) {
      cause = "it is a Harwell-Boeing file; convert it, or fetch its .mtx version";
    }
  }
  throw Error(ErrorCode::invalid_argument,
              fmt::format("'{}' is not Matrix Market: {}", lines.path(), cause));
}

template <class T>
void append_by_columns(std::string& text, std::span<const T> values, std::size_t columns) {
  for (std::size_t column = 0; column < std::min(columns, values.size()); ++column) {
    for (std::size_t index = column; index < values.size(); index += columns) {
      // A float's shortest form would read back as a different double.
      fmt::format_to(std::back_inserter(text), "{}\n", double{values[index]});
    }
  }
}

}  // namespace

MatrixMarketReader::MatrixMarketReader(std::string path) : lines_(std::move(path)) {
  // Text has no NUL, though it may start like some signature. refuse_other_format explains .npy.
  const std::string_view start = lines_.start();
  const Container* container = container_starting(start);
  if (container != nullptr && container->name != kNpy &&
      (container->advice == kUnpack || start.find('\0') != std::string_view::npos)) {
    refuse_container(lines_, *container);
  }
  read_banner();
  read_size();
}

void MatrixMarketReader::read_banner() {
  for (;;) {
    const std::optional<std::string_view> line = lines_.next();
    if (!line) {
      lines_.refuse(fmt::format("the file ends before a Matrix Market banner like '{}'", kBanner));
    }
    split(*line, words_);
    if (words_.empty()) {
      continue;
    }
    if (!starts_comment(words_[0])) {
      if (words_.size() <= 3 && std::isdigit(static_cast<unsigned char>(words_[0][0])) != 0) {
        lines_.refuse(fmt::format("this is not Matrix Market without a banner like '{}'", kBanner));
      }
      refuse_other_format(lines_, *line);
    }
    const std::string first = lower_case(words_[0]);
    if (first == "%%matrixmarket" || first == "%matrixmarket") {
      break;
    }
  }
  if (words_.size() != 5) {
    lines_.refuse(fmt::format("the banner must have five words, like '{}'", kBanner));
  }
  const auto choose = [&](std::size_t place, std::initializer_list<std::string_view> choices,
                          std::string_view wanted) {
    std::string word = lower_case(words_[place]);
    if (std::ranges::count(choices, word) == 0) {
      lines_.refuse(
          fmt::format("the banner says {}; it must say {}", quote(words_[place]), wanted));
    }
    return word;
  };
  choose(1, {"matrix"}, "matrix");
  coordinate_ = choose(2, {"coordinate", "array"}, "coordinate or array") == "coordinate";
  choose(3, {"real", "double", "integer", "unsigned-integer"},
         "real or integer, as the matrix must have real values");
  const std::string symmetry = choose(4, {"general", "symmetric", "hermitian", "skew-symmetric"},
                                      "general, symmetric or skew-symmetric");
  if (symmetry != "general") {
    symmetry_ = symmetry == "skew-symmetric" ? Symmetry::skew : Symmetry::symmetric;
  }
}

void MatrixMarketReader::read_size() {
  if (!next_words() || words_.size() != (coordinate_ ? 3 : 2)) {
    lines_.refuse(fmt::format("expected the numbers of {}",
                              coordinate_ ? "rows, columns and entries" : "rows and columns"));
  }
  rows_ = parse_count(lines_, words_[0], "number of rows", 0, kMaxExtent);
  columns_ = parse_count(lines_, words_[1], "number of columns", 0, kMaxExtent);
  if (symmetry_ != Symmetry::general && rows_ != columns_) {
    lines_.refuse(fmt::format("a symmetric matrix must be square, not {} x {}", rows_, columns_));
  }
  if (coordinate_) {
    entries_ = parse_count(lines_, words_[2], "number of entries", 0, kMaxExtent * kMaxExtent);
  } else if (symmetry_ == Symmetry::general) {
    entries_ = rows_ * columns_;
  } else {
    entries_ = rows_ * (symmetry_ == Symmetry::skew ? rows_ - 1 : rows_ + 1) / 2;
  }
}

bool MatrixMarketReader::next_words() {
  while (const std::optional<std::string_view> line = lines_.next()) {
    split(*line, words_);
    words_.erase(std::ranges::find_if(words_, starts_comment), words_.end());
    if (!words_.empty()) {
      return true;
    }
  }
  return false;
}

MatrixMarketReader::Entry MatrixMarketReader::top_of(std::size_t column) const {
  return {symmetry_ == Symmetry::skew ? column + 1 : halved() ? column : 0, column};
}

MatrixMarketReader::Entry MatrixMarketReader::after(const Entry& entry) const {
  return entry.row + 1 < rows_ ? Entry{entry.row + 1, entry.column} : top_of(entry.column + 1);
}

std::optional<MatrixMarketReader::Entry> MatrixMarketReader::next() {
  if (entries_read_ == entries_) {
    if (next_words()) {
      lines_.refuse(
          fmt::format("there is more than the {} entries that the size promises", entries_));
    }
    return std::nullopt;
  }
  if (!next_words()) {
    lines_.refuse(fmt::format("the file ends after {} of its {} entries", entries_read_, entries_));
  }
  if (words_.size() != (coordinate_ ? 3 : 1)) {
    lines_.refuse(fmt::format("expected {}, but the line has {} word{}",
                              coordinate_ ? "a row, a column and a value" : "one value",
                              words_.size(), words_.size() == 1 ? "" : "s"));
  }
  if (coordinate_) {
    last_ = {parse_count(lines_, words_[0], "row", 1, rows_) - 1,
             parse_count(lines_, words_[1], "column", 1, columns_) - 1};
  } else {
    last_ = entries_read_ == 0 ? top_of(0) : after(last_);
  }
  last_.value = parse_value(lines_, words_.back());
  ++entries_read_;
  return last_;
}

Array MatrixMarketReader::read() {
  Array matrix = coordinate_ ? read_coordinates() : read_array();
  if (halved()) {
    mirror(matrix);
  }
  return matrix;
}

// Both forms gather the entries first, so that a short file never costs the memory that it claims.
Array MatrixMarketReader::read_coordinates() {
  std::deque<std::pair<std::size_t, double>> entries;
  while (const std::optional<Entry> entry = next()) {
    entries.emplace_back(entry->row * columns_ + entry->column, entry->value);
  }
  Array matrix = Array::zeros(kFloat64, {rows_, columns_});
  for (const auto& [place, value] : entries) {
    matrix.values<double>()[place] += value;
  }
  return matrix;
}

Array MatrixMarketReader::read_array() {
  std::deque<double> values;
  while (const std::optional<Entry> entry = next()) {
    values.push_back(entry->value);
  }
  Array matrix = Array::zeros(kFloat64, {rows_, columns_});
  for (Entry place = top_of(0); const double value : values) {
    matrix.values<double>()[place.row * columns_ + place.column] = value;
    place = after(place);
  }
  return matrix;
}

void MatrixMarketReader::mirror(Array& matrix) const {
  const std::span<double> values = matrix.values<double>();
  for (std::size_t row = 0; row < rows_; ++row) {
    for (std::size_t column = 0; column < row; ++column) {
      if (!complete(values[row * columns_ + column], values[column * columns_ + row])) {
        refuse_both(row, column);
      }
    }
  }
}

// The format asks for the lower triangle, but files come with either.
bool MatrixMarketReader::complete(double& lower, double& upper) const {
  if (lower != 0 && upper != 0) {
    return false;
  }
  const double sign = symmetry_ == Symmetry::skew ? -1 : 1;
  if (lower != 0) {
    upper = sign * lower;
  } else if (upper != 0) {
    lower = sign * upper;
  }
  return true;
}

void MatrixMarketReader::refuse_both(std::size_t row, std::size_t column) const {
  throw Error(ErrorCode::invalid_argument,
              fmt::format("'{0}' gives both ({1}, {2}) and ({2}, {1}), though its banner "
                          "promises one triangle; if it holds both, make the banner say general",
                          lines_.path(), row + 1, column + 1));
}

std::string format_matrix_market_header(const Shape& shape) {
  return fmt::format("%%MatrixMarket matrix array real general\n{} {}\n", shape.at(0),
                     count_columns(shape));
}

std::string format_matrix_market_values(const Array& array) {
  std::string text;
  if (array.dtype == kFloat32) {
    append_by_columns(text, array.values<float>(), count_columns(array.shape));
  } else {
    append_by_columns(text, array.values<double>(), count_columns(array.shape));
  }
  return text;
}

void write_matrix_market(const std::string& path, const Array& array) {
  const std::string header = format_matrix_market_header(array.shape);
  const std::string values = format_matrix_market_values(array);
  write_file(path, {std::as_bytes(std::span{header}), std::as_bytes(std::span{values})});
}

}  // namespace ringlane::io

#include "io/npy_header.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>
#include <ringlane/error.hpp>

#include "io/npy.hpp"

namespace ringlane::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kVersionBytes = 2;
// A plain array's header takes about 128 bytes, and NumPy itself stops at 10,000.
constexpr std::size_t kMaxHeaderBytes = std::size_t{1} << 20;
// The format pads its header so that the elements can be mapped.
constexpr std::size_t kAlignmentBytes = 64;
constexpr char kHostOrder = std::endian::native == std::endian::little ? '<' : '>';
constexpr char kSwappedOrder = kHostOrder == '<' ? '>' : '<';

/// Reads "{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }", in any order and spacing.
class DictionaryParser {
 public:
  DictionaryParser(const InputFile& file, std::string_view text) : file_(file), rest_(text) {}

  NpyHeader parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<std::vector<std::size_t>> shape;
    expect("{");
    for_each_item("}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        descr = type_string();
      } else if (key == "fortran_order") {
        fortran_order = boolean();
      } else if (key == "shape") {
        shape = extents();
      } else {
        damaged("it has an unknown key");
      }
    });
    if (!descr || !fortran_order || !shape) {
      damaged("it needs 'descr', 'fortran_order' and 'shape'");
    }
    return {.dtype = dtype(*descr),
            .shape = *shape,
            .swapped = descr->starts_with(kSwappedOrder),
            .fortran_order = *fortran_order};
  }

 private:
  [[noreturn]] void damaged(std::string_view cause) const {
    refuse_file(file_, fmt::format("has a damaged .npy header: {}", cause));
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) {
      return false;
    }
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) {
      damaged(fmt::format("expected {}", token));
    }
  }

  /// Items with commas between them, and perhaps after the last.
  template <class F>
  void for_each_item(std::string_view close, const F& item) {
    while (!accept(close)) {
      item();
      if (!accept(",")) {
        expect(close);
        return;
      }
    }
  }

  std::string_view string() {
    const std::string_view quote = accept("\"") ? "\"" : "'";
    if (quote == "'") {
      expect(quote);
    }
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  std::string_view type_string() {
    if (accept("[") || accept("(")) {
      refuse_file(file_, "holds a structured array; save each field as an array of its own");
    }
    return string();
  }

  bool boolean() {
    if (accept("True")) {
      return true;
    }
    expect("False");
    return false;
  }

  std::vector<std::size_t> extents() {
    std::vector<std::size_t> shape;
    expect("(");
    for_each_item(")", [&] {
      if (shape.size() == kMaxDimensions) {
        damaged(fmt::format("it has more than {} dimensions", kMaxDimensions));
      }
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      if (error != std::errc{}) {
        damaged("an extent of its shape is negative, too large or not a number");
      }
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      accept("L");  // Python 2 marked its long integers.
    });
    return shape;
  }

  [[nodiscard]] DType dtype(std::string_view descr) const {
    descr.remove_prefix(std::min(descr.find_first_not_of("<>|="), descr.size()));
    if (descr.starts_with('O')) {
      refuse_file(file_, "holds pickled Python objects; convert it to numbers with astype()");
    }
    if (descr == "?") {
      return {DType::Kind::boolean, 1};
    }
    if (descr.size() >= 2) {
      DType found{static_cast<DType::Kind>(descr.front()), 0};
      const char* end = descr.data() + descr.size();
      if (std::from_chars(descr.data() + 1, end, found.size_bytes).ptr == end &&
          is_supported(found)) {
        return found;
      }
    }
    std::string shown(descr.substr(0, 16));
    std::ranges::replace_if(shown, [](char c) { return c < ' ' || c > '~'; }, '?');
    refuse_file(file_, fmt::format("holds elements of type '{}'; the types read are {}", shown,
                                   dtype_names()));
  }

  const InputFile& file_;
  std::string_view rest_;
};

std::string read_up_to(InputFile& file, std::size_t count) {
  std::string text(count, '\0');
  text.resize(file.read(std::as_writable_bytes(std::span{text})));
  return text;
}

std::string read_exactly(InputFile& file, std::size_t count) {
  std::string text = read_up_to(file, count);
  if (text.size() < count) {
    refuse_file(file, "is truncated: it ends inside its header");
  }
  return text;
}

void read_magic(InputFile& file) {
  const std::string start = read_up_to(file, kMagic.size());
  if (start.empty()) {
    refuse_file(file, "is empty");
  }
  if (start.starts_with("PK")) {
    refuse_file(file, "is an .npz archive; unzip it, and name one of the .npy files inside");
  }
  if (start.starts_with("\x1f\x8b")) {
    refuse_file(file, "is compressed; gunzip it first");
  }
  if (start.starts_with('\x80')) {
    refuse_file(file, "is a Python pickle; write the array with numpy.save");
  }
  if (!kMagic.starts_with(start)) {
    refuse_file(file, "is not an .npy file; write the array with numpy.save");
  }
}

}  // namespace

void refuse_file(const InputFile& file, std::string_view cause) {
  throw Error(ErrorCode::invalid_argument, fmt::format("'{}' {}", file.path(), cause));
}

NpyHeader read_npy_header(InputFile& file) {
  read_magic(file);
  const std::string version = read_exactly(file, kVersionBytes);
  const int major = static_cast<unsigned char>(version[0]);
  const int minor = static_cast<unsigned char>(version[1]);
  if (major < 1 || major > 3 || minor != 0) {
    refuse_file(file,
                fmt::format("is .npy version {}.{}; versions 1.0 to 3.0 are read", major, minor));
  }
  const std::string length_field = read_exactly(file, major == 1 ? 2 : 4);
  std::size_t length = 0;
  for (std::size_t i = 0; i < length_field.size(); ++i) {
    length |= std::size_t{static_cast<unsigned char>(length_field[i])} << (8 * i);
  }
  if (length > kMaxHeaderBytes) {
    refuse_file(
        file, fmt::format("claims a header of {} bytes; the limit is {}", length, kMaxHeaderBytes));
  }
  return DictionaryParser(file, read_exactly(file, length)).parse();
}

std::string format_npy_header(DType dtype, const std::vector<std::size_t>& shape,
                              std::size_t min_bytes) {
  std::string extents;
  for (const std::size_t extent : shape) {
    extents += fmt::format("{}{}", extents.empty() ? "" : ", ", extent);
  }
  std::string text =
      fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  dtype.size_bytes == 1 ? '|' : kHostOrder, static_cast<char>(dtype.kind),
                  dtype.size_bytes, extents, shape.size() == 1 ? "," : "");
  constexpr std::size_t kPreambleBytes = kMagic.size() + kVersionBytes + 2;
  text.resize(std::max(kPreambleBytes + text.size() + 1, min_bytes) - kPreambleBytes - 1, ' ');
  text.append(kAlignmentBytes - 1 - (kPreambleBytes + text.size()) % kAlignmentBytes, ' ');
  text += '\n';

  std::string header(kMagic);
  header += {1, 0, static_cast<char>(text.size() & 0xff), static_cast<char>(text.size() >> 8)};
  return header + text;
}

}  // namespace ringlane::io

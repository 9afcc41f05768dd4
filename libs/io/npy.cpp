#include "io/npy.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <ringlane/error.hpp>
#include <utility>

#include "base/output_file.hpp"
#include "io/file.hpp"
#include "io/npy_header.hpp"

namespace ringlane::io {
namespace {

std::string describe(DType dtype, const Shape& shape) {
  std::string text = to_string(dtype);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    text += fmt::format("{}{}", axis == 0 ? ' ' : 'x', shape[axis]);
  }
  return text;
}

/// The bytes that such an array takes, if this machine has that many.
std::optional<std::size_t> size_if_it_fits(DType dtype, const Shape& shape) {
  const auto memory_bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * getpagesize());
  const std::size_t size_bytes = size_of(dtype, shape);
  return size_bytes <= memory_bytes ? std::optional(size_bytes) : std::nullopt;
}

void check_size(const InputFile& file, const NpyHeader& header, std::size_t found_bytes) {
  const std::string array = describe(header.dtype, header.shape);
  const std::size_t size_bytes = size_of(header.dtype, header.shape);
  if (found_bytes < size_bytes) {
    refuse_file(file, fmt::format("is truncated: {} takes {} bytes, and it has {}", array,
                                  size_bytes, found_bytes));
  }
  if (found_bytes > size_bytes) {
    refuse_file(file, fmt::format("goes on after its {}; it is damaged, or several arrays were "
                                  "saved to one file",
                                  array));
  }
}

std::vector<std::byte> read_elements(InputFile& file, const NpyHeader& header) {
  const std::optional<std::size_t> size_bytes = size_if_it_fits(header.dtype, header.shape);
  if (!size_bytes) {
    refuse_file(file, fmt::format("claims to hold {}, which is more than this machine's memory",
                                  describe(header.dtype, header.shape)));
  }
  check_size(file, header, file.remaining_bytes().value_or(*size_bytes));

  // Step by step, so that a pipe that promises much and brings little touches little memory. One
  // byte more than is due shows whether it goes on.
  constexpr std::size_t kStepBytes = std::size_t{1} << 20;
  const std::size_t limit_bytes = *size_bytes + 1;
  std::vector<std::byte> bytes;
  bytes.reserve(limit_bytes);
  std::size_t filled = 0;
  while (filled == bytes.size() && filled < limit_bytes) {
    bytes.resize(std::min(filled + kStepBytes, limit_bytes));
    filled += file.read(std::span{bytes}.subspan(filled));
  }
  check_size(file, header, filled);
  bytes.resize(filled);
  return bytes;
}

template <std::size_t kWordBytes>
void reverse_words(std::span<std::byte> bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += kWordBytes) {
    std::ranges::reverse(bytes.subspan(at).first<kWordBytes>());
  }
}

void swap_byte_order(Array& array) {
  // A complex number is two words.
  switch (array.dtype.size_bytes / (array.dtype.kind == DType::Kind::complex ? 2 : 1)) {
    case 2:
      return reverse_words<2>(array.bytes);
    case 4:
      return reverse_words<4>(array.bytes);
    case 8:
      return reverse_words<8>(array.bytes);
    default:
      return;
  }
}

/// Where the element with this index in C order lies in Fortran order.
std::size_t fortran_index(std::size_t index, std::span<const std::size_t> shape) {
  std::size_t result = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    result = result * shape[axis] + index % shape[axis];
    index /= shape[axis];
  }
  return result;
}

/// The first axis is contiguous in the source and the last in the result, so each plane that those
/// two span is a transpose, done in tiles that stay in the cache.
void reorder_from_fortran(Array& array) {
  constexpr std::size_t kTile = 32;
  Shape shape = array.shape;
  std::erase(shape, 1U);
  if (shape.size() < 2 || array.bytes.empty()) {
    return;
  }
  const std::size_t element_bytes = array.dtype.size_bytes;
  const std::size_t rows = shape.front();
  const std::size_t columns = shape.back();
  const std::size_t planes = array.size() / (rows * columns);
  std::vector<std::byte> result(array.bytes.size());
  for (std::size_t plane = 0; plane < planes; ++plane) {
    const std::size_t source_plane =
        fortran_index(plane, std::span{shape}.subspan(1, shape.size() - 2));
    for (std::size_t left = 0; left < columns; left += kTile) {
      const std::size_t right = std::min(left + kTile, columns);
      for (std::size_t row = 0; row < rows; ++row) {
        for (std::size_t column = left; column < right; ++column) {
          const std::size_t from = (column * planes + source_plane) * rows + row;
          const std::size_t to = (row * planes + plane) * columns + column;
          std::memcpy(&result[to * element_bytes], &array.bytes[from * element_bytes],
                      element_bytes);
        }
      }
    }
  }
  array.bytes = std::move(result);
}

}  // namespace

Array Array::zeros(DType dtype, std::vector<std::size_t> shape) {
  if (shape.size() > kMaxDimensions) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("an array has at most {} dimensions", kMaxDimensions));
  }
  const std::optional<std::size_t> size_bytes = size_if_it_fits(dtype, shape);
  if (!size_bytes) {
    throw Error(
        ErrorCode::out_of_memory,
        fmt::format("an array of {} is more than this machine's memory", describe(dtype, shape)));
  }
  return {dtype, std::move(shape), std::vector<std::byte>(*size_bytes)};
}

std::string describe(const Array& array) { return describe(array.dtype, array.shape); }

Array read_npy(const std::string& path) {
  InputFile file(path);
  return read_npy_array(file, read_npy_header(file));
}

Array read_npy_array(InputFile& file, const NpyHeader& header) {
  Array array{header.dtype, header.shape, read_elements(file, header)};
  if (header.swapped) {
    swap_byte_order(array);
  }
  if (header.fortran_order) {
    reorder_from_fortran(array);
  }
  return array;
}

NpyMatrixReader::NpyMatrixReader(const std::string& path)
    : file_(path), header_(read_npy_header(file_)), data_offset_bytes_(file_.position()) {
  check_size(file_, header_, file_.remaining_bytes().value_or(0));
}

Array NpyMatrixReader::read(std::span<const std::size_t> lines,
                            std::span<const std::size_t> places) {
  const std::size_t element_bytes = header_.dtype.size_bytes;
  const std::size_t length = header_.shape.at(by_columns() ? 0 : 1);
  const auto apart = [](std::size_t place, std::size_t next) { return next != place + 1; };
  Array array = Array::zeros(header_.dtype, {lines.size(), places.size()});
  std::byte* filled = array.bytes.data();
  for (const std::size_t line : lines) {
    for (auto first = places.begin(); first != places.end();) {
      const auto last = std::min(std::adjacent_find(first, places.end(), apart), places.end() - 1);
      const std::span run(filled, (*last - *first + 1) * element_bytes);
      file_.read_at(data_offset_bytes_ + (line * length + *first) * element_bytes, run);
      filled += run.size();
      first = last + 1;
    }
  }
  if (header_.swapped) {
    swap_byte_order(array);
  }
  return array;
}

void write_npy(const std::string& path, const Array& array) {
  const std::string header = format_npy_header(array.dtype, array.shape);
  write_file(path, {std::as_bytes(std::span{header}), array.bytes});
}

}  // namespace ringlane::io

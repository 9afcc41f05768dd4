#include <ringlane/linalg/files.hpp>
#include <utility>

#include "base/output_file.hpp"
#include "io/file.hpp"
#include "io/matrices.hpp"
#include "linalg/layout.hpp"

namespace ringlane::linalg {

double HostMatrix::operator[](std::size_t index) const {
  return scalar == Scalar::float32 ? reinterpret_cast<const float*>(bytes.data())[index]
                                   : reinterpret_cast<const double*>(bytes.data())[index];
}

MatrixFile::MatrixFile(std::string path)
    : reader_(std::make_unique<io::MatrixReader>(std::move(path))) {}
MatrixFile::MatrixFile(MatrixFile&&) noexcept = default;
MatrixFile& MatrixFile::operator=(MatrixFile&&) noexcept = default;
MatrixFile::~MatrixFile() = default;

const std::vector<std::size_t>& MatrixFile::shape() const { return reader_->shape(); }

Scalar MatrixFile::scalar() const { return io::scalar_of(reader_->dtype()); }

std::string MatrixFile::describe_shape() const { return io::format_shape(shape()); }

std::string MatrixFile::describe_format() const {
  const io::MatrixMarketReader* market = reader_->market();
  if (market == nullptr) {
    return to_string(reader_->dtype());
  }
  return market->halved() ? "symmetric Matrix Market" : "general Matrix Market";
}

HostMatrix MatrixFile::read(Scalar scalar) {
  io::Array array = reader_->read();
  const std::size_t columns = io::count_columns(array.shape);
  io::with_values(array, [&](auto values) {
    for (std::size_t index = 0; index < values.size(); ++index) {
      if (!std::isfinite(values[index])) {
        io::refuse_not_finite({1, index / columns, index % columns, values[index]},
                              reader_->path());
      }
    }
  });
  return io::to_host_matrix(io::convert(std::move(array), io::dtype_of(scalar), reader_->path()));
}

SymmetricMatrix MatrixFile::read_symmetric(Scalar scalar, const SymmetricOptions& options) {
  reader_->check_square();
  io::Array array = reader_->read();
  if (options.check) {
    io::check_asymmetry(io::worst_asymmetry(array), *reader_, io::dtype_of(scalar));
  }
  io::mirror(array, options.triangle);
  const io::Flaw not_finite = io::first_not_finite(array);
  return {io::to_host_matrix(io::convert(std::move(array), io::dtype_of(scalar), reader_->path())),
          io::entry_in(options.triangle, not_finite)};
}

HostMatrix download_factor(const Matrix& factor, Triangle triangle, const Window& window) {
  const Matrix a = checked(factor, "the factor");
  if (a.order != Order::row_major) {
    refuse("the factor", "it must be row-major; describe it as its transpose");
  }
  io::check_window(window, a.rows, a.columns);
  io::Array values = io::Array::zeros(io::dtype_of(a.scalar), {window.height, window.width});
  const std::size_t pitch = a.leading_dimension;
  const std::size_t row_bytes = window.width * size_of(a.scalar);
  const std::size_t rows_at_once = window.width == pitch ? window.height : 1;
  for (std::size_t i = 0; i < window.height; i += rows_at_once) {
    const auto rows = std::span{values.bytes}.subspan(i * row_bytes, rows_at_once * row_bytes);
    a.buffer.view(((window.row + i) * pitch + window.column) * size_of(a.scalar), rows.size())
        .download(rows);
  }
  io::keep_only(values, window, triangle);
  return io::to_host_matrix(std::move(values));
}

void check_matrix_path(const std::string& path) {
  io::check_output_name(path);
  check_writable(path);
}

void write_matrix(const std::string& path, const HostMatrix& matrix) {
  const io::DType dtype = io::dtype_of(matrix.scalar);
  if (matrix.shape.empty() || matrix.shape.size() > 2 ||
      io::size_of(dtype, matrix.shape) != matrix.bytes.size()) {
    refuse("write_matrix", "the shape must be a vector's or a matrix's, and match the bytes");
  }
  io::check_output_name(path);
  if (io::names_matrix_market(path)) {
    io::write_matrix_market(path, {dtype, matrix.shape, matrix.bytes});
  } else {
    const std::string header = io::format_npy_header(dtype, matrix.shape);
    write_file(path, {std::as_bytes(std::span{header}), matrix.bytes});
  }
}

}  // namespace ringlane::linalg

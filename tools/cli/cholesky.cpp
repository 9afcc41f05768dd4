#include <chrono>
#include <ringlane/linalg.hpp>
#include <ringlane/linalg/check.hpp>

#include "cli/cholesky_report.hpp"
#include "cli/cholesky_request.hpp"
#include "cli/command.hpp"
#include "cli/matrices.hpp"
#include "cli/parse.hpp"
#include "cli/session.hpp"

namespace ringlane::cli {
namespace {

template <class T>
T read_one(const Buffer& buffer) {
  T value{};
  buffer.download(std::span{&value, 1});
  return value;
}

linalg::Matrix allocate_matrix(const CholeskyRequest& request, const Device& device,
                               std::size_t columns) {
  return {.buffer = device.allocate(request.n * columns * request.dtype.size_bytes),
          .scalar = request.scalar(),
          .rows = static_cast<std::int64_t>(request.n),
          .columns = static_cast<std::int64_t>(columns)};
}

/// Exactly symmetric, and in the request's dtype.
io::Array read_symmetric(CholeskyRequest& request) {
  io::Array matrix = request.a->read();
  if (!request.taken) {
    check_asymmetry(worst_asymmetry(matrix), largest_entry(matrix), *request.a, request.dtype);
  }
  mirror(matrix, request.taken.value_or(request.triangle));
  return convert(std::move(matrix), request.dtype, request.a->path());
}

CholeskyOutcome factor(const CholeskyRequest& request, const Device& device, const Queue& queue,
                       const linalg::Cholesky& cholesky, const linalg::Matrix& a) {
  const linalg::Residual residual(device, a, request.triangle);
  const auto start = std::chrono::steady_clock::now();
  cholesky.factor(queue, {.label = "cholesky"}).wait();
  CholeskyOutcome outcome{.time = std::chrono::steady_clock::now() - start};
  outcome.info = read_one<std::int32_t>(cholesky.info());
  if (outcome.info == 0) {
    const Buffer logdet = device.allocate(sizeof(double));
    cholesky.log_determinant(queue, logdet, {.label = "log-determinant"}).wait();
    outcome.logdet = read_one<double>(logdet);
    outcome.residual_ratio = residual.ratio();
  }
  return outcome;
}

io::Array download_factor(const CholeskyRequest& request, const Buffer& factor,
                          const Window& window) {
  io::Array values = io::Array::zeros(request.dtype, {window.height, window.width});
  const std::size_t element_bytes = request.dtype.size_bytes;
  const std::size_t rows_at_once = window.width == request.n ? window.height : 1;
  for (std::size_t i = 0; i < window.height; i += rows_at_once) {
    const auto rows = std::span{values.bytes}.subspan(i * window.width * element_bytes,
                                                      rows_at_once * window.width * element_bytes);
    factor.view(((window.row + i) * request.n + window.column) * element_bytes, rows.size())
        .download(rows);
  }
  keep_only(values, window, request.triangle);
  return values;
}

class CholeskyCommand final : public Command {
 public:
  Usage usage() override { return flags_.usage(); }

  Result run(Session& session) override {
    if (!flags_.grid.empty() || !flags_.block.empty()) {
      refuse("cholesky", "--grid and --block deal the matrix to ranks, so they need --mpi");
    }
    CholeskyRequest request(flags_);
    const Device& device = session.device();
    check_memory(request, device);

    const linalg::Matrix a = allocate_matrix(request, device, request.n);
    io::Array host = request.a ? read_symmetric(request) : io::Array{};
    io::Array sides =
        request.b ? convert(request.b->read(), request.dtype, flags_.sides) : io::Array{};
    const auto fill = [&] {
      request.a ? a.buffer.upload(std::span{host.bytes}) : linalg::generate(device, a);
    };
    const linalg::Cholesky cholesky(device, a, request.triangle);
    const Queue queue = device.make_queue({.name = "cholesky"});
    if (request.warms_up(device)) {
      fill();
      cholesky.factor(queue, {.label = "warm-up"}).wait();
    }
    fill();
    host = {};

    CholeskyOutcome outcome = factor(request, device, queue, cholesky, a);
    if (outcome.info == 0) {
      if (request.b) {
        const linalg::Matrix b = allocate_matrix(request, device, request.sides());
        b.buffer.upload(std::span{sides.bytes});
        cholesky.solve(queue, b, {.label = "solve"}).wait();
        b.buffer.download(std::span{sides.bytes});
        write_matrix(flags_.solution, sides);
      }
      if (!flags_.output.empty()) {
        write_matrix(flags_.output,
                     download_factor(request, a.buffer, {0, 0, request.n, request.n}));
      }
      if (request.window) {
        outcome.window = download_factor(request, a.buffer, *request.window);
      }
    }
    return report_cholesky(request, device, outcome);
  }

 private:
  void check_memory(const CholeskyRequest& request, const Device& device) const {
    const auto n = static_cast<double>(request.n);
    double columns = n + static_cast<double>(request.sides());
    if (device.capabilities().host_memory && (request.a || !flags_.output.empty())) {
      columns += n;  // The copy that is read or written.
    }
    request.check_room(n * columns * static_cast<double>(request.dtype.size_bytes),
                       describe(device), device.info().memory_bytes);
  }

  CholeskyFlags flags_;
};

}  // namespace

std::unique_ptr<Command> make_cholesky_command() { return std::make_unique<CholeskyCommand>(); }

}  // namespace ringlane::cli

#include <chrono>
#include <ringlane/linalg.hpp>
#include <ringlane/linalg/check.hpp>

#include "cli/cholesky_report.hpp"
#include "cli/cholesky_request.hpp"
#include "cli/command.hpp"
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
  return {.buffer = device.allocate(request.n * columns * size_of(request.scalar)),
          .scalar = request.scalar,
          .rows = static_cast<std::int64_t>(request.n),
          .columns = static_cast<std::int64_t>(columns)};
}

CholeskyOutcome factor(const CholeskyRequest& request, const Device& device, const Queue& queue,
                       const linalg::Cholesky& cholesky, const linalg::Matrix& a,
                       const std::optional<linalg::Entry>& not_finite) {
  const linalg::Residual residual(device, a, request.triangle);
  const auto start = std::chrono::steady_clock::now();
  cholesky.factor(queue, {.label = "cholesky"}).wait();
  CholeskyOutcome outcome{.time = std::chrono::steady_clock::now() - start,
                          .not_finite = not_finite};
  outcome.set_info(read_one<std::int32_t>(cholesky.info()));
  if (outcome.info == 0) {
    const Buffer logdet = device.allocate(sizeof(double));
    cholesky.log_determinant(queue, logdet, {.label = "log-determinant"}).wait();
    outcome.logdet = read_one<double>(logdet);
    outcome.residual_ratio = residual.ratio();
  }
  return outcome;
}

class CholeskyCommand final : public Command {
 public:
  Usage usage() override { return flags_.usage(); }

  Result run(Session& session) override {
    if (!flags_.grid.empty() || !flags_.block.empty()) {
      refuse("cholesky", "--grid and --block distribute the matrix over ranks, so they need --mpi");
    }
    CholeskyRequest request(flags_);
    const Device& device = session.device();
    check_memory(request, device);

    const linalg::Matrix a = allocate_matrix(request, device, request.n);
    linalg::SymmetricMatrix host = request.a
                                       ? request.a->read_symmetric(request.scalar, request.reading)
                                       : linalg::SymmetricMatrix{};
    linalg::HostMatrix sides = request.b ? request.b->read(request.scalar) : linalg::HostMatrix{};
    const auto fill = [&] {
      request.a ? a.buffer.upload(std::span{host.entries.bytes}) : linalg::generate(device, a);
    };
    const linalg::Cholesky cholesky(device, a, request.triangle);
    const Queue queue = device.make_queue({.name = "cholesky"});
    if (request.warms_up(device)) {
      fill();
      cholesky.factor(queue, {.label = "warm-up"}).wait();
    }
    fill();
    host.entries = {};

    CholeskyOutcome outcome = factor(request, device, queue, cholesky, a, host.not_finite);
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
                     download_factor(a, request.triangle, {0, 0, request.n, request.n}));
      }
      if (request.window) {
        outcome.window = download_factor(a, request.triangle, *request.window);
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
    request.check_room(n * columns * static_cast<double>(size_of(request.scalar)), describe(device),
                       device.info().memory_bytes);
  }

  CholeskyFlags flags_;
};

}  // namespace

std::unique_ptr<Command> make_cholesky_command() { return std::make_unique<CholeskyCommand>(); }

}  // namespace ringlane::cli

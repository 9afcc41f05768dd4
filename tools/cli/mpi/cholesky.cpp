#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <limits>
#include <ringlane/mpi/check.hpp>
#include <ringlane/mpi/cholesky.hpp>
#include <ringlane/mpi/files.hpp>

#include "cli/cholesky_report.hpp"
#include "cli/cholesky_request.hpp"
#include "cli/mpi/commands.hpp"
#include "cli/parse.hpp"
#include "cli/session.hpp"
#include "mpi/gather.hpp"

namespace ringlane::cli {
namespace {

using mpi::detail::from_all;

// A float64 tile of this side is 512 MiB, well within what one message carries.
constexpr std::uint64_t kMaxBlock = 8192;

mpi::GridOptions parse_grid(const std::string& text) {
  if (text.empty()) {
    return {};
  }
  const std::vector<std::string_view> sides = split(text, "xX,");
  if (sides.size() != 2) {
    refuse("--grid", fmt::format("'{}' is not ROWSxCOLUMNS", text));
  }
  const auto side = [](std::string_view digits) {
    return static_cast<int>(parse_unsigned("--grid", digits, 0, std::numeric_limits<int>::max()));
  };
  return {.rows = side(sides[0]), .columns = side(sides[1])};
}

void refuse_pipe(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored)) {
    refuse(fmt::format("'{}'", path),
           "with --mpi every rank reads it, so it must be a regular file, not a pipe or a device");
  }
}

std::string describe_file(const std::optional<linalg::MatrixFile>& file) {
  return file ? fmt::format("{} in {}", file->describe_shape(), file->describe_format()) : "none";
}

/// The memory that a rank needs.
struct Need {
  double host_bytes = 0;
  double device_bytes = 0;
};

class MpiCholeskyCommand final : public Command {
 public:
  explicit MpiCholeskyCommand(const mpi::Job& job) : job_(job) {}

  Usage usage() override { return flags_.usage(); }

  Result run(Session& session) override {
    mpi::GridOptions shape;
    job_.together([&] {
      shape = parse_grid(flags_.grid);
      block_ =
          flags_.block.empty() ? block_ : parse_unsigned("--block", flags_.block, 1, kMaxBlock);
      refuse_pipe(flags_.file);
      refuse_pipe(flags_.sides);
      request_.emplace(flags_);
    });
    check_ranks_agree();
    for (const std::string& path : {flags_.output, flags_.solution}) {
      if (!path.empty()) {
        mpi::check_matrix_path(job_, path);
      }
    }
    grid_.emplace(job_, shape);
    job_.together([&] { device_ = session.device(); });
    check_memory();
    return report_cholesky(*request_, device_, compute(*request_),
                           Distribution{grid_->rows(), grid_->columns(), block_});
  }

 private:
  /// Ranks that differed in any of this would wait for each other for ever.
  void check_ranks_agree() {
    const auto compare = [this](const std::string& what, const std::string& own) {
      const std::string first = from_all(job_, own).front();
      job_.together([&] {
        if (own != first) {
          refuse(what, fmt::format("it is {} here, but {} on rank 0; give every rank the same", own,
                                   first));
        }
      });
    };
    compare("FILE", describe_file(request_->a));
    compare("--solve", describe_file(request_->b));
    compare("the request",
            fmt::format("order {} in {}, blocks of {}, {} factor, --triangle '{}', -o '{}', "
                        "--solution '{}', --show '{}'",
                        request_->n, request_->dtype(), block_, flags_.upper ? "upper" : "lower",
                        flags_.triangle, flags_.output, flags_.solution, flags_.show));
  }

  /// Without its buffer.
  [[nodiscard]] mpi::Matrix layout(std::size_t columns) const {
    return {.scalar = request_->scalar,
            .rows = static_cast<std::int64_t>(request_->n),
            .columns = static_cast<std::int64_t>(columns),
            .row_block = block_,
            .column_block = block_};
  }

  [[nodiscard]] std::int64_t count_own(const mpi::Matrix& matrix) const {
    return grid_->rows_of(matrix).count(grid_->row()) *
           grid_->columns_of(matrix).count(grid_->column());
  }

  [[nodiscard]] Need own_need() const {
    // The factorisation's panels, as docs/mpi-cholesky.md counts them.
    const auto n = static_cast<double>(request_->n);
    const double width = std::min(n, static_cast<double>(block_));
    const double panel_bytes = (2 * n / grid_->rows() + 2 * n / grid_->columns() + width) * width *
                               static_cast<double>(size_of(request_->scalar));
    Need need{panel_bytes, device_.capabilities().host_memory ? 0 : panel_bytes};
    const auto add = [&](std::size_t columns, const std::optional<linalg::MatrixFile>& file,
                         bool leaves) {
      const auto entries = static_cast<double>(count_own(layout(columns)));
      const double bytes = entries * static_cast<double>(size_of(request_->scalar));
      // Reading holds the entries and their mirror images, before the device's memory is touched.
      const double read = !file ? 0 : 2 * entries * static_cast<double>(size_of(file->scalar()));
      if (device_.capabilities().host_memory) {
        need.host_bytes += std::max(read, file ? 2 * bytes : bytes);
      } else {
        need.host_bytes += std::max(read, leaves ? bytes : 0);
        need.device_bytes += bytes;
      }
    };
    add(request_->n, request_->a, !flags_.output.empty() || request_->window);
    add(request_->sides(), request_->b, true);
    return need;
  }

  /// Ranks that share a machine share its memory. Equal ids need not mean one device, as under
  /// Slurm's --gpus-per-task, so there each rank's need stands alone.
  void check_memory() const {
    std::array<char, MPI_MAX_PROCESSOR_NAME> name{};
    int length = 0;
    MPI_Get_processor_name(name.data(), &length);
    const std::vector<std::string> machines = from_all(job_, std::string(name.data()));
    const std::vector<Need> needs = from_all(job_, own_need());
    double host_bytes = 0;
    for (int rank = 0; rank < job_.size(); ++rank) {
      host_bytes += machines[rank] == machines[job_.rank()] ? needs[rank].host_bytes : 0;
    }
    job_.together([&] {
      request_->check_room(needs[job_.rank()].device_bytes, describe(device_),
                           device_.info().memory_bytes, " for one rank");
      request_->check_room(host_bytes, "the machine", sysconf(_SC_PHYS_PAGES) * getpagesize(),
                           " for the ranks on one machine");
    });
  }

  [[nodiscard]] mpi::Matrix allocate(std::size_t columns) const {
    mpi::Matrix matrix = layout(columns);
    job_.together(
        [&] { matrix.buffer = device_.allocate(count_own(matrix) * size_of(matrix.scalar)); });
    return matrix;
  }

  void upload(const std::vector<std::byte>& share, const mpi::Matrix& matrix) const {
    job_.together([&] { matrix.buffer.upload(std::span{share}); });
  }

  /// In place if the host can read them there, and otherwise in `copy`.
  std::span<const std::byte> entries_of(const mpi::Matrix& matrix,
                                        std::vector<std::byte>& copy) const {
    std::span<const std::byte> entries;
    job_.together([&] {
      if (device_.capabilities().host_memory) {
        entries = matrix.buffer.host_span<std::byte>();
      } else {
        copy.resize(matrix.buffer.size_bytes());
        matrix.buffer.download(std::span{copy});
        entries = copy;
      }
    });
    return entries;
  }

  CholeskyOutcome compute(CholeskyRequest& request) const {
    const mpi::Matrix a = allocate(request.n);
    const mpi::Matrix b = allocate(request.sides());
    mpi::SymmetricShare host;
    if (request.a) {
      host = read_symmetric_share(*grid_, a, *request.a, request.reading);
    }
    if (request.b) {
      upload(read_share(*grid_, b, *request.b), b);
    }
    const auto fill = [&] {
      request.a ? upload(host.bytes, a) : mpi::generate(*grid_, device_, a);
    };
    mpi::Cholesky cholesky(*grid_, device_, a, request.triangle);
    if (from_all(job_, int{request.warms_up(device_)}).front() != 0) {
      fill();
      std::ignore = cholesky.factor();
    }
    fill();
    host.bytes = std::vector<std::byte>();

    CholeskyOutcome outcome = factor(cholesky, a, host.not_finite);
    if (outcome.info != 0) {
      return outcome;
    }
    std::vector<std::byte> copy;
    if (request.b) {
      cholesky.solve(b);
      write_shares(*grid_, b, entries_of(b, copy), flags_.solution,
                   {.as_vector = request.b->shape().size() == 1});
    }
    if (!flags_.output.empty() || request.window) {
      const std::span entries = entries_of(a, copy);
      if (!flags_.output.empty()) {
        write_shares(*grid_, a, entries, flags_.output, {.only = request.triangle});
      }
      if (request.window) {
        outcome.window = gather_factor(*grid_, a, entries, request.triangle, *request.window);
      }
    }
    return outcome;
  }

  CholeskyOutcome factor(mpi::Cholesky& cholesky, const mpi::Matrix& a,
                         const std::optional<linalg::Entry>& not_finite) const {
    const mpi::Residual residual(*grid_, device_, a, request_->triangle);
    mpi::detail::check(MPI_Barrier(job_.communicator()), "exchange messages with the other ranks");
    const auto start = std::chrono::steady_clock::now();
    CholeskyOutcome outcome{.not_finite = not_finite};
    outcome.set_info(cholesky.factor());
    outcome.time = std::chrono::steady_clock::now() - start;
    if (outcome.info == 0) {
      outcome.logdet = cholesky.log_determinant();
      outcome.residual_ratio = residual.ratio();
    }
    return outcome;
  }

  mpi::Job job_;
  CholeskyFlags flags_;
  std::optional<CholeskyRequest> request_;
  std::optional<mpi::Grid> grid_;
  std::int64_t block_ = mpi::Matrix{}.row_block;
  Device device_;
};

}  // namespace

std::unique_ptr<Command> make_mpi_cholesky_command(const mpi::Job& job) {
  return std::make_unique<MpiCholeskyCommand>(job);
}

}  // namespace ringlane::cli

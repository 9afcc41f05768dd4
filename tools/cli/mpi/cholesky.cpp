#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <limits>
#include <ringlane/mpi/check.hpp>
#include <ringlane/mpi/cholesky.hpp>

#include "cli/cholesky_report.hpp"
#include "cli/cholesky_request.hpp"
#include "cli/mpi/commands.hpp"
#include "cli/mpi/gather.hpp"
#include "cli/mpi/share_input.hpp"
#include "cli/mpi/share_output.hpp"
#include "cli/parse.hpp"
#include "cli/session.hpp"
#include "mpi/shared_file.hpp"

namespace ringlane::cli {
namespace {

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

std::string describe_file(std::optional<MatrixFile>& file) {
  if (!file) {
    return "none";
  }
  const io::MatrixMarketReader* market = file->market();
  return fmt::format("{} in {}", format_shape(file->shape()),
                     market == nullptr  ? to_string(file->dtype())
                     : market->halved() ? "symmetric Matrix Market"
                                        : "general Matrix Market");
}

/// The memory that a rank needs.
struct Claim {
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
        mpi::detail::SharedFile::probe(job_, path);
      }
    }
    grid_.emplace(job_, shape);
    job_.together([&] { device_ = session.device(); });
    check_memory();
    return report_cholesky(*request_, device_, compute(*request_),
                           Dealing{grid_->rows(), grid_->columns(), block_});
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
                        request_->n, to_string(request_->dtype), block_,
                        flags_.upper ? "upper" : "lower", flags_.triangle, flags_.output,
                        flags_.solution, flags_.show));
  }

  /// Without its buffer.
  [[nodiscard]] mpi::Matrix layout(std::size_t columns) const {
    return {.scalar = request_->scalar(),
            .rows = static_cast<std::int64_t>(request_->n),
            .columns = static_cast<std::int64_t>(columns),
            .row_block = block_,
            .column_block = block_};
  }

  [[nodiscard]] Claim own_claim() const {
    // The factorisation's panels, as docs/mpi-cholesky.md counts them.
    const auto n = static_cast<double>(request_->n);
    const double width = std::min(n, static_cast<double>(block_));
    const double panel_bytes = (2 * n / grid_->rows() + 2 * n / grid_->columns() + width) * width *
                               static_cast<double>(request_->dtype.size_bytes);
    Claim claim{panel_bytes, device_.capabilities().host_memory ? 0 : panel_bytes};
    const auto add = [&](std::size_t columns, const std::optional<MatrixFile>& file, bool leaves) {
      const mpi::Matrix matrix = layout(columns);
      const double entries = static_cast<double>(grid_->rows_of(matrix).count(grid_->row())) *
                             static_cast<double>(grid_->columns_of(matrix).count(grid_->column()));
      const double bytes = entries * static_cast<double>(request_->dtype.size_bytes);
      // Reading holds the entries and their mirror images, before the device's memory is touched.
      const double read = !file ? 0 : 2 * entries * (file->dtype() == io::kFloat32 ? 4 : 8);
      if (device_.capabilities().host_memory) {
        claim.host_bytes += std::max(read, file ? 2 * bytes : bytes);
      } else {
        claim.host_bytes += std::max(read, leaves ? bytes : 0);
        claim.device_bytes += bytes;
      }
    };
    add(request_->n, request_->a, !flags_.output.empty() || request_->window);
    add(request_->sides(), request_->b, true);
    return claim;
  }

  /// Ranks that share a machine share its memory. Equal ids need not mean one device, as under
  /// Slurm's --gpus-per-task, so there each rank's claim stands alone.
  void check_memory() const {
    std::array<char, MPI_MAX_PROCESSOR_NAME> name{};
    int length = 0;
    MPI_Get_processor_name(name.data(), &length);
    const std::vector<std::string> machines = from_all(job_, std::string(name.data()));
    const std::vector<Claim> claims = from_all(job_, own_claim());
    double host_bytes = 0;
    for (int rank = 0; rank < job_.size(); ++rank) {
      host_bytes += machines[rank] == machines[job_.rank()] ? claims[rank].host_bytes : 0;
    }
    job_.together([&] {
      request_->check_room(claims[job_.rank()].device_bytes, describe(device_),
                           device_.info().memory_bytes, " for one rank");
      request_->check_room(host_bytes, "the machine", sysconf(_SC_PHYS_PAGES) * getpagesize(),
                           " for the ranks on one machine");
    });
  }

  Share allocate(mpi::Matrix& matrix) const {
    std::optional<Share> share;
    job_.together([&] {
      share.emplace(*grid_, matrix);
      matrix.buffer =
          device_.allocate(share->rows.size() * share->columns.size() * share->dtype.size_bytes);
    });
    return std::move(*share);
  }

  void upload(const io::Array& entries, const mpi::Matrix& matrix) const {
    job_.together([&] { matrix.buffer.upload(std::span{entries.bytes}); });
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
    mpi::Matrix a = layout(request.n);
    mpi::Matrix b = layout(request.sides());
    const Share a_share = allocate(a);
    const Share b_share = allocate(b);
    io::Array host = request.a ? read_symmetric_share(a_share, request) : io::Array{};
    if (request.b) {
      upload(read_share(b_share, *request.b), b);
    }
    const auto fill = [&] { request.a ? upload(host, a) : mpi::generate(*grid_, device_, a); };
    mpi::Cholesky cholesky(*grid_, device_, a, request.triangle);
    if (from_all(job_, int{request.warms_up(device_)}).front() != 0) {
      fill();
      std::ignore = cholesky.factor();
    }
    fill();
    host = {};

    CholeskyOutcome outcome = factor(cholesky, a);
    if (outcome.info != 0) {
      return outcome;
    }
    std::vector<std::byte> copy;
    if (request.b) {
      cholesky.solve(b);
      write_shares(b_share, entries_of(b, copy), flags_.solution, request.b->shape());
    }
    if (!flags_.output.empty() || request.window) {
      const std::span entries = entries_of(a, copy);
      if (!flags_.output.empty()) {
        write_shares(a_share, entries, flags_.output, {request.n, request.n}, request.triangle);
      }
      if (request.window) {
        outcome.window = a_share.collect(entries, {*request.window});
        keep_only(outcome.window, job_.rank() == 0 ? *request.window : Window{}, request.triangle);
      }
    }
    return outcome;
  }

  CholeskyOutcome factor(mpi::Cholesky& cholesky, const mpi::Matrix& a) const {
    const mpi::Residual residual(*grid_, device_, a, request_->triangle);
    mpi::detail::check(MPI_Barrier(job_.communicator()), "exchange messages with the other ranks");
    const auto start = std::chrono::steady_clock::now();
    CholeskyOutcome outcome{.info = cholesky.factor()};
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

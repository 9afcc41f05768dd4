// Each rank records a part with the usual recorder, and the parts are joined at the end.
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <limits>
#include <optional>
#include <random>
#include <ringlane/mpi/stream.hpp>

#include "io/containers.hpp"
#include "io/npy_header.hpp"
#include "mpi/gather.hpp"
#include "mpi/joined_parts.hpp"

namespace ringlane::mpi {
namespace {

namespace fs = std::filesystem;

/// What to add to the `row` and `offset` of each line of a part's index.
struct Shift {
  std::uint64_t rows = 0;
  std::uint64_t bytes = 0;
};

/// The longest header for such rows, which is as long as any that is written for them.
std::string describe_rows(io::DType dtype, io::Shape row_shape) {
  row_shape.insert(row_shape.begin(), std::numeric_limits<std::uint64_t>::max());
  return io::format_npy_header(dtype, row_shape);
}

void add_to_number(std::string& line, std::string_view key, std::uint64_t amount) {
  if (const std::size_t at = line.find(key); at != std::string::npos) {
    const char* digits = &line[at + key.size()];
    std::uint64_t value = 0;
    const char* end = std::from_chars(digits, line.data() + line.size(), value).ptr;
    line.replace(at + key.size(), end - digits, std::to_string(value + amount));
  }
}

}  // namespace

class JoinedRecorder::Part final : public stream::Sink {
 public:
  Part(const Job& job, std::string path, stream::RecordOptions options, bool names_ranks)
      : job_(job),
        path_(std::move(path)),
        index_path_(options.index.value_or(path_.empty() ? "" : path_ + ".index.jsonl")),
        options_(std::move(options)),
        names_ranks_(names_ranks),
        npy_(io::has_extension(path_, ".npy")) {
    for (const std::string& written : {path_, index_path_}) {
      if (!written.empty()) {
        detail::check_joinable(job_, written);
      }
    }
    job_.together([this] {
      const io::Container* format = io::container_named(path_);
      if (options_.rows_per_file != 0 || (format != nullptr && format->name == io::kHdf5)) {
        throw Error(ErrorCode::invalid_argument,
                    fmt::format("'{}': the ranks join only one raw or .npy file; give each a "
                                "recording of its own, with {{rank}} in its name",
                                path_));
      }
      stream::open_recorder(path_, options_);  // Refuses what one process would.
    });
  }

  [[nodiscard]] std::vector<std::string> outputs() const override {
    return live_ && recorder_ ? recorder_->outputs() : std::vector<std::string>{};
  }
  [[nodiscard]] bool takes_rows() const override { return !path_.empty(); }

  void open(const stream::SinkSetup& setup) override {
    live_ = options_.live.value_or(setup.live);
    for (const std::string& whole : {path_, index_path_}) {
      if (std::error_code absent;
          live_ && !options_.overwrite && fs::file_size(whole, absent) != 0 && !absent) {
        throw Error(ErrorCode::invalid_argument,
                    fmt::format("'{}' is there already, and may be a recording that cannot be made "
                                "again; choose another name, or ask to replace it (--overwrite)",
                                whole));
      }
    }
    part_path_ = name_of_part(path_);
    part_index_path_ =
        options_.index || path_.empty() ? name_of_part(index_path_) : part_path_ + ".index.jsonl";
    recorder_ = stream::open_recorder(
        part_path_, {.index = part_index_path_, .overwrite = options_.overwrite, .live = live_});
    recorder_->open(setup);
    if (npy_ && !setup.sized_by_first_page) {
      const io::DType dtype = setup.layout.element.value_or(io::DType{});
      rows_form_ = describe_rows(
          dtype, setup.layout.shape.value_or(io::Shape{setup.row_bytes / dtype.size_bytes}));
    }
  }

  void start() override { recorder_->start(); }

  void write(const stream::Result& result, std::span<const std::byte> row) override {
    recorder_->write(result, row);
    rows_ += result.rejected ? 0 : 1;
  }

  void close(bool failed) override {
    if (!recorder_) {
      return;
    }
    recorder_->close(failed);
    if (recorder_->outputs().empty()) {
      return;
    }
    if (npy_) {
      io::InputFile file(part_path_);
      header_ = io::read_npy_header(file);
      header_bytes_ = file.position();
    }
    adopt(part_, path_, part_path_);
    adopt(lines_, index_path_, part_index_path_);
    complete_ = true;
  }

  void check_rows() const { agree_on(rows_form_); }

  std::vector<std::string> commit() {
    job_.together([this] {
      if (!complete_) {
        throw Error(ErrorCode::system,
                    fmt::format("'{}' lacks this rank's part, and is not written",
                                path_.empty() ? index_path_ : path_));
      }
    });
    const std::string header = joined_header();
    const std::uint64_t own_bytes = part_ ? part_->size_bytes() - header_bytes_ : 0;
    Shift shift{.bytes = header.size() - header_bytes_};
    for (int rank = 0; const Shift& its : detail::from_all(job_, Shift{rows_, own_bytes})) {
      shift = rank++ < job_.rank() ? Shift{shift.rows + its.rows, shift.bytes + its.bytes} : shift;
    }
    // Neither file appears until the disk has room for both.
    std::optional<JoinedFile> index;
    std::optional<detail::SharedFile> rows;
    std::vector<std::string> written;
    if (lines_) {
      copy_lines(index.emplace(job_, index_path_), shift);
      index->join();
    }
    if (part_) {
      detail::join_parts(job_, rows.emplace(job_, path_), std::as_bytes(std::span{header}), *part_,
                         header_bytes_, !live_);
      rows->commit();
      written.push_back(path_);
    }
    if (index) {
      index->commit();
      written.push_back(index_path_);
    }
    remove_part();
    return written;
  }

 private:
  [[nodiscard]] std::string name_of_part(fs::path whole) const {
    if (whole.empty()) {
      return {};
    }
    const std::string stem =
        live_ ? whole.stem().string() : fmt::format(".ringlane-{:08x}", std::random_device{}());
    return whole.replace_filename(
        fmt::format("{}.rank{}{}", stem, job_.rank(), whole.extension().string()));
  }

  /// A job's part is needed only by this process, and must not outlast it.
  void adopt(std::optional<io::ScratchFile>& file, const std::string& whole,
             const std::string& part) const {
    if (!part.empty()) {
      file.emplace(whole, part);
      if (std::error_code ignored; !live_) {
        fs::remove(part, ignored);
      }
    }
  }

  void remove_part() {
    for (const std::string& path : {part_path_, part_index_path_}) {
      std::error_code ignored;
      fs::remove(path, ignored);
    }
    recorder_.reset();
    part_.reset();
    lines_.reset();
    complete_ = false;
  }

  /// Collective. A rank that gives an empty form has no say.
  void agree_on(const std::string& form) const {
    std::vector<std::string> forms = detail::from_all(job_, form);
    std::erase(forms, "");
    job_.together([&] {
      if (!form.empty() && form != forms.front()) {
        throw Error(
            ErrorCode::invalid_argument,
            fmt::format("'{}': the rows differ in type or shape from an earlier rank's, and "
                        "cannot make one array; write raw bytes, or put {{rank}} in the name",
                        path_));
      }
    });
  }

  /// Collective. The size of frames may be learnt from packets, which a rank without rows has not
  /// seen, so the first rank that has rows decides.
  [[nodiscard]] std::string joined_header() const {
    if (!npy_) {
      return {};
    }
    io::Shape shape = header_.shape;
    const std::string form = describe_rows(header_.dtype, {shape.begin() + 1, shape.end()});
    agree_on(rows_ != 0 ? form : "");
    const std::vector<std::uint64_t> rows = detail::from_all(job_, rows_);
    shape[0] = std::accumulate(rows.begin(), rows.end(), std::uint64_t{0});
    const auto first = std::ranges::find_if(rows, [](std::uint64_t count) { return count != 0; });
    return detail::from_all(job_, io::format_npy_header(header_.dtype, shape, form.size()))
        .at(first == rows.end() ? 0 : first - rows.begin());
  }

  void copy_lines(JoinedFile& index, const Shift& shift) {
    constexpr std::uint64_t kPieceBytes = std::uint64_t{1} << 20U;
    const std::string ending = names_ranks_ ? fmt::format(",\"rank\":{}}}\n", job_.rank()) : "}\n";
    std::uint64_t offset_bytes = 0;
    std::string text;  // Read, but not yet a whole line.
    watch(job_, [&](bool /*ending*/) {
      const std::size_t bytes = std::min(kPieceBytes, lines_->size_bytes() - offset_bytes);
      text.resize(text.size() + bytes);
      lines_->read(offset_bytes, std::as_writable_bytes(std::span{text}).last(bytes));
      offset_bytes += bytes;
      std::string_view rest = text;
      while (const std::size_t length = rest.find('\n') + 1) {
        std::string line = std::string(rest.substr(0, rest.rfind('}', length - 1))) + ending;
        add_to_number(line, R"(,"row":)", shift.rows);
        add_to_number(line, R"(,"offset":)", shift.bytes);
        index.write(std::as_bytes(std::span{line}));
        rest.remove_prefix(length);
      }
      text.erase(0, text.size() - rest.size());
      return Progress{.done = offset_bytes == lines_->size_bytes()};
    });
  }

  Job job_;
  std::string path_;
  std::string index_path_;
  stream::RecordOptions options_;
  bool names_ranks_;
  bool npy_;

  bool live_ = false;
  std::string part_path_;
  std::string part_index_path_;
  std::shared_ptr<stream::Sink> recorder_;
  std::string rows_form_;
  std::uint64_t rows_ = 0;

  // Once it is closed.
  bool complete_ = false;
  io::NpyHeader header_;
  std::size_t header_bytes_ = 0;
  std::optional<io::ScratchFile> part_;
  std::optional<io::ScratchFile> lines_;
};

JoinedRecorder::JoinedRecorder(const Job& job, const std::string& path,
                               stream::RecordOptions options, bool names_ranks)
    : part_(std::make_shared<Part>(job, path, std::move(options), names_ranks)) {}

std::shared_ptr<stream::Sink> JoinedRecorder::sink() const { return part_; }

void JoinedRecorder::check_rows() const { part_->check_rows(); }

std::vector<std::string> JoinedRecorder::commit() const { return part_->commit(); }

}  // namespace ringlane::mpi

#include "stream/sinks/recording_series.hpp"

#include <algorithm>
#include <filesystem>
#include <limits>
#include <utility>

#include "stream/support.hpp"

namespace ringlane::stream::detail {
namespace {

namespace fs = std::filesystem;

constexpr int kSeriesDigits = 6;
// Pages that are formatted at once, so that their lines stay in the cache.
constexpr std::size_t kAppendPages = 4096;

bool is_pipe_or_device(const std::string& path) {
  std::error_code absent;
  return fs::is_other(path, absent);
}

std::string numbered(fs::path path, std::uint64_t number) {
  return path.replace_filename(fmt::format("{}_{:0{}}{}", path.stem().string(), number,
                                           kSeriesDigits, path.extension().string()));
}

/// The files in `path`'s folder that numbered() could have named, with `suffix` after that.
std::vector<std::string> find_numbered(const fs::path& path, const std::string& suffix) {
  const std::string start = path.stem().string() + '_';
  const std::string end = path.extension().string() + suffix;
  std::vector<std::string> found;
  std::error_code absent;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(path.parent_path() / ".", absent)) {
    const std::string name = entry.path().filename();
    if (name.size() >= start.size() + kSeriesDigits + end.size() && name.starts_with(start) &&
        name.ends_with(end) &&
        name.substr(start.size(), name.size() - start.size() - end.size())
                .find_first_not_of("0123456789") == std::string::npos) {
      found.push_back(path.parent_path() / name);
    }
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace

RecordingSeries::RecordingSeries(std::string path, RecordOptions options)
    : path_(std::move(path)),
      options_(std::move(options)),
      format_(row_format_of(path_)),
      index_path_(options_.index.value_or(
          path_.empty() || is_pipe_or_device(path_) ? "" : path_ + kIndexSuffix)) {
  check_names();
  file_ = std::make_unique<RecordingFile>(paths_of(0));
  has_pipe_ = file_->has_pipe();
}

RecordingFile::Paths RecordingSeries::paths_of(std::uint64_t number) const {
  if (options_.rows_per_file == 0) {
    return {path_, index_path_};
  }
  const std::string rows = numbered(path_, number);
  return {rows, !options_.index       ? rows + kIndexSuffix
                : index_path_.empty() ? ""
                                      : numbered(index_path_, number)};
}

std::vector<std::string> RecordingSeries::existing_files() const {
  if (options_.rows_per_file == 0) {
    std::vector<std::string> files{path_, index_path_};
    std::erase_if(files, [](const std::string& path) {
      std::error_code absent;
      return !fs::is_regular_file(path, absent) || fs::is_empty(path, absent);
    });
    return files;
  }
  std::vector<std::string> files = find_numbered(path_, "");
  const bool named = options_.index && !index_path_.empty();
  std::ranges::copy(named ? find_numbered(index_path_, "") : find_numbered(path_, kIndexSuffix),
                    std::back_inserter(files));
  return files;
}

void RecordingSeries::check_names() const {
  if (path_.empty() && index_path_.empty()) {
    refuse("a recorder needs a file's name, for its rows or for its index");
  }
  if (options_.rows_per_file != 0 &&
      (path_.empty() || is_pipe_or_device(path_) || is_pipe_or_device(index_path_))) {
    refuse("only rows that go to ordinary files can be divided between several");
  }
  const auto check = [](const std::string& written, const std::string& used) {
    if (!written.empty() && !used.empty() && io::would_replace(written, used)) {
      refuse("writing '{}' would replace '{}', which this run uses", written, used);
    }
  };
  const RecordingFile::Paths first = paths_of(0);
  check(first.index, first.rows);
  std::vector<std::string> written = existing_files();
  written.insert(written.end(), {first.rows, first.index});
  for (const std::string& path : written) {
    for (const std::string& input : options_.inputs) {
      check(path, input);
    }
  }
}

void RecordingSeries::open(const SinkSetup& setup) {
  if (!file_ || setup_.row_bytes != 0) {
    refuse("the recorder of '{}' has served a pipeline already; open it again",
           path_.empty() ? index_path_ : path_);
  }
  setup_ = setup;
  setup_.live = options_.live.value_or(setup.live);
  if (!options_.overwrite && (setup_.live || options_.rows_per_file != 0)) {
    if (const std::vector<std::string> old = existing_files(); !old.empty()) {
      refuse(
          "'{}' is there already, and may be a recording that cannot be made again; choose "
          "another name, or ask to replace it (--overwrite)",
          old.front());
    }
  }
  file_->begin(setup_, options_.index != "");
}

/// Otherwise the last files of a longer series would seem to continue this one.
void RecordingSeries::remove_old_series() const {
  if (options_.rows_per_file == 0 || !options_.overwrite) {
    return;
  }
  for (const std::string& path : existing_files()) {
    if (std::error_code error; !fs::remove(path, error) && error) {
      fail_to(fmt::format("remove '{}'", path), error.value());
    }
  }
}

void RecordingSeries::start() {
  if (setup_.live) {
    remove_old_series();
    file_->reveal(options_.overwrite);
    note_outputs(*file_);
  }
  started_ = true;
}

void RecordingSeries::note_outputs(const RecordingFile& file) {
  for (const std::string& path : {file.paths().rows, file.paths().index}) {
    if (!path.empty()) {
      outputs_.push_back(path);
    }
  }
}

/// An HDF5 dataset cannot change its rows' shape, so the empty files are replaced.
void RecordingSeries::resize_rows(std::size_t row_bytes) {
  setup_.sized_by_first_page = false;
  if (format_ == RowFormat::raw || std::exchange(setup_.row_bytes, row_bytes) == row_bytes) {
    return;
  }
  auto resized = std::make_unique<RecordingFile>(paths_of(0));
  resized->begin(setup_, options_.index != "");
  if (setup_.live) {
    resized->reveal(true);
  }
  const std::scoped_lock lock(file_mutex_);
  file_ = std::move(resized);
}

void RecordingSeries::begin_next_file() {
  auto next = std::make_unique<RecordingFile>(paths_of(number_ + 1));
  next->begin(setup_, options_.index != "");
  if (setup_.live) {
    next->reveal(false);
    note_outputs(*next);
  }
  std::unique_lock lock(file_mutex_);
  std::unique_ptr<RecordingFile> full = std::exchange(file_, std::move(next));
  lock.unlock();
  ++number_;
  full->finish();
  if (!setup_.live) {
    finished_.push_back(std::move(full));
  }
}

void RecordingSeries::append(RecordedPages pages) {
  if (setup_.sized_by_first_page && !pages.entries.empty()) {
    resize_rows(pages.entries.front().bytes);
  }
  const std::uint64_t most = options_.rows_per_file != 0
                                 ? options_.rows_per_file
                                 : std::numeric_limits<std::uint64_t>::max();
  try {
    while (!pages.entries.empty()) {
      const RecordedPages fitting = pages.take_front(kAppendPages, most - file_->rows());
      fitting.entries.empty() ? begin_next_file() : file_->append(fitting);
    }
  } catch (const Error& error) {
    const std::uint64_t rows = number_ * options_.rows_per_file + file_->rows();
    const bool keeps_rows = setup_.live && has_rows() && !has_pipe_;
    throw Error(ErrorCode::system,
                keeps_rows
                    ? fmt::format("{}; the recording has the first {} rows", error.what(), rows)
                    : error.what());
  }
}

void RecordingSeries::sync() {
  const std::scoped_lock lock(file_mutex_);
  if (file_) {
    file_->sync();
  }
}

void RecordingSeries::close(bool failed) {
  std::unique_lock lock(file_mutex_);
  std::vector<std::unique_ptr<RecordingFile>> files = std::move(finished_);
  files.push_back(std::move(file_));
  lock.unlock();
  if (!files.back() || !started_ || (failed && !setup_.live)) {
    return;  // Files that have no name yet go with their objects.
  }
  files.back()->finish();
  if (!setup_.live) {  // None appears until the disk has room for all.
    remove_old_series();
    for (const std::unique_ptr<RecordingFile>& file : files) {
      file->commit();
      note_outputs(*file);
    }
  }
}

}  // namespace ringlane::stream::detail

#include "compile/cache.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <limits>
#include <ringlane/error.hpp>
#include <utility>
#include <vector>

#include "base/integers.hpp"
#include "base/output_file.hpp"
#include "compile/files.hpp"

namespace ringlane::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEntryEnding = ".rlimage";
constexpr std::uint64_t kBlockBytes = 4096;  // What the disk allots, and so what the limit counts.
constexpr std::uint64_t kKeptPercent = 80;   // Of the limit, so that evictions come seldom.
constexpr std::chrono::hours kAbandonedAfter{1};  // No live writer keeps a temporary so long.

std::uint64_t blocks_in(std::uint64_t bytes) { return divide_up(bytes, kBlockBytes); }

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::uint64_t parse_size(const std::string& text) {
  if (::strcasecmp(text.c_str(), "off") == 0) {
    return 0;
  }
  constexpr std::array<std::pair<const char*, int>, 11> kShifts{{{"", 0},
                                                                 {"B", 0},
                                                                 {"K", 10},
                                                                 {"KB", 10},
                                                                 {"KiB", 10},
                                                                 {"M", 20},
                                                                 {"MB", 20},
                                                                 {"MiB", 20},
                                                                 {"G", 30},
                                                                 {"GB", 30},
                                                                 {"GiB", 30}}};
  std::uint64_t count = 0;
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), count);
  const char* unit = *end == ' ' ? end + 1 : end;
  for (const auto& [spelling, shift] : kShifts) {
    if (fault == std::errc() && ::strcasecmp(unit, spelling) == 0 &&
        count <= std::numeric_limits<std::uint64_t>::max() >> shift) {
      return count << shift;
    }
  }
  throw Error(ErrorCode::invalid_argument,
              fmt::format("RINGLANE_CACHE_SIZE is '{}'; give a whole number of bytes, with K, M or "
                          "G if you like, or 0 for no cache",
                          text));
}

/// Makes the folder and its missing parents, each private.
void make_folders(const fs::path& folder) {
  fs::path partial;
  for (const fs::path& part : folder) {
    partial /= part;
    ::mkdir(partial.c_str(), S_IRWXU);
  }
}

/// Why another user could put code in this folder, or nothing. Entries run as the user's own code.
std::string_view exposure(const struct stat& folder) {
  if (folder.st_uid != ::geteuid()) {
    return "belongs to another user";
  }
  const bool is_open = (folder.st_mode & S_IWOTH) != 0 && (folder.st_mode & S_ISVTX) == 0;
  return is_open ? "can be written by everyone" : "";
}

/// Marks an entry as just used. The kernel's own stamp is too coarse to order quick uses.
void touch(const std::string& path) {
  std::array<timespec, 2> times{};
  ::clock_gettime(CLOCK_REALTIME, times.data());
  times[1] = times[0];
  ::utimensat(AT_FDCWD, path.c_str(), times.data(), 0);
}

/// An upper bound on the blocks in use, kept as the length of a file. Appending is atomic, so
/// processes add to it with no lock.
class Tally {
 public:
  explicit Tally(const std::string& folder)
      : file_(::open((folder + "/tally").c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC,
                     S_IRUSR | S_IWUSR)) {}
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  ~Tally() {
    if (file_ >= 0) {
      ::close(file_);
    }
  }

  /// The new total, or 0 if it cannot be kept.
  std::uint64_t add(std::uint64_t blocks) const {
    const std::string marks(blocks, '.');
    const bool is_written = std::cmp_equal(::write(file_, marks.data(), marks.size()), blocks);
    return is_written ? static_cast<std::uint64_t>(::lseek(file_, 0, SEEK_END)) : 0;
  }

  bool clear() const { return ::ftruncate(file_, 0) == 0; }

 private:
  int file_;
};

struct Entry {
  fs::file_time_type used;
  std::uint64_t blocks;
  std::string path;
};

/// Also clears away what killed writers left. Other processes may remove files meanwhile.
std::vector<Entry> list_entries(const std::string& folder) {
  const auto abandoned = fs::file_time_type::clock::now() - kAbandonedAfter;
  std::vector<Entry> entries;
  std::error_code failed;
  for (fs::directory_iterator file(folder, failed); file != fs::directory_iterator();
       file.increment(failed)) {
    std::error_code gone;
    const std::string name = file->path().filename();
    const auto used = file->last_write_time(gone);
    const std::uint64_t size_bytes = gone ? 0 : file->file_size(gone);
    if (gone) {
      continue;
    }
    if (name.ends_with(kEntryEnding)) {
      entries.push_back({used, blocks_in(size_bytes), file->path()});
    } else if (name.starts_with(kTemporaryPrefix) && used < abandoned) {
      ::unlink(file->path().c_str());
    }
  }
  return entries;
}

/// Gives the blocks that remain in use. The newest entry always stays.
std::uint64_t evict(const std::string& folder, std::uint64_t limit_blocks) {
  std::vector<Entry> entries = list_entries(folder);
  std::uint64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.blocks;
  }
  const std::uint64_t goal = limit_blocks * kKeptPercent / 100;
  std::ranges::sort(entries, std::greater(), &Entry::used);
  while (total > goal && entries.size() > 1) {
    ::unlink(entries.back().path.c_str());
    total -= entries.back().blocks;
    entries.pop_back();
  }
  return total;
}

}  // namespace

CacheOptions CacheOptions::from_environment() {
  CacheOptions options{.directory = environment("RINGLANE_CACHE_DIR")};
  if (options.directory.empty()) {
    if (const std::string base = environment("XDG_CACHE_HOME"); base.starts_with('/')) {
      options.directory = base + "/ringlane";
    } else if (const std::string home = environment("HOME"); !home.empty()) {
      options.directory = home + "/.cache/ringlane";
    }
  }
  if (const std::string size = environment("RINGLANE_CACHE_SIZE"); !size.empty()) {
    options.limit_bytes = parse_size(size);
  }
  return options;
}

Cache::Cache(const CacheOptions& options) : limit_bytes_(options.limit_bytes) {
  if (options.directory.empty() || limit_bytes_ == 0) {
    return;
  }
  // The directory may hold other things of the user's, so entries have a folder that is ours alone.
  const std::string folder = options.directory + "/kernels";
  struct stat status{};
  for (const std::string& path : {options.directory, folder}) {
    make_folders(path);
    if (::stat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) {
      return;
    }
    if (const std::string_view cause = exposure(status); !cause.empty()) {
      refusal_ = fmt::format(
          "warning: the kernel cache is not used, because '{}' {}; set RINGLANE_CACHE_DIR to a "
          "private folder\n",
          path, cause);
      return;
    }
  }
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) == 0 || ::chmod(folder.c_str(), S_IRWXU) == 0) {
    folder_ = folder;
  }
}

std::string Cache::path_of(const std::string& key) const {
  return fmt::format("{}/{}{}", folder_, key, kEntryEnding);
}

std::optional<Image> Cache::find(const std::string& key) const {
  const std::string path = path_of(key);
  std::error_code absent;
  if (!is_usable() || !fs::is_regular_file(path, absent)) {
    return std::nullopt;
  }
  try {
    Image image = read_image(read_file(path, kMaxImageBytes));
    touch(path);
    return image;
  } catch (const Error&) {
    return std::nullopt;  // Damaged or just evicted. The next store replaces it.
  }
}

void Cache::store(const std::string& key, const Image& image) const {
  if (!is_usable()) {
    return;
  }
  const std::string bytes = write_image(image);
  const std::uint64_t blocks = blocks_in(bytes.size());
  const std::uint64_t limit_blocks = limit_bytes_ / kBlockBytes;
  if (blocks > limit_blocks) {
    return;
  }
  try {
    OutputFile file(path_of(key), S_IRUSR | S_IWUSR);
    file.write(std::as_bytes(std::span{bytes}));
    file.commit_without_sync();
  } catch (const Error&) {
    return;  // A full or read-only disk only costs time.
  }
  touch(path_of(key));

  const Tally tally(folder_);
  const std::uint64_t total = tally.add(blocks);
  const bool is_uncounted = total <= blocks;  // A new tally does not count older entries.
  if (is_uncounted || total > limit_blocks) {
    // Clearing first means that an entry stored during the scan counts twice rather than never.
    tally.clear();
    tally.add(evict(folder_, limit_blocks));
  }
}

}  // namespace ringlane::detail

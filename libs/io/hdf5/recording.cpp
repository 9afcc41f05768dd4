// Writing a recording.
//
// In its single-writer, multiple-reader mode, libhdf5 orders its writes so that the datasets are
// whole at every moment. But the superblock then says that the file is open, and gives its size at
// the start, so after a kill it would need `h5clear`. Nor does the library survive a full disk.
//
// H5Dflush never writes the superblock. So we take room on the disk before each append, and write a
// superblock that says the file is closed and has that size.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "io/hdf5/calls.hpp"
#include "io/hdf5/superblock.hpp"

namespace ringlane::io::h5 {
namespace {

constexpr int kLayoutVersion = 1;
// A chunk has as many whole rows as fit in this, and at least one.
constexpr std::size_t kChunkBytes = std::size_t{64} << 10U;

/// A chunked dataset whose first axis has no limit.
class GrowingDataset {
 public:
  GrowingDataset(hid_t file, const char* name, Handle type, const Shape& row_shape,
                 const Checker& check)
      : type_(std::move(type)), extents_(1), row_bytes_(H5Tget_size(type_)) {
    for (const std::size_t extent : row_shape) {
      extents_.push_back(extent);
      row_bytes_ *= extent;
    }
    const auto rank = static_cast<int>(extents_.size());
    std::vector<hsize_t> limits = extents_;
    limits[0] = H5S_UNLIMITED;
    std::vector<hsize_t> chunk = extents_;
    chunk[0] = std::max<std::size_t>(kChunkBytes / row_bytes_, 1);
    const Handle space = check.own(H5Screate_simple(rank, extents_.data(), limits.data()));
    const Handle creation = check.own(H5Pcreate(H5P_DATASET_CREATE));
    check(H5Pset_chunk(creation, rank, chunk.data()));
    check(H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER));
    dataset_ = check.own(H5Dcreate2(file, name, type_, space, H5P_DEFAULT, creation, H5P_DEFAULT));
  }

  void append(std::span<const std::byte> rows, const Checker& check) {
    if (rows.empty()) {
      return;
    }
    const hsize_t first = extents_[0];
    extents_[0] += rows.size() / row_bytes_;
    check(H5Dset_extent(dataset_, extents_.data()));
    const Handle space = check.own(H5Dget_space(dataset_));
    check(H5Dwrite(dataset_, type_, select_steps(space, first, extents_[0] - first, check), space,
                   H5P_DEFAULT, rows.data()));
    check(H5Dflush(dataset_));
  }

 private:
  Handle type_;
  Handle dataset_;
  std::vector<hsize_t> extents_;
  std::size_t row_bytes_;
};

Handle record_type(const std::vector<Hdf5Column>& columns, const Checker& check) {
  Handle record = check.own(H5Tcreate(H5T_COMPOUND, 1));
  for (std::size_t offset = 0; const Hdf5Column& column : columns) {
    Handle type = type_of(column.dtype, check);
    if (const hsize_t count = column.count; count != 0) {
      type = check.own(H5Tarray_create2(type, 1, &count));
    }
    check(H5Tset_size(record, offset + column.size_bytes()));
    check(H5Tinsert(record, column.name.c_str(), offset, type));
    offset += column.size_bytes();
  }
  return record;
}

class Recording final : public Hdf5Recording {
 public:
  explicit Recording(const Plan& plan)
      : name_(plan.name),
        check_(ErrorCode::system, fmt::format("write '{}'", name_)),
        raw_(std::fopen(plan.path.c_str(), "r+e"), std::fclose) {
    check_call(raw_ != nullptr);
    take_room(kSlackBytes);  // Shows that there is room for the start, though creating frees it.
    const Handle access = check_.own(H5Pcreate(H5P_FILE_ACCESS));
    check_(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110));
    check_(H5Pset_cache(access, 0, 0, 0, 0));  // Rows go straight to the file.
    file_ = check_.own(H5Fcreate(plan.path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access));
    write_version();
    data_.emplace(file_, "data", type_of(plan.element, check_), plan.row_shape, check_);
    if (!plan.columns.empty()) {
      index_.emplace(file_, "index", record_type(plan.columns, check_), Shape{}, check_);
    }
    check_(H5Fstart_swmr_write(file_));
    // libhdf5's readers take this lock too, and its writers one that excludes it.
    flock(descriptor(), LOCK_SH | LOCK_NB);
    read_superblock();
    reserved_bytes_ = 0;
    Recording::reserve(0);
  }

  void reserve(std::size_t bytes) override {
    const Lock lock;
    haddr_t used_bytes = 0;
    check_(H5Fget_eoa(file_, &used_bytes));
    // The index of the chunks takes far less than this part of the data.
    take_room(used_bytes + bytes + bytes / 256 + kSlackBytes);
    superblock_.mark_closed(reserved_bytes_);
    const Superblock::Bytes& start = superblock_.bytes();
    check_call(pwrite(descriptor(), start.data(), start.size(), 0) == std::ssize(start));
  }

  void append(std::span<const std::byte> rows, std::span<const std::byte> records) override {
    const Lock lock;
    data_->append(rows, check_);
    if (index_) {
      index_->append(records, check_);
    }
  }

  void close() override {
    const Lock lock;
    data_.reset();
    index_.reset();
    check_(H5Fclose(file_.release()));
    read_superblock();
    check_call(ftruncate(descriptor(), static_cast<off_t>(superblock_.end_of_file())) == 0);
  }

 private:
  // For a chunk of each dataset that is begun, and a block of each one's index of chunks.
  static constexpr std::size_t kSlackBytes = 2 * kChunkBytes + (std::size_t{256} << 10U);

  [[nodiscard]] int descriptor() const { return fileno(raw_.get()); }

  void check_call(bool succeeded, int cause = errno) const {
    if (!succeeded) {
      throw Error(ErrorCode::system, fmt::format("cannot write '{}': {}", name_,
                                                 std::generic_category().message(cause)));
    }
  }

  void take_room(std::uint64_t size_bytes) {
    if (size_bytes > reserved_bytes_) {
      const int cause = posix_fallocate(descriptor(), static_cast<off_t>(reserved_bytes_),
                                        static_cast<off_t>(size_bytes - reserved_bytes_));
      check_call(cause == 0, cause);
      reserved_bytes_ = size_bytes;
    }
  }

  void write_version() const {
    const Handle scalar = check_.own(H5Screate(H5S_SCALAR));
    const Handle attribute = check_.own(
        H5Acreate2(file_, "ringlane_version", H5T_NATIVE_INT, scalar, H5P_DEFAULT, H5P_DEFAULT));
    check_(H5Awrite(attribute, H5T_NATIVE_INT, &kLayoutVersion));
  }

  void read_superblock() {
    Superblock::Bytes& start = superblock_.bytes();
    check_call(pread(descriptor(), start.data(), start.size(), 0) >= 0);
    if (!superblock_.is_valid()) {
      throw Error(ErrorCode::unsupported,
                  fmt::format("cannot write '{}': this libhdf5 starts files in an unknown way; "
                              "record to .npy instead",
                              name_));
    }
  }

  std::string name_;
  Checker check_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> raw_;  // The same file, past the library.
  Superblock superblock_;
  std::uint64_t reserved_bytes_ = 0;
  Handle file_;
  std::optional<GrowingDataset> data_;
  std::optional<GrowingDataset> index_;
};

}  // namespace

std::unique_ptr<Hdf5Recording> create_recording(const Hdf5Recording::Plan& plan) {
  return std::make_unique<Recording>(plan);
}

}  // namespace ringlane::io::h5

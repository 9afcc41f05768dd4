// Reading a dataset.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "io/hdf5/calls.hpp"

namespace ringlane::io::h5 {
namespace {

Shape shape_of(hid_t dataset) {
  std::array<hsize_t, H5S_MAX_RANK> extents{};
  const int rank =
      H5Sget_simple_extent_dims(Handle(H5Dget_space(dataset)), extents.data(), nullptr);
  return {extents.begin(), extents.begin() + std::max(rank, 0)};
}

bool is_array_of_numbers(hid_t file, const std::string& name) {
  const Handle dataset(H5Dopen2(file, name.c_str(), H5P_DEFAULT));
  return dataset >= 0 && dtype_of(Handle(H5Dget_type(dataset))) && !shape_of(dataset).empty();
}

class Dataset final : public Hdf5Dataset {
 public:
  Dataset(const std::string& path, const std::string& asked)
      : path_(path),
        check_(ErrorCode::invalid_argument, fmt::format("read '{}' as HDF5", path)),
        file_(check_.own(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT))) {
    const std::string name = asked.empty() ? choose_array() : asked;
    if (!is_array_of_numbers(file_, name)) {
      refuse(fmt::format("has no array of numbers at '{}'", name), list_arrays());
    }
    dataset_ = check_.own(H5Dopen2(file_, name.c_str(), access_for(name)));
    shape_ = shape_of(dataset_);
    dtype_ = *dtype_of(check_.own(H5Dget_type(dataset_)));
    type_ = type_of(dtype_, check_);
  }

  [[nodiscard]] DType dtype() const override { return dtype_; }
  [[nodiscard]] Shape shape() const override { return shape_; }

  void read(std::uint64_t first, std::uint64_t steps, std::span<std::byte> bytes) override {
    const Lock lock;
    std::ranges::fill(bytes, std::byte{0});  // Chunks that were never written may give nothing.
    const Handle space = check_.own(H5Dget_space(dataset_));
    check_(H5Dread(dataset_, type_, select_steps(space, first, steps, check_), space, H5P_DEFAULT,
                   bytes.data()));
  }

 private:
  [[nodiscard]] std::vector<std::string> list_arrays() const {
    std::vector<std::string> names;
    const auto visit = [](hid_t root, const char* name, const H5L_info_t*, void* found) -> herr_t {
      if (is_array_of_numbers(root, name)) {
        static_cast<std::vector<std::string>*>(found)->push_back(std::string("/") + name);
      }
      return 0;
    };
    check_(H5Lvisit(file_, H5_INDEX_NAME, H5_ITER_INC, visit, &names));
    return names;
  }

  [[nodiscard]] std::string choose_array() const {
    for (const char* usual : {"/data", "/entry/data/data"}) {  // Ours, and NeXus's.
      if (is_array_of_numbers(file_, usual)) {
        return usual;
      }
    }
    const std::vector<std::string> names = list_arrays();
    if (names.size() != 1) {
      refuse(fmt::format("has {} arrays of numbers", names.size()), names);
    }
    return names.front();
  }

  [[noreturn]] void refuse(const std::string& cause, const std::vector<std::string>& arrays) const {
    constexpr std::size_t kListed = 20;
    const auto listed = std::span{arrays}.first(std::min(arrays.size(), kListed));
    throw Error(
        ErrorCode::invalid_argument,
        arrays.empty()
            ? fmt::format("'{}' {}", path_, cause)
            : fmt::format("'{0}' {1}; write file:{0}:DATASET, with one of {2}{3}", path_, cause,
                          fmt::join(listed, ", "), arrays.size() > kListed ? ", ..." : ""));
  }

  /// A cache for all the chunks that one step lies in, so that none is decompressed twice.
  [[nodiscard]] Handle access_for(const std::string& name) const {
    constexpr double kMaxCacheBytes = 1 << 30;
    constexpr std::size_t kCacheSlots = 100'003;  // A prime, far above the chunks held.
    const Handle dataset = check_.own(H5Dopen2(file_, name.c_str(), H5P_DEFAULT));
    const Handle creation = check_.own(H5Dget_create_plist(dataset));
    Handle access = check_.own(H5Pcreate(H5P_DATASET_ACCESS));
    if (H5Pget_layout(creation) != H5D_CHUNKED || H5Pget_nfilters(creation) == 0) {
      return access;
    }
    std::array<hsize_t, H5S_MAX_RANK> chunk{};
    check_(H5Pget_chunk(creation, H5S_MAX_RANK, chunk.data()));
    const Shape shape = shape_of(dataset);
    auto bytes = static_cast<double>(H5Tget_size(check_.own(H5Dget_type(dataset))) * chunk[0]);
    for (std::size_t axis = 1; axis < shape.size(); ++axis) {
      bytes *= static_cast<double>(shape[axis] + chunk[axis] - 1);
    }
    const auto cache_bytes = static_cast<std::size_t>(std::min(2 * bytes, kMaxCacheBytes));
    check_(H5Pset_chunk_cache(access, kCacheSlots, cache_bytes, 1.0));
    return access;
  }

  std::string path_;
  Checker check_;
  Handle file_;
  Handle dataset_;
  Handle type_;
  DType dtype_;
  Shape shape_;
};

}  // namespace

std::unique_ptr<Hdf5Dataset> open_dataset(const std::string& path, const std::string& name) {
  return std::make_unique<Dataset>(path, name);
}

}  // namespace ringlane::io::h5

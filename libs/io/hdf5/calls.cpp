#include "io/hdf5/calls.hpp"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cstdint>

namespace ringlane::io::h5 {
namespace {

using Kind = DType::Kind;

std::recursive_mutex library_mutex;

Handle integer_type(DType dtype, const Checker& check) {
  const std::array types{H5T_NATIVE_UINT8, H5T_NATIVE_UINT16, H5T_NATIVE_UINT32, H5T_NATIVE_UINT64};
  Handle type = check.own(H5Tcopy(types.at(std::countr_zero(dtype.size_bytes))));
  check(H5Tset_sign(type, dtype.kind == Kind::signed_integer ? H5T_SGN_2 : H5T_SGN_NONE));
  return type;
}

Handle floating_type(std::size_t size_bytes, const Checker& check) {
  Handle type = check.own(H5Tcopy(size_bytes == 8 ? H5T_NATIVE_DOUBLE : H5T_NATIVE_FLOAT));
  if (size_bytes == 2) {  // IEEE 754's binary16.
    check(H5Tset_fields(type, 15, 10, 5, 0, 10));
    check(H5Tset_size(type, 2));
    check(H5Tset_ebias(type, 15));
  }
  return type;
}

bool has_members(hid_t type, const char* first, const char* second) {
  return H5Tget_nmembers(type) == 2 && H5Tget_member_index(type, first) >= 0 &&
         H5Tget_member_index(type, second) >= 0;
}

}  // namespace

Lock::Lock() : lock_(library_mutex) {
  H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Lock::~Lock() { H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_); }

Handle::~Handle() {
  if (id_ >= 0) {
    const Lock lock;
    H5Idec_ref(id_);
  }
}

void Checker::fail() const {
  // The innermost error has the cause, but a filter that is missing is named further out.
  std::string cause;
  const auto visit = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    const std::string description = error->desc == nullptr ? "" : error->desc;
    if (description.starts_with("required filter")) {
      *static_cast<std::string*>(text) = description + "; name its folder in HDF5_PLUGIN_PATH";
    } else if (depth == 0) {
      *static_cast<std::string*>(text) = description;
    }
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, visit, &cause);
  throw Error(code_, fmt::format("cannot {}: {}", action_, cause));
}

Handle type_of(DType dtype, const Checker& check) {
  if (dtype.kind == Kind::floating) {
    return floating_type(dtype.size_bytes, check);
  }
  if (dtype.kind == Kind::complex) {
    const Handle part = floating_type(dtype.size_bytes / 2, check);
    Handle type = check.own(H5Tcreate(H5T_COMPOUND, dtype.size_bytes));
    check(H5Tinsert(type, "r", 0, part));
    check(H5Tinsert(type, "i", dtype.size_bytes / 2, part));
    return type;
  }
  if (dtype.kind == Kind::boolean) {
    constexpr std::array<std::int8_t, 2> kValues{0, 1};
    Handle type = check.own(H5Tenum_create(H5T_NATIVE_INT8));
    check(H5Tenum_insert(type, "FALSE", &kValues[0]));
    check(H5Tenum_insert(type, "TRUE", &kValues[1]));
    return type;
  }
  return integer_type(dtype, check);
}

std::optional<DType> dtype_of(hid_t type) {
  const std::size_t size_bytes = H5Tget_size(type);
  const H5T_class_t type_class = H5Tget_class(type);
  const bool usual_size = std::has_single_bit(size_bytes) && size_bytes <= 8;
  if (type_class == H5T_INTEGER && usual_size) {
    return DType{H5Tget_sign(type) == H5T_SGN_2 ? Kind::signed_integer : Kind::unsigned_integer,
                 size_bytes};
  }
  if (type_class == H5T_FLOAT && usual_size && size_bytes > 1) {
    return DType{Kind::floating, size_bytes};
  }
  if (type_class == H5T_ENUM && size_bytes == 1 && has_members(type, "FALSE", "TRUE")) {
    return DType{Kind::boolean, 1};
  }
  if (type_class == H5T_COMPOUND && (size_bytes == 8 || size_bytes == 16) &&
      has_members(type, "r", "i") && H5Tget_member_class(type, 0) == H5T_FLOAT) {
    return DType{Kind::complex, size_bytes};
  }
  return std::nullopt;
}

Handle select_steps(hid_t space, hsize_t first, hsize_t steps, const Checker& check) {
  const std::array<hsize_t, H5S_MAX_RANK> start{first};
  std::array<hsize_t, H5S_MAX_RANK> count{};
  const int rank = check(H5Sget_simple_extent_dims(space, count.data(), nullptr));
  count[0] = steps;
  check(H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
  return check.own(H5Screate_simple(rank, count.data(), nullptr));
}

}  // namespace ringlane::io::h5

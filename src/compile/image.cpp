// ringlane's image format, which docs/compiling.md lays out. Version 1 must always stay readable.
#include "compile/image.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <ringlane/code_object.hpp>
#include <ringlane/error.hpp>
#include <type_traits>

#include "compile/amd/assembler.hpp"
#include "compile/amd/recognise.hpp"
#include "compile/cuda_binary.hpp"
#include "compile/element.hpp"
#include "compile/hash.hpp"
#include "compile/kernels.hpp"

namespace ringlane::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x89RNGLANE";
constexpr std::uint64_t kVersion = 1;

// Far above what any compiler gives, but low enough that a loader can size memory by them.
constexpr std::size_t kMaxArgumentBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxListItems = std::size_t{1} << 20;

// An enumerator is stored as its position here, whatever becomes of its value.
constexpr std::array kStoredPaths{Path::automatic, Path::resident, Path::launch};
constexpr std::array kStoredKinds{
    Parameter::Kind::pointer,   Parameter::Kind::signed_integer, Parameter::Kind::unsigned_integer,
    Parameter::Kind::integer,   Parameter::Kind::floating,       Parameter::Kind::boolean,
    Parameter::Kind::aggregate, Parameter::Kind::unknown,        Parameter::Kind::local};

/// The fields of each record in their stored order, for a Writer or a Reader.
template <class Archive, class Record>
void transfer(Archive& archive, Record& record) {
  using Type = std::remove_const_t<Record>;
  if constexpr (std::is_same_v<Type, Image>) {
    archive.text(record.target);
    archive.list(record.kernels);
    archive.list(record.variables);
    archive.text(record.ptx);
    archive.text(record.binary);
    archive.text(record.log);
  } else if constexpr (std::is_same_v<Type, KernelInfo>) {
    archive.text(record.name);
    archive.text(record.symbol);
    archive.list(record.parameters);
    archive.number(record.max_block);
    archive.number(record.preferred_multiple);
    archive.optional(record.registers);
    archive.optional(record.shared_bytes);
    archive.optional(record.spill_bytes);
    archive.choice(record.path, kStoredPaths);
    archive.text(record.reason);
  } else if constexpr (std::is_same_v<Type, Parameter>) {
    archive.text(record.name);
    archive.text(record.type);
    archive.choice(record.kind, kStoredKinds);
    archive.number(record.size_bytes, kMaxArgumentBytes);
    archive.number(record.offset_bytes, kMaxArgumentBytes);
  } else {
    archive.text(record.name);
    archive.text(record.symbol);
  }
}

struct Writer {
  std::string bytes;

  void number(std::uint64_t value, std::uint64_t /*limit*/ = 0) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }

  void text(std::string_view value) {
    number(value.size());
    bytes += value;
  }

  void optional(std::optional<std::uint32_t> value) {
    number(value ? 1 : 0);
    number(value.value_or(0));
  }

  template <class Enum, std::size_t N>
  void choice(Enum value, const std::array<Enum, N>& stored) {
    number(static_cast<std::uint64_t>(std::ranges::find(stored, value) - stored.begin()));
  }

  template <class Record>
  void list(const std::vector<Record>& records) {
    number(records.size());
    for (const Record& record : records) {
      transfer(*this, record);
    }
  }
};

Error damaged(std::string_view fault) {
  return {ErrorCode::invalid_argument,
          fmt::format("the ringlane image is {}; copy or compile it again", fault)};
}

struct Reader {
  std::string_view rest;

  std::string_view take(std::uint64_t size) {
    if (size > rest.size()) {
      throw damaged(fmt::format("truncated: it needs {} more bytes", size - rest.size()));
    }
    const std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(size);
    return taken;
  }

  std::uint64_t next(std::uint64_t limit = std::numeric_limits<std::uint64_t>::max()) {
    std::uint64_t value = 0;
    std::memcpy(&value, take(sizeof(value)).data(), sizeof(value));
    if (value > limit) {
      throw damaged(fmt::format("damaged: it holds {} where the limit is {}", value, limit));
    }
    return value;
  }

  void expect_end() const {
    if (!rest.empty()) {
      throw damaged(fmt::format("damaged: {} bytes follow its end", rest.size()));
    }
  }

  template <class Number>
  void number(Number& value, std::uint64_t limit = std::numeric_limits<Number>::max()) {
    value = static_cast<Number>(next(limit));
  }

  void text(std::string& value) { value = take(next()); }

  void optional(std::optional<std::uint32_t>& value) {
    const bool is_known = next(1) == 1;
    number(value.emplace());
    if (!is_known) {
      value.reset();
    }
  }

  template <class Enum, std::size_t N>
  void choice(Enum& value, const std::array<Enum, N>& stored) {
    value = stored[next(N - 1)];
  }

  /// Grows with the records that are really there, whatever the count claims.
  template <class Record>
  void list(std::vector<Record>& records) {
    for (std::uint64_t left = next(kMaxListItems); left > 0; --left) {
      transfer(*this, records.emplace_back());
    }
  }
};

Image read_own_format(std::string_view bytes) {
  Reader file{bytes.substr(kMagic.size())};
  const std::uint64_t version = file.next();
  if (version > kVersion) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("the ringlane image has format version {}, and this ringlane reads up "
                            "to {}; upgrade ringlane, or compile the source again",
                            version, kVersion));
  }
  const std::uint64_t stated_checksum = file.next();
  Reader payload{file.take(file.next())};
  file.expect_end();
  if (version == 0 || checksum(payload.rest) != stated_checksum) {
    throw damaged("damaged: its version or its checksum is wrong");
  }

  Image image;
  transfer(payload, image);
  payload.expect_end();
  for (KernelInfo& kernel : image.kernels) {
    std::ranges::for_each(kernel.parameters, derive_element);
  }
  restore_required_blocks(image);
  return image;
}

}  // namespace

std::string write_image(const Image& image) {
  Writer payload;
  transfer(payload, image);
  Writer file{std::string(kMagic)};
  file.number(kVersion);
  file.number(checksum(payload.bytes));
  file.text(payload.bytes);
  return std::move(file.bytes);
}

bool looks_like_image(std::string_view bytes) {
  return bytes.starts_with(kMagic) || looks_like_cuda_binary(bytes) || amd::is_bundle(bytes);
}

Image read_image(std::string_view bytes) {
  if (bytes.starts_with(kMagic)) {
    return read_own_format(bytes);
  }
  if (is_code_object(bytes)) {
    return amd::image_of(bytes);
  }
  if (!looks_like_cuda_binary(bytes)) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("these {} bytes are not a ringlane image, a cubin or a fatbin; source "
                            "must be compiled, not loaded",
                            bytes.size()));
  }
  check_cuda_binary(bytes);
  Image image;
  image.binary = bytes;
  return image;
}

}  // namespace ringlane::detail

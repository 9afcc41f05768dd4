// The input file:, which is raw bytes, an .npy or a dataset of HDF5.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "io/containers.hpp"
#include "io/npy.hpp"
#include "stream/plugins.hpp"
#include "stream/sources/input.hpp"
#include "stream/support.hpp"

namespace ringlane::stream::detail {
namespace {

constexpr std::size_t kRawPacketBytes = 4096;

/// How an array is cut: into steps of its first axis, unless another size was asked for.
class ArrayCut {
 public:
  ArrayCut(const std::string& name, io::DType dtype, const io::Shape& shape,
           std::size_t asked_bytes)
      : report_{.dtype = to_string(dtype),
                .step_shape = {shape.begin() + (shape.empty() ? 0 : 1), shape.end()}},
        step_bytes_(io::size_of(dtype, report_.step_shape)),
        total_bytes_(io::size_of(dtype, shape)),
        packet_bytes_(asked_bytes != 0 ? asked_bytes : std::max<std::size_t>(step_bytes_, 1)) {
    if (total_bytes_ == SIZE_MAX) {
      refuse("'{}' claims to hold more than any file can", name);
    }
    if (packet_bytes_ > kMaxPageBytes) {
      refuse("'{}' has steps of {} bytes, and a page holds at most {}; give a page's size", name,
             step_bytes_, kMaxPageBytes);
    }
  }

  [[nodiscard]] const InputReport& report() const { return report_; }
  [[nodiscard]] std::size_t step_bytes() const { return step_bytes_; }
  [[nodiscard]] std::size_t total_bytes() const { return total_bytes_; }
  [[nodiscard]] std::size_t packet_bytes() const { return packet_bytes_; }

 private:
  InputReport report_;
  std::size_t step_bytes_;
  std::size_t total_bytes_;
  std::size_t packet_bytes_;
};

/// Bytes in order, cut into packets of one size.
class FileInput : public CutFile {
 public:
  [[nodiscard]] std::size_t packet_bytes() const final { return packet_bytes_; }

  std::uint64_t count_packets(std::uint64_t most) final {
    return std::min(most, divide_up(stored_bytes_, packet_bytes_));
  }

  Packet skip(std::uint64_t packets, std::size_t head_bytes) final {
    const std::size_t bytes = std::min(packets * packet_bytes_, stored_bytes_ - position_);
    const std::size_t size = std::min(bytes, packet_bytes_);
    const std::span<const std::byte> head = pass(bytes, std::min(size, head_bytes));
    position_ += bytes;
    return {head, size};
  }

 protected:
  /// Gives the next `head_bytes` or more, for moving on by `bytes`.
  virtual std::span<const std::byte> pass(std::size_t bytes, std::size_t head_bytes) = 0;

  std::optional<Packet> packet_of(std::span<const std::byte> bytes) {
    position_ += bytes.size();
    return bytes.empty() ? std::nullopt : std::optional<Packet>({bytes, bytes.size()});
  }

  std::size_t packet_bytes_ = 0;
  std::size_t stored_bytes_ = 0;  // 0 for a pipe of raw bytes.
  std::size_t position_ = 0;
};

class RawInput final : public FileInput {
 public:
  RawInput(std::unique_ptr<io::ByteReader> reader, const Cut& cut, Intake& intake)
      : reader_(std::move(reader)),
        warnings_(intake.warnings()),
        header_bytes_(intake.options().header_bytes),
        sized_(cut.raw_bytes != 0),
        whole_(intake.options().whole_pages || header_bytes_ != 0) {
    packet_bytes_ = header_bytes_ + (sized_ ? cut.raw_bytes : kRawPacketBytes);
    skip_header(intake.options().skip_bytes.value_or(0));
    stored_bytes_ = reader_->remaining_bytes().value_or(0);
    if (whole_ && stored_bytes_ % packet_bytes_ != 0) {
      refuse(
          "{}; give the size of any header that starts the file (--skip-bytes), and of any before "
          "each frame (--header-bytes). "
          "If the file was cut short, pipe it in to get its whole frames",
          describe_leftover(stored_bytes_));
    }
  }

  [[nodiscard]] bool stored() const override { return reader_->remaining_bytes().has_value(); }
  [[nodiscard]] bool live() const override { return !stored(); }

  std::optional<Packet> next() override {
    std::optional<Packet> packet = packet_of(reader_->read(packet_bytes_));
    if (packet && packet->size < packet_bytes_) {
      packet->fault = whole_ ? std::optional(Drop::malformed) : std::nullopt;
      if (whole_ || (sized_ && !reader_->gave_up())) {
        warnings_.once("{}; it was cut short, or has headers to skip",
                       describe_leftover(position_));
      }
    }
    return packet;
  }

 private:
  std::span<const std::byte> pass(std::size_t bytes, std::size_t head_bytes) override {
    return reader_->skip(bytes, head_bytes);
  }

  void skip_header(std::size_t bytes) {
    constexpr std::size_t kPieceBytes = std::size_t{1} << 20U;
    std::size_t skipped = std::min(bytes, reader_->remaining_bytes().value_or(0));
    if (skipped != 0) {
      reader_->skip(skipped);
    }
    while (const std::size_t count = reader_->read(std::min(bytes - skipped, kPieceBytes)).size()) {
      skipped += count;
    }
    if (skipped < bytes && !reader_->gave_up()) {
      refuse("'{}' has {} bytes, fewer than the {} to skip", reader_->name(), skipped, bytes);
    }
  }

  [[nodiscard]] std::string describe_leftover(std::size_t bytes) const {
    return fmt::format("'{}' is no whole number of {} of {} bytes: it has {}, and {} bytes more",
                       reader_->name(), whole_ ? "frames" : "pieces", packet_bytes_,
                       bytes / packet_bytes_, bytes % packet_bytes_);
  }

  std::unique_ptr<io::ByteReader> reader_;
  Warnings& warnings_;
  std::size_t header_bytes_;
  bool sized_;  // The user gave the size.
  bool whole_;
};

class NpyInput final : public FileInput {
 public:
  NpyInput(std::unique_ptr<io::ByteReader> reader, const Cut& cut) : reader_(std::move(reader)) {
    io::InputFile start(reader_->name(), reader_->open_stream(false));
    const io::NpyHeader header = io::read_npy_header(start);
    const ArrayCut array(reader_->name(), header.dtype, header.shape, cut.array_bytes);
    report_ = array.report();
    packet_bytes_ = array.packet_bytes();
    stored_bytes_ = array.total_bytes();
    // A recorder writes rows before it counts them in the header, and may be killed in between.
    is_recording_ = access((reader_->name() + kIndexSuffix).c_str(), F_OK) == 0;
    if (const std::optional<std::size_t> found_bytes = reader_->remaining_bytes()) {
      check_size(*found_bytes);
    }
    if (header.swapped || header.fortran_order) {
      io::InputFile rest(reader_->name(), reader_->open_stream(true));
      converted_ = io::read_npy_array(rest, header);
    }
  }

  [[nodiscard]] InputReport report() const override { return report_; }
  [[nodiscard]] bool stored() const override { return reader_->remaining_bytes().has_value(); }
  [[nodiscard]] bool live() const override { return false; }

  std::optional<Packet> next() override {
    const std::size_t due = std::min(packet_bytes_, stored_bytes_ - position_);
    const std::span<const std::byte> bytes =
        converted_ ? std::span{converted_->bytes}.subspan(position_, due) : reader_->read(due);
    if ((bytes.size() < due || due == 0) && !reader_->gave_up()) {
      check_size(position_ + bytes.size() + reader_->peek(1).size());
    }
    return packet_of(bytes);
  }

 private:
  std::span<const std::byte> pass(std::size_t bytes, std::size_t head_bytes) override {
    return converted_ ? std::span{converted_->bytes}.subspan(position_, head_bytes)
                      : reader_->skip(bytes, head_bytes);
  }

  void check_size(std::size_t found_bytes) const {
    if (found_bytes < stored_bytes_) {
      refuse("'{}' is truncated: its array takes {} bytes, and it has {}", reader_->name(),
             stored_bytes_, found_bytes);
    }
    if (found_bytes > stored_bytes_ && !is_recording_) {
      refuse(
          "'{}' goes on after its array; it is damaged, or several arrays were saved to one file",
          reader_->name());
    }
  }

  std::unique_ptr<io::ByteReader> reader_;
  InputReport report_;
  bool is_recording_ = false;
  std::optional<io::Array> converted_;  // All of an array that is not in C order and the host's.
};

class DatasetInput final : public FileInput {
 public:
  DatasetInput(const std::string& path, const std::string& dataset, const Cut& cut)
      : dataset_(load_hdf5(path).open(path, dataset)),
        array_(path, dataset_->dtype(), dataset_->shape(), cut.array_bytes) {
    if (array_.step_bytes() > kMaxPageBytes) {
      refuse("'{}' has steps of {} bytes, and a step of a dataset has at most {}", path,
             array_.step_bytes(), kMaxPageBytes);
    }
    packet_bytes_ = array_.packet_bytes();
    stored_bytes_ = array_.total_bytes();
  }

  [[nodiscard]] InputReport report() const override { return array_.report(); }
  [[nodiscard]] bool stored() const override { return true; }
  [[nodiscard]] bool live() const override { return false; }

  std::optional<Packet> next() override {
    return packet_of(peek(std::min(packet_bytes_, stored_bytes_ - position_)));
  }

 private:
  std::span<const std::byte> pass(std::size_t /*bytes*/, std::size_t head_bytes) override {
    return peek(head_bytes);
  }

  std::span<const std::byte> peek(std::size_t bytes) {
    constexpr std::size_t kReadBytes = std::size_t{1} << 20U;  // Spreads the cost of a call.
    if (bytes == 0) {
      return {};
    }
    if (position_ + bytes > buffer_start_ + buffer_.size()) {
      const std::size_t step_bytes = array_.step_bytes();
      const std::size_t end = std::min(position_ + std::max(bytes, kReadBytes), stored_bytes_);
      buffer_start_ = position_ - position_ % step_bytes;
      buffer_.resize(round_up(end, step_bytes) - buffer_start_);
      dataset_->read(buffer_start_ / step_bytes, buffer_.size() / step_bytes, buffer_);
    }
    return std::span{buffer_}.subspan(position_ - buffer_start_, bytes);
  }

  std::unique_ptr<io::Hdf5Dataset> dataset_;
  ArrayCut array_;
  std::vector<std::byte> buffer_;  // Whole steps.
  std::size_t buffer_start_ = 0;
};

/// FILE and DATASET. A file's own name may hold colons, as a time of day does.
std::pair<std::string, std::string> split_dataset(const std::string& text) {
  for (std::size_t end = text.size(); end != 0 && end != std::string::npos;
       end = text.rfind(':', end - 1)) {
    if (access(text.substr(0, end).c_str(), F_OK) == 0) {
      return {text.substr(0, end), text.substr(std::min(end + 1, text.size()))};
    }
  }
  return {text, ""};
}

}  // namespace

std::unique_ptr<io::ByteReader> open_reader(const std::string& path, Intake& intake) {
  auto reader = std::make_unique<io::ByteReader>(path, [&intake] {
    intake.idle();
    return !intake.stopping() && !intake.finishing();
  });
  if (intake.options().share.count > 1 && (path == "-" || !reader->remaining_bytes())) {
    refuse(
        "'{}' cannot be shared, as only an ordinary file can; save it to one, or give each "
        "process a source of its own",
        reader->name());
  }
  return reader;
}

std::unique_ptr<Recording> open_file(const std::string& path_and_dataset, Cut cut, Intake& intake) {
  const auto [path, dataset] = split_dataset(path_and_dataset);
  std::unique_ptr<io::ByteReader> reader = open_reader(path, intake);
  const io::Container* container =
      intake.options().skip_bytes ? nullptr : io::container_in(*reader);
  const std::string_view format = container == nullptr ? "" : container->name;
  if (format != io::kHdf5 && !dataset.empty()) {
    refuse("cannot read '{}': there is no such file, and '{}' is not HDF5", path_and_dataset, path);
  }
  if (container == nullptr) {
    return std::make_unique<RawInput>(std::move(reader), cut, intake);
  }
  if (format != io::kNpy && format != io::kHdf5) {
    refuse(
        "'{}' is a {} file, which is not read; {}, or give the number of bytes to skip, even 0 "
        "(--skip-bytes), "
        "to take the rest as raw bytes",
        reader->name(), format, container->advice);
  }
  if (intake.options().header_bytes != 0) {
    refuse("'{}' holds an array, whose steps have no header to skip", reader->name());
  }
  if (format == io::kNpy) {
    return std::make_unique<NpyInput>(std::move(reader), cut);
  }
  if (path == "-" || !reader->remaining_bytes()) {
    refuse("'{}' is HDF5, which cannot be read from a pipe; name the file", reader->name());
  }
  return std::make_unique<DatasetInput>(path, dataset, cut);
}

}  // namespace ringlane::stream::detail

#include "stream/sinks/recording_file.hpp"

#include <limits>
#include <utility>

#include "io/containers.hpp"
#include "io/npy_header.hpp"
#include "stream/plugins.hpp"
#include "stream/support.hpp"

namespace ringlane::stream::detail {

RowFormat row_format_of(const std::string& path) {
  const io::Container* container = io::container_named(path);
  if (container == nullptr) {
    return RowFormat::raw;
  }
  if (container->name != io::kNpy && container->name != io::kHdf5) {
    refuse(
        "the name '{}' promises a {} file, which is not written; use .npy or .h5, or a name "
        "such as .raw for the bytes alone",
        path, container->name);
  }
  return container->name == io::kNpy ? RowFormat::npy : RowFormat::hdf5;
}

RecordingFile::RecordingFile(Paths paths)
    : paths_(std::move(paths)), format_(row_format_of(paths_.rows)) {
  if (format_ == RowFormat::hdf5) {
    load_hdf5(paths_.rows);  // Refuses early, if it is not there.
  }
  rows_piped_ = !paths_.rows.empty() && !rows_.emplace(paths_.rows).seekable();
  if ((rows_piped_ && format_ == RowFormat::npy) ||
      (format_ == RowFormat::hdf5 && rows_->in_place())) {
    refuse(
        "'{}' is a pipe or a device, and its format's header is written last; give it another "
        "name, for raw output",
        paths_.rows);
  }
  index_piped_ = !paths_.index.empty() && !index_.emplace(paths_.index).seekable();
}

void RecordingFile::begin(const SinkSetup& setup, bool table) {
  give_up_ = setup.give_up;
  element_ = setup.layout.element.value_or(ElementType{});
  row_shape_ = setup.layout.shape.value_or(io::Shape{setup.row_bytes / element_.size_bytes});
  lines_.emplace(setup, format_ != RowFormat::hdf5);
  if (format_ == RowFormat::npy) {
    write_header(std::numeric_limits<std::uint64_t>::max());  // Fixes the header's size.
    write_header(0);
    position_.offset_bytes = header_bytes_;
  } else if (format_ == RowFormat::hdf5) {
    if (table) {
      table_.emplace(setup);
    }
    hdf5_ = load_hdf5(paths_.rows)
                .create({.path = rows_->name_draft(),
                         .name = paths_.rows,
                         .element = element_,
                         .row_shape = row_shape_,
                         .columns = table_ ? table_->columns() : std::vector<io::Hdf5Column>{}});
  }
}

void RecordingFile::reveal(bool replace) {
  for (std::optional<OutputFile>* file : {&index_, &rows_}) {
    if (*file) {
      (*file)->reveal(replace);
    }
  }
}

void RecordingFile::write_header(std::uint64_t rows) {
  if (format_ == RowFormat::npy) {
    io::Shape shape = row_shape_;
    shape.insert(shape.begin(), rows);
    const std::string header = io::format_npy_header(element_, shape, header_bytes_);
    header_bytes_ = header.size();
    rows_->write_at(0, std::as_bytes(std::span{header}));
  }
}

void RecordingFile::write(OutputFile& file, bool piped, std::uint64_t offset_bytes,
                          std::span<const std::byte> bytes) const {
  piped ? file.write_to_pipe(bytes, give_up_) : file.write_at(offset_bytes, bytes);
}

void RecordingFile::append(RecordedPages pages) {
  try {
    append_whole(pages);
  } catch (const Error&) {
    // Halves what is tried until not one more page fits.
    for (std::size_t count = pages.entries.size() / 2; count != 0 && can_retry_;) {
      try {
        RecordedPages rest = pages;
        append_whole(rest.take_front(count, count));
        pages = rest;
        count = std::min(count, pages.entries.size());
      } catch (const Error&) {
        count /= 2;
      }
    }
    throw;
  }
}

void RecordingFile::append_whole(const RecordedPages& pages) {
  const std::uint64_t rows = pages.count_rows();
  std::span<const std::byte> lines;
  try {
    if (hdf5_) {
      const auto table =
          table_ ? table_->format(pages, position_.row) : std::span<const std::byte>();
      hdf5_->reserve(pages.rows.size() + table.size());
      can_retry_ = false;
      hdf5_->append(pages.rows, table);
    } else if (rows_) {
      write(*rows_, rows_piped_, position_.offset_bytes, pages.rows);
      write_header(position_.row + rows);
    }
    if (index_) {
      lines = lines_->format(pages, position_, index_bytes_);
      write(*index_, index_piped_, index_bytes_, lines);
    }
  } catch (const Error&) {
    undo_append();
    throw;
  }
  can_retry_ = true;
  position_.row += rows;
  position_.offset_bytes += pages.rows.size();
  index_bytes_ += lines.size();
}

/// HDF5 keeps what it was given: its rows have their index beside them, in the same file.
void RecordingFile::undo_append() {
  const bool retry = std::exchange(can_retry_, false) && !has_pipe();
  if (index_) {
    index_->truncate(index_bytes_);
  }
  if (rows_ && !hdf5_) {
    write_header(position_.row);
    rows_->truncate(position_.offset_bytes);
  }
  can_retry_ = retry;
}

void RecordingFile::sync() const {
  for (const std::optional<OutputFile>* file : {&rows_, &index_}) {
    if (*file) {
      (*file)->sync();
    }
  }
}

void RecordingFile::finish() {
  if (const std::unique_ptr<io::Hdf5Recording> hdf5 = std::move(hdf5_)) {
    hdf5->close();
  }
  for (std::optional<OutputFile>* file : {&rows_, &index_}) {
    if (*file) {
      (*file)->close();
    }
  }
  table_.reset();
  lines_.reset();
}

void RecordingFile::commit() {
  for (std::optional<OutputFile>* file : {&index_, &rows_}) {
    if (*file) {
      (*file)->commit();
    }
  }
}

}  // namespace ringlane::stream::detail

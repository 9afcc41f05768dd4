#include "io/containers.hpp"

#include <algorithm>

#include "io/file.hpp"

namespace ringlane::io {
namespace {

const std::vector<Container>& containers() {
  using namespace std::string_view_literals;
  constexpr std::string_view kConvert = "convert it to .npy or HDF5";
  static const std::vector<Container> known{
      {kNpy, {".npy"}, {"\x93NUMPY"}, ""},
      {kHdf5, {".h5", ".hdf5", ".hdf", ".he5", ".nxs", ".cxi"}, {"\x89HDF\r\n\x1a\n"}, ""},
      {"pcap",
       {".pcap", ".pcapng"},
       {"\xd4\xc3\xb2\xa1", "\xa1\xb2\xc3\xd4", "\x4d\x3c\xb2\xa1", "\n\r\r\n"},
       "for its datagrams, write pcap: in place of file:"},
      {"FITS", {".fits", ".fit", ".fts", ".fz"}, {"SIMPLE  ="}, kConvert},
      {"DADA", {".dada"}, {"HDR_VERSION", "HDR_SIZE", "HEADER "}, kConvert},
      {"TIFF", {".tif", ".tiff"}, {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}, kConvert},
      {"SIGPROC filterbank", {".fil"}, {"\x0c\0\0\0HEADER_START"sv}, kConvert},
      {"CBF", {".cbf"}, {"###CBF"}, kConvert},
      {"EDF", {".edf"}, {}, kConvert},
      {"MRC", {".mrc", ".mrcs"}, {}, kConvert},
      {"SPE", {".spe"}, {}, kConvert},
      {"netCDF", {".nc"}, {"CDF\x01", "CDF\x02", "CDF\x05"}, kConvert},
      {"MATLAB", {".mat"}, {"MATLAB 5.0"}, kConvert},
      {"Zarr", {".zarr"}, {}, kConvert},
      {"WAV", {".wav"}, {}, kConvert},
      {"PNG", {".png"}, {"\x89PNG\r\n"}, kConvert},
      {"JPEG", {".jpg", ".jpeg"}, {}, kConvert},
      {"zip", {".zip", ".npz"}, {"PK\x03\x04"}, kUnpack},
      {"tar", {".tar", ".tgz"}, {}, kUnpack},
      {"gzip", {".gz"}, {"\x1f\x8b\x08\0"sv, "\x1f\x8b\x08\x08"}, kUnpack},
      {"bzip2",
       {".bz2"},
       {"BZh1", "BZh2", "BZh3", "BZh4", "BZh5", "BZh6", "BZh7", "BZh8", "BZh9"},
       kUnpack},
      {"7-Zip", {".7z"}, {"7z\xbc\xaf"}, kUnpack},
      {"RAR", {".rar"}, {"Rar!\x1a"}, kUnpack},
      {"LZ4", {".lz4"}, {"\x04\x22\x4d\x18"}, kUnpack},
      {"compress", {".Z"}, {}, kUnpack},
      {"xz", {".xz"}, {"\xfd\x37zXZ"}, kUnpack},
      // Its header has no signature, and raw data may well start as it does.
      {"LZMA", {".lzma", ".tlz"}, {}, kUnpack},
      {"lzip", {".lz"}, {"LZIP\x01"}, kUnpack},
      {"lzop", {".lzo"}, {"\x89LZO"}, kUnpack},
      {"Brotli", {".br"}, {}, kUnpack},
      {"zstd", {".zst"}, {"\x28\xb5\x2f\xfd"}, kUnpack},
  };
  return known;
}

bool starts_with(ByteReader& reader, std::string_view signature) {
  const auto wanted = std::as_bytes(std::span{signature});
  for (std::size_t count = 1; count <= wanted.size(); ++count) {
    if (!std::ranges::equal(reader.peek(count), wanted.first(count))) {
      return false;
    }
  }
  return true;
}

}  // namespace

const Container* container_named(const std::string& path) {
  for (const Container& container : containers()) {
    if (std::ranges::any_of(container.extensions, [&](const char* extension) {
          return has_extension(path, extension);
        })) {
      return &container;
    }
  }
  return nullptr;
}

const Container* container_starting(std::string_view bytes) {
  // A tar archive starts with a file's name, and has its signature further on.
  using namespace std::string_view_literals;
  constexpr std::size_t kTarOffsetBytes = 257;
  const std::string_view later = bytes.substr(std::min(kTarOffsetBytes, bytes.size()));
  if (later.starts_with("ustar\0"sv) || later.starts_with("ustar  \0"sv)) {
    return container_named("archive.tar");
  }
  // LZMA's usual settings, and a dictionary of whole 64 KiB.
  if (bytes.starts_with("\x5d\0\0"sv)) {
    return container_named("stream.lzma");
  }
  const auto found = std::ranges::find_if(containers(), [&](const Container& container) {
    return std::ranges::any_of(container.signatures,
                               [&](std::string_view start) { return bytes.starts_with(start); });
  });
  return found == containers().end() ? nullptr : &*found;
}

const Container* container_in(ByteReader& reader) {
  for (const Container& container : containers()) {
    if (std::ranges::any_of(container.signatures,
                            [&](std::string_view start) { return starts_with(reader, start); })) {
      return &container;
    }
  }
  return container_named(reader.name());
}

}  // namespace ringlane::io

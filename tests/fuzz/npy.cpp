// NumPy's .npy files.
#include "io/npy.hpp"

#include "support.hpp"

namespace ringlane::fuzz {
namespace {

void read_array(std::string_view input) {
  const io::Array array = io::read_npy(path_of(input));
  check(array.bytes.size() == ringlane::io::size_of(array.dtype, array.shape),
        "an array fills its shape");

  std::string saved = ringlane::io::format_npy_header(array.dtype, array.shape);
  saved.append(array.values<char>().begin(), array.values<char>().end());
  io::Array again;
  check(accepts([&] { again = io::read_npy(path_of(saved)); }) && again.dtype == array.dtype &&
            again.shape == array.shape && again.bytes == array.bytes,
        "an array that was saved reads back the same");
}

}  // namespace
}  // namespace ringlane::fuzz

RINGLANE_FUZZ_TARGET(ringlane::fuzz::read_array)

// What a program hands to the driver: fatbins, with their compressed entries, cubins and PTX.
#include "compile/fatbin.hpp"

#include "support.hpp"

namespace ringlane::fuzz {
namespace {

void read_fatbin(std::string_view input) {
  if (input.starts_with("\xB1\x43\x62\x46")) {
    return;  // A wrapper holds an address, which must be believed.
  }
  const detail::DriverImage image = detail::find_driver_image(input.data(), input.size());
  check(image.bytes.size() <= input.size(), "an image ends within its limit");
  for (const std::uint32_t architecture : {75, 90, 103}) {
    const detail::PtxSource source = detail::find_ptx(image, architecture);
    check(source.text.empty() != source.reason.empty(), "there is PTX, or else a reason");
  }
}

}  // namespace
}  // namespace ringlane::fuzz

RINGLANE_FUZZ_TARGET(ringlane::fuzz::read_fatbin)

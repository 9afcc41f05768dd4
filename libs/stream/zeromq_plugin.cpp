// All of libringlane-zmq.so.
#include "stream/zeromq_library.hpp"

namespace ringlane::stream::detail {

[[gnu::visibility("default")]] const ZeromqLibrary* ringlane_zeromq_1() {
  static constexpr ZeromqLibrary kLibrary;
  return &kLibrary;
}

}  // namespace ringlane::stream::detail

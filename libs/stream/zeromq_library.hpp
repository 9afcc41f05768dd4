// ZeroMQ's functions, as the plug-in libringlane-zmq.so gives them.
#pragma once

#include <zmq.h>

#include "stream/plugins.hpp"

namespace ringlane::stream::detail {

struct ZeromqLibrary {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name that is being declared.
#define RINGLANE_FUNCTION(name) decltype(&::name) name = &::name
  RINGLANE_FUNCTION(zmq_bind);
  RINGLANE_FUNCTION(zmq_close);
  RINGLANE_FUNCTION(zmq_connect);
  RINGLANE_FUNCTION(zmq_ctx_new);
  RINGLANE_FUNCTION(zmq_ctx_term);
  RINGLANE_FUNCTION(zmq_errno);
  RINGLANE_FUNCTION(zmq_getsockopt);
  RINGLANE_FUNCTION(zmq_msg_close);
  RINGLANE_FUNCTION(zmq_msg_copy);
  RINGLANE_FUNCTION(zmq_msg_data);
  RINGLANE_FUNCTION(zmq_msg_init);
  RINGLANE_FUNCTION(zmq_msg_init_data);
  RINGLANE_FUNCTION(zmq_msg_more);
  RINGLANE_FUNCTION(zmq_msg_recv);
  RINGLANE_FUNCTION(zmq_msg_send);
  RINGLANE_FUNCTION(zmq_msg_size);
  RINGLANE_FUNCTION(zmq_recv);
  RINGLANE_FUNCTION(zmq_setsockopt);
  RINGLANE_FUNCTION(zmq_socket);
  RINGLANE_FUNCTION(zmq_socket_monitor);
  RINGLANE_FUNCTION(zmq_strerror);
#undef RINGLANE_FUNCTION
};

extern "C" const ZeromqLibrary* ringlane_zeromq_1();

/// Loads the plug-in at the first call. Throws Error if it cannot.
inline const ZeromqLibrary& zmq() {
  static const ZeromqLibrary* const library =
      load_plugin("libringlane-zmq.so", "zmq+tcp:// needs ZeroMQ; install libzmq5")
          .get<decltype(ringlane_zeromq_1)>("ringlane_zeromq_1")();
  return *library;
}

}  // namespace ringlane::stream::detail

// ZeroMQ is loaded when it is first used. It brings a dozen libraries with it, Kerberos among them,
// and `ringlane exec` puts libringlane.so into other people's programs.
#pragma once

#include <zmq.h>

#include "base/library.hpp"

namespace ringlane::stream::detail {

struct ZeromqLibrary {
  SharedLibrary library{"libzmq.so.5", "zmq+tcp:// needs ZeroMQ; install libzmq5"};

#define RINGLANE_LOAD(name) decltype(&::name) name = library.get<decltype(::name)>(#name)
  RINGLANE_LOAD(zmq_bind);
  RINGLANE_LOAD(zmq_close);
  RINGLANE_LOAD(zmq_connect);
  RINGLANE_LOAD(zmq_ctx_new);
  RINGLANE_LOAD(zmq_ctx_term);
  RINGLANE_LOAD(zmq_errno);
  RINGLANE_LOAD(zmq_getsockopt);
  RINGLANE_LOAD(zmq_msg_close);
  RINGLANE_LOAD(zmq_msg_copy);
  RINGLANE_LOAD(zmq_msg_data);
  RINGLANE_LOAD(zmq_msg_init);
  RINGLANE_LOAD(zmq_msg_init_data);
  RINGLANE_LOAD(zmq_msg_more);
  RINGLANE_LOAD(zmq_msg_recv);
  RINGLANE_LOAD(zmq_msg_send);
  RINGLANE_LOAD(zmq_msg_size);
  RINGLANE_LOAD(zmq_recv);
  RINGLANE_LOAD(zmq_setsockopt);
  RINGLANE_LOAD(zmq_socket);
  RINGLANE_LOAD(zmq_socket_monitor);
  RINGLANE_LOAD(zmq_strerror);
#undef RINGLANE_LOAD
};

/// Throws Error if ZeroMQ is not installed.
inline const ZeromqLibrary& zmq() {
  static const auto* const loaded =
      new ZeromqLibrary;  // Sockets may be closed as the process exits.
  return *loaded;
}

}  // namespace ringlane::stream::detail

// What the source and the sink zmq+tcp:// share.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <memory>
#include <ringlane/error.hpp>
#include <string>
#include <utility>

#include "stream/zeromq_library.hpp"

namespace ringlane::stream::detail {

/// A socket with a context of its own. Every call throws Error if ZeroMQ refuses it.
class ZeromqSocket {
 public:
  /// `address` is "ADDRESS:PORT", or ":PORT" for loopback.
  ZeromqSocket(std::string address, int type)
      : address_(std::move(address)),
        socket_(zmq().zmq_socket(context_.get(), type), zmq().zmq_close) {
    check(socket_ != nullptr);
    set(ZMQ_LINGER, 0);
    set(ZMQ_IPV6, address_.starts_with('[') ? 1 : 0);
  }

  [[nodiscard]] void* get() const { return socket_.get(); }
  [[nodiscard]] void* context() const { return context_.get(); }
  [[nodiscard]] std::string name() const { return "zmq+tcp://" + address_; }
  [[nodiscard]] std::string endpoint() const {
    return (address_.starts_with(':') ? "tcp://127.0.0.1" : "tcp://") + address_;
  }

  /// Whether a message can be received (ZMQ_POLLIN) or sent (ZMQ_POLLOUT) now.
  [[nodiscard]] bool ready_for(int event) const {
    int events = 0;
    std::size_t size = sizeof events;
    zmq().zmq_getsockopt(get(), ZMQ_EVENTS, &events, &size);
    return (events & event) != 0;
  }

  template <class T>
  void set(int option, T value) const {
    check(zmq().zmq_setsockopt(get(), option, &value, sizeof value) == 0);
  }

  void check(bool succeeded) const {
    if (!succeeded) {
      const int error = zmq().zmq_errno();
      const bool bad_address =
          error == EINVAL || error == EADDRINUSE || error == EADDRNOTAVAIL || error == ENODEV;
      throw Error(bad_address ? ErrorCode::invalid_argument : ErrorCode::system,
                  fmt::format("'{}': {}", name(), zmq().zmq_strerror(error)));
    }
  }

 private:
  static int end_context(void* context) {
    while (zmq().zmq_ctx_term(context) != 0 && zmq().zmq_errno() == EINTR) {
    }
    return 0;
  }

  std::string address_;
  std::unique_ptr<void, int (*)(void*)> context_{zmq().zmq_ctx_new(), end_context};
  std::unique_ptr<void, int (*)(void*)> socket_;
};

}  // namespace ringlane::stream::detail

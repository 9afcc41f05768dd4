#include "atmi/host_pool.hpp"

#include <ringlane/device.hpp>

namespace ringlane::atmi {
namespace {

/// As many as the device has threads for, and far fewer than a Queue holds.
constexpr std::size_t kMaxSubmitted = 1024;

}  // namespace

HostPool::~HostPool() {
  if (queue_) {
    queue_->wait();
  }
}

void HostPool::post(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  if (submitted_ == kMaxSubmitted) {
    backlog_.push_back(std::move(job));
    return;
  }
  if (!queue_) {
    queue_ = Device::open("cpu").make_queue({.name = "ATMI's CPU tasks", .ordered = false});
  }
  queue_->host([this, current = std::move(job)]() mutable {
    for (; current; current = next_job()) {
      current();
    }
  });
  ++submitted_;
}

std::function<void()> HostPool::next_job() {
  const std::scoped_lock lock(mutex_);
  if (backlog_.empty()) {
    --submitted_;
    return {};
  }
  std::function<void()> job = std::move(backlog_.front());
  backlog_.pop_front();
  return job;
}

}  // namespace ringlane::atmi

#include "io/hdf5/calls.hpp"

namespace ringlane::io {
namespace {

class Plugin final : public Hdf5Library {
 public:
  [[nodiscard]] std::unique_ptr<Hdf5Dataset> open(const std::string& path,
                                                  const std::string& dataset) const override {
    const h5::Lock lock;
    return h5::open_dataset(path, dataset);
  }

  [[nodiscard]] std::unique_ptr<Hdf5Recording> create(
      const Hdf5Recording::Plan& plan) const override {
    const h5::Lock lock;
    return h5::create_recording(plan);
  }
};

}  // namespace

const Hdf5Library* ringlane_hdf5_1() {
  static const Plugin plugin;
  return &plugin;
}

}  // namespace ringlane::io

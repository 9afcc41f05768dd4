#include "stream/stage_call.hpp"

#include <algorithm>

#include "stream/kernels.hpp"
#include "stream/support.hpp"

namespace ringlane::stream::detail {
namespace {

Argument argument_of(const Constant& constant) {
  return std::visit(
      []<class T>(const T& value) {
        if constexpr (std::is_same_v<T, std::vector<std::byte>>) {
          return Argument::from_bytes(value);
        } else if constexpr (std::is_same_v<T, Constant::Local>) {
          return local(value.size_bytes);
        } else {
          return Argument(value);
        }
      },
      constant.value());
}

template <class T>
Argument bytes_of(const T& value) {
  return Argument::from_bytes(std::as_bytes(std::span(&value, 1)));
}

}  // namespace

StageCall::StageCall(const Device& device, const Step& step, std::size_t index,
                     const PageMemory& memory, const abi::PagePort& port,
                     std::vector<Constant> constants)
    : device_(device),
      step_(step),
      memory_(memory),
      takes_views_(!device.capabilities().shared_addresses),
      port_(port) {
  port_.stage = static_cast<abi::u16>(index);
  port_.blocks = static_cast<abi::u16>(step.in_pieces ? step.blocks() : 0);
  set_constants(std::move(constants));
  prepare_resident(device, step.stage.kernel, step.stage.launch, arguments_);
}

void StageCall::set_constants(std::vector<Constant> constants) {
  const KernelInfo& info = step_.stage.kernel.info();
  const std::size_t wanted = info.parameters.size() - kHeadParameters - (step_.port ? 1 : 0);
  if (constants.size() != wanted) {
    refuse("stage '{}' takes {} arguments of its own, but was given {}", info.name, wanted,
           constants.size());
  }
  std::vector arguments{takes_views_ ? Argument(input_view_) : bytes_of(input_), bytes_of(bytes_),
                        bytes_of(sequence_), takes_views_ ? Argument(out_view_) : bytes_of(out_)};
  for (auto constant = constants.begin(); arguments.size() < info.parameters.size();) {
    if (arguments.size() == step_.port) {
      arguments.push_back(takes_views_ ? Argument(record_view_) : bytes_of(port_));
    } else {
      arguments.push_back(argument_of(*constant++));
    }
  }
  // A graph checks the launch and the arguments as a submission would, and runs nothing.
  device_.make_graph().add(step_.stage.kernel, step_.stage.launch, arguments);
  constants_ = std::move(constants);  // The elements stay where they are.
  arguments_ = std::move(arguments);
}

Arguments StageCall::arguments_for(const PageInput& page, std::size_t first_block) {
  const Place input = step_.input ? Place{&memory_.output(*step_.input), page.slot} : page.data;
  const SlotArray& out = memory_.output(port_.stage);
  bytes_ = step_.input ? input.array->bytes() : page.bytes;
  sequence_ = page.sequence;
  if (takes_views_) {
    // The device may have to copy the view, so a short page gets a short one.
    const std::size_t used_bytes = round_up(std::max<std::size_t>(bytes_, 1), kPageAlignment);
    input_view_ = input.view(std::min(used_bytes, input.array->stride()));
    out_view_ = out.view(page.slot, out.stride());
    record_view_ = memory_.records().view(page.slot, memory_.records().stride());
    return arguments_;
  }
  input_ = input.on_device();
  out_ = out.on_device(page.slot);
  port_.record = reinterpret_cast<abi::PageRecord*>(memory_.records().on_device(page.slot));
  port_.grid_sum =
      reinterpret_cast<abi::GridSum*>(memory_.grid_sums().on_device(page.slot)) + port_.stage;
  port_.flags = page.incomplete ? port_.flags | abi::kIncomplete : port_.flags & ~abi::kIncomplete;
  port_.first_block = static_cast<abi::u16>(first_block);
  return arguments_;
}

}  // namespace ringlane::stream::detail

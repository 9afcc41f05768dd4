#include "compile/opencl/describe.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <ringlane/argument.hpp>

#include "base/integers.hpp"
#include "compile/element.hpp"
#include "embedded/opencl_measure_cl.hpp"

namespace ringlane::opencl {
namespace {

using Kind = Parameter::Kind;

struct Shape {
  Kind kind = Kind::unknown;
  std::size_t size_bytes = 0;
  std::size_t alignment = 1;
};

constexpr Shape scalar(Kind kind, std::size_t size_bytes) { return {kind, size_bytes, size_bytes}; }

/// `double` is last, as a device may lack it.
constexpr std::array<std::pair<std::string_view, Shape>, 10> kScalars{{
    {"char", scalar(Kind::signed_integer, 1)},
    {"uchar", scalar(Kind::unsigned_integer, 1)},
    {"short", scalar(Kind::signed_integer, 2)},
    {"ushort", scalar(Kind::unsigned_integer, 2)},
    {"int", scalar(Kind::signed_integer, 4)},
    {"uint", scalar(Kind::unsigned_integer, 4)},
    {"long", scalar(Kind::signed_integer, 8)},
    {"ulong", scalar(Kind::unsigned_integer, 8)},
    {"float", scalar(Kind::floating, 4)},
    {"double", scalar(Kind::floating, 8)},
}};

/// A scalar, or a vector of them.
std::optional<Shape> find_built_in(std::string_view type) {
  for (const auto& [name, shape] : kScalars) {
    if (type == name) {
      return shape;
    }
    for (const std::size_t lanes : {2, 3, 4, 8, 16}) {
      if (type.starts_with(name) && type.substr(name.size()) == std::to_string(lanes)) {
        return scalar(Kind::aggregate, std::bit_ceil(lanes) * shape.size_bytes);
      }
    }
  }
  return std::nullopt;
}

/// For a binary that names no types: a driver refuses an argument that does not fit.
Shape find_by_trial(cl_kernel kernel, cl_uint index) {
  static constexpr std::array<std::byte, kMaxArgumentBytes + 1> kZeros{};
  const auto takes = [&](std::size_t size_bytes, const void* value) {
    return api().clSetKernelArg(kernel, index, size_bytes, value) == CL_SUCCESS;
  };
  if (takes(sizeof(cl_mem), nullptr)) {
    return scalar(takes(2 * sizeof(cl_mem), nullptr) ? Kind::local : Kind::pointer, sizeof(void*));
  }
  for (std::size_t size_bytes = 1; size_bytes <= kMaxArgumentBytes; ++size_bytes) {
    if (takes(size_bytes, kZeros.data())) {
      const bool takes_any = takes(size_bytes + 1, kZeros.data());
      return takes_any ? Shape{}
                       : Shape{Kind::unknown, size_bytes,
                               std::min(size_bytes & (0 - size_bytes), sizeof(void*))};
    }
  }
  return {};
}

/// Names the parameter and its type. Gives nothing for a type that the source defines.
std::optional<Shape> ask_driver(cl_kernel kernel, cl_uint index, Parameter& parameter) {
  const auto ask = api().clGetKernelArgInfo;
  cl_kernel_arg_address_qualifier space = 0;
  if (ask(kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof space, &space, nullptr) !=
      CL_SUCCESS) {
    return std::nullopt;
  }
  parameter.name = query<std::string>(ask, kernel, index, CL_KERNEL_ARG_NAME);
  std::string& type = parameter.type;
  type = query<std::string>(ask, kernel, index, CL_KERNEL_ARG_TYPE_NAME);
  const auto qualifiers =
      query<cl_kernel_arg_type_qualifier>(ask, kernel, index, CL_KERNEL_ARG_TYPE_QUALIFIER);
  const auto access =
      query<cl_kernel_arg_access_qualifier>(ask, kernel, index, CL_KERNEL_ARG_ACCESS_QUALIFIER);
  if (type == "sampler_t" || type == "queue_t" ||
      (access != CL_KERNEL_ARG_ACCESS_NONE && !type.ends_with('*') &&
       space == CL_KERNEL_ARG_ADDRESS_GLOBAL)) {
    return Shape{};
  }
  if (space == CL_KERNEL_ARG_ADDRESS_LOCAL) {
    type = "__local " + type;
    return scalar(Kind::local, sizeof(void*));
  }
  if (space != CL_KERNEL_ARG_ADDRESS_PRIVATE) {
    if (space == CL_KERNEL_ARG_ADDRESS_CONSTANT) {
      type = "__constant " + type;
    } else if ((qualifiers & CL_KERNEL_ARG_TYPE_CONST) != 0) {
      type = "const " + type;
    }
    return scalar(Kind::pointer, sizeof(void*));
  }
  return find_built_in(type);
}

/// Fills in the shapes, by running measure.cl.
void measure(const Context& context, const Rebuild& rebuild, std::map<std::string, Shape>& types) {
  const bool has_double = context.property<cl_device_fp_config>(CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
  std::string appendix = "#define RINGLANE_SCALAR(type) 0";
  for (std::size_t index = 0; index < kScalars.size() - (has_double ? 0 : 1); ++index) {
    appendix += fmt::format(" + {} * RINGLANE_IS(type, {})", index + 1, kScalars[index].first);
  }
  appendix += "\n#define RINGLANE_TYPES";
  for (const auto& [name, shape] : types) {
    appendix += fmt::format(" RINGLANE_MEASURE({})", name);
  }
  const BuiltProgram program =
      rebuild(fmt::format("{}\n{}", appendix, embedded::opencl_measure_cl()));

  struct Answer {
    cl_uint size_bytes;
    cl_uint alignment;  // 0 if the compiler cannot tell, and then `scalar` means nothing.
    cl_uint scalar;
  };
  std::vector<Answer> answers(types.size());
  const std::size_t size_bytes = answers.size() * sizeof(Answer);
  const Shared<cl_mem> buffer = context.make_buffer(size_bytes);
  const Shared<cl_kernel> kernel = program.make_kernel("ringlane_measure");
  const Shared<cl_command_queue> queue = context.make_queue();
  constexpr std::string_view kAction = "measure the parameters' types";
  constexpr std::size_t kOne = 1;
  cl_mem out = buffer.get();
  check(api().clSetKernelArg(kernel.get(), 0, sizeof(cl_mem), &out), kAction);
  check(api().clEnqueueNDRangeKernel(queue.get(), kernel.get(), 1, nullptr, &kOne, &kOne, 0,
                                     nullptr, nullptr),
        kAction);
  check(api().clEnqueueReadBuffer(queue.get(), out, CL_TRUE, 0, size_bytes, answers.data(), 0,
                                  nullptr, nullptr),
        kAction);

  auto answer = answers.begin();
  for (auto& [name, shape] : types) {
    if (answer->alignment == 0) {
      shape = {Kind::unknown, answer->size_bytes, sizeof(void*)};
    } else if (answer->scalar == 0) {
      shape = {Kind::aggregate, answer->size_bytes, answer->alignment};
    } else {
      shape = kScalars.at(answer->scalar - 1).second;
    }
    ++answer;
  }
}

}  // namespace

void describe_limits(const Context& context, cl_kernel kernel, KernelInfo& info) {
  const auto ask = api().clGetKernelWorkGroupInfo;
  info.max_block = query<std::size_t>(ask, kernel, context.device(), CL_KERNEL_WORK_GROUP_SIZE);
  const auto required = query<std::array<std::size_t, 3>>(ask, kernel, context.device(),
                                                          CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
  if (required[0] != 0) {
    info.required_block = Dim3(required[0], required[1], required[2]);
    // A compiler may accept a size that the device cannot launch.
    info.max_block = std::min(required[0] * required[1] * required[2],
                              context.property<std::size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE));
  }
  info.preferred_multiple = query<std::size_t>(ask, kernel, context.device(),
                                               CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE);
  info.shared_bytes = query<cl_ulong>(ask, kernel, context.device(), CL_KERNEL_LOCAL_MEM_SIZE);
  info.path = Path::launch;
  info.reason = "OpenCL has no resident executor (capability resident_kernels)";
}

std::vector<KernelInfo> describe_kernels(const BuiltProgram& program, const Rebuild& rebuild) {
  std::vector<KernelInfo> kernels;
  std::vector<std::optional<Shape>> shapes;  // Of all parameters, in order.
  std::map<std::string, Shape> defined;
  for (const std::string& name : program.kernel_names()) {
    const Shared<cl_kernel> kernel = program.make_kernel(name);
    KernelInfo& info = kernels.emplace_back(KernelInfo{.name = name, .symbol = name});
    describe_limits(program.context(), kernel.get(), info);
    info.parameters.resize(query<cl_uint>(api().clGetKernelInfo, kernel.get(), CL_KERNEL_NUM_ARGS));
    for (cl_uint index = 0; Parameter & parameter : info.parameters) {
      std::optional<Shape>& shape = shapes.emplace_back(ask_driver(kernel.get(), index, parameter));
      if (!shape && rebuild && !parameter.type.empty()) {
        defined[parameter.type];
      } else if (!shape) {
        shape = find_by_trial(kernel.get(), index);
      }
      ++index;
    }
  }
  if (!defined.empty()) {
    measure(program.context(), rebuild, defined);
  }

  auto known = shapes.begin();
  for (KernelInfo& info : kernels) {
    std::size_t end = 0;
    for (Parameter& parameter : info.parameters) {
      const Shape shape = *known ? **known : defined.at(parameter.type);
      ++known;
      parameter.kind = shape.kind;
      detail::derive_element(parameter);
      parameter.size_bytes = shape.size_bytes;
      parameter.offset_bytes = round_up(end, shape.alignment);
      end = parameter.offset_bytes + parameter.size_bytes;
    }
  }
  return kernels;
}

}  // namespace ringlane::opencl

#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <ringlane/buffer.hpp>
#include <ringlane/launch.hpp>
#include <ringlane/standard.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace ringlane {

namespace detail {
class KernelState;
class ProgramState;
}  // namespace detail

struct CompileOptions {
  /// The file name that errors give for source passed as a string.
  std::string name = "source.cu";
  std::map<std::string, std::string> defines{};
  std::vector<std::string> include_directories{};
  /// Headers held in memory, by the name under which they are included.
  std::map<std::string, std::string> headers{};
  /// Template kernels to compile, such as "scale<float>".
  std::vector<std::string> instantiate{};
  /// Passed to the compiler, one argument each. The CPU understands NVRTC's common options too.
  std::vector<std::string> compiler_options{};
  /// For AMD assembly, 3 to 6. With 0, the version that its metadata is written for, or else 4.
  std::uint32_t code_object_version = 0;
};

/// The type of an array's numbers.
struct ElementType {
  /// The values are NumPy's letters.
  enum class Kind : char {
    boolean = 'b',
    signed_integer = 'i',
    unsigned_integer = 'u',
    floating = 'f',
    complex = 'c',
  };

  Kind kind = Kind::unsigned_integer;
  std::size_t size_bytes = 1;

  friend constexpr bool operator==(const ElementType&, const ElementType&) = default;
};

/// NumPy's name: "float32", "uint16", "bool".
std::string to_string(ElementType type);

struct Parameter {
  enum class Kind : std::uint8_t {
    pointer,
    signed_integer,
    unsigned_integer,
    integer,  ///< Of unknown sign, as in PTX. At 8 bytes it may be a pointer.
    floating,
    boolean,
    aggregate,  ///< A struct, passed as its bytes.
    unknown,    ///< Only the size is known, as in a plain cubin.
    local,      ///< A `__local` pointer of OpenCL C, which takes local().
  };

  std::string name{};  ///< Empty where the input does not say.
  std::string type{};  ///< As C++ or PTX spells it; empty where the input does not say.
  Kind kind = Kind::unknown;
  std::size_t size_bytes = 0;
  std::size_t offset_bytes = 0;  ///< Within the kernel's block of arguments.
  /// Of each number that a pointer points at: float32 for `float4*` or `complex<float>*`. Absent
  /// for `void*`, `char*` and structs, which may point at anything, and where `type` does not say.
  std::optional<ElementType> element{};
  bool read_only = false;  ///< It points at `const` or `__constant` memory.
};

enum class ElementMatch : std::uint8_t {
  same,        ///< The kernel reads the array's numbers, or the parameter takes any array.
  other_sign,  ///< Integers of the same size, of which only one is signed.
  different,   ///< The kernel would misread the array.
};

/// Whether an array of that type suits a pointer parameter. A complex number counts as two reals.
ElementMatch match_element(const Parameter& parameter, ElementType array);

struct KernelInfo {
  std::string name{};    ///< As in the source: "saxpy", "blas::scale<float>".
  std::string symbol{};  ///< As in the binary. Tells overloads apart.
  std::vector<Parameter> parameters{};
  std::uint32_t max_block = 0;           ///< Threads.
  std::uint32_t preferred_multiple = 0;  ///< Of the block's size.
  std::optional<std::uint32_t> registers{};
  std::optional<std::uint32_t> shared_bytes{};  ///< Static shared memory.
  std::optional<std::uint32_t> spill_bytes{};
  Path path = Path::launch;  ///< Path::resident if it can run so.
  std::string reason{};      ///< Why.
  /// The only block that it may be given, from PTX's `.reqntid` or `reqd_work_group_size`.
  std::optional<Dim3> required_block{};
};

/// One kernel of a Program, which it keeps loaded. Cheap to copy, and safe to share between
/// threads.
class Kernel {
 public:
  Kernel() = default;

  /// One kernel with an implementation for each device: a task runs the one that was compiled for
  /// its queue's device. info() describes the first. Throws Error if two share a device.
  static Kernel combine(const std::vector<Kernel>& implementations);

  [[nodiscard]] const KernelInfo& info() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<const detail::KernelState> state_;
};

/// Compiled code, loaded on one device. It stays loaded while a copy, a Kernel or a task needs it.
class Program {
 public:
  Program() = default;

  /// By name or symbol. Throws Error, with the choices, if there is none or more than one.
  [[nodiscard]] Kernel kernel(std::string_view name) const;
  [[nodiscard]] std::vector<Kernel> kernels() const;

  /// A `__device__` or `__constant__` variable. Both paths see the same one. Its blocking copies
  /// and fills come after the tasks of all this program's kernels.
  [[nodiscard]] Buffer variable(std::string_view name) const;

  /// The compiler's warnings.
  [[nodiscard]] const std::string& log() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::ProgramState> state_;
};

/// Code compiled ahead of time. Device::load takes `bytes`, and needs no compiler.
struct Binary {
  std::string target{};
  std::vector<KernelInfo> kernels{};
  std::string log{};
  std::string bytes{};
};

/// Compiles CUDA C++ or PTX for "cpu" or "sm_XX", or AMD assembly for "gfxXXX", which needs no
/// device; or OpenCL C for the device "opencl:N" and others like it. For "gfxXXX", the bytes are a
/// plain code object. Throws Error with the log.
Binary compile(std::string_view source, std::string_view target,
               const CompileOptions& options = {});
Binary compile_file(const std::string& path, std::string_view target,
                    const CompileOptions& options = {});

/// The name of the kernel that the calling thread is running on a CPU device, or null. Safe in a
/// signal handler, where it tells which kernel made a wild access or divided by zero.
const char* running_cpu_kernel() noexcept;

}  // namespace ringlane

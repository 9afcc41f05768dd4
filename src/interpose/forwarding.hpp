// Standing in for a function whose signature is not known.
//
// Every argument of a driver call is an integer, a pointer, a float or a struct of integers. So a
// function that takes more words than any call has, and passes them all on, forwards any of them.
// A *stub* is a few instructions that tell such a function which call it stands for, by putting an
// address in the last floating-point argument, which no call uses.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <utility>

namespace ringlane::interpose {

using Word = std::uint64_t;

struct Arguments {
  static constexpr std::size_t kWords = 20;

  /// Returns the CUresult.
  int forward_to(void* function) const {
    return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
      using Function = int(decltype(Word{kIndex})..., double, double);
      return reinterpret_cast<Function*>(function)(words[kIndex]..., floats[0], floats[1]);
    }(std::make_index_sequence<kWords>{});
  }

  std::array<Word, kWords> words;
  std::array<double, 2> floats;
};

template <class Subject, int (*kReceive)(Subject&, const Arguments&), std::size_t... kIndex>
int receive(decltype(Word{kIndex})... words, double first, double second, double /*unused*/,
            double /*unused*/, double /*unused*/, double /*unused*/, double /*unused*/,
            double subject) {
  return kReceive(*std::bit_cast<Subject*>(subject), {{words...}, {first, second}});
}

/// What stubs jump to, for `kReceive` to be called with their subject.
template <class Subject, int (*kReceive)(Subject&, const Arguments&)>
constexpr auto receiver() {
  return []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return &receive<Subject, kReceive, kIndex...>;
  }(std::make_index_sequence<Arguments::kWords>{});
}

inline constexpr std::size_t kStubBytes = 32;

}  // namespace ringlane::interpose

// Assembly for a stub of at most kStubBytes. `receiver` names a variable that holds receiver().
#if defined(__x86_64__)
#define RINGLANE_STUB(subject, receiver) \
  "endbr64; lea " subject "(%rip), %rax; movq %rax, %xmm7; jmp *" receiver "(%rip)\n"
#elif defined(__aarch64__)
#define RINGLANE_STUB(subject, receiver)             \
  "adrp x9, " subject "; add x9, x9, :lo12:" subject \
  "; fmov d7, x9\n"                                  \
  "adrp x16, " receiver "; ldr x16, [x16, :lo12:" receiver "]; br x16\n"
#endif

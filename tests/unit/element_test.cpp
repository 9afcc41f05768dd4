#include "compile/element.hpp"

#include <gtest/gtest.h>

#include <string>
#include <tuple>

namespace ringlane::detail {
namespace {

Parameter pointer_of_type(const std::string& type) {
  Parameter parameter{.type = type, .kind = Parameter::Kind::pointer};
  derive_element(parameter);
  return parameter;
}

TEST(Element, IsDerivedFromThePointersType) {
  for (const auto& [type, element, read_only] : {
           std::tuple{"const float*", "float32", true},
           {"float const * __restrict__", "float32", true},
           {"double* const", "float64", false},
           {"volatile unsigned int*", "uint32", false},
           {"unsigned*", "uint32", false},
           {"int4*", "int32", false},
           {"unsigned long long*", "uint64", false},
           {"short int*", "int16", false},
           {"std::uint16_t*", "uint16", false},
           {"__constant uint16*", "uint32", true},
           {"float2*", "float32", false},
           {"double4_32a*", "float64", false},
           {"__half2*", "float16", false},
           {"bool*", "bool", false},
           {"cuda::std::__4::complex<double> const*", "float64", true},
           {"float const (*) [4]", "float32", true},
           {"float (*)(int)", "", false},
           {"void*", "", false},
           {"const unsigned char*", "", true},
           {"uchar4*", "", false},
           {"long double*", "", false},
           {"mine::half*", "", false},
           {"Span<const float*>*", "", false},
           {"Tile<int, 4> const*", "", true},
           {"const float**", "", false},
           {"float* const*", "", true},
           {"u64", "", false},
           {"*", "", false},
       }) {
    const Parameter parameter = pointer_of_type(type);
    EXPECT_EQ(parameter.element ? to_string(*parameter.element) : "", element) << type;
    EXPECT_EQ(parameter.read_only, read_only) << type;
  }
}

TEST(Element, MatchesTheArraysThatAKernelReadsRightly) {
  using enum ElementType::Kind;
  using enum ElementMatch;
  for (const auto& [type, array, match] : {
           std::tuple{"float2*", ElementType{complex, 8}, same},
           {"float2*", {complex, 16}, different},
           {"double*", {complex, 8}, different},
           {"float4*", {floating, 4}, same},
           {"float*", {signed_integer, 4}, different},
           {"int*", {unsigned_integer, 4}, other_sign},
           {"bool*", {unsigned_integer, 1}, same},
           {"unsigned short*", {floating, 2}, same},
           {"void*", {complex, 16}, same},
       }) {
    EXPECT_EQ(match_element(pointer_of_type(type), array), match) << type << to_string(array);
  }
}

}  // namespace
}  // namespace ringlane::detail

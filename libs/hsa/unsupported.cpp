// The functions of hsa.h that ringlane does not offer: external variables, program code objects,
// HSAIL's rounding, and the code objects that readers replaced in HSA 1.1.
#include <string>

#include "hsa/runtime.hpp"

namespace ringlane::hsa {
namespace {

hsa_status_t unsupported(const char* function) {
  return with_runtime([&](Runtime&) -> hsa_status_t {
    throw StatusError(HSA_STATUS_ERROR, std::string(function) + " is not offered; see docs/hsa.md");
  });
}

}  // namespace

#define UNSUPPORTED(name, ...) \
  extern "C" hsa_status_t name(__VA_ARGS__) { return unsupported(#name); }

UNSUPPORTED(hsa_isa_get_round_method, hsa_isa_t, hsa_fp_type_t, hsa_flush_mode_t,
            hsa_round_method_t*)

UNSUPPORTED(hsa_executable_load_program_code_object, hsa_executable_t, hsa_code_object_reader_t,
            const char*, hsa_loaded_code_object_t*)
UNSUPPORTED(hsa_executable_global_variable_define, hsa_executable_t, const char*, void*)
UNSUPPORTED(hsa_executable_agent_global_variable_define, hsa_executable_t, hsa_agent_t, const char*,
            void*)
UNSUPPORTED(hsa_executable_readonly_variable_define, hsa_executable_t, hsa_agent_t, const char*,
            void*)

UNSUPPORTED(hsa_executable_load_code_object, hsa_executable_t, hsa_agent_t, hsa_code_object_t,
            const char*)
UNSUPPORTED(hsa_code_object_serialize, hsa_code_object_t,
            hsa_status_t (*)(size_t, hsa_callback_data_t, void**), hsa_callback_data_t, const char*,
            void**, size_t*)
UNSUPPORTED(hsa_code_object_deserialize, void*, size_t, const char*, hsa_code_object_t*)
UNSUPPORTED(hsa_code_object_destroy, hsa_code_object_t)
UNSUPPORTED(hsa_code_object_get_info, hsa_code_object_t, hsa_code_object_info_t, void*)
UNSUPPORTED(hsa_code_object_get_symbol, hsa_code_object_t, const char*, hsa_code_symbol_t*)
UNSUPPORTED(hsa_code_object_get_symbol_from_name, hsa_code_object_t, const char*, const char*,
            hsa_code_symbol_t*)
UNSUPPORTED(hsa_code_object_iterate_symbols, hsa_code_object_t,
            hsa_status_t (*)(hsa_code_object_t, hsa_code_symbol_t, void*), void*)
UNSUPPORTED(hsa_code_symbol_get_info, hsa_code_symbol_t, hsa_code_symbol_info_t, void*)

#undef UNSUPPORTED

}  // namespace ringlane::hsa

#include "hsa/status.hpp"

#include <cstdio>
#include <ringlane/error.hpp>

#include "hsa/runtime.hpp"

namespace ringlane::hsa {
namespace {

hsa_status_t status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument:
      return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    case ErrorCode::out_of_memory:
    case ErrorCode::system:
      return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    case ErrorCode::task_failed:
      return HSA_STATUS_ERROR_EXCEPTION;
    case ErrorCode::device_lost:
      return HSA_STATUS_ERROR_FATAL;
    default:
      return HSA_STATUS_ERROR;
  }
}

/// Null if there is no such status.
const char* describe(int status) {
#define MEANS(name, meaning) \
  case name:                 \
    return #name ": " meaning
  switch (status) {
    MEANS(HSA_STATUS_SUCCESS, "no error");
    MEANS(HSA_STATUS_INFO_BREAK, "a callback ended the iteration");
    MEANS(HSA_STATUS_ERROR, "the call failed, or ringlane does not offer it");
    MEANS(HSA_STATUS_ERROR_INVALID_ARGUMENT, "an argument is null or out of range");
    MEANS(HSA_STATUS_ERROR_INVALID_QUEUE_CREATION, "the agent has no queues of that type");
    MEANS(HSA_STATUS_ERROR_INVALID_ALLOCATION, "that memory cannot be allocated or used so");
    MEANS(HSA_STATUS_ERROR_INVALID_AGENT, "no such agent");
    MEANS(HSA_STATUS_ERROR_INVALID_REGION, "no such region");
    MEANS(HSA_STATUS_ERROR_INVALID_SIGNAL, "no such signal");
    MEANS(HSA_STATUS_ERROR_INVALID_QUEUE, "no such queue");
    MEANS(HSA_STATUS_ERROR_OUT_OF_RESOURCES, "memory or another resource has run out");
    MEANS(HSA_STATUS_ERROR_INVALID_PACKET_FORMAT, "the queue cannot run that packet");
    MEANS(HSA_STATUS_ERROR_RESOURCE_FREE, "a resource could not be released");
    MEANS(HSA_STATUS_ERROR_NOT_INITIALIZED, "call hsa_init first");
    MEANS(HSA_STATUS_ERROR_REFCOUNT_OVERFLOW, "hsa_init was called too many times");
    MEANS(HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS, "the arguments do not suit each other");
    MEANS(HSA_STATUS_ERROR_INVALID_INDEX, "the index is out of range");
    MEANS(HSA_STATUS_ERROR_INVALID_ISA, "no such instruction set");
    MEANS(HSA_STATUS_ERROR_INVALID_ISA_NAME, "no instruction set has that name");
    MEANS(HSA_STATUS_ERROR_INVALID_CODE_OBJECT, "that is no usable code object");
    MEANS(HSA_STATUS_ERROR_INVALID_EXECUTABLE, "no such executable");
    MEANS(HSA_STATUS_ERROR_FROZEN_EXECUTABLE, "the executable is frozen already");
    MEANS(HSA_STATUS_ERROR_INVALID_SYMBOL_NAME, "no symbol has that name");
    MEANS(HSA_STATUS_ERROR_VARIABLE_ALREADY_DEFINED, "the variable has a definition already");
    MEANS(HSA_STATUS_ERROR_VARIABLE_UNDEFINED, "a variable has no definition");
    MEANS(HSA_STATUS_ERROR_EXCEPTION, "a kernel trapped");
    MEANS(HSA_STATUS_ERROR_INVALID_CODE_SYMBOL, "no such symbol of a code object");
    MEANS(HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL, "no such symbol of an executable");
    MEANS(HSA_STATUS_ERROR_INVALID_FILE, "the file cannot be read");
    MEANS(HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER, "no such code object reader");
    MEANS(HSA_STATUS_ERROR_INVALID_CACHE, "no such cache");
    MEANS(HSA_STATUS_ERROR_INVALID_WAVEFRONT, "no such wavefront");
    MEANS(HSA_STATUS_ERROR_INVALID_SIGNAL_GROUP, "no such signal group");
    MEANS(HSA_STATUS_ERROR_INVALID_RUNTIME_STATE, "the runtime is past its configuration");
    MEANS(HSA_STATUS_ERROR_FATAL, "a fault has ended the device for this process");
    MEANS(HSA_STATUS_ERROR_INVALID_MEMORY_POOL, "no such memory pool");
    MEANS(HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION, "a kernel used an impossible address");
    MEANS(HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION, "a kernel ran an illegal instruction");
    MEANS(HSA_STATUS_ERROR_MEMORY_FAULT, "a kernel used memory that it cannot reach");
    MEANS(HSA_STATUS_CU_MASK_REDUCED, "some compute units of the mask are disabled");
    default:
      return nullptr;
  }
#undef MEANS
}

}  // namespace

hsa_status_t report(const std::exception& error) {
  if (*error.what() != '\0') {
    std::fprintf(stderr, "ringlane-hsa: %s\n", error.what());
  }
  if (const auto* refusal = dynamic_cast<const StatusError*>(&error)) {
    return refusal->status;
  }
  const auto* failure = dynamic_cast<const Error*>(&error);
  // The standard library throws for want of memory or of threads.
  return failure != nullptr ? status_of(failure->code()) : HSA_STATUS_ERROR_OUT_OF_RESOURCES;
}

extern "C" hsa_status_t hsa_status_string(hsa_status_t status, const char** status_string) {
  const char* text = describe(status);
  // Programs print the text without checking the result, even to explain why hsa_init failed.
  if (status_string != nullptr) {
    *status_string = text != nullptr ? text : "no such status";
  }
  return with_runtime([&](Runtime&) { require(text != nullptr && status_string != nullptr); });
}

}  // namespace ringlane::hsa

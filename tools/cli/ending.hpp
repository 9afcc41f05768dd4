// How a program ends: with its result, or with a message and an exit status.
#pragma once

#include <cstdio>
#include <ringlane/error.hpp>
#include <string_view>

#include "cli/command.hpp"

namespace ringlane::cli {

/// Where the result goes. For JSON, standard output is kept for it alone, and whatever kernels and
/// libraries print there goes to standard error.
std::FILE* claim_output(bool json);

void print(const Result& result, bool json, std::FILE* output);

/// The exception that is being handled, as an Error.
Error current_error();

ExitStatus status_for(ErrorCode code);

void complain(std::string_view message);

/// Runs no destructor: a kernel that never ends cannot be stopped, and closing its device, or
/// unloading the CUDA driver, would wait for it.
[[noreturn]] void leave(ExitStatus status);

}  // namespace ringlane::cli

#pragma once

#include <string>

#include "harness.hpp"

namespace ringlane::bench {

struct ExecOptions {
  std::string ringlane{};  ///< The command. Empty: the one beside this program.
  std::string python = "python3";
  std::string reports{};  ///< A folder for what `ringlane exec --report` writes, or empty.
};

void run_exec(Suite& suite, const ExecOptions& options);

}  // namespace ringlane::bench

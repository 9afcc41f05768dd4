#pragma once

#include <ringlane/stream/shm.h>

#include <string>

#include "stream/support.hpp"

namespace ringlane::stream::detail {

inline void check_shm_name(const std::string& name) {
  if (name.empty() || name.size() > RINGLANE_SHM_MAX_NAME ||
      name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
    refuse("shm:{}: give a name of 1 to {} characters, with no slash", name, RINGLANE_SHM_MAX_NAME);
  }
}

}  // namespace ringlane::stream::detail

#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <vector>

#include "base/vectors.hpp"

namespace ringlane::detail {

/// For each byte of a buffer, its last writer and the readers since. A User is a task or a node.
template <class User>
class Dataflow {
 public:
  /// Notes that `user` reads or writes [begin, end), and calls `depend` with each earlier user that
  /// it must follow. Readers for which `is_over` holds are forgotten.
  template <class Depend, class IsOver>
  void access(std::size_t begin, std::size_t end, bool writes, const User& user, Depend depend,
              IsOver is_over) {
    if (begin == end) {
      return;
    }
    const auto first = split(begin);
    const auto last = split(end);
    for (auto segment = first; segment != last; ++segment) {
      Users& users = segment->second;
      if (users.writer && *users.writer != user) {
        depend(*users.writer);
      }
      if (writes) {
        for (const User& reader : users.readers) {
          if (reader != user) {
            depend(reader);
          }
        }
      } else {
        push_and_prune(users.readers, user, is_over);
      }
    }
    if (writes) {
      first->second = {user, {}};
      segments_.erase(std::next(first), last);
    }
  }

 private:
  struct Users {
    std::optional<User> writer;
    std::vector<User> readers;
  };

  /// Makes a segment start at `offset`.
  auto split(std::size_t offset) {
    const auto next = segments_.upper_bound(offset);
    const auto holder = std::prev(next);
    return holder->first == offset ? holder : segments_.emplace_hint(next, offset, holder->second);
  }

  std::map<std::size_t, Users> segments_{{0, Users{}}};  // By where they start.
};

}  // namespace ringlane::detail

// --reply.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <ringlane/stream/pipeline.hpp>
#include <string>
#include <string_view>

#include "cli/stream/flags.hpp"

namespace ringlane::cli {

class ReplyTargets {
 public:
  /// Maps the word's file. Throws Error.
  explicit ReplyTargets(Flags& flags);

  /// For Options::replies. This object must outlive the pipeline.
  [[nodiscard]] std::optional<stream::Replies> on(const Device& device) const;

 private:
  void map_word(std::string_view text);

  std::string udp_;
  std::shared_ptr<void> mapping_;  // The one page of memory that holds the word.
  std::size_t offset_bytes_ = 0;
  std::size_t word_bytes_ = sizeof(std::uint64_t);
};

}  // namespace ringlane::cli

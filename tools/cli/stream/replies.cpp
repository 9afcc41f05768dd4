#include "cli/stream/replies.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <vector>

#include "cli/parse.hpp"

namespace ringlane::cli {

ReplyTargets::ReplyTargets(Flags& flags) {
  constexpr std::string_view kUdp = "udp://";
  constexpr std::string_view kWord = "word:";
  for (const std::string& text : flags.all("--reply")) {
    if (text.starts_with(kUdp) && text != kUdp && udp_.empty()) {
      udp_ = text.substr(kUdp.size());
    } else if (text.starts_with(kWord) && !mapping_) {
      map_word(text.substr(kWord.size()));
    } else {
      refuse("--reply " + text,
             "give one udp://ADDRESS:PORT, one word:FILE[:OFFSET[:BYTES]], or both");
    }
  }
}

void ReplyTargets::map_word(std::string_view text) {
  // A BAR's path has colons of its own, so the numbers are taken off only until it names a file.
  std::string path(text);
  std::vector<std::string> numbers;
  while (numbers.size() < 2 && access(path.c_str(), F_OK) != 0 &&
         path.find(':', path.rfind('/') + 1) != std::string::npos) {
    numbers.insert(numbers.begin(), path.substr(path.rfind(':') + 1));
    path.erase(path.rfind(':'));
  }
  const std::size_t offset =
      numbers.empty() ? 0 : parse_unsigned("--reply", numbers[0], 0, 1ULL << 62U);
  word_bytes_ = numbers.size() < 2 ? word_bytes_ : parse_unsigned("--reply", numbers[1]);
  if ((word_bytes_ != 4 && word_bytes_ != 8) || offset % word_bytes_ != 0) {
    refuse("--reply", "a word has 4 or 8 bytes, and its offset is a multiple of that");
  }

  const auto page_bytes = static_cast<std::size_t>(getpagesize());
  offset_bytes_ = offset % page_bytes;
  const int file = open(path.c_str(), O_RDWR | O_SYNC | O_CLOEXEC);
  struct stat status{};
  void* address = file < 0 || fstat(file, &status) != 0
                      ? MAP_FAILED
                      : mmap(nullptr, page_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file,
                             static_cast<off_t>(offset - offset_bytes_));
  const int cause = errno;
  if (file >= 0) {
    close(file);
  }
  if (address == MAP_FAILED) {
    refuse("--reply",
           fmt::format("cannot map '{}': {}", path, std::generic_category().message(cause)));
  }
  mapping_.reset(address, [page_bytes](void* mapping) { munmap(mapping, page_bytes); });
  if (S_ISREG(status.st_mode) && static_cast<std::size_t>(status.st_size) < offset + word_bytes_) {
    refuse("--reply", fmt::format("'{}' has {} bytes, and the word ends at {}", path,
                                  status.st_size, offset + word_bytes_));
  }
}

std::optional<stream::Replies> ReplyTargets::on(const Device& device) const {
  if (!mapping_) {
    return udp_.empty() ? std::nullopt : std::optional<stream::Replies>({.udp = udp_});
  }
  const Buffer page = device.wrap(mapping_.get(), static_cast<std::size_t>(getpagesize()));
  return stream::Replies{.word = page.view(offset_bytes_, word_bytes_), .udp = udp_};
}

}  // namespace ringlane::cli

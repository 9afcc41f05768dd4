// From the names of where replies go, to Options::replies.
#include <fcntl.h>
#include <sys/stat.h>

#include <charconv>
#include <ringlane/stream/pipeline.hpp>

#include "stream/system.hpp"

namespace ringlane::stream {
namespace {

using detail::refuse;

std::size_t parse_size(std::string_view text, const std::string& target) {
  const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
  text.remove_prefix(hexadecimal ? 2 : 0);
  std::size_t number = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number, hexadecimal ? 16 : 10);
  if (stop != end || error != std::errc() || number > std::size_t{1} << 62U) {
    refuse("'word:{}' is not word:FILE[:OFFSET[:BYTES]] of a file that is there", target);
  }
  return number;
}

/// "FILE[:OFFSET[:BYTES]]".
Buffer map_word(const Device& device, const std::string& target) {
  // A BAR's path has colons of its own, so the numbers are taken off only until it names a file.
  std::string path = target;
  std::vector<std::size_t> numbers;
  while (numbers.size() < 2 && access(path.c_str(), F_OK) != 0 &&
         path.find(':', path.rfind('/') + 1) != std::string::npos) {
    numbers.insert(numbers.begin(), parse_size(path.substr(path.rfind(':') + 1), target));
    path.erase(path.rfind(':'));
  }
  const std::size_t offset = numbers.empty() ? 0 : numbers[0];
  const std::size_t word_bytes = numbers.size() < 2 ? sizeof(std::uint64_t) : numbers[1];
  if ((word_bytes != 4 && word_bytes != 8) || offset % word_bytes != 0) {
    refuse("'word:{}': a word has 4 or 8 bytes, and its offset is a multiple of that", target);
  }
  const detail::OwnedDescriptor file(open(path.c_str(), O_RDWR | O_SYNC | O_CLOEXEC));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) {
    refuse("cannot map '{}' for replies: {}", path, std::generic_category().message(errno));
  }
  if (S_ISREG(status.st_mode) && static_cast<std::size_t>(status.st_size) < offset + word_bytes) {
    refuse("'{}' has {} bytes, and the word for replies ends at {}", path, status.st_size,
           offset + word_bytes);
  }
  const auto page_bytes = static_cast<std::size_t>(getpagesize());
  return detail::SharedMapping(file, page_bytes, path, offset - offset % page_bytes)
      .wrap(device)
      .view(offset % page_bytes, word_bytes);
}

}  // namespace

Replies open_replies(const Device& device, const std::vector<std::string>& targets) {
  Replies replies;
  for (const std::string& target : targets) {
    const std::optional<std::string> address = detail::after(target, "udp://");
    const std::optional<std::string> word = detail::after(target, "word:");
    if (address && !address->empty() && replies.udp.empty()) {
      replies.udp = *address;
    } else if (word && replies.word.size_bytes() == 0) {
      replies.word = map_word(device, *word);
    } else {
      refuse(
          "replies cannot go to '{}'; give one udp://ADDRESS:PORT, one "
          "word:FILE[:OFFSET[:BYTES]], or both",
          target);
    }
  }
  return replies;
}

}  // namespace ringlane::stream

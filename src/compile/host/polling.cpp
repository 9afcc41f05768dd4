#include "compile/host/polling.hpp"

#include <algorithm>

namespace ringlane::host {
namespace {

class PollingLoops {
 public:
  explicit PollingLoops(ProgramText& text) : text_(text) {}

  void rewrite() && {
    bool polls = false;
    for (std::size_t at = 0; at < text_.size(); ++at) {
      if (text_.is_users(at) && text_.is_word(at)) {
        polls |= may_poll(at);
        if (may_poll(at) || is_one_of(text_[at], {"break", "return"})) {
          suspects_.push_back(at);
        }
      }
    }
    for (std::size_t at = 0; polls && at < text_.size(); ++at) {
      if (!text_.is_users(at)) {
        continue;
      }
      const Range header{at + 2, text_.partner(at + 1)};
      if (text_[at] == "while" && text_[at + 1] == "(") {
        yield_in_while(header);
      } else if (text_[at] == "for" && text_[at + 1] == "(") {
        yield_in_for(header);
      } else if (text_[at] == "goto" && !is_one_of(text_[at + 1], {"(", "volatile"})) {
        text_.replace(at, "if (!::__ringlane::poll()) {} else goto");
      }
    }
  }

 private:
  [[nodiscard]] bool may_poll(std::size_t at) const {
    const std::string_view word = text_[at];
    return (word == "volatile" && text_[at + 1] != "(") || word.starts_with("atomic") ||
           word.starts_with("__atomic") || word.starts_with("__threadfence") ||
           word.starts_with("memory_order") ||
           is_one_of(word, {"__ldcv", "__ldcg", "SignalRef", "QueueRef", "Order"});
  }

  void yield_in_while(Range condition) {
    const std::size_t name = text_.declared_name(condition);
    const bool declares =
        name != condition.last && text_[name + 1] == "=" && text_[name + 2] != "=";
    if (!declares && !is_one_of(text_.spell(condition), {"", "0", "false"})) {
      text_.insert_after(condition.first - 1, "::__ringlane::poll(), ");
    }
  }

  /// A loop that only counts stays as it is, so that the compiler can unroll and vectorise it.
  void yield_in_for(Range header) {
    const std::size_t first = text_.find(";", header.first, header.last);
    const std::size_t second = text_.find(";", first + 1, header.last);
    if (second >= header.last) {
      return;
    }
    const std::size_t body = header.last + 1;
    const std::size_t end =
        text_[body] == "{" ? text_.partner(body) : text_.find(";", body, text_.size());
    const auto suspect = std::ranges::lower_bound(suspects_, first);
    const Range condition{first, second};
    const bool has_step = second + 1 != header.last;
    const bool compares = (text_.has("<", condition) || text_.has(">", condition)) &&
                          !text_.has("(", condition) && !text_.has("&", condition);
    if (!has_step || !compares || (suspect != suspects_.end() && *suspect < end)) {
      text_.insert_after(second, has_step ? "::__ringlane::poll()," : "::__ringlane::poll()");
    }
  }

  ProgramText& text_;
  /// The words that may read another thread's writes or leave a loop early, in order.
  std::vector<std::size_t> suspects_;
};

}  // namespace

void yield_in_polling_loops(ProgramText& text) { PollingLoops(text).rewrite(); }

}  // namespace ringlane::host

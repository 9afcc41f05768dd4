#pragma once

#include <deque>
#include <vector>

#include "stream/fetcher.hpp"
#include "stream/page_queues.hpp"
#include "stream/stage_call.hpp"

namespace ringlane::stream::detail {

/// Turns a page into tasks, once its size and sequence number are known. A step that follows one
/// which may reject the page is predicated on the page's record. One thread at a time may call it.
class Chain {
 public:
  /// How far the page in a slot has come.
  struct Progress {
    Task last;                     // It ends after all the page's other tasks.
    const Queue* queue = nullptr;  // That they all take.
    std::int64_t settled_ns = 0;
    std::uint64_t revision = 0;       // Of the constants that it was given.
    std::uint32_t settled_bytes = 0;  // What can be done with these has been submitted.
  };

  /// `plan` and `memory` must outlive it. Throws Error if a stage's constants or launch, or the
  /// word for replies, do not suit.
  Chain(const Device& device, const Options& options, const Plan& plan, const PageMemory& memory);

  /// Does what can be done with the first `bytes` of a page that is not published yet.
  void settle(std::size_t slot, std::size_t bytes, Progress& progress);
  /// Undoes that, and waits until the page is no longer read.
  void forget(std::size_t slot, Progress& progress) const;
  /// Submits all that is left to do.
  void submit(PageInput page, Progress& progress);

  /// How many pages are now worth collecting for fetch_batch(), or 0.
  [[nodiscard]] std::size_t batch_pages() const {
    return queues_.has_backlog() ? fetcher_.batch_pages() : 0;
  }
  /// For pages in consecutive slots, which are to be submitted next.
  void fetch_batch(std::span<PageInput> pages) const {
    fetcher_.fetch_batch(queues_.first(), pages);
  }

  void set_constants(std::size_t stage, const std::vector<Constant>& constants);

  [[nodiscard]] PageQueues& queues() { return queues_; }

 private:
  /// A step's task for the page before.
  struct Turn {
    Task task;
    const Queue* queue = nullptr;
  };

  /// Returns how much of the work on the page's settled bytes still stands.
  std::size_t resume(std::size_t slot, bool is_as_expected, Progress& progress);
  [[nodiscard]] bool is_worth_a_piece(std::size_t bytes, Progress& progress) const;
  void fetch(PageInput& page, std::size_t end_bytes, Progress& progress) const;
  void submit_piece(std::size_t index, const PageInput& page, std::size_t first_block,
                    std::size_t end_block, Progress& progress);
  [[nodiscard]] TaskOptions options_for(const Step& step, std::size_t slot,
                                        const Task* earlier) const;
  void submit_step(std::size_t index, const PageInput& page, Progress& progress);
  void finish_on_host(std::size_t index, std::size_t slot, Progress& progress) const;

  const Plan& plan_;
  const PageMemory& memory_;
  bool shares_addresses_;
  std::size_t early_tasks_;  // How many tasks a piece of a page has.
  Buffer reply_word_;
  std::deque<StageCall> calls_;
  Fetcher fetcher_;
  PageQueues queues_;
  std::vector<Turn> turns_;  // Empty unless pages may take different queues.
  std::uint64_t revision_ = 0;
};

}  // namespace ringlane::stream::detail

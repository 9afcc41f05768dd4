#include "stream/newest_page.hpp"

#include <utility>

namespace ringlane::stream::detail {
namespace {

class NewestPages final : public Source {
 public:
  NewestPages(std::shared_ptr<ExternalSource> source, Device device, const Options& options)
      : source_(std::move(source)),
        device_(std::move(device)),
        // The producer waits for this thread alone, and so its last page is never lost.
        options_{.pages = options.pages,
                 .memory = options.memory,
                 .overflow = Overflow::block,
                 .count = options.count,
                 .on_warning = options.on_warning} {}

  [[nodiscard]] PageShape shape() const override { return source_->shape(); }
  [[nodiscard]] bool live() const override { return source_->live(); }

  void run(Producer& producer) override {
    ring_ = source_->attach(device_, options_);
    try {
      source_->start();
      follow(producer);
    } catch (...) {
      source_->halt();
      source_->close();
      throw;
    }
    source_->halt();
    source_->close();
  }

 private:
  void follow(Producer& producer) {
    for (PollBackoff backoff; !producer.stopping();) {
      if (ring_.published() == taken_ && source_->ended() && ring_.published() == taken_) {
        return;
      }
      if (const std::uint64_t published = ring_.published(); published != taken_) {
        take(producer, published);
        backoff.reset();
      } else {
        backoff.pause();
      }
    }
  }

  void take(Producer& producer, std::uint64_t published) {
    if (published - taken_ > ring_.count) {
      refuse("{}: the producer's marker is {}, which cannot be after {} pages of a ring of {}",
             source_->name(), published, taken_, ring_.count);
    }
    if (const std::uint64_t offered = producer.offer(published - taken_); offered != 0) {
      producer.drop(Drop::ring_full, offered - 1, offered - 1);
      copy(producer, taken_ + offered - 1);
    }
    const Buffer word = ring_.receipt.view(ring_.receipt_offset_bytes, sizeof(std::uint64_t));
    for (; taken_ < published; ++taken_) {
      write_word(word, source_->receipt_for(taken_));
    }
  }

  void copy(Producer& producer, std::uint64_t number) const {
    const std::size_t place = number % ring_.count;
    const std::size_t page_bytes = producer.shape().page_bytes;
    abi::PageNote note{.bytes = page_bytes, .sequence = 0, .published_ns = 0, .reserved = 0};
    if (ring_.notes.size_bytes() != 0) {
      note = ring_.notes.host_span<abi::PageNote>()[place];
    }
    const std::optional<Page> page = note.bytes <= page_bytes ? producer.claim() : std::nullopt;
    if (!page) {
      producer.drop(note.bytes <= page_bytes ? Drop::late : Drop::too_large);
      return;
    }
    ring_.pages.view(place * ring_.stride, note.bytes).download(page->bytes.first(note.bytes));
    producer.publish(*page, note.bytes,
                     {.arrival_ns = static_cast<std::int64_t>(note.published_ns)});
  }

  std::shared_ptr<ExternalSource> source_;
  Device device_;
  Options options_;
  ExternalSource::Ring ring_;
  std::uint64_t taken_ = 0;
};

}  // namespace

std::shared_ptr<Source> take_newest_pages(std::shared_ptr<ExternalSource> source,
                                          const Device& device, const Options& options) {
  return std::make_shared<NewestPages>(std::move(source), device, options);
}

}  // namespace ringlane::stream::detail

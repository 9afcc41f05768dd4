#include "stream/newest_page.hpp"

#include <utility>

#include "stream/ring_reader.hpp"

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
    reader_.emplace(*source_, device_, options_);
    try {
      source_->start();
      follow(producer);
      reader_->flush();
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
    for (Backoff backoff(Awaited::input); !producer.stopping();) {
      if (const std::uint64_t published = reader_->poll(); published != reader_->returned()) {
        take(producer, published);
        backoff = Backoff(Awaited::input);
      } else if (source_->ended() && reader_->poll() == published) {
        return;
      } else {
        backoff.pause();
      }
    }
  }

  void take(Producer& producer, std::uint64_t published) {
    const std::uint64_t first = reader_->returned();
    if (const std::uint64_t offered = producer.offer(published - first); offered != 0) {
      producer.drop(Drop::ring_full, offered - 1, offered - 1);
      copy(producer, first + offered - 1);
    }
    while (reader_->returned() < published) {
      reader_->give_back();
    }
  }

  void copy(Producer& producer, std::uint64_t number) {
    const std::size_t page_bytes = producer.shape().page_bytes;
    const abi::PageNote note = reader_->note_of(number);
    const std::optional<Page> page = note.bytes <= page_bytes ? producer.claim() : std::nullopt;
    if (!page) {
      producer.drop(note.bytes <= page_bytes ? Drop::late : Drop::too_large);
      return;
    }
    reader_->place_of(number).view(note.bytes).download(page->bytes.first(note.bytes));
    producer.publish(*page, note.bytes,
                     {.arrival_ns = static_cast<std::int64_t>(note.published_ns)});
  }

  std::shared_ptr<ExternalSource> source_;
  Device device_;
  Options options_;
  std::optional<RingReader> reader_;
};

}  // namespace

std::shared_ptr<Source> take_newest_pages(std::shared_ptr<ExternalSource> source,
                                          const Device& device, const Options& options) {
  return std::make_shared<NewestPages>(std::move(source), device, options);
}

}  // namespace ringlane::stream::detail

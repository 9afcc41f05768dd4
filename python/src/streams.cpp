// Pipelines, with their sources and stages.
#include <nanobind/ndarray.h>

#include <bit>
#include <ringlane/stream.hpp>

#include "call.hpp"
#include "stream_queues.hpp"

namespace ringlane::python {
namespace {

using namespace nb::literals;

/// The pipeline that it feeds shares its warnings.
struct OpenSource {
  std::shared_ptr<stream::Source> source;
  std::shared_ptr<WarningQueue> warnings = std::make_shared<WarningQueue>();
};

using PySource = Held<OpenSource>;
using PySink = Held<std::shared_ptr<stream::Sink>>;
using PyStage = Held<stream::Stage>;
using Extents = std::optional<std::vector<std::size_t>>;
using PageBytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// How often a reader that gets no result looks whether the pipeline has ended.
constexpr std::chrono::milliseconds kLookInterval{5};

class Running {
 public:
  Running(const Device& device, stream::Options options, std::size_t backlog, bool takes_pages,
          std::shared_ptr<WarningQueue> warnings)
      : blocks_(options.overflow != stream::Overflow::drop),
        warnings_(std::move(warnings)),
        results_(backlog, takes_pages, options.overflow == stream::Overflow::newest),
        pipeline_(device, delivering(std::move(options))) {}
  ~Running() { results_.close(); }

  ResultQueue& results() { return results_; }
  WarningQueue& warnings() { return *warnings_; }
  [[nodiscard]] const stream::Pipeline& pipeline() const { return pipeline_; }

  /// Offers a page, unless that means waiting for room. Gives whether it was published.
  std::optional<bool> try_write(std::span<const std::byte> bytes, const stream::PageInfo& info) {
    stream::Producer& producer = pipeline_.producer();
    if (producer.stopping()) {
      return false;
    }
    const std::optional<stream::Page> page = producer.try_claim();
    if (!page) {
      return blocks_ ? std::nullopt : std::optional(producer.write(bytes, info));
    }
    if (bytes.size() > page->bytes.size() || producer.offer() == 0) {
      producer.release(*page);
      return false;
    }
    std::ranges::copy(bytes, page->bytes.begin());
    producer.publish(*page, bytes.size(), info);
    return true;
  }

 private:
  stream::Options delivering(stream::Options options) {
    options.on_result = [this](const stream::Result& result) { results_.put(result); };
    options.on_warning = [this](const std::string& message) { warnings_->put(message); };
    return options;
  }

  bool blocks_;
  std::shared_ptr<WarningQueue> warnings_;
  ResultQueue results_;
  stream::Pipeline pipeline_;
};

using PyPipeline = Held<std::unique_ptr<Running>>;

bool write_page(const PyPipeline& self, const PageBytes& page, std::uint64_t frame_id) {
  std::optional<bool> published;
  poll_until([&] {
    published = (*self)->try_write(std::as_bytes(std::span(page.data(), page.size())),
                                   {.frame_id = frame_id});
    return published.has_value();
  });
  return *published;
}

nb::object to_array(ResultQueue::Bytes bytes) {
  if (bytes.empty()) {
    return nb::none();
  }
  auto* held = new ResultQueue::Bytes(std::move(bytes));
  const nb::capsule owner(held,
                          [](void* all) noexcept { delete static_cast<ResultQueue::Bytes*>(all); });
  return nb::cast(nb::ndarray<nb::numpy, std::uint8_t>(held->data(), {held->size()}, owner));
}

nb::tuple places_in(std::span<const std::uint64_t> mask) {
  nb::list places;
  for (std::size_t word = 0; word < mask.size(); ++word) {
    for (std::uint64_t bits = mask[word]; bits != 0; bits &= bits - 1) {
      places.append(64 * word + std::countr_zero(bits));
    }
  }
  return nb::tuple(places);
}

std::int64_t to_unix_ns(std::int64_t monotonic_ns) {
  using namespace std::chrono;
  return monotonic_ns + nanoseconds(system_clock::now().time_since_epoch() -
                                    steady_clock::now().time_since_epoch())
                            .count();
}

/// The next result or list of warnings, or None at the end. Throws what ended the pipeline, after
/// its last result.
nb::object next_result(const PyPipeline& self) {
  std::optional<ResultQueue::Item> item;
  for (bool ended = false; !item && !ended;) {
    check_signals();
    if (!(*self)->warnings().empty()) {
      return nb::cast((*self)->warnings().take());
    }
    const Unlocked unlocked;
    if ((item = (*self)->results().take(kLookInterval))) {
      break;
    }
    std::exception_ptr failure;
    try {
      ended = (*self)->pipeline().wait({});
    } catch (...) {
      failure = std::current_exception();
    }
    if (!(item = (*self)->results().take({})) && failure) {
      std::rethrow_exception(failure);
    }
  }
  if (!item) {
    return nb::none();
  }
  nb::list observations;
  for (ResultQueue::Bytes& seen : item->observations) {
    observations.append(to_array(std::move(seen)));
  }
  const stream::Result& result = item->result;
  return nb::make_tuple(to_array(std::move(item->out)), observations, result.sequence,
                        result.info.frame_id, result.bytes, result.latency.count(), result.rejected,
                        result.revision, result.info.acquisition, places_in(item->missing),
                        nb::bytes(item->header.data(), item->header.size()),
                        to_unix_ns(result.info.arrival_ns), result.reply);
}

nb::tuple statistics_of(const PyPipeline& self) {
  refuse_if_forked();
  const stream::Statistics now = (*self)->pipeline().statistics();
  nb::dict dropped;
  for (const stream::Drop cause : stream::kDrops) {
    dropped[nb::cast(to_string(cause))] = now.dropped(cause);
  }
  return nb::make_tuple(now.offered, now.completed, dropped, now.missing, now.pages, now.bytes,
                        now.incomplete_pages, now.rejected_pages, now.pending_pages,
                        now.missed_deadlines, now.latency, now.reply_latency);
}

/// For what _arguments.py has converted.
std::vector<stream::Constant> to_constants(const nb::tuple& objects) {
  std::vector<stream::Constant> constants;
  for (const nb::handle object : objects) {
    if (const auto* buffer = instance_of<PyBuffer>(object.ptr())) {
      constants.emplace_back(**buffer);
    } else if (object.is_none()) {
      constants.emplace_back(Buffer{});
    } else if (nb::isinstance<nb::bytes>(object)) {
      constants.push_back(stream::Constant::from_bytes(bytes_of(nb::borrow<nb::bytes>(object))));
    } else if (nb::isinstance<nb::float_>(object)) {
      constants.emplace_back(nb::cast<double>(object));
    } else if (std::int64_t number = 0; nb::try_cast(object, number)) {
      constants.emplace_back(number);
    } else {
      constants.emplace_back(nb::cast<std::uint64_t>(object));
    }
  }
  return constants;
}

/// `element` is from _buffer.element_code. Without one, the shape means nothing.
stream::Layout layout_of(int element, const Extents& shape) {
  return element == 0 ? stream::Layout{} : stream::Layout{Element::of(element, false).type, shape};
}

std::vector<stream::Stage> to_stages(const nb::list& objects) {
  std::vector<stream::Stage> stages;
  for (const nb::handle stage : objects) {
    stages.push_back(*nb::cast<const PyStage&>(stage));
  }
  return stages;
}

/// Reads a keyword of a call that has too many for a list of parameters.
template <class T>
T option(const nb::kwargs& options, const char* name) {
  return nb::cast<T>(options[name]);
}

void bind_stages(nb::module_& module) {
  nb::class_<PyStage>(module, "Stage")
      .def("__init__",
           [](PyStage* self, const PyKernel& kernel, const Launch& launch, std::size_t out_bytes,
              const nb::tuple& constants, int element, const std::vector<std::size_t>& shape,
              bool independent, bool observer, bool fills_out, bool reinterpret) {
             new (self) PyStage({.kernel = *kernel,
                                 .launch = launch,
                                 .out_bytes = out_bytes,
                                 .constants = to_constants(constants),
                                 .independent = independent,
                                 .observer = observer,
                                 .fills_out = fills_out,
                                 .out_layout = layout_of(element, shape),
                                 .reinterpret = reinterpret});
           })
      .def("kernel", [](const PyStage& self) { return PyKernel(self->kernel); });
  module.def("check_types", [](const nb::list& stages, int element) {
    return stream::check_types(to_stages(stages), Element::of(element, false).type);
  });
  module.def(
      "checksum",
      [](const Held<Device>& device, std::size_t input_bytes) {
        return PyStage(stream::checksum(*device, input_bytes));
      },
      WithoutGil());
  module.def(
      "jungfrau",
      [](const Held<Device>& device, const PyBuffer& pedestal, const PyBuffer& gain) {
        return PyStage(stream::jungfrau(*device, *pedestal, *gain));
      },
      WithoutGil());
  module.def(
      "veto",
      [](const Held<Device>& device, std::size_t input_bytes, int pixel, float threshold,
         std::uint64_t min_pixels) {
        return PyStage(stream::veto(*device, input_bytes,
                                    {static_cast<stream::Pixel>(pixel), threshold, min_pixels}));
      },
      WithoutGil());
}

void bind_sources(nb::module_& module) {
  using Size = std::size_t;
  nb::class_<stream::FrameLayout>(module, "FrameLayout")
      .def("__init__", [](stream::FrameLayout* self, std::string_view id, std::string_view index,
                          Size packets, Size header_bytes, Size footer_bytes, Size packet_bytes,
                          std::uint64_t first_index, std::uint64_t index_step, bool split,
                          double timeout, std::uint64_t id_step, bool mix_senders) {
        new (self) stream::FrameLayout{stream::Field::parse(id),
                                       stream::Field::parse(index),
                                       packets,
                                       header_bytes,
                                       footer_bytes,
                                       packet_bytes,
                                       first_index,
                                       index_step,
                                       split,
                                       to_timeout(timeout),
                                       true,
                                       id_step,
                                       mix_senders};
      });
  nb::class_<PySource>(module, "Source")
      .def("page_bytes", [](const PySource& self) { return self->source->shape().page_bytes; })
      .def("take_warnings", [](const PySource& self) { return self->warnings->take(); })
      .def("listening", [](const PySource& self) {
        std::vector<std::string> addresses;
        if (const auto* packets = dynamic_cast<const stream::PacketSource*>(self->source.get())) {
          std::ranges::transform(packets->inputs(), std::back_inserter(addresses),
                                 &stream::InputReport::listening);
        }
        return addresses;
      });
  module.def("open_packets", [](const std::vector<std::string>& inputs, const nb::kwargs& given) {
    OpenSource opened;
    const auto counter = option<std::optional<std::string>>(given, "counter");
    const stream::PacketOptions options{
        .page_bytes = option<Size>(given, "page_bytes"),
        .only_bytes = option<std::optional<Size>>(given, "only_bytes"),
        .counter = counter ? std::optional(stream::Field::parse(*counter)) : std::nullopt,
        .frames = option<std::optional<stream::FrameLayout>>(given, "frames"),
        .end_on_empty = option<bool>(given, "end_on_empty"),
        .subscribe = option<std::optional<std::string>>(given, "subscribe"),
        .on_warning = [queue =
                           opened.warnings](const std::string& message) { queue->put(message); },
        .counter_step = option<std::uint64_t>(given, "counter_step"),
        .skip_bytes = option<std::optional<Size>>(given, "skip_bytes"),
        .header_bytes = option<Size>(given, "header_bytes"),
        .whole_pages = option<bool>(given, "whole_pages"),
        .senders = option<std::vector<std::string>>(given, "senders"),
        .multicast_interface = option<std::string>(given, "interface"),
        .part = option<std::optional<Size>>(given, "part")};
    opened.source = without_gil([&] { return stream::open_packets(inputs, options); });
    return PySource(std::move(opened));
  });
  module.def(
      "open_shm",
      [](const std::string& name, double seconds) {
        return PySource({stream::open_shm(name, to_timeout(seconds))});
      },
      WithoutGil());
  module.def(
      "open_emulator",
      [](Size page_bytes, double pages_per_second) {
        return PySource({stream::open_board(
            {.emulation = stream::Emulation{pages_per_second}, .page_bytes = page_bytes})});
      },
      WithoutGil());
}

void bind_sinks(nb::module_& module) {
  nb::class_<PySink>(module, "Sink").def("outputs", [](const PySink& self) {
    return (*self)->outputs();
  });
  module.def("is_forwarder", stream::is_forwarder);
  module.def(
      "open_forwarder",
      [](const std::string& name) { return PySink(stream::open_forwarder(name)); }, WithoutGil());
  module.def(
      "open_recorder",
      [](const std::string& path, const std::optional<std::string>& index,
         std::uint64_t rows_per_file, bool overwrite, std::optional<bool> live) {
        return PySink(stream::open_recorder(path, {.index = index,
                                                   .rows_per_file = rows_per_file,
                                                   .overwrite = overwrite,
                                                   .live = live}));
      },
      "path"_a, "index"_a.none(), "rows_per_file"_a, "overwrite"_a, "live"_a.none(), WithoutGil());
}

void bind_histogram(nb::module_& module) {
  using stream::Histogram;
  const auto seconds = [](Timeout time) { return std::chrono::duration<double>(time).count(); };
  nb::class_<Histogram>(module, "Histogram", "Durations, each kept to within 1 part in 64.")
      .def_prop_ro("count", &Histogram::count, "How many there are.")
      .def_prop_ro(
          "max", [=](const Histogram& self) { return seconds(self.max()); },
          "The longest, in seconds.")
      .def(
          "percentile",
          [=](const Histogram& self, double percent) { return seconds(self.percentile(percent)); },
          "percent"_a, "The seconds that `percent` of them do not exceed.")
      .def("__str__", &Histogram::to_string);
}

void start_pipeline(PyPipeline* self, const Held<Device>& device, const nb::kwargs& given) {
  const bool takes_pages = option<bool>(given, "takes_pages");
  stream::Options options{
      .shape = {.page_bytes = option<std::size_t>(given, "page_bytes")},
      .pages = option<std::size_t>(given, "pages"),
      .overflow = static_cast<stream::Overflow>(option<int>(given, "overflow")),
      .count = option<std::uint64_t>(given, "count"),
      .stages = to_stages(option<nb::list>(given, "stages")),
      .layout = layout_of(option<int>(given, "element"), option<Extents>(given, "shape")),
      .copy_pages = takes_pages};
  if (const auto deadline = option<Seconds>(given, "deadline")) {
    options.deadline = to_timeout(deadline);
  }
  auto warnings = std::make_shared<WarningQueue>();
  if (const auto* source = instance_of<PySource>(option<nb::object>(given, "source").ptr())) {
    options.sources = {(*source)->source};
    warnings = (*source)->warnings;
  }
  for (const nb::handle sink : option<nb::list>(given, "sinks")) {
    options.sinks.push_back(*nb::cast<const PySink&>(sink));
  }
  const auto replies = option<std::optional<std::vector<std::string>>>(given, "replies");
  const auto backlog = option<std::size_t>(given, "backlog");
  const Unlocked unlocked;
  if (replies) {
    options.replies = stream::open_replies(*device, *replies);
  }
  new (self) PyPipeline(
      std::make_unique<Running>(*device, std::move(options), backlog, takes_pages, warnings));
}

}  // namespace

void bind_streams(nb::module_& module) {
  bind_stages(module);
  bind_sources(module);
  bind_sinks(module);
  bind_histogram(module);
  nb::class_<PyPipeline>(module, "Pipeline")
      .def("__init__", start_pipeline)
      .def("write", write_page)
      .def("next", next_result)
      .def("take_warnings", [](const PyPipeline& self) { return (*self)->warnings().take(); })
      .def(
          "stop_as_failed", [](const PyPipeline& self) { (*self)->pipeline().stop_as_failed(); },
          WithoutGil())
      .def("statistics", statistics_of)
      .def(
          "stopping",
          [](const PyPipeline& self) { return (*self)->pipeline().producer().stopping(); },
          WithoutGil())
      .def(
          "stop", [](const PyPipeline& self) { (*self)->pipeline().stop(); }, WithoutGil())
      .def(
          "discard_results", [](const PyPipeline& self) { (*self)->results().close(); },
          WithoutGil())
      .def(
          "wait",
          [](const PyPipeline& self, double seconds) {
            return (*self)->pipeline().wait(to_timeout(seconds));
          },
          WithoutGil())
      .def("set_constants",
           [](const PyPipeline& self, std::size_t stage, const nb::tuple& objects) {
             const std::vector<stream::Constant> constants = to_constants(objects);
             const Unlocked unlocked;
             (*self)->pipeline().set_constants(stage, constants);
           });
}

}  // namespace ringlane::python

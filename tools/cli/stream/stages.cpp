#include "cli/stream/stages.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <iterator>
#include <utility>

#include "cli/parse.hpp"
#include "cli/text.hpp"
#include "io/matrices.hpp"

namespace ringlane::cli {
namespace {

constexpr std::size_t kModuleRows = 512;
constexpr std::size_t kModuleColumns = 1024;
constexpr std::size_t kOutParameter = 3;
constexpr io::DType kUint16{io::DType::Kind::unsigned_integer, 2};
/// As stream::Pixel.
const std::vector<std::string_view> kPixelNames{"uint8", "uint16", "float32"};

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

/// FILE and KERNEL. Either may hold colons: a folder named by the time, a kernel in a namespace.
std::pair<std::string, std::string> split_stage(const std::string& text) {
  for (std::size_t end = text.size(); end != 0 && end != std::string::npos;
       end = text.rfind(':', end - 1)) {
    if (exists(text.substr(0, end))) {
      return {text.substr(0, end), text.substr(std::min(end + 1, text.size()))};
    }
  }
  refuse("--stage",
         fmt::format("'{}' is not checksum, jungfrau, veto or none, and names no file", text));
}

/// "TYPE[:SHAPE]", for an output of `bytes` if those are given.
void parse_out_type(std::string_view text, std::optional<std::size_t> bytes, stream::Stage& stage) {
  constexpr std::string_view kOption = "--out-type";
  const std::size_t colon = text.find(':');
  stream::Layout& layout = stage.out_layout;
  layout.element = parse_type(kOption, text.substr(0, colon));
  if (colon != std::string_view::npos) {
    layout.shape = parse_shape(kOption, text.substr(colon + 1));
    if (layout.shape->size() >= io::kMaxDimensions) {
      refuse(kOption, fmt::format("a shape has fewer than {} dimensions", io::kMaxDimensions));
    }
  }
  const std::size_t its_bytes = io::size_of(*layout.element, layout.shape.value_or(io::Shape{}));
  stage.out_bytes = bytes.value_or(its_bytes);
  if (layout.shape ? stage.out_bytes != its_bytes : stage.out_bytes % its_bytes != 0) {
    refuse(kOption, fmt::format("{} takes {} bytes, which does not suit --out-bytes {}", text,
                                its_bytes, stage.out_bytes));
  }
}

Buffer upload_table(const Device& device, std::string_view option, const std::string& path) {
  const io::Shape shape{3, kModuleRows, kModuleColumns};
  io::Array table = io::read_npy(path);
  if (table.shape != shape || table.dtype.kind == io::DType::Kind::complex) {
    refuse(option,
           fmt::format("'{}' is {}; give real numbers in the shape {}, a table for each gain", path,
                       describe(table), io::format_shape(shape)));
  }
  if (table.dtype == io::kFloat32) {
    return device.upload(table.values<float>());
  }
  table = to_floating(std::move(table));
  const std::vector<float> values(table.values<double>().begin(), table.values<double>().end());
  return device.upload(std::span{values});
}

void check_jungfrau_input(std::size_t bytes) {
  if (bytes > stream::kJungfrauPixels * sizeof(std::uint16_t)) {
    refuse("--stage jungfrau",
           fmt::format("it takes a module's {} x {} uint16, and its input is {} bytes", kModuleRows,
                       kModuleColumns, bytes));
  }
}

}  // namespace

StreamStages::StreamStages(Flags& flags) {
  read_stage_list(flags);
  if (has(Kind::jungfrau)) {
    if (!flags.has("--pedestal") || !flags.has("--gain")) {
      refuse("--stage jungfrau", "it needs --pedestal P.npy and --gain G.npy");
    }
    pedestal_path_ = *flags.text("--pedestal");
    gain_path_ = *flags.text("--gain");
  }
  if (has(Kind::veto)) {
    if (!flags.has("--threshold")) {
      refuse("--stage veto", "it needs --threshold");
    }
    veto_.threshold = parse_floating<float>("--threshold", *flags.text("--threshold"));
    if (std::isnan(veto_.threshold)) {
      refuse("--threshold", "no pixel is above NaN; give a number");
    }
    veto_.min_pixels = flags.number("--min-pixels").value_or(1);
    pixel_ = flags.choice("--pixel", kPixelNames);
  }
}

/// A file's options follow it. Files that are named with no option between them share those.
void StreamStages::read_stage_list(Flags& flags) {
  std::vector<std::size_t> files;
  for (const std::string& name : flags.all("--stage")) {
    const Kind kind = name == "checksum"   ? Kind::checksum
                      : name == "jungfrau" ? Kind::jungfrau
                      : name == "veto"     ? Kind::veto
                                           : Kind::file;
    if (name == "none") {
      continue;
    }
    if (kind == Kind::file) {
      split_stage(name);
      files.push_back(entries_.size());
    }
    entries_.push_back({.kind = kind, .name = name});
  }
  if (!flags.has("--stage")) {
    entries_.push_back({.kind = Kind::checksum, .name = "checksum"});
  }
  if (files.empty()) {
    return;
  }
  std::size_t named = 0;
  std::size_t configured = 0;
  std::vector<Given> options;
  const auto configure = [&] {
    for (; configured < named; ++configured) {
      read_file_flags(entries_[files[configured]], Flags(options));
    }
    options.clear();
  };
  for (const Given& given :
       flags.in_order({"--stage", "--grid", "--block", "--shared", "--path", "--out-bytes",
                       "--out-type", "--arg", "--reinterpret", "--independent", "--observer"})) {
    if (given.name != "--stage") {
      options.push_back(given);
    } else if (named < files.size() && given.value == entries_[files[named]].name) {
      if (named > 0 && !options.empty()) {
        configure();
      }
      ++named;
    }
  }
  configure();
}

void StreamStages::read_file_flags(Entry& entry, Flags flags) {
  stream::Stage& stage = entry.stage;
  stage.launch = {.grid = parse_extents("--grid", flags.text("--grid").value_or("1")),
                  .block = parse_extents("--block", flags.text("--block").value_or("1")),
                  .shared_bytes = flags.number("--shared").value_or(0),
                  .path = parse_path("--path", flags.text("--path").value_or("auto"))};
  const std::optional<std::size_t> bytes = flags.number("--out-bytes", 0, stream::kMaxPageBytes);
  const std::optional<std::string> type = flags.text("--out-type");
  stage.out_bytes = bytes.value_or(0);
  if (type) {
    parse_out_type(*type, bytes, stage);
  }
  entry.out_bytes_given = bytes || type;
  stage.independent = flags.has("--independent");
  stage.observer = flags.has("--observer") && stage.out_bytes != 0;
  stage.reinterpret = flags.has("--reinterpret");
  entry.arguments.emplace(flags.all("--arg"));
}

bool StreamStages::has(Kind kind) const {
  return std::ranges::find(entries_, kind, &Entry::kind) != entries_.end();
}

bool StreamStages::starts_with_jungfrau() const {
  const auto first = std::ranges::find_if(entries_, [](const Entry& entry) {
    return entry.kind == Kind::jungfrau || (entry.stage.out_bytes != 0 && !entry.stage.observer);
  });
  return first != entries_.end() && first->kind == Kind::jungfrau;
}

std::vector<std::string> StreamStages::kernel_paths() const {
  std::vector<std::string> paths;
  for (const Entry& entry : entries_) {
    if (entry.kind == Kind::file) {
      paths.push_back(split_stage(entry.name).first);
    }
  }
  return paths;
}

std::vector<std::string> StreamStages::paths() const {
  std::vector<std::string> paths = output_paths();
  paths.insert(paths.end(), {pedestal_path_, gain_path_});
  for (const Entry& entry : entries_) {
    if (entry.arguments) {
      std::ranges::copy(entry.arguments->paths(&ArrayArgument::input_path),
                        std::back_inserter(paths));
    }
  }
  return paths;
}

std::vector<std::string> StreamStages::output_paths() const {
  std::vector<std::string> paths;
  for (const Entry& entry : entries_) {
    if (entry.arguments) {
      std::ranges::copy(entry.arguments->paths(&ArrayArgument::output_path),
                        std::back_inserter(paths));
    }
  }
  return paths;
}

std::vector<stream::Stage> StreamStages::build(const Device& device, const CompilerFlags& compiler,
                                               const stream::Source& source) {
  std::vector<stream::Stage> stages;
  // Of the next stage's input.
  std::size_t bytes = source.used_bytes() != 0 ? source.used_bytes() : source.shape().page_bytes;
  std::optional<ElementType> element = source.layout().element;
  if (starts_with_jungfrau() && !element) {
    element = kUint16;
  }
  for (Entry& entry : entries_) {
    switch (entry.kind) {
      case Kind::checksum:
        entry.stage = stream::checksum(device, bytes);
        break;
      case Kind::jungfrau:
        check_jungfrau_input(bytes);
        entry.stage = make_jungfrau(device);
        break;
      case Kind::veto:
        entry.stage = make_veto(device, bytes, element);
        break;
      case Kind::file:
        build_file_stage(device, compiler, entry);
        break;
    }
    stages.push_back(entry.stage);
    if (entry.stage.out_bytes != 0 && !entry.stage.observer) {
      bytes = entry.stage.out_bytes;
      element = stream::output_layout(entry.stage).element;
    }
  }
  return stages;
}

void StreamStages::build_file_stage(const Device& device, const CompilerFlags& compiler,
                                    Entry& entry) {
  const auto [path, name] = split_stage(entry.name);
  entry.stage.kernel =
      compiler.compile_kernel(device, path, name, fmt::format("--stage {}:", path));
  const KernelInfo& kernel = entry.stage.kernel.info();
  if (kernel.parameters.size() <= kOutParameter) {
    return;  // The pipeline says what a stage's parameters must be.
  }
  entry.stage.constants = entry.arguments->bind_stage(device, kernel, entry.stage.reinterpret);
  const Parameter& out = kernel.parameters[kOutParameter];
  if (!entry.out_bytes_given && !out.name.empty()) {
    warn(fmt::format("--stage {} has no --out-bytes, so '{}' is null; if that is meant, give 0",
                     entry.name, out.name));
  }
}

stream::Stage StreamStages::make_jungfrau(const Device& device) const {
  return stream::jungfrau(device, upload_table(device, "--pedestal", pedestal_path_),
                          upload_table(device, "--gain", gain_path_));
}

stream::Stage StreamStages::make_veto(const Device& device, std::size_t bytes,
                                      std::optional<ElementType> input) const {
  if (!pixel_ && !input) {
    refuse("--stage veto", "its input has no type; give --pixel uint8, uint16 or float32");
  }
  stream::VetoOptions options = veto_;
  options.pixel = static_cast<stream::Pixel>(
      pixel_ ? *pixel_ : parse_choice("--stage veto's input", to_string(*input), kPixelNames));
  return stream::veto(device, bytes, options);
}

std::optional<std::size_t> StreamStages::row_stage() const {
  std::optional<std::size_t> last;  // With an output, leaving out the checksums.
  const Entry* unsized = nullptr;
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    const Entry& entry = entries_[index];
    last = entry.stage.out_bytes != 0 && entry.kind != Kind::checksum ? index : last;
    unsized = entry.kind == Kind::file && !entry.out_bytes_given ? &entry : unsized;
  }
  if (!last && unsized != nullptr) {
    refuse("--out", fmt::format("give --stage {} its --out-bytes; with 0, the pages are written",
                                unsized->name));
  }
  return last;
}

void StreamStages::observe(const stream::Result& result) {
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    if (entries_[index].kind == Kind::checksum && !result.observations[index].empty()) {
      std::uint64_t sum = 0;
      std::memcpy(&sum, result.observations[index].data(), sizeof sum);
      entries_[index].byte_sum += sum;
    }
  }
}

void StreamStages::reload(const Device& device, const stream::Pipeline& pipeline) const {
  std::vector<std::pair<std::size_t, std::vector<stream::Constant>>> changes;
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    const Entry& entry = entries_[index];
    if (entry.kind == Kind::jungfrau) {
      changes.emplace_back(index, make_jungfrau(device).constants);
    } else if (std::vector<stream::Constant> constants = entry.stage.constants;
               entry.arguments && entry.arguments->reread(device, constants)) {
      changes.emplace_back(index, std::move(constants));
    }
  }
  for (const auto& [index, constants] : changes) {
    pipeline.set_constants(index, constants);
  }
}

std::vector<std::string> StreamStages::save() {
  std::vector<std::string> paths;
  for (Entry& entry : entries_) {
    if (entry.arguments) {
      for (const ArrayArgument* array : entry.arguments->save()) {
        paths.push_back(array->output_path);
      }
    }
  }
  return paths;
}

std::vector<StageReport> StreamStages::reports() const {
  std::vector<StageReport> reports;
  reports.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    reports.push_back(
        {entry.name, entry.stage.kernel.info().name, entry.stage.launch, entry.stage.out_bytes,
         entry.kind == Kind::checksum ? std::optional(entry.byte_sum) : std::nullopt});
  }
  return reports;
}

}  // namespace ringlane::cli

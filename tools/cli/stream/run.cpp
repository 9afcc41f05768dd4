#include "cli/stream/run.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <iterator>
#include <utility>

#include "cli/parse.hpp"
#include "cli/session.hpp"
#include "cli/stream/flags.hpp"
#include "cli/stream/signals.hpp"
#include "cli/timing.hpp"

namespace ringlane::cli {
namespace {

constexpr const char* kStreamHelp = R"(Sources, which may be repeated:
  file:PATH[:DATASET]     raw bytes, .npy or HDF5; - is standard input
  pcap:PATH[:PORT]        the UDP datagrams of a pcap or pcapng capture
  udp://[ADDRESS]:PORT    listens, on loopback by default, or joins a multicast group; port 0 is any
  zmq+tcp://ADDRESS:PORT  connects to a ZeroMQ socket
or one of:
  shm:NAME                a ring that another process fills
  emulator                a DMA engine that fills pages with a counter
  pci:PATH                a DMA engine behind a mapped BAR

A FIELD is OFFSET:BYTES[:be][:0xMASK], or two of those as HIGH,LOW.
A TIME is seconds, or such as 50us or 2ms.
Ctrl-C drains the ring and closes the output. SIGUSR1 reads the stages' constants again.)";

// How soon signals and --duration are acted on.
constexpr std::chrono::milliseconds kWatchInterval{20};
// Longer than a busy disk takes to close a recording.
constexpr std::chrono::seconds kClosePatience{10};

/// "2,4-6".
std::vector<unsigned> parse_cores(std::string_view text) {
  std::vector<unsigned> cores;
  for (const std::string_view range : split(text, ",")) {
    const std::size_t dash = range.find('-');
    const auto first = parse_unsigned("--cores", range.substr(0, dash), 0, CPU_SETSIZE - 1);
    const auto last = parse_unsigned("--cores", range.substr(dash + 1), first, CPU_SETSIZE - 1);
    for (auto core = static_cast<unsigned>(first); core <= last; ++core) {
      cores.push_back(core);
    }
  }
  return cores;
}

stream::Options read_pipeline_flags(Flags& flags, bool own_ring) {
  stream::Options options;
  if (own_ring) {
    options.pages = flags.number("--pages", 1, stream::kMaxPages).value_or(0);
  }
  if (const auto memory = flags.choice("--ring-memory", {"host", "device"})) {
    options.memory = *memory == 0 ? Memory::host : Memory::device;
  }
  options.overflow = static_cast<stream::Overflow>(
      flags.choice("--overflow", {"block", "drop", "newest"}).value_or(0));
  options.count = flags.number("--count").value_or(options.count);
  options.in_order = !flags.has("--unordered");
  if (const Timeout deadline = flags.time("--deadline").value_or(kForever); deadline != kForever) {
    options.deadline = deadline;
  }
  if (const std::optional<std::string> cores = flags.text("--cores")) {
    options.cores = parse_cores(*cores);
  }
  return options;
}

/// The path that most of a kernel's tasks took. The host does not see those that a kernel submits,
/// which are all resident.
Path path_of(const std::vector<KernelReport>& kernels, const std::string& name) {
  KernelReport most{.path = Path::resident};
  for (const KernelReport& kernel : kernels) {
    most = kernel.kernel == name && kernel.tasks > most.tasks ? kernel : most;
  }
  return most.path;
}

}  // namespace

Usage StreamRun::usage() {
  return {.name = "stream",
          .summary = "Stream an instrument's pages through kernels",
          .options = compiler_.options(stream_options(given_)),
          .footer = kStreamHelp,
          .over_mpi = true};
}

OutputRequest StreamRun::read_flags() {
  Flags flags(given_);
  stages_.emplace(flags);
  inputs_.emplace(flags, stages_->starts_with_jungfrau());
  options_ = read_pipeline_flags(flags, !inputs_->shared_memory());
  executor_ = {
      .workers = static_cast<std::uint32_t>(flags.number("--workers", 1, UINT16_MAX).value_or(0)),
      .dedicated = flags.has("--dedicated")};
  duration_ = flags.time("--duration").value_or(kForever);
  timeout_ = flags.time("--timeout").value_or(kDefaultTimeout);
  line_period_ = flags.time("--stats-every").value_or(std::chrono::seconds(1));
  reply_targets_ = flags.all("--reply");
  std::vector<std::string> used = inputs_->paths();
  std::ranges::copy(stages_->paths(), std::back_inserter(used));
  OutputRequest request = OutputRequest::read(flags, std::move(used));
  takes_rows_ = request.takes_rows();
  // A viewer may come and go, and the source is not held up meanwhile.
  if (options_.overflow == stream::Overflow::newest && takes_rows_ && !flags.has("--timeout")) {
    timeout_ = kForever;
  }
  flags.refuse_unread();
  return request;
}

void StreamRun::open(stream::Share share) {
  // The wait for a ring in shared memory cannot be asked to end, so there a signal still kills.
  if (!inputs_->shared_memory()) {
    catch_stream_signals();
  }
  options_.sources = {inputs_->open(end_requested, share)};
  catch_stream_signals();
}

void StreamRun::build(Session& session) {
  for (const std::string& path : stages_->kernel_paths()) {
    session.choose_device_for(path);
  }
  device_ = session.device(executor_);
  options_.stages = stages_->build(device_, compiler_, inputs_->source());
  options_.row_stage = takes_rows_ ? stages_->row_stage() : std::nullopt;
  options_.results = takes_rows_ ? Memory::host : Memory::device;
  if (!reply_targets_.empty()) {
    options_.replies = stream::open_replies(device_, reply_targets_);
  }
  options_.on_result = [this](const stream::Result& result) { stages_->observe(result); };
  options_.on_warning = warn;
}

void StreamRun::start(Sinks sinks, std::string label) {
  options_.sinks = std::move(sinks);
  for (const std::shared_ptr<stream::Sink>& sink : options_.sinks) {
    for (const std::string& name : sink->outputs()) {
      forwarding_ = has_scheme(name, "zmq+") ? name.substr(name.find("//") + 2) : forwarding_;
    }
  }
  pipeline_.emplace(device_, options_);
  options_.stages.clear();  // They would keep constants that have been replaced.
  catch_stream_signals();   // Again: the LLVM in an OpenCL driver takes them when it first runs.
  started_ = progressed_ = shown_at_ = Clock::now();
  label_ = std::move(label);
  if (isatty(STDERR_FILENO) != 0) {
    line_.emplace();
  }
}

std::string StreamRun::announcement() const {
  return inputs_->announcement() +
         (forwarding_.empty() ? "" : fmt::format("pushing on {}\n", forwarding_));
}

bool StreamRun::poll() try {
  if (pipeline_->wait(kWatchInterval)) {
    ended_ = ended_.value_or(Clock::now());
    line_.reset();
    return true;
  }
  const Clock::time_point now = Clock::now();
  if (now - started_ >= duration_) {
    request_end();
  }
  // The other sources ask for themselves, and first take what has arrived.
  if (end_requested() && inputs_->external()) {
    pipeline_->stop();
  }
  if (haste_requested()) {
    throw Error(ErrorCode::cancelled, "interrupted again, before the ring had drained");
  }
  if (take_reload_request()) {
    reload();
  }
  const stream::Statistics totals = pipeline_->statistics();
  check_progress(totals, now);
  show_statistics(totals, now);
  return false;
} catch (...) {
  line_.reset();
  throw;
}

void StreamRun::check_progress(const stream::Statistics& totals, Clock::time_point now) {
  if (std::exchange(pages_, totals.pages) != totals.pages || totals.pending_pages == 0) {
    progressed_ = now;
  } else if (now - progressed_ > timeout_) {
    throw Error(ErrorCode::timeout,
                fmt::format("no page has ended within --timeout {}: a stage does not end, or "
                            "nothing reads the output",
                            format_duration(timeout_)));
  }
}

void StreamRun::show_statistics(const stream::Statistics& totals, Clock::time_point now) {
  if (line_ ? !line_->due() : now - shown_at_ < line_period_) {
    return;
  }
  const std::string text = (end_requested() ? "draining: " : "") +
                           live_line(shown_, totals, now - std::exchange(shown_at_, now));
  shown_ = totals;
  if (line_) {
    line_->show(text);
    return;
  }
  // A reader that has stopped reading must not stop the run from ending.
  pollfd reader{.fd = STDERR_FILENO, .events = POLLOUT, .revents = 0};
  if (::poll(&reader, 1, 0) > 0) {
    const std::chrono::duration<double> elapsed = now - started_;
    std::fputs(fmt::format("{}{:.1f} s: {}\n", label_, elapsed.count(), text).c_str(), stderr);
  }
}

void StreamRun::reload() const {
  try {
    stages_->reload(device_, *pipeline_);
    note("read the constants again");
  } catch (const Error& error) {
    warn(fmt::format("the constants stay as they were: {}", error.what()));
  }
}

bool StreamRun::worth_keeping() const { return inputs_->source().live() || haste_requested(); }

void StreamRun::cut_short() {
  pipeline_->cancel(haste_requested());
  try {
    if (!pipeline_->wait(kClosePatience)) {
      return;
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller has the first failure.
  }
  ended_ = ended_.value_or(Clock::now());
}

StreamReport StreamRun::report() const {
  StreamReport report{.device = device_,
                      .totals = pipeline_->statistics(),
                      .elapsed = ended_.value_or(Clock::now()) - started_,
                      .framed = inputs_->framed(),
                      .deadline = options_.deadline,
                      .inputs = inputs_->reports(),
                      .stages = stages_->reports()};
  for (const std::shared_ptr<stream::Sink>& sink : ended_ ? options_.sinks : Sinks{}) {
    std::ranges::copy(sink->outputs(), std::back_inserter(report.outputs));
  }
  const std::vector<KernelReport> kernels = device_.report();
  for (StageReport& stage : report.stages) {
    stage.launch.path = path_of(kernels, stage.kernel);
  }
  return report;
}

}  // namespace ringlane::cli

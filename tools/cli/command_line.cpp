#include "cli/command_line.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <ringlane/device.hpp>
#include <ringlane/error.hpp>

namespace ringlane::cli {
namespace {

void add_ordered_option(CLI::App& app, const Option& option, std::vector<Given>& list) {
  const bool flag = option.value_name.empty();
  const auto store = [&list, flag, name = option.names](const CLI::results_t& values) {
    list.push_back({name, flag ? "" : values.back()});
    return true;
  };
  CLI::Option* added = app.add_option(option.names, CLI::callback_t(store), option.help);
  added->trigger_on_parse()->required(option.required)->group(option.heading);
  flag ? added->expected(0)->disable_flag_override() : added->type_name(option.value_name);
}

void add_option(CLI::App& app, const Option& option) {
  if (auto* const* list = std::get_if<std::vector<Given>*>(&option.target)) {
    add_ordered_option(app, option, **list);
    return;
  }
  if (bool* const* flag = std::get_if<bool*>(&option.target)) {
    app.add_flag_callback(option.names, [set = *flag] { *set = true; }, option.help);
    return;
  }
  const auto store = [target = option.target](const CLI::results_t& values) {
    if (auto* const* list = std::get_if<std::vector<std::string>*>(&target)) {
      **list = values;
    } else {
      *std::get<std::string*>(target) = values.front();
    }
    return true;
  };
  CLI::Option* added = app.add_option(option.names, CLI::callback_t(store), option.help);
  added->type_name(option.value_name)->required(option.required)->group(option.heading);
  if (!std::holds_alternative<std::string*>(option.target)) {
    added->take_all();
  }
}

void add_common_options(CLI::App& app, Invocation& invocation, bool uses_device) {
  if (uses_device) {
    add_option(app,
               {"--device", &invocation.device, "ID",
                "cuda:0, cpu, opencl:0 or an index (default: RINGLANE_DEVICE, else the best)"});
    add_option(app, {"--trace", &invocation.trace, "FILE", "Write a trace that Perfetto opens"});
  }
  add_option(app, {"--json", &invocation.json, "", "Print one JSON object"});
}

/// CLI11 reports a missing option before a misspelt one, which is more often the cause.
std::string explain(const CLI::ParseError& error, const CLI::App& app) {
  const std::vector<const CLI::App*> chosen =
      app.get_subcommands([](const CLI::App* command) { return command->parsed(); });
  const std::vector<std::string> unknown = app.remaining(true);
  const std::string cause =
      unknown.empty() ? error.what() : "'" + unknown.front() + "' was not expected";
  return cause + "; see 'ringlane " + (chosen.empty() ? "" : chosen.front()->get_name() + " ") +
         "--help'";
}

}  // namespace

Invocation parse_command_line(int argc, const char* const* argv,
                              std::span<const std::unique_ptr<Command>> commands) {
  Invocation invocation;
  bool list_devices = false;
  bool show_version = false;
  CLI::App app("Runs unchanged GPU kernels with microsecond latency, on a GPU or the CPU.",
               "ringlane");
  app.require_subcommand(0, 1);
  for (const std::unique_ptr<Command>& command : commands) {
    const Usage usage = command->usage();
    CLI::App& parser = *app.add_subcommand(usage.name, usage.summary);
    parser.footer(usage.footer);
    parser.callback([&invocation, &command] { invocation.command = command.get(); });
    for (const Option& option : usage.options) {
      add_option(parser, option);
    }
    if (usage.over_mpi) {
      add_option(parser, {"--mpi", &invocation.mpi, "", "Run as one rank, under mpirun or srun"});
    }
    if (usage.program == nullptr) {
      add_common_options(parser, invocation, usage.uses_device);
    } else if (argc > 1 && usage.name == argv[1]) {
      const auto* const end = argv + argc;
      const auto* const dashes = std::find(argv, end, std::string_view("--"));
      usage.program->assign(std::min(dashes + 1, end), end);
      argc = static_cast<int>(dashes - argv);
      invocation.becomes_program = true;
    }
  }
  add_option(app, {"-L", &list_devices, "", "The same as the command 'devices'"});
  add_option(app, {"--version", &show_version, "", "Print the version"});
  add_common_options(app, invocation, true);
  app.footer("Exit status: 0 done, 1 the job ran and failed, 2 bad usage or bad input.");

  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return {.answer = {.text = app.help()}};
  } catch (const CLI::ParseError& error) {
    throw Error(ErrorCode::invalid_argument, explain(error, app));
  }

  if (show_version) {
    return {.answer = {.json = Json::object({{"version", version()}}),
                       .text = "ringlane " + std::string(version()) + "\n"},
            .json = invocation.json};
  }
  if (list_devices && invocation.command == nullptr) {
    app.get_subcommand("devices")->parse(std::vector<std::string>{});
  }
  if (invocation.command == nullptr) {
    throw Error(ErrorCode::invalid_argument, "name a command\n\n" + app.help());
  }
  return invocation;
}

}  // namespace ringlane::cli

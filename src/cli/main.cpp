#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <map>

#include "privacy/base/text.h"
#include "shoal/privacy/errors.h"
#include "src/cli/command.h"
#include "src/cli/output.h"

namespace shoal::cli {
namespace {

constexpr int kRefusedOrFindings = 1;
constexpr int kBadUsageOrInput = 2;

constexpr const char* kExitHelp =
    "\nExit status: 0 fine, 1 refused or findings, 2 bad usage or unreadable input.";

std::vector<Command> all_commands() {
  return {
      account_command(),      calibrate_command(),   create_ledger_command(), report_command(),
      audit_ledger_command(), audit_trace_command(), audit_scores_command(),
  };
}

CLI::App* declare(CLI::App& app, Command& command) {
  CLI::App* parent = &app;
  std::string name = command.name;
  if (const std::size_t space = name.find(' '); space != std::string::npos) {
    const std::map<std::string, std::string> summaries{{"audit", "Test a claim against evidence"},
                                                       {"ledger", "Set a budget for a dataset"}};
    const std::string group = name.substr(0, space);
    const auto known = app.get_subcommands([&](CLI::App* sub) { return sub->check_name(group); });
    parent = known.empty() ? app.add_subcommand(group, summaries.at(group)) : known.front();
    parent->footer(parent->get_footer() + (known.empty() ? "Examples:\n" : "") + command.examples);
    name.erase(0, space + 1);
  }
  CLI::App* sub = parent->add_subcommand(name, command.summary);
  sub->footer("Examples:\n" + command.examples + kExitHelp);
  std::ranges::copy(output_flags(), std::back_inserter(command.flags));
  for (const Flag& flag : command.flags) {
    if (flag.value.empty() && flag.name.starts_with("--")) {
      sub->add_flag(flag.name, flag.help)->disable_flag_override();
    } else {
      sub->add_option(flag.name)
          ->description(flag.help)
          ->type_name(flag.value)
          ->required(flag.required);
    }
  }
  return sub;
}

// In the reversed order that CLI11 takes, with --batch_size read as --batch-size.
std::vector<std::string> words_of(int count, char** typed) {
  std::vector<std::string> words;
  for (int i = count - 1; i > 0; --i) {
    std::string& word = words.emplace_back(typed[i]);
    if (word.starts_with("--")) {
      std::replace(word.begin(), std::ranges::find(word, '='), '_', '-');
    }
  }
  return words;
}

int execute(const Command& command, const CLI::App& parsed) {
  Arguments arguments;
  for (const Flag& flag : command.flags) {
    if (const CLI::Option* option = parsed.get_option(flag.name); option->count() > 0) {
      arguments.typed[flag.name] = option->results().back();
    }
  }
  check_output_flags(arguments);
  const Outcome outcome = command.run(arguments);
  print_outcome(outcome, arguments);
  const auto& findings = outcome.report.findings;
  return findings && !findings->empty() ? kRefusedOrFindings : 0;
}

int run(int count, char** typed) {
  set_warning_handler([](const PrivacyWarning&) {});  // Each one is in the report.
  std::vector<Command> commands = all_commands();
  CLI::App app("Privacy accounting and audits for DP-SGD", "shoal");
  app.set_version_flag("--version", "shoal " SHOAL_VERSION);
  app.require_subcommand(0, 1);
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return detail::printable(error.what()) + "\nRun with --help for more information.\n";
  });
  std::vector<const CLI::App*> subcommands;
  subcommands.reserve(commands.size());
  for (Command& command : commands) {
    subcommands.push_back(declare(app, command));
  }
  app.footer("Examples:\n" + commands.front().examples + "  shoal calibrate --help\n" + kExitHelp);
  try {
    app.parse(words_of(count, typed));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsageOrInput;
  }
  for (std::size_t i = 0; i < commands.size(); ++i) {
    if (subcommands[i]->parsed()) {
      return execute(commands[i], *subcommands[i]);
    }
  }
  std::cerr << "shoal: error: a command is needed\n\n" << app.help();
  return kBadUsageOrInput;
}

}  // namespace
}  // namespace shoal::cli

int main(int count, char** typed) {
  try {
    return shoal::cli::run(count, typed);
  } catch (const shoal::PrivacyError& error) {
    shoal::cli::print_notice("refused", error.what());
    return shoal::cli::kRefusedOrFindings;
  } catch (const std::exception& error) {
    shoal::cli::print_notice("error", error.what());
    return shoal::cli::kBadUsageOrInput;
  }
}

#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <iostream>

#include "shoal/privacy/errors.h"

namespace examples {

// Parses the flags that `declare` adds, and returns the status of `run`. As with the shoal command,
// 1 means refused or failed, and 2 bad usage or an unusable file.
inline int example_main(int argc, char** argv, const char* summary,
                        const std::function<void(CLI::App&)>& declare,
                        const std::function<int()>& run) {
  try {
    CLI::App app(summary);
    app.option_defaults()->always_capture_default();
    declare(app);
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app.exit(error) == 0 ? 0 : 2;
    }
    return run();
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ||
                   dynamic_cast<const shoal::FileError*>(&error) != nullptr
               ? 2
               : 1;
  }
}

}  // namespace examples

#pragma once

#include <functional>
#include <stdexcept>
#include <string>

namespace shoal {

/// A refusal: going on would make the reported epsilon untrue.
/// A value that is merely out of range is a std::invalid_argument.
class PrivacyError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file that cannot be read or written, or that does not hold what it should.
class FileError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Something that the user should know about a run that goes ahead.
class PrivacyWarning : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using WarningHandler = std::function<void(const PrivacyWarning&)>;

/// Replaces the process's warning handler and returns the previous one. An empty handler stands for
/// the default, which prints to standard error. A handler may throw to make a warning an error.
WarningHandler set_warning_handler(WarningHandler handler);

/// Hands `message` to the warning handler.
void warn(const std::string& message);

}  // namespace shoal

#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/privacy/errors.h"

namespace shoal::testing {

// Collects shoal's warnings for as long as it lives.
class CapturedWarnings {
 public:
  CapturedWarnings()
      : previous_(set_warning_handler(
            [this](const PrivacyWarning& warning) { messages_.emplace_back(warning.what()); })) {}
  CapturedWarnings(const CapturedWarnings&) = delete;
  CapturedWarnings& operator=(const CapturedWarnings&) = delete;
  ~CapturedWarnings() { set_warning_handler(std::move(previous_)); }

  const std::vector<std::string>& messages() const { return messages_; }
  auto count(std::string_view text) const {
    return std::ranges::count_if(
        messages_, [&](const std::string& message) { return message.find(text) != message.npos; });
  }

 private:
  std::vector<std::string> messages_;
  WarningHandler previous_;
};

}  // namespace shoal::testing

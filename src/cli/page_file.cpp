#include "src/cli/page_file.h"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"

namespace shoal::cli {

void write_page(const std::filesystem::path& path, const Report& report) {
  std::error_code unknown;
  char first = '<';
  if (path.extension() != ".html" && std::filesystem::is_regular_file(path, unknown) &&
      std::ifstream(path) >> first && first != '<') {
    throw FileError(detail::text(path,
                                 " is not a web page, and --html would overwrite it; give "
                                 "another name, such as report.html"));
  }
  const std::string page = report.to_html();
  if (std::ofstream file(path, std::ios::binary); !(file << page << std::flush)) {
    throw FileError(detail::text("cannot write ", path, ": ", std::strerror(errno)));
  }
}

}  // namespace shoal::cli

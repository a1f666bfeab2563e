#include "codecs/jpeg_file.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <memory>

namespace pyvlpre::codecs {

std::string start_of_file(const std::string& path, size_t most) {
  struct stat status;
  const bool is_name = path.find('\0') == std::string::npos;
  if (!is_name || stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) return {};
  std::string content(std::min<size_t>(most, status.st_size), '\0');
  content.resize(std::fread(content.data(), 1, content.size(), file.get()));
  return content;
}

}  // namespace pyvlpre::codecs

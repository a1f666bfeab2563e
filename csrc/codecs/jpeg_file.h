// Reading a file without Python, so that many small ones need the GIL only once.
#pragma once

#include <cstddef>
#include <string>

namespace pyvlpre::codecs {

// Its first bytes. Empty unless it is a regular file that can be read.
std::string start_of_file(const std::string& path, size_t most);

}  // namespace pyvlpre::codecs

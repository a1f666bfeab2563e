// The memory that a codec writes to.
#pragma once

#include <pybind11/pybind11.h>

#include "core/check.h"

namespace pyvlpre::bindings {

namespace py = pybind11;

inline uint8_t* bytes_of(const py::buffer_info& target, size_t size) {
  require(target.ndim == 1 && target.itemsize == 1 && target.strides[0] == 1 &&
              static_cast<size_t>(target.size) == size,
          "the target must be as many bytes in a row as the image has");
  return static_cast<uint8_t*>(target.ptr);
}

}  // namespace pyvlpre::bindings

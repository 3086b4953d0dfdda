#pragma once

#include <string>

#include "core/error.hpp"

// A C++ exception reaches Python as a plain RuntimeError, and a callback's exception is lost on the way back. So errors
// and warnings go through aten::convolution_overrideable, which PyTorch leaves to libraries, to a kernel in Python.
namespace haloconv::torch {

// As the package's own exception.
[[noreturn]] void raise_in_python(const core::Error& error);

// A RuntimeWarning, unless there has been one on this topic.
void warn_in_python(const std::string& topic, const std::string& message);

// See python/haloconv/torch/_running_model.py.
std::string layers_of_running_model();

// An activation's gradient is about to come in another layout than its input. See python/haloconv/torch/_stand_ins.py.
void expect_mixed_layouts();

}  // namespace haloconv::torch

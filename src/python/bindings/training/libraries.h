#pragma once

// The slow headers that every file of this module needs, together so that they can be precompiled.

#include "src/compat/python.h"

#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>
#include <pybind11/typing.h>

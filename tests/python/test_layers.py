"""The check of dependencies that `make lint` runs, on planted faults and on their look-alikes."""

import pytest

import layers

FAULTS = [
    ("src/clipping/a.cpp", '#include "src/mechanism/run.h"', "must not depend"),
    ("src/mechanism/a.cpp", '#include "src/clipping/clipper.h"', "must not depend"),
    ("src/checkpoint/a.h", "#  include <shoal/engine.h>", "must not depend"),
    ("src/model/a.cpp", '#include "../engine/training.h"', "from the root"),
    ("include/shoal/model.h", '#include "shoal/shoal.h"', "must not depend"),
    ("privacy/base/a.h", '#include "privacy/ledger/entry.h"', "must not depend"),
    ("privacy/noise/a.cpp", "#include <ATen/ATen.h>", "without LibTorch"),
    ("src/cli/a.cpp", '#include "shoal/world.h"', "must not depend"),
    ("src/clipping/a.cpp", "#include <torch/csrc/autograd/engine.h>", "internal"),
    ("src/engine/a.cpp", "tensor.unsafeGetTensorImpl();", "internal"),
    ("src/engine/a.cpp", "tensor._version();", "internal"),
    ("src/model/a.cpp", "c10::impl::IncludeDispatchKeyGuard guard;", "internal"),
    ("src/elsewhere/a.cpp", "", "no place"),
    ("include/shoal/new.h", "", "no place"),
    ("src/python/shoal/_new.py", "", "no place"),
    ("src/python/shoal/_steps.py", "if TYPE_CHECKING:\n from shoal._engine import E", "_engine"),
    ("src/python/shoal/_loading.py", "from . import _steps", "_steps"),
    ("src/python/shoal/_model.py", "def f():\n import shoal", "__init__"),
    ("src/python/shoal/_model.py", "from shoal import Engine", "Engine"),
]

HONEST = [
    ("src/engine/a.cpp", '#include "src/mechanism/run.h"\n#include "privacy/base/require.h"'),
    ("src/clipping/rules/a.cpp", '#include "src/clipping/terms/term.h"\n#include <ATen/ATen.h>'),
    ("src/compat/a.cpp", "#include <torch/csrc/autograd/engine.h>\ntensor._version();"),
    ("src/model/a.cpp", "shoal::detail::require(x);  // not at::detail::f()"),
    ("tests/engine/a.cpp", "#include <torch/library.h>"),
    ("src/python/shoal/_engine.py", "import torch\nfrom shoal import _state"),
]


@pytest.mark.parametrize(("path", "text", "fault"), FAULTS)
def test_a_fault_is_named_with_its_place(path, text, fault):
    [found] = layers.faults(path, text)
    assert found.startswith(f"{path}:")
    assert fault in found


@pytest.mark.parametrize(("path", "text"), HONEST)
def test_a_dependency_in_the_right_direction_passes(path, text):
    assert layers.faults(path, text) == []

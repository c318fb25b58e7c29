"""Finds includes and imports that run against the direction in docs/architecture.md."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cache
from pathlib import PurePosixPath

# Each directory may use those that it names, and whatever they may use.
DIRECTORIES = {
    "privacy/base": "",
    "privacy/random": "privacy/base",
    "privacy/sampling": "privacy/random",
    "privacy/noise": "privacy/random",
    "privacy/accounting": "privacy/sampling privacy/noise",
    "privacy/report": "privacy/accounting",
    "privacy/ledger": "privacy/report",
    "privacy/audit": "privacy/report",
    "src/cli": "privacy/ledger privacy/audit",
    "src/compat": "privacy/ledger privacy/audit",
    "src/model": "src/compat",
    "src/distributed": "src/model",
    "src/clipping": "src/model",
    "src/mechanism": "src/distributed",
    "src/independence": "src/clipping",
    "src/checkpoint": "src/clipping src/mechanism",
    "src/engine": "src/independence src/checkpoint",
    "src/federated": "src/independence src/mechanism",
    "src/statistics": "src/mechanism",
    "src/canaries": "src/engine",
    "src/python": "src/canaries src/federated src/statistics",
}

# The headers under include/shoal/, by the directory that implements them.
PUBLIC_HEADERS = {
    "privacy/base": "privacy/errors",
    "privacy/random": "privacy/key",
    "privacy/sampling": "privacy/sampling privacy/sampler privacy/shard",
    "privacy/noise": "privacy/noise",
    "privacy/accounting": "privacy/accounting privacy/plan",
    "privacy/report": "privacy/report",
    "privacy/ledger": "privacy/ledger",
    "privacy/audit": "privacy/audit",
    "src/model": "model optimizer",
    "src/distributed": "world replicas partition",
    "src/clipping": "clipping clipping_rule",
    "src/mechanism": "mechanism batch_memory_manager",
    "src/engine": "engine training_step",
    "src/federated": "federated",
    "src/statistics": "statistics private_statistics",
    "src/canaries": "canaries",
    "src/python": "shoal",
}

# A module of the Python package may import those on earlier lines, even if only for their types.
PYTHON_MODULES = [
    "_errors _lines _nested _numpy _plain_torch _privacy _training",
    "_dtensors _fsdp_units",
    "_shard_files _sharded_model",
    "_batch_norm _collation _example_losses _grouped _losses _model _packed_samples _ranks _signals _torch_version _trace",
    "_loading _shards _state _training_step _worker_seeds",
    "_export _optimizer _outside_updates _steps",
    "_engine",
    "_front_ends",
    "hf lightning opacus",
    "__init__ __main__",
]

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]')
LIBTORCH_HEADER = re.compile(r"(ATen|c10|torch)/")
LIBTORCH_INTERNAL = re.compile(
    r"<(torch/csrc/|torch/library\.h|ATen/core/dispatch/|ATen/TensorIterator|c10/core/impl/|gloo/)"
    r"|\b(at|c10|torch)::(\w+::)*(impl|detail|native|jit)::"
    r"|\btorch::autograd::(?!Node\b|grad\b)"
    r"|\bc10d::(?!ProcessGroup\b)"
    r"|\b(DispatchKey|TensorImpl|StorageImpl|TORCH_VERSION\w*|variable_data)\b"
    r"|(\.|->)(unsafe[A-Z]|_[a-z]\w*\()"
)


def directory_of(path: str) -> str | None:
    """The directory that a file, or the path in an include, belongs to."""
    if header := re.fullmatch(r"(?:include/)?shoal/(.+)\.h", path):
        return next((d for d, names in PUBLIC_HEADERS.items() if header[1] in names.split()), None)
    directory = "/".join(PurePosixPath(path).parts[:2])
    return directory if directory in DIRECTORIES else None


@cache
def usable_from(directory: str) -> frozenset[str]:
    return frozenset([directory]).union(*map(usable_from, DIRECTORIES[directory].split()))


def cxx_faults(path: str, text: str) -> Iterator[tuple[int, str]]:
    own = directory_of(path)
    if own is None:
        yield 1, "has no place yet: give its directory or header one in scripts/layers.py"
        return
    needs_no_torch = "src/compat" not in usable_from(own) or "/bindings/privacy/" in path
    for number, line in enumerate(text.splitlines(), 1):
        code = line.partition("//")[0]
        if own != "src/compat" and (internal := LIBTORCH_INTERNAL.search(code)):
            yield number, f"uses a LibTorch internal ({internal[0]}): reach it through src/compat"
        if not (include := INCLUDE.match(code)):
            continue
        header = include[1]
        if needs_no_torch and LIBTORCH_HEADER.match(header):
            yield number, f"includes {header}, but must build without LibTorch"
        elif header.startswith(("privacy/", "src/", "shoal/", "include/", "tests/", "examples/")):
            if directory_of(header) not in usable_from(own):
                yield number, f"includes {header}, which {own} must not depend on"
        elif header.startswith("."):
            yield number, f"includes {header}: give its path from the root"


def imported_modules(node: ast.AST) -> list[str]:
    """The modules of the package that a statement imports."""
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        module = ".".join(filter(None, ["shoal" if node.level else "", node.module]))
        names = [f"{module}.{alias.name}" for alias in node.names]
    else:
        return []
    parts = [[*name.split("."), "__init__"] for name in names]
    return [part[1] for part in parts if part[0] == "shoal"]


def python_faults(path: str, text: str) -> Iterator[tuple[int, str]]:
    rank = {name: at for at, names in enumerate(PYTHON_MODULES) for name in names.split()}
    own = PurePosixPath(path).relative_to("src/python/shoal").parts[0].removesuffix(".py")
    if own not in rank:
        yield 1, "has no place yet: give the module one in scripts/layers.py"
        return
    for node in ast.walk(ast.parse(text)):
        for name in dict.fromkeys(imported_modules(node)):
            # Any other name comes from the package's __init__.
            if name != own and rank.get(name, rank["__init__"]) >= rank[own]:
                yield getattr(node, "lineno", 1), f"imports {name}, which {own} must not depend on"


def faults(path: str, text: str) -> list[str]:
    """`path` is from the root of the project. Tests, examples and scripts may use anything."""
    if path.startswith("src/python/shoal/"):
        found = python_faults(path, text)
    elif path.startswith(("include/", "privacy/", "src/")) and not path.endswith(".py"):
        found = cxx_faults(path, text)
    else:
        return []
    return [f"{path}:{line}: {fault}" for line, fault in found]

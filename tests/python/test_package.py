import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

import shoal
from shoal import _torch_version

WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import shoal
sampling = shoal.Poisson(60_000, 600)
assert len(list(shoal.Sampler(sampling))) == 100
print(shoal.Plan(sampling, epochs=10, noise_multiplier=1, delta=1e-5).report().to_json())
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


def test_planning_needs_no_torch():
    result = python("-c", WITHOUT_TORCH)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["epsilon"] == pytest.approx(1.83, abs=0.01)


def test_the_command_is_part_of_the_package():
    assert shoal.__version__ in python("-m", "shoal", "--version").stdout
    assert python("-m", "shoal", "account", "--delta", "oops").returncode == 2


@pytest.mark.parametrize("name", shoal.__all__)
def test_every_public_name_has_a_docstring(name):
    assert len(getattr(shoal, name).__doc__) > 20


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(shoal, "PrivacyEngine")


def members_in_stubs(module):
    """The public members of each public name that the module's stubs declare."""
    found = {}
    for stub in Path(shoal.__file__).with_name(module.__name__.split(".")[-1]).glob("*.pyi"):
        for node in ast.parse(stub.read_text()).body:
            if isinstance(node, ast.ClassDef):
                inherited = (found.get(getattr(base, "id", ""), set()) for base in node.bases)
                found[node.name] = {declared_name(item) for item in node.body}.union(*inherited)
            elif not isinstance(node, ast.AnnAssign) or node.value is None:  # not a type alias
                found[declared_name(node)] = set()
    return {name: public(members) for name, members in found.items() if public([name])}


def declared_name(node):
    return node.target.id if isinstance(node, ast.AnnAssign) else getattr(node, "name", "_")


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_stubs_match_the_extension_modules():
    for module in (shoal._privacy, _torch_version.import_training()):
        values = {name: getattr(module, name) for name in public(dir(module))}
        actual = {
            name: public(dir(value)) if isinstance(value, type) else set()
            for name, value in values.items()
        }
        assert members_in_stubs(module) == actual


def test_another_torch_is_named_with_the_remedy(monkeypatch):
    monkeypatch.setattr(_torch_version, "built_for_torch", "2.10.1")
    message = r"built for torch 2\.10\.1, but torch 2\.\d+.* is installed.*pip install"
    with pytest.warns(RuntimeWarning, match=message):
        _torch_version.warn_of_mismatch()
    with pytest.raises(ImportError, match=message):
        _torch_version.import_training()


@pytest.mark.parametrize("suffix", ["", "+cpu", "+cu130", ".post100"])
def test_any_build_of_the_same_release_fits(monkeypatch, suffix):
    monkeypatch.setattr("torch.__version__", _torch_version.built_for_torch + suffix)
    assert _torch_version.import_training().Mechanism is shoal.Mechanism

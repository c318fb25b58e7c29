import json
import subprocess
import sys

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

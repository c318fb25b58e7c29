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


def test_training_and_checkpoints_need_no_numpy(tmp_path):
    program = (
        f"import sys; sys.modules['numpy'] = None; sys.path.append({str(Path(__file__).parent)!r});"
        "from toy import Toy; toy = Toy(); engine = toy.engine(); engine.step(toy.loss);"
        "engine.save(sys.argv[1]); print(engine.steps_taken)"
    )
    result = python("-c", program, tmp_path / "run")
    assert result.stdout == "1\n", result.stderr


def test_a_system_that_asks_for_fips_algorithms_draws_the_same_batches(tmp_path, monkeypatch):
    program = (
        "import shoal; key = shoal.Key.insecure_from_seed(1);"
        "print(next(iter(shoal.Sampler(shoal.FixedSize(1000, 5), key=key))))"
    )
    expected = python("-c", program).stdout
    settings = "openssl_conf = a\n[a]\nalg_section = b\n[b]\ndefault_properties = fips=yes\n"
    (tmp_path / "openssl.cnf").write_text(settings)
    monkeypatch.setenv("OPENSSL_CONF", str(tmp_path / "openssl.cnf"))
    result = python("-c", program)
    assert result.stdout == expected != "", result.stderr

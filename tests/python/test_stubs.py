"""The stubs that the build generates, as a user's type checker sees them."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import generate_stubs
import shoal
from shoal import _torch_version

# Reading torch and NumPy would take mypy a minute, so their types count as Any here.
MYPY_SETTINGS = """
[mypy]
[mypy-torch.*,numpy.*]
follow_imports = skip
follow_imports_for_stubs = True
"""

# A comment is part of what mypy must say of its line. Of the others it must say nothing.
PROGRAM = """
from datetime import timedelta
from pathlib import Path
import shoal
plan = shoal.Plan(shoal.Poisson(1000, 10), epochs=2, epsilon=3, delta=1e-5)
assert plan.sampling != shoal.Shuffle(1000, 10) and plan != "plan"
reveal_type(plan.report().epsilon)  # is "float"
reveal_type(shoal.report_ledger(Path("ledger")).plan)  # is "shoal._privacy.Plan | None"
reveal_type(plan.report().details)  # is "dict[str, bool | int | float | str]"
reveal_type(shoal.Key.shared())  # is "shoal._privacy.Key"
reveal_type(list(shoal.Sampler(plan.sampling)))  # is "list[list[int]]"
with shoal.Mechanism(plan, size=4, clip_norm=1, timeout=timedelta(minutes=1)) as mechanism:
    reveal_type(mechanism.report())  # is "shoal._privacy.Report"
def dims(node: object, dim: int) -> list[int]: return [dim]
shoal.register_rule("ScaleBackward", input_dims=dims, row_gradients=None)
shoal.Plan(plan.sampling, delta=1e-5, epsilom=3)  # Unexpected keyword argument "epsilom"
shoal.Poisson(1000, 1000 / 100)  # Argument 2 to "Poisson" has incompatible type "float"
shoal.Shard(2, labels=["cat"])  # List item 0 has incompatible type "str"
shoal.Mechanism(plan, size=4, clip_norm=1, timeout="1 min")  # Argument "timeout"
shoal.evaluate(lambda: {}, 1000)  # Argument 1 to "evaluate" has incompatible type
plan.steps = 3  # is read-only
"""


def extension_modules():
    return shoal._privacy, _torch_version.import_training()


def stub_of(module):
    return ast.parse(Path(shoal.__file__).with_name(f"{module.__name__[6:]}.pyi").read_text())


def public(names):
    return {name for name in names if not name.startswith("_")}


def declared_name(node):
    return node.target.id if isinstance(node, ast.AnnAssign) else getattr(node, "name", "_")


def test_stubs_match_the_extension_modules():
    for module in extension_modules():
        declared = {
            declared_name(node): public(map(declared_name, getattr(node, "body", [])))
            for node in stub_of(module).body
        }
        values = {name: getattr(module, name) for name in public(dir(module))}
        actual = {
            name: public(dir(value)) if isinstance(value, type) else set()
            for name, value in values.items()
        }
        assert {name: declared[name] for name in public(declared)} == actual


def test_every_argument_has_a_name_and_a_type():
    vague = re.compile(r"\barg\d|\*args(?!:)|typing\.Any|\b(Callable|dict|list|tuple)\b(?!\[)")
    found = {
        node.name
        for module in extension_modules()
        for node in ast.walk(stub_of(module))
        if isinstance(node, ast.FunctionDef)
        and vague.search(f"{ast.unparse(node.args)} {ast.unparse(node.returns)}")
    }
    # Only pickle calls the first three, and a rule's node has whatever its operation saved.
    assert found == {"__getstate__", "__setstate__", "__reduce__", "register_rule"}


def test_a_program_gets_its_types_and_its_mistakes_are_flagged(tmp_path):
    (tmp_path / "mypy.ini").write_text(MYPY_SETTINGS)
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--cache-dir=/dev/null", "program.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 1, result.stderr
    for number, line in enumerate(PROGRAM.splitlines(), 1):
        said = "\n".join(re.findall(rf"^program\.py:{number}: (.*)", result.stdout, re.MULTILINE))
        expected = line.partition("  # ")[2]
        assert expected in said if expected else not said, f"{line}\n{result.stdout}"


@pytest.mark.parametrize(
    ("result", "resolves"), [("float", True), ("shoal::Report", False), ("Report", False)]
)
def test_a_type_that_python_does_not_know_fails_the_generation(tmp_path, result, resolves):
    module = tmp_path / "shoal" / "_planted.py"
    module.parent.mkdir()
    # pybind11 leaves a function's signature in its docstring.
    module.write_text(f'def report(*args, **kwargs):\n    "report(steps: int) -> {result}"\n')
    command = [sys.executable, generate_stubs.__file__, module]
    generation = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (generation.returncode == 0) == resolves, generation.stderr
    assert module.with_suffix(".pyi").exists() == resolves
    assert (result in generation.stderr) != resolves

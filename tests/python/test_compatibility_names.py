"""Every Python name, member and keyword of release 1 is still there. Types are not compared."""

import inspect
import json
import re
from pathlib import Path
from types import SimpleNamespace, WrapperDescriptorType

import pytest

import shoal

RELEASED = Path(__file__).parents[1] / "compatibility/release_1/names/python.json"
PROTOCOLS = {
    f"__{name}__"
    for name in ("bool", "enter", "eq", "exit", "getitem", "hash", "iter", "len", "repr", "str")
}
TOKEN = re.compile(r"'[^']*'|\"[^\"]*\"|.")


def parameters_in(line):
    """The parameters of a signature in a docstring, without their types: ["a", "*", "b=1"]."""
    texts, depth = [""], 1
    for token in TOKEN.findall(line[line.index("(") + 1 :]):
        depth += (token in "([{") - (token in ")]}")
        if depth == 0:
            break
        if token == "," and depth == 1:
            texts.append("")
        else:
            texts[-1] += token
    parts = [text.strip().partition("=") for text in texts if text.strip()]
    return [
        head.partition(":")[0].strip() + sign + default.strip() for head, sign, default in parts
    ]


def signatures(function):
    """One list of parameters for each overload."""
    if inspect.isfunction(function):
        signature = inspect.signature(function)
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        return [parameters_in(str(inspect.Signature(bare)))]
    doc = function.__doc__
    overloads = re.findall(rf"^\d+\. {function.__name__}\(.*", doc, re.MULTILINE)
    return [parameters_in(line) for line in overloads or doc.splitlines()[:1]]


def public_members(cls):
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        if name in PROTOCOLS:
            if member is not None and member is not getattr(object, name, None):
                yield name, {}
        elif name.startswith("_") and (name != "__init__" or type(member) is WrapperDescriptorType):
            continue  # Private, or the stand-in of a class that has no constructor.
        elif callable(getattr(cls, name)):
            yield name, {"signatures": signatures(getattr(cls, name))}
        else:
            yield name, {"attribute": True}


def public_names(package):
    names = {}
    for name in package.__all__:
        value = getattr(package, name)
        if not isinstance(value, type):
            names[name] = {"signatures": signatures(value)} if callable(value) else {}
        elif issubclass(value, BaseException):
            names[name] = {"bases": [base.__name__ for base in value.__mro__[1:]]}
        else:
            names[name] = {}
            names.update({f"{name}.{member}": entry for member, entry in public_members(value)})
    return names


def by_position_and_keyword(parameters):
    stars = [at for at, parameter in enumerate(parameters) if parameter.startswith("*")]
    end = stars[0] if stars else len(parameters)
    return [p for p in parameters[:end] if p != "/"], [p for p in parameters[end:] if p != "*"]


def serves(now, released):
    """Whether each call that fitted `released` fits `now`, and means the same."""
    names = [parameter.partition("=")[0] for parameter in released]
    required = {parameter for parameter in released if "=" not in parameter}
    # A parameter that had no default may gain one.
    now = [name if (name := p.partition("=")[0]) in required else p for p in now]
    added = [p for p in now if p.partition("=")[0] not in names]
    old_positions, old_keywords = by_position_and_keyword(released)
    positions, keywords = by_position_and_keyword(now)
    return (
        positions[: len(old_positions)] == old_positions
        and set(old_keywords) <= {*positions[len(old_positions) :], *keywords}
        and all("=" in parameter or parameter.startswith("*") for parameter in added)
    )


def broken_names(package):
    present = public_names(package)

    def holds(released, now):
        return (
            released.keys() <= now.keys()
            and set(released.get("bases", ())) <= set(now.get("bases", ()))
            and all(
                any(serves(signature, old) for signature in now["signatures"])
                for old in released.get("signatures", ())
            )
        )

    released = json.loads(RELEASED.read_text())
    return [
        name for name in released if name not in present or not holds(released[name], present[name])
    ]


def shoal_with(**changes):
    """A stand-in for the package. None removes a name."""
    values = {name: getattr(shoal, name) for name in shoal.__all__} | changes
    values = {name: value for name, value in values.items() if value is not None}
    return SimpleNamespace(__all__=list(values), **values)


def test_every_released_name_and_keyword_is_kept():
    assert broken_names(shoal) == []
    assert isinstance(shoal.__version__, str)


@pytest.mark.parametrize(
    "replacement",
    [
        lambda model, *, num_groups=32, added=None: None,
        lambda model, added=None, *, num_groups=32: None,
        lambda model=None, *, num_groups=32, **more: None,
        lambda model, num_groups=32: None,
    ],
)
def test_an_addition_passes(replacement):
    larger = type("Engine", (shoal.Engine,), {"added": lambda self: None})
    assert (
        broken_names(shoal_with(replace_batch_norm=replacement, Engine=larger, added=lambda: None))
        == []
    )


@pytest.mark.parametrize(
    "replacement",
    [
        None,
        lambda model: None,
        lambda module, *, num_groups=32: None,
        lambda model, *, groups=32: None,
        lambda model, *, num_groups=16: None,
        lambda model, *, num_groups: None,
        lambda model, *, num_groups=32, required: None,
        lambda added=None, model=None, *, num_groups=32: None,
        lambda *, model, num_groups=32: None,
        lambda model, /, *, num_groups=32: None,
        lambda model, num_groups=32, /: None,
    ],
)
def test_a_removal_or_a_change_fails(replacement):
    assert broken_names(shoal_with(replace_batch_norm=replacement)) == ["replace_batch_norm"]


def test_a_lost_member_base_or_overload_fails(monkeypatch):
    def audit_scores(path, *, delta, confidence=0.95, claimed_epsilon=None): ...

    monkeypatch.delattr(shoal.Plan, "epsilon_after")
    package = shoal_with(FileError=type("FileError", (Exception,), {}), audit_scores=audit_scores)
    assert broken_names(package) == ["FileError", "Plan.epsilon_after", "audit_scores"]

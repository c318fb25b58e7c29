"""Each operator's rule, against the elements that change when one example is perturbed."""

import itertools
import random
import re
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

from provenance_calls import CALLS, GPU_ONLY, IN_MODELS, RAGGED, Call
from provenance_reference import (
    NO_ONE_RECORD,
    along,
    changed,
    following,
    may_hold,
    own,
    owners_of,
)

RULES = Path(__file__).parents[2] / "src/independence/provenance"
# One row for each example, and rows flattened with the examples outermost or innermost.
POSITIONS = [[0, 1, 2, 3], [0, 0, 1, 1], [0, 1, 0, 1]]


def reversed_in_memory(x):
    order = list(range(x.dim()))[::-1]
    return x.permute(order).clone(memory_format=torch.contiguous_format).permute(order)


def channels_last(x):
    return x.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)


def with_gaps(x):
    return torch.stack([torch.zeros_like(x), x], -1)[..., 1]


LAYOUTS = [torch.clone, reversed_in_memory, channels_last, with_gaps]
# Their kernels take some argument to be contiguous.
CONTIGUOUS_ONLY = re.compile(
    "group_norm|layer_norm_backward|loss2d_backward|flash_attention|_embedding_bag"
)


def names_with_rules():
    text = "".join(path.read_text() for path in RULES.glob("*.cpp"))
    return set(re.findall(r'"(\w+)"', "".join(re.findall(r"table\.add\(\s*\{([^}]*)\}", text))))


def letters(spec):
    return spec.rpartition(":")[2]


def draw(spec):
    shape = [int(letter) if letter.isdigit() else 4 for letter in letters(spec)]
    match spec.rpartition(":")[0]:
        case "i":
            return torch.randint(4, shape)
        case "c":
            return torch.randint(4, shape, dtype=torch.int8)
        case "m" | "f":
            return torch.rand(shape) < 0.5
        case "z":
            return torch.randn(shape, dtype=torch.complex64)
        case "s":
            return torch.rand(shape) + 5 * torch.eye(4)
    return torch.rand(shape)


def tensors_in(results):
    return [leaf for leaf in tree_leaves(results) if leaf is not None]


def specs_of(call):
    return [leaf for leaf in tree_leaves((call.arguments, call.keywords)) if type(leaf) is str]


def filled(call, tensors):
    tensors = iter(tensors)
    return tree_map(
        lambda leaf: next(tensors) if type(leaf) is str else leaf, (call.arguments, call.keywords)
    )


def forms_of(call, tensors):
    """The operator, with those of its in-place and out= forms that take these arguments."""
    plain = getattr(torch.ops.aten, call.name)

    def results_of(form):
        arguments, keywords = filled(call, [tensor.clone() for tensor in tensors])
        return tensors_in(form(*arguments, **keywords))

    results = results_of(plain)

    def with_out(overload, names):
        def form(*arguments, **keywords):
            # Slices of larger tensors, so that the write is partial.
            outs = [torch.zeros(2, *r.shape, dtype=r.dtype)[1] for r in results]
            return overload(*arguments, **keywords, **dict(zip(names, outs, strict=True)))

        return form

    others = [getattr(torch.ops.aten, call.name + "_", None)]
    for overload in (getattr(plain, name) for name in plain.overloads()):
        if names := [argument.name for argument in overload._schema.arguments if argument.is_out]:
            others.append(with_out(overload, names))

    def fits(form):
        try:
            return [r.shape for r in results_of(form)] == [r.shape for r in results]
        except (RuntimeError, ValueError, TypeError):
            return False

    return [plain, *filter(fits, filter(None, others))]


def placements(specs):
    """Each letter, with the examples along it in all tensors that have it, and in each alone."""
    for letter in sorted({c for spec in specs for c in letters(spec) if c.isalpha()}):
        dims = {i: letters(s).index(letter) for i, s in enumerate(specs) if letter in letters(s)}
        yield letter, dims
        if len(dims) > 1:
            yield from ((letter, {i: dim}) for i, dim in dims.items())


def run(call, form, layout, tensors, owners):
    tensors = [layout(x) if x.dim() > 1 else x.clone() for x in tensors]
    arguments, keywords = filled(call, tensors)
    stand_in = call.like and [call.like(*arguments)]
    torch.default_generator.manual_seed(0)
    with following(4):
        for i, positions in owners.items():
            own(tensors[i], positions)
        results = tensors_in(form(*arguments, **keywords))
        tags = [owners_of(result) for result in results]
    return stand_in or results, tags


def check(call, misplace=lambda tags: tags):
    torch.default_generator.manual_seed(1)
    specs = specs_of(call)
    tensors, others = [draw(spec) for spec in specs], [draw(spec) for spec in specs]
    layouts = LAYOUTS[:1] if CONTIGUOUS_ONLY.search(call.name) else LAYOUTS
    # Batch norm's kernel takes out= to have its input's layout, and else scrambles it.
    forms = forms_of(call, tensors)[: 1 if "batch_norm" in call.name else None]
    # What an example writes at another place is its own there, and no longer here.
    writes_by_index = re.search("scatter|index_(put|add|copy|fill|reduce)", call.name)
    turn = itertools.count()
    choices = random.Random(0)
    for letter, dims in list(placements(specs)) or [("", {})]:
        for layout in choices.sample(layouts, min(2, len(layouts))):
            form, positions = forms[next(turn) % len(forms)], choices.choice(POSITIONS)
            where = f"along {letter} of {list(dims)}, {layout.__name__}, {form}, {positions}"
            owners = {i: along(dim, tensors[i].dim(), positions) for i, dim in dims.items()}
            results, tags = run(call, form, layout, tensors, owners)
            if letter.isupper():
                assert not any(NO_ONE_RECORD in t for t in tags[: call.apart]), f"coarse {where}"
            for example in choices.sample(sorted(set(positions)), 2):
                perturbed = [
                    torch.where(owners[i] == example, others[i], x)
                    if i in owners and not specs[i].startswith("f:")
                    else x
                    for i, x in enumerate(tensors)
                ]
                new_results, new_tags = run(call, form, layout, perturbed, owners)
                for old, new, tag, new_tag in zip(
                    results, new_results, tags, new_tags, strict=True
                ):
                    allowed = may_hold(misplace(tag), example)
                    if writes_by_index:
                        allowed |= may_hold(new_tag, example)
                    assert allowed[changed(old, new)].all(), f"unsound {where}"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", sorted({call.name for call in CALLS}))
def test_rule_follows_what_changes(name):
    for call in CALLS:
        if call.name == name:
            try:
                check(call)
            except AssertionError as error:
                raise AssertionError(f"{call.arguments}: {error}") from error


def test_a_wrong_tag_is_noticed():
    product = Call("mm", ("Nk", "kM"), {}, None, None)
    with pytest.raises(AssertionError, match="unsound"):
        check(product, misplace=lambda tags: tags.T)
    with pytest.raises(AssertionError, match="coarse"):
        check(Call("cumsum", ("AB", 0), {}, None, None))


def test_every_rule_is_of_a_real_operator_and_is_tested():
    names = names_with_rules()
    real = {name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}
    assert len(names) > 250
    assert not {name for name in names if f"aten::{name}" not in real}
    assert not names - {call.name for call in CALLS} - GPU_ONLY - RAGGED - IN_MODELS


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize(
    "pick", [lambda m: m.nonzero().unbind(1), torch.where], ids=["rows", "where"]
)
def test_places_that_are_not_zero_belong_to_their_examples(pick, dim):
    # As many as there are examples, but not one for each.
    mask = torch.tensor([[1, 1, 0], [0, 0, 0], [0, 1, 0]]).bool()
    watch = following(3)
    with watch:
        tags = [owners_of(part) for part in pick(own(mask, along(dim, 2, range(3))))]
    assert [tag.tolist() for tag in tags] == [mask.nonzero()[:, dim].tolist()] * 2
    assert any("size" in exit for exit in watch.exits)


def test_targets_end_to_end_mix_through_their_lengths():
    with following(2):
        lengths = own(torch.tensor([1, 2]), torch.arange(2))
        losses = torch.nn.functional.ctc_loss(
            torch.rand(4, 2, 4),
            torch.tensor([1, 2, 3]),
            torch.tensor([4, 4]),
            lengths,
            reduction="none",
        )
        tags = owners_of(losses)
    assert tags[1] == NO_ONE_RECORD


def test_repeated_rows_belong_to_their_examples():
    with following(3):
        counts = own(torch.tensor([2, 0, 1]), torch.arange(3))
        tags = owners_of(torch.rand(3).repeat_interleave(counts))
    assert tags.tolist() == [0, 0, 2]


def test_rows_of_one_example_are_put_back_without_touching_the_others():
    with following(3):
        x = own(torch.tensor([[0.0, 0], [1, 1], [0, 0]]), along(0, 2, range(3)))
        mask = x > 0
        x[mask] = 2 * x[mask]
        tags = owners_of(x)
    assert tags.tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_gradient_of_a_class_loss_mixes_only_through_a_mean(reduction):
    with following(3):
        x = own(torch.rand(3, 4), along(0, 2, range(3))).requires_grad_()
        y = own(torch.tensor([0, 2, 1]), torch.arange(3))
        loss = torch.nn.functional.cross_entropy(x, y, torch.rand(4), reduction=reduction)
        tags = owners_of(torch.autograd.grad(loss.sum(), x)[0])
    assert tags[:, 0].tolist() == ([NO_ONE_RECORD] * 3 if reduction == "mean" else [0, 1, 2])

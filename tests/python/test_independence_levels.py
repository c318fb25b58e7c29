"""The level that a run reports, `require`, `check`, and what a refusal leaves behind."""

import math

import pytest
import torch
from torch import nn

import shoal
from toy import Toy

EXITS = {
    "item": lambda x: torch.stack([row * row[0].item() for row in x]),
    "numpy": lambda x: torch.from_numpy(x.numpy() * 2),
    "tolist": lambda x: torch.tensor(x.tolist()),
}


def through(toy, change):
    return lambda idx: toy.batch_loss((change(toy.x[idx]), toy.y[idx]))


def centred(x):
    return x - x.mean(0)


@pytest.mark.parametrize("way_out", EXITS)
def test_one_step_with_data_outside_torch_lowers_the_level_for_good(way_out, tmp_path):
    toy = Toy()
    engine = toy.engine(ledger=tmp_path / "ledger")
    levels = [engine.report().independence]
    for loss in (toy.loss, through(toy, EXITS[way_out]), toy.loss):
        engine.step(loss)
        levels.append(shoal.report_ledger(tmp_path / "ledger").independence)
    assert levels == ["assumed", "traced", "tested", "tested"]


def test_a_constant_made_from_a_list_is_no_exit():
    toy = Toy()
    found = toy.engine().check(through(toy, lambda x: x * torch.tensor([1.0, 2, 3, 4, 5])))
    assert (found.independence, found.clipping_method, found.obstacle) == ("traced", "graph", "")


@pytest.mark.parametrize("way_out", EXITS)
def test_require_traced_refuses_before_release_and_names_the_line(way_out):
    toy = Toy()
    engine, before = toy.engine(require="traced"), toy.weights()
    with pytest.raises(shoal.PrivacyError, match=r"require is 'traced'.*_levels\.py:\d+"):
        engine.step(through(toy, EXITS[way_out]))
    assert torch.equal(toy.weights(), before)
    engine.step(toy.loss)
    assert engine.report().independence == "traced"


def leave_torch_on_rank_one():
    toy = Toy()
    engine = toy.engine()
    engine.step(through(toy, EXITS["numpy"]) if engine.rank == 1 else toy.loss)
    return engine.report().independence


def test_the_weakest_rank_sets_the_level(two_ranks):
    assert two_ranks(leave_torch_on_rank_one) == ["tested", "tested"]


def test_a_dry_run_changes_nothing():
    toy = Toy()
    engine, random_state = toy.engine(), torch.get_rng_state()
    assert engine.check(toy.batch_loss, toy.dataset).independence == "traced"
    assert (engine.report().steps, engine.steps_taken) == (0, 0)
    assert torch.equal(torch.get_rng_state(), random_state)
    list(engine.steps(toy.loss))
    assert torch.equal(toy.weights(), Toy().trained())


def test_a_dry_run_refuses_what_a_step_would():
    toy = Toy()
    with pytest.raises(shoal.PrivacyError, match=r"mixes examples, first in mean at .*\.py:\d+"):
        toy.engine().check(through(toy, centred))


@pytest.mark.parametrize("honest_steps", [0, 3])
def test_mixing_is_refused_before_release_and_no_retry_passes(honest_steps, tmp_path):
    toy = Toy()
    engine = toy.engine(ledger=tmp_path / "ledger")
    for _ in range(honest_steps):
        engine.step(toy.loss)
    before = toy.weights()
    for loss in (through(toy, centred), toy.loss):
        with pytest.raises(shoal.PrivacyError, match="mixes examples"):
            engine.step(loss)
    engine.close()
    report = shoal.report_ledger(tmp_path / "ledger")
    assert torch.equal(toy.weights(), before)
    assert report.epsilon < math.inf
    assert report.steps == (honest_steps + 1 if honest_steps else 0)


def test_a_first_step_that_a_checkpoint_has_counted_stays_charged(tmp_path):
    toy = Toy()
    with toy.engine(ledger=tmp_path / "ledger") as engine:
        with pytest.raises(ZeroDivisionError):
            engine.step(lambda _: 1 / 0)
        engine.save(tmp_path / "checkpoint")
        with pytest.raises(shoal.PrivacyError, match="one loss per given index"):
            engine.step(lambda idx: toy.loss(idx).mean())
    assert shoal.report_ledger(tmp_path / "ledger").steps == 1


def refuse_on_rank_one():
    toy = Toy()
    engine = toy.engine()
    with pytest.raises(shoal.PrivacyError, match="mixes examples"):
        engine.step(through(toy, centred) if engine.rank == 1 else toy.loss)
    return engine.report().epsilon


def test_a_first_step_that_any_rank_refuses_is_given_back(two_ranks):
    assert two_ranks(refuse_on_rank_one) == [0, 0]


def test_data_written_into_a_parameter_is_taken_out_again():
    toy = Toy()
    engine, before = toy.engine(), toy.weights()

    def initialise(x):
        with torch.no_grad():
            toy.model[0].weight[0] = x[0]
        return x

    with pytest.raises(shoal.PrivacyError, match=r"'0\.weight' were changed from the data"):
        engine.step(through(toy, initialise))
    assert torch.equal(toy.weights(), before)


@pytest.mark.parametrize(
    "transform",
    [torch.vmap, lambda f: torch.compile(lambda x: f(x.T).T, backend="aot_eager")],
    ids=["vmap", "compile"],
)
def test_function_transforms_hide_no_mixing(transform):
    toy = Toy()
    by_rows = transform(lambda row: row - row.mean(0))
    engine = toy.engine()
    list(engine.steps(through(toy, by_rows)))
    reference = Toy()
    list(reference.engine().steps(through(reference, lambda x: x - x.mean(1, keepdim=True))))
    torch.testing.assert_close(toy.weights(), reference.weights())
    with pytest.raises(shoal.PrivacyError, match="mixes examples"):
        toy.engine().step(through(toy, lambda x: by_rows(x.T).T))


def test_dropout_is_traced_and_its_masks_come_from_the_key():
    def first_mask(key):
        toy, masks = Toy(), []
        engine = toy.engine(key=key)

        def drop(x):
            mask = nn.functional.dropout(torch.ones(len(x), 100))
            masks.extend([] if engine.checking else [mask])
            return x * mask[:, :5]

        engine.step(through(toy, drop))
        assert engine.report().independence == "traced"
        return masks[0]

    assert not torch.equal(first_mask(None), first_mask(None))
    assert torch.equal(*(first_mask(shoal.Key.insecure_from_seed(1)) for _ in range(2)))

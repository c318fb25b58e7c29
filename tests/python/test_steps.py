import multiprocessing
import operator
from collections import Counter

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, WeightedRandomSampler, default_collate

import shoal
from shoal._packed_samples import PackedSamples
from toy import SIZE, Toy, plan

with_and_without_workers = pytest.mark.parametrize("num_workers", [0, 1])


@with_and_without_workers
@pytest.mark.parametrize(
    ("sampling", "method"),
    [(shoal.Poisson(SIZE, 1), "graph"), (shoal.Shuffle(SIZE, 15), "one_at_a_time")],
)
def test_a_dataset_trains_as_its_indices_do(sampling, method, num_workers):
    toy, run = Toy(), plan(sampling, steps=8)
    steps = toy.engine(run, clipping_method=method).steps(
        toy.batch_loss, toy.dataset, num_workers=num_workers
    )
    assert len(steps) == 8
    assert [result.step for result in steps] == list(range(1, 9))
    assert torch.equal(toy.weights(), Toy().trained(run, clipping_method=method))


@with_and_without_workers
def test_the_loop_can_be_left_and_entered_again(num_workers):
    toy, others = Toy(), set(multiprocessing.active_children())
    engine = toy.engine()
    steps = engine.steps(toy.batch_loss, toy.dataset, num_workers=num_workers)
    for result in steps:
        if result.step == 2:
            break
    assert set(multiprocessing.active_children()) == others
    assert len(steps) == 4
    for _ in steps:
        engine.step(toy.loss)  # A step that the loader has not foreseen.
    assert len(steps) == 0
    assert torch.equal(toy.weights(), Toy().trained())


class Augmented:
    def __init__(self, toy):
        self.toy, self.fetches = toy, Counter()
        self.generator = torch.Generator()  # The checks cannot restore this one.

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        self.fetches[index] += 1
        x = self.toy.x[index] + torch.randn(5, generator=self.generator)
        return {"x": x, "label": int(self.toy.y[index]), "name": f"record {index}"}


def collate_by_popping(samples):
    labels = torch.tensor([sample.pop("label") for sample in samples])
    return {**default_collate(samples), "y": labels}


@with_and_without_workers
def test_random_augmentation_is_fixed_within_a_step(num_workers):
    toy, seen = Toy(), {}
    engine, dataset = toy.engine(plan(steps=1)), Augmented(toy)

    def loss(batch):
        for name, x in zip(batch["name"], batch["x"], strict=True):
            seen.setdefault(name, []).append(tuple(x.tolist()))
        return toy.batch_loss((batch["x"].mul_(2), batch["y"]))

    list(engine.steps(loss, dataset, collate_by_popping, num_workers))
    assert engine.clipping_method == "graph"
    assert max(map(len, seen.values())) > 1
    assert [len(set(versions)) for versions in seen.values()] == [1] * 10
    assert dataset.fetches.total() == (0 if num_workers else 10)


def collate_and_centre(samples):
    x, y = default_collate(samples)
    return x - x.mean(0), y


@with_and_without_workers
def test_a_collate_function_that_mixes_examples_is_refused(num_workers):
    toy = Toy()
    with pytest.raises(shoal.PrivacyError):
        next(toy.engine().steps(toy.batch_loss, toy.dataset, collate_and_centre, num_workers))


def test_a_failing_dataset_skips_no_batch():
    class Flaky(torch.utils.data.TensorDataset):
        fetches = 0

        def __getitem__(self, index):
            self.fetches += 1
            if self.fetches == 16:
                raise OSError("the disk hiccuped")
            return super().__getitem__(index)

    toy = Toy()
    engine = toy.engine()
    steps = engine.steps(toy.batch_loss, Flaky(toy.x, toy.y))
    next(steps)
    with pytest.raises(OSError, match="hiccuped"):
        next(steps)
    assert next(steps).step == 2
    list(steps)
    assert torch.equal(toy.weights(), Toy().trained())


def test_stop_iteration_from_the_loss_function_does_not_pass_for_the_end():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Toy().engine().steps(lambda _: next(iter([]))))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(SIZE))

    def __len__(self):
        return SIZE


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"dataset": range(SIZE + 1)}, "length is 41.*40"),
        ({"dataset": Stream()}, "iterable"),
        ({"dataset": iter(range(SIZE))}, "iterable"),
        ({"dataset": DataLoader(range(SIZE))}, "sampler of its own"),
        ({"dataset": range(SIZE), "sampler": WeightedRandomSampler([1], 1)}, "sampler of its own"),
        ({"dataset": range(SIZE), "shuffle": True}, "sampler of its own"),
    ],
)
def test_data_that_the_plan_does_not_describe_is_refused(arguments, reason):
    with pytest.raises(shoal.PrivacyError, match=reason):
        Toy().engine().steps(operator.neg, **arguments)


def test_packed_samples_come_back_whole_without_what_they_were_cut_from():
    table = torch.arange(600.0).view(100, 2, 3)
    samples = [(table[row].T, {"n": torch.tensor(row), "s": "text"}, table[:0]) for row in (3, 9)]
    packed = PackedSamples(samples)
    assert [repr(packed[row]) for row in range(2)] == list(map(repr, samples))
    assert sum(values.numel() for values in packed._values.values()) == 14


no_empty_loops = pytest.mark.filterwarnings("error:This loop takes no step")


@no_empty_loops
@pytest.mark.parametrize("with_dataset", [False, True])
def test_each_loop_takes_one_epoch(with_dataset):
    toy, run = Toy(), plan(steps=10)
    arguments = (toy.batch_loss, toy.dataset) if with_dataset else (toy.loss,)
    epoch = toy.engine(run).steps(*arguments, epochs=1)
    for expected in ([1, 2, 3, 4], [5, 6, 7, 8], [9, 10]):
        assert len(epoch) == len(expected)
        assert [result.step for result in epoch] == expected
    assert torch.equal(toy.weights(), Toy().trained(run))


def test_an_epoch_ends_where_the_plans_does_after_resuming(tmp_path):
    toy, run = Toy(), plan(steps=20)
    engine = toy.engine(run)
    for _ in range(5):
        engine.step(toy.loss)
    engine.save(tmp_path / "checkpoint")
    resumed = toy.engine(run)
    epoch = resumed.steps(toy.loss, epochs=1)
    resumed.load(tmp_path / "checkpoint", assume_no_lost_steps=True)
    assert [next(epoch).step for _ in range(len(epoch))] == [6, 7, 8]
    assert (len(epoch), next(epoch, None)) == (0, None)
    assert [result.step for result in resumed.steps(toy.loss, epochs=2)] == list(range(9, 17))


@pytest.mark.parametrize(("epochs", "error"), [(0, ValueError), (0.5, TypeError)])
def test_epochs_must_be_whole_and_positive(epochs, error):
    with pytest.raises(error):
        Toy().engine().steps(operator.neg, epochs=epochs)


@no_empty_loops
def test_a_loop_that_finds_the_plan_used_up_warns_unless_the_run_has_just_resumed(tmp_path):
    toy = Toy()
    engine, resumed = toy.engine(), toy.engine()
    list(engine.steps(toy.loss))
    engine.save(tmp_path / "checkpoint")
    resumed.load(tmp_path / "checkpoint", assume_no_lost_steps=True)
    assert list(resumed.steps(toy.loss)) == []
    for finished in (engine, resumed):
        with pytest.warns(shoal.PrivacyWarning, match="6 steps are used up.*epochs=1") as caught:
            assert list(finished.steps(toy.loss)) == []
        assert [warning.filename for warning in caught] == [__file__]


@no_empty_loops
@pytest.mark.parametrize("last_step", [2, 6])
def test_loops_after_a_requested_stop_do_not_warn(last_step):
    toy = Toy()
    engine = toy.engine()
    for _ in range(3):
        for result in engine.steps(toy.loss):
            if result.step == last_step:
                engine.request_stop()
    assert engine.steps_taken == last_step

"""A sharded checkpoint is atomic, holds only safetensors, and resumes on any number of ranks."""

import json
import os
import shutil
import signal
import threading
from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from safetensors import safe_open
from safetensors.torch import load_file

import shoal
from sharded_setups import SIZE, assert_same_update, llama, lora, mlp
from shoal._shard_files import ShardFiles
from toy import plan

ADAM = partial(torch.optim.AdamW, lr=0.01)
# Resuming takes a fresh key, which changes nothing if every step has all records and no noise.
EVERYTHING = plan(shoal.Poisson(SIZE, SIZE), steps=4, noise_multiplier=0)


def go_on(make, directory, steps, optimizer=ADAM, replicas=1, source="run", target="run", **saving):
    setup = make().shard(replicas)
    options = {"physical_batch_size": 12, "ledger": directory / "ledger"}
    with setup.engine(EVERYTHING, optimizer, **options) as engine:
        extra = engine.start_or_resume(directory / source, {"saves": 0}, **saving)
        weights = setup.train(engine, steps)
        engine.save(directory / target, {"saves": extra["saves"] + 1}, **saving)
        return weights, extra["saves"]


def uninterrupted(make, optimizer=ADAM):
    setup = make()
    return setup.train(setup.engine(EVERYTHING, optimizer, physical_batch_size=12))


def files_in(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


@pytest.mark.parametrize("make", [mlp, llama])
def test_a_run_goes_on_with_any_number_of_ranks(new_ranks, tmp_path, make):
    new_ranks(2)(go_on, make, tmp_path, 1)
    new_ranks(3)(go_on, make, tmp_path, 1)
    new_ranks(4)(partial(go_on, replicas=2), make, tmp_path, 1)
    assert len(files_in(tmp_path / "run")) == 1 + 2
    weights, saves = go_on(make, tmp_path, 1)
    assert saves == 3
    assert_same_update(make().weights(), weights, uninterrupted(make))
    assert shoal.report_ledger(tmp_path / "ledger").steps == 4
    assert len(files_in(tmp_path / "run")) == 1


def from_a_file(directory):
    setup = mlp().shard()
    with setup.engine(EVERYTHING, ADAM, ledger=directory / "ledger") as engine:
        for refused in (engine.start_or_resume, engine.save):
            with pytest.raises(shoal.FileError, match=r"is a directory, but .* is a file"):
                refused(directory / "run")
        engine.load(directory / "run")
        return setup.train(engine)


def test_a_run_that_was_whole_can_go_on_sharded(new_ranks, tmp_path):
    go_on(mlp, tmp_path, 2)
    for weights in new_ranks(3)(from_a_file, tmp_path):
        assert_same_update(mlp().weights(), weights, uninterrupted(mlp))


class ByRows(torch.optim.SGD):
    """Its state has other shapes than the parameters."""

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state["rows"] = state.get("rows", 1) + parameter.grad.square().sum(-1, keepdim=True)
            parameter -= 0.1 * parameter.grad / state["rows"] ** 8


def test_adapters_and_an_optimizer_with_factored_state(new_ranks, tmp_path):
    ranks = new_ranks(2)
    for make, optimizer, saving in [
        (lora, ADAM, {"trainable_only": True}),
        (mlp, ByRows, {}),
    ]:
        (directory := tmp_path / make.__name__).mkdir()
        for _ in range(2):
            (weights, _), _ = ranks(partial(go_on, **saving), make, directory, 2, optimizer)
        assert_same_update(make().weights(), weights, uninterrupted(make, optimizer))
    assert len(files_in(tmp_path / "lora" / "run")) == 1


@pytest.fixture
def saved(new_ranks, tmp_path):
    ranks = new_ranks(2)
    (weights, _), _ = ranks(go_on, llama, tmp_path, 1)
    return ranks, weights


def test_every_file_is_safetensors_and_the_export_loads_into_the_model(saved, tmp_path):
    metadata = []
    for path in files_in(tmp_path / "run"):
        with safe_open(path, "pt") as file:
            metadata.append(file.metadata())
    assert metadata[0]["shoal_checkpoint"] == "3"
    assert len(json.loads(metadata[0]["engine"])["shards"]["digests"]) == len(metadata) - 1 == 2

    shoal.export_weights(tmp_path / "run", tmp_path / "model.safetensors")
    setup = llama()
    setup.model.load_state_dict(load_file(tmp_path / "model.safetensors"))
    assert torch.equal(setup.weights(), saved[1])
    with pytest.raises(shoal.FileError, match="it exists"):
        shoal.export_weights(tmp_path / "run", tmp_path / "ledger")
    with pytest.raises(shoal.FileError, match="cannot export"):
        shoal.export_weights(tmp_path / "run", tmp_path / "missing" / "model.safetensors")


def refusal_to_load(directory, name):
    setup = llama().shard()
    with setup.engine(EVERYTHING, ADAM, ledger=directory / "ledger") as engine:
        with pytest.raises(shoal.FileError) as caught:
            engine.load(directory / name)
        assert engine.steps_taken == 0 and not setup.optimizer.state
        assert torch.equal(setup.weights(), llama().weights())
    return str(caught.value)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


def test_damage_is_refused_and_changes_nothing(saved, tmp_path):
    for name, damage, cause in [
        ("flipped", flip_a_bit, "its checksum does not match"),
        ("cut", lambda path: path.write_bytes(path.read_bytes()[:100]), "does not match"),
        ("missing", os.remove, "No such file"),
        ("doubled", lambda path: shutil.copy(path, path.with_stem("copy")), "with 2 shards, but"),
    ]:
        shutil.copytree(tmp_path / "run", tmp_path / name)
        damage(files_in(tmp_path / name)[-1])
        assert cause in saved[0](refusal_to_load, tmp_path, name)[1]
        with pytest.raises(shoal.FileError, match=cause):
            shoal.export_weights(tmp_path / name, tmp_path / "model.safetensors")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def killed_while_saving(directory, victim, moment):
    setup = mlp().shard()
    write = ShardFiles.write

    def fatal_write(files, shards, tensors):
        name = write(files, shards, tensors)
        if moment == "torn":
            os.truncate(shards / name, 50)
        if isinstance(moment, str):
            die()
        threading.Timer(moment, die).start()
        return name

    run = plan(shoal.Poisson(SIZE, 8), steps=100)
    engine = setup.engine(run, ADAM, ledger=directory / "ledger")
    saved = engine.start_or_resume(directory / "run", {"weights": setup.weights()})
    assert torch.equal(setup.weights(), saved["weights"])
    resumed_at = engine.steps_taken
    extra = {"weights": setup.train(engine, 1)}
    with mock.patch.object(
        ShardFiles, "write", fatal_write if dist.get_rank() == victim else write
    ):
        try:
            engine.save(directory / "run", extra)
        except shoal.DistributedError:
            return resumed_at, False
    return resumed_at, True


def test_a_kill_during_a_save_leaves_a_whole_checkpoint(new_ranks, tmp_path):
    moments = ["torn", "written", 0.001, 0.003, 0.01]
    kills = [(victim, moment) for moment in moments for victim in (0, 1)] + [(2, None)]
    for steps, (victim, moment) in enumerate(kills):
        ranks = new_ranks(2)
        results = ranks(killed_while_saving, tmp_path, victim, moment, lost={victim} - {2})
        ranks.stop()
        resumed_at, has_saved = next(filter(None, results))
        assert resumed_at >= steps
        assert not (has_saved and isinstance(moment, str))
    assert shoal.report_ledger(tmp_path / "ledger").steps >= len(kills)
    assert len(files_in(tmp_path / "run")) == 1 + 2


def fails_to_save(directory):
    setup = mlp().shard()
    engine = setup.engine(optimizer=ADAM)
    setup.train(engine, 1)
    engine.save(directory / "run")
    before = files_in(directory)
    failure = mock.Mock(side_effect=OSError("No space left on device"))
    with (
        mock.patch("os.fsync", failure if dist.get_rank() == 1 else os.fsync),
        pytest.raises(shoal.FileError, match="No space left"),
    ):
        engine.save(directory / "run")
    dist.barrier()
    assert files_in(directory) == before
    with pytest.raises(TypeError, match="extra holds a DTensor"):
        engine.save(directory / "run", setup.model.state_dict())
    if dist.get_rank() == 0:
        with pytest.raises(ValueError, match="one rank cannot save it"):
            engine.save_without_weights(directory / "alone")


def test_a_save_that_fails_on_one_rank_changes_nothing(new_ranks, tmp_path):
    new_ranks(2)(fails_to_save, tmp_path)
    assert len(files_in(tmp_path)) == 1 + 2

import math

import numpy
import pytest
import torch
import torch.nn.functional as F

import shoal
from toy import SIZE, Toy, plan, seeded

pytestmark = pytest.mark.filterwarnings("ignore::shoal.PrivacyWarning")


def statistics_on_ranks():
    data = torch.arange(101, dtype=torch.float64) + 1e9
    shard = shoal.Shard(101)
    indices, mask = shoal.padded_batches(shard, 8)
    moments = shoal.Moments()
    for batch, real in zip(indices, mask, strict=True):
        moments.add(data[batch], real)
    total = moments.reduce()

    toy = Toy()
    metrics = shoal.evaluate(lambda idx: {"loss": toy.loss(idx)}, SIZE, batch_size=7)
    private = shoal.private_moments(
        data[shard.indices], lower=1e9, upper=1e9 + 100, noise_multiplier=0, delta=1e-5, shard=shard
    )
    return (
        (total.count, total.mean().item(), total.stddev().item()),
        shoal.gather_rows(data[indices], indices, mask).equal(data),
        metrics["loss"].mean().item(),
        private.stddev.item(),
    )


def test_two_ranks_give_the_sequential_statistics(two_ranks):
    toy = Toy()
    for moments, in_order, loss, private_stddev in two_ranks(statistics_on_ranks):
        assert moments == (101, 1e9 + 50, pytest.approx(math.sqrt(850), rel=1e-12))
        assert in_order
        assert loss == pytest.approx(F.cross_entropy(toy.model(toy.x), toy.y).item(), rel=1e-6)
        assert private_stddev == pytest.approx(math.sqrt(850))


def test_lists_and_arrays_keep_their_precision():
    moments = shoal.Moments()
    moments.add([1e9 + 1, 1e9 + 3, math.nan], mask=[True, True, False])
    moments.add(numpy.array([1e9 + 5]))
    assert moments.variance(correction=1).item() == 4


def test_metrics_need_a_name_and_a_row_for_each_record():
    toy = Toy()
    with pytest.raises(TypeError, match="dict"):
        shoal.evaluate(toy.loss, SIZE)
    with pytest.raises(ValueError, match="one row for each"):
        shoal.evaluate(lambda idx: {"loss": toy.loss(idx).mean()}, SIZE)


def test_private_moments_are_charged_to_the_ledger_of_the_training(tmp_path):
    toy, ledger = Toy(), tmp_path / "ledger"
    options = {"lower": [-3] * 5, "upper": 3, "epsilon": 1, "delta": 1e-5, "key": seeded()}
    moments = shoal.private_moments(toy.x, ledger=ledger, **options)
    on_demand = shoal.private_moments(toy.x.__getitem__, dataset_size=SIZE, features=5, **options)
    assert moments.mean.shape == (5,)
    assert moments.mean.equal(on_demand.mean)
    toy.trained(plan(shoal.Poisson(SIZE, 10)), ledger=ledger)
    report = shoal.report_ledger(ledger)
    assert report.epsilon < report.total_epsilon < report.epsilon + moments.report.epsilon

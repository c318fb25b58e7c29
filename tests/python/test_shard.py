import pickle

import pytest
import torch

import shoal


def test_strategies_and_index_maps():
    assert shoal.Shard(10, 0, 3).indices == [0, 3, 6, 9]
    shard = shoal.Shard(dataset_size=10, rank=1, world_size=3, strategy="contiguous")
    assert (shard.indices, len(shard)) == ([4, 5, 6], 3)
    assert (shard.to_global(2), shard.to_local(torch.tensor(5)), shard.to_local(0)) == (6, 1, None)
    assert shoal.Shard(10, 0, 3, strategy="shuffled", seed=1).indices == [2, 9, 4, 5]
    assert shoal.Shard(0, 1, 2).indices == []
    with pytest.raises(IndexError):
        shard.to_global(3)
    with pytest.raises(ValueError, match="rank"):
        shoal.Shard(10, 3, 3)


@pytest.mark.parametrize("convert", [list, torch.tensor, lambda x: torch.tensor(x).numpy()])
def test_stratified_shards_take_any_kind_of_labels(convert):
    labels = convert([0, 1] * 4)
    statistics = shoal.Shard(8, 0, 2, strategy="stratified", labels=labels).statistics()
    assert statistics.label_counts == [{0: 2, 1: 2}] * 2
    assert statistics.balanced
    assert "not private" in str(statistics)


def test_missing_or_fractional_labels_are_refused():
    with pytest.raises(ValueError, match="needs labels"):
        shoal.Shard(2, 0, 2, strategy="stratified")
    with pytest.raises(TypeError, match="whole numbers"):
        shoal.Shard(2, 0, 2, strategy="stratified", labels=torch.tensor([0.5, 1.0]))


def test_a_pickled_shard_keeps_its_epoch_and_owners():
    shard = shoal.Shard(20, 2, 3, strategy="shuffled", seed=5, copies=2)
    shard.set_epoch(4)
    shard.hand_over(0, 2)
    again = pickle.loads(pickle.dumps(shard))
    assert (again.owned_indices, again.owners) == (shard.indices, [2, 1, 2])
    assert again.fingerprint == shard.fingerprint


def test_a_view_feeds_a_data_loader():
    view = shoal.ShardView(torch.arange(10) * 10, shoal.Shard(10, 1, 3))
    batches = torch.utils.data.DataLoader(view, batch_size=2)
    assert [batch.tolist() for batch in batches] == [[10, 40], [70]]
    with pytest.raises(ValueError, match="whole dataset"):
        shoal.ShardView([1, 2, 3], view.shard)


def test_a_partition_made_by_hand_is_checked():
    parts = [shoal.PartitionPart(5, [0, 1]), shoal.PartitionPart(5, range(2, 4))]
    assert shoal.check_partition(parts, validation=torch.tensor([4]))
    assert not shoal.check_partition(parts).covers_dataset


def check_on_ranks():
    rank = torch.distributed.get_rank()
    return [
        shoal.check_partition(shoal.Shard(1)).ok,
        shoal.check_partition(shoal.Shard(101, strategy="shuffled")).ok,
        shoal.check_partition(shoal.Shard(101, strategy="shuffled", seed=rank)).ranks_agree,
        shoal.check_partition(shoal.Shard(101, 0, 2)).disjoint,
        shoal.check_partition(shoal.Shard(101), validation=[4] * rank).disjoint_from_validation,
    ]


def test_ranks_check_their_partition_together(two_ranks):
    assert two_ranks(check_on_ranks) == [[True, True, False, False, False]] * 2

import copy
import pickle

import pytest
import torch
from torch.utils.data import DataLoader, default_collate

import shoal
from toy import seeded


def collate_or_none(samples):
    return default_collate(samples) if samples else None


@pytest.mark.parametrize("num_workers", [0, 1])
def test_it_serves_a_data_loader_one_epoch_for_each_pass(num_workers):
    sampling = shoal.Poisson(10, 1)
    sampler, reference = (shoal.Sampler(sampling, key=seeded()) for _ in range(2))
    loader = DataLoader(
        torch.arange(10), batch_sampler=sampler, collate_fn=collate_or_none, num_workers=num_workers
    )
    assert len(loader) == 10
    epochs = [[[] if batch is None else batch.tolist() for batch in loader] for _ in range(2)]
    assert epochs == [list(reference), list(reference)]
    assert epochs[0] != epochs[1]
    assert [] in epochs[0]


def test_serving_an_epoch_again_warns():
    sampler = shoal.Sampler(shoal.Shuffle(10, 4))
    first = list(sampler)
    sampler.set_epoch(0)
    with pytest.warns(shoal.PrivacyWarning, match="epoch"):
        assert list(sampler) == first


def test_the_launcher_gives_the_rank_and_needs_a_shared_key(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(shoal.PrivacyError, match="key"):
        shoal.Sampler(shoal.FixedSize(100, 10), key=shoal.Key())
    with pytest.raises(shoal.PrivacyError, match="init_process_group"):
        shoal.Key.shared()
    sampler = shoal.Sampler(shoal.FixedSize(100, 10), key=seeded())
    assert (sampler.rank, sampler.world_size, len(next(iter(sampler)))) == (1, 2, 5)


def first_share_with_a_shared_key():
    key = shoal.Key.shared()
    assert key.secure
    return next(iter(shoal.Sampler(shoal.Shuffle(512, 512), key=key)))


def test_a_process_group_splits_the_batch_without_a_launcher(two_ranks):
    first, second = two_ranks(first_share_with_a_shared_key)
    assert len(first) == len(second) == 256
    assert sorted(first + second) == list(range(512))


def test_a_key_cannot_be_read():
    assert repr(shoal.Key()) == str(shoal.Key()) == "<shoal.Key>"
    for leak in (pickle.dumps, copy.deepcopy, bytes):
        with pytest.raises(TypeError):
            leak(shoal.Key())

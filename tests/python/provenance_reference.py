"""The owners that provenance gives a result, and the elements that really change with an example."""

import torch

import shoal

shoal.Engine  # noqa: B018  Loads the extension that needs torch.
training = shoal._training
PUBLIC, NO_ONE_RECORD = training.PUBLIC, training.NO_ONE_RECORD


def following(examples):
    return training.Following(examples, lambda: "")


def own(tensor, owners):
    """Within `following`. `owners` is a tensor that broadcasts to `tensor`."""
    training.set_owners(tensor, (owners.shape, owners.flatten().tolist()))
    return tensor


def owners_of(tensor):
    shape, values = training.owners_of(tensor)
    with training.Unfollowed():
        return torch.tensor(values).view(shape).expand(tensor.shape)


def along(dim, rank, positions):
    return torch.as_tensor(positions).view([-1 if d == dim else 1 for d in range(rank)])


def changed(before, after):
    return (before != after) & ~(before.isnan() & after.isnan())


def may_hold(owners, example):
    return (owners == example) | (owners == NO_ONE_RECORD)

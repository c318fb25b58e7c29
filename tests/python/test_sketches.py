"""The experiment sees only sketches of large gradients, and misses nothing for that."""

import pytest
import torch
from torch import nn

import shoal
from clipping_reference import full_batch_engine, squares

# The last lies in the remainder that is left when the weight is read as a matrix.
PLACES = [(0, 0), (150, 77), (299, 332)]


def checked(place, strength_of):
    """One value of a large weight gets a gradient of its own, while the losses stay as they are."""
    torch.manual_seed(0)
    model, data = nn.Linear(333, 300), torch.randn(8, 333)

    def loss(indices):
        value = model.weight[place]
        return squares(model, data[indices]) + strength_of(indices) * (value - value.detach())

    return full_batch_engine(model, len(data)).check(loss)


@pytest.mark.parametrize("place", PLACES)
def test_a_fault_in_one_value_of_a_large_gradient_is_refused(place):
    with pytest.raises(shoal.PrivacyError, match="batch"):
        checked(place, lambda indices: 0.1 * len(indices))


@pytest.mark.parametrize("place", PLACES)
def test_the_same_gradient_for_every_batch_passes(place):
    assert checked(place, lambda indices: 0.8).clipping_method == "graph"

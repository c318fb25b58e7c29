import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import shoal
from toy import plan, seeded


@pytest.mark.parametrize("shift", [True, False])
def test_a_language_models_loss_divides_by_each_examples_own_count(shift):
    torch.manual_seed(0)
    logits, labels = torch.randn(3, 100, 7), torch.randint(7, (3, 100))
    labels[1, :99] = labels[2] = -100
    rows = zip(*((logits[:, :-1], labels[:, 1:]) if shift else (logits, labels)), strict=True)
    expected = torch.stack([F.cross_entropy(*row).nan_to_num() for row in rows])
    torch.testing.assert_close(shoal.language_model_loss(logits, labels, shift=shift), expected)
    assert expected[1] > 0 == expected[2]
    assert shoal.language_model_loss(logits.bfloat16(), labels).dtype == torch.float32
    with pytest.raises(ValueError, match="shape"):
        shoal.language_model_loss(logits.transpose(1, 2), labels)


def test_a_language_models_loss_stays_on_the_graph_path():
    model, ids = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7)), torch.randint(7, (40, 10))
    engine = shoal.Engine(model, None, plan(), clip_norm=1)
    engine.step(lambda idx: shoal.language_model_loss(model(ids[idx]), ids[idx]))
    assert engine.clipping_method == "graph"


def test_replacing_batch_norm_makes_a_model_trainable():
    twice = nn.BatchNorm2d(12)
    model = nn.Sequential(
        *(nn.Conv2d(1, 12, 1), twice, nn.Sequential(twice), nn.Flatten(), nn.Linear(48, 8)),
        *(nn.BatchNorm1d(8, affine=False), nn.Linear(8, 1)),
    ).double()
    parameters, x = dict(model.named_parameters()), torch.randn(40, 1, 2, 2).double()
    assert shoal.replace_batch_norm(model, num_groups=5) is model
    assert (model[1].num_groups, model[5].num_groups) == (4, 1)
    assert model[1] is model[2][0]
    assert all(parameters[name] is value for name, value in model.named_parameters())
    torch.testing.assert_close(model(x)[:1], model(x[:1]))
    engine = shoal.Engine(model, None, plan(), clip_norm=1)
    assert engine.step(lambda idx: model(x[idx]).sum(1)).unprotected.norms.min() > 0


def test_timms_layer_keeps_its_activation():
    from timm.layers import BatchNormAct2d

    x = torch.randn(2, 4, 3, 3)
    layer = shoal.replace_batch_norm(BatchNormAct2d(4, act_layer=nn.SiLU))
    torch.testing.assert_close(layer(x), F.silu(F.group_norm(x, 2)))


def test_an_unknown_subclass_is_refused_and_nothing_is_replaced():
    class Doubled(nn.BatchNorm1d):
        def forward(self, x):
            return 2 * super().forward(x)

    model = nn.Sequential(nn.BatchNorm1d(2), Doubled(2))
    with pytest.raises(TypeError, match="'1' is a Doubled"):
        shoal.replace_batch_norm(model)
    assert type(model[0]) is nn.BatchNorm1d


@pytest.mark.parametrize(("features", "damage"), [(1, "erases"), (2, "only the sign")])
def test_replacing_a_narrow_batch_norm_warns_at_once(features, damage):
    model = nn.Sequential(nn.BatchNorm1d(features))
    with pytest.warns(shoal.PrivacyWarning, match=f"'0'.*{damage}.*nn.Identity"):
        shoal.replace_batch_norm(model)
    assert len(model(100 * torch.randn(50, features)).round().unique()) == features


@pytest.mark.parametrize(
    ("layer", "shape", "advice"),
    [
        (nn.BatchNorm2d(64), (64, 1, 1), "sign.*smaller num_groups"),
        (nn.SyncBatchNorm(8), (8,), "sign.*smaller num_groups"),
        (nn.BatchNorm3d(1), (1, 1, 1, 1), "erases.*nn.Identity"),
        (nn.BatchNorm2d(1), (1, 2, 1), "sign.*nn.Identity"),
    ],
)
def test_groups_that_are_small_for_their_input_warn_at_the_first_call(layer, shape, advice):
    norm = copy.deepcopy(shoal.replace_batch_norm(layer))
    with pytest.warns(shoal.PrivacyWarning, match=advice):
        norm(torch.randn(5, *shape))
    assert not norm._forward_hooks


@pytest.mark.parametrize(
    ("layer", "shape"), [(nn.BatchNorm1d(3), (3,)), (nn.BatchNorm2d(2), (2, 2, 1))]
)
def test_groups_of_three_values_or_more_do_not_warn(layer, shape):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        shoal.replace_batch_norm(layer)(torch.randn(5, *shape))


@pytest.mark.parametrize("shift", [True, False])
@pytest.mark.parametrize("prompt", [0, 2])
@pytest.mark.parametrize("padding_label", [-100, 0])
@pytest.mark.parametrize("sides", [(3, 0), (0, 3), (1, 2)])
def test_with_a_mask_padding_changes_no_loss(sides, padding_label, prompt, shift):
    torch.manual_seed(0)
    logits, labels = torch.randn(1, 5, 7), torch.randint(7, (1, 5))
    labels[:, :prompt] = -100
    pair = (logits[0, :-1], labels[0, 1:]) if shift else (logits[0], labels[0])
    padded = shoal.language_model_loss(
        F.pad(logits, (0, 0, *sides)),
        F.pad(labels, sides, value=padding_label),
        attention_mask=F.pad(torch.ones(1, 5), sides),
        shift=shift,
    )
    torch.testing.assert_close(padded[0], F.cross_entropy(*pair))
    with pytest.raises(ValueError, match="attention_mask must have"):
        shoal.language_model_loss(logits, labels, attention_mask=torch.ones(1, 4))


def test_left_padding_trains_with_the_mask_and_is_refused_without():
    from stock_models import llama

    torch.manual_seed(0)
    model, texts = llama()[0], [torch.randint(1, 60, (3 + n % 7,)) for n in range(40)]

    def pad_left(rows):
        return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side="left")

    def train(with_mask):
        def losses(ids):
            mask = ids != 0
            logits, labels = model(ids, attention_mask=mask).logits, ids.masked_fill(~mask, -100)
            mask = mask if with_mask else None
            return shoal.language_model_loss(logits, labels, attention_mask=mask)

        engine = shoal.Engine(model, None, plan(steps=2), clip_norm=1, key=seeded())
        list(engine.steps(losses, texts, pad_left))
        return engine.clipping_method

    assert train(with_mask=True) == "graph"
    with pytest.raises(shoal.PrivacyError):
        train(with_mask=False)

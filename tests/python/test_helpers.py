import pytest
import torch
import torch.nn.functional as F
from torch import nn

import shoal
from toy import plan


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

import pytest
import torch
import torch.nn.functional as F

import gan
import shoal
from toy import SIZE, plan, seeded


def test_the_recipe_learns_where_the_data_lies():
    torch.manual_seed(0)
    centre = torch.tensor([2.0, -1.0])
    data = centre + 0.5 * torch.randn(4000, 2)
    generator, report = gan.train(data, plan(shoal.Poisson(4000, 64), steps=300), seeded())
    assert report.independence == "traced"
    assert (gan.generate(generator, 2000).mean(0) - centre).norm() < centre.norm() / 3


@pytest.mark.parametrize("method", ["auto", "one_at_a_time"])
@pytest.mark.parametrize("detach", [True, False])
def test_a_generator_in_training_mode_is_told_the_remedy(detach, method):
    generator, discriminator = gan.make_generator(2), gan.make_discriminator(2)
    data = torch.randn(SIZE, 2)

    def losses(indices):
        fakes = gan.generate(generator, len(indices))
        fakes = fakes.detach() if detach else fakes
        return F.softplus(-discriminator(data[indices])) + F.softplus(discriminator(fakes))

    engine = shoal.Engine(discriminator, None, plan(), clip_norm=1, clipping_method=method)
    with pytest.raises(ValueError, match="more than 1 value") as raised:
        engine.step(losses)
    assert "call eval() on that module" in raised.value.__notes__[-1]
    generator.eval()
    assert engine.step(losses).step == 1

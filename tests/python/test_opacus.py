"""shoal.opacus against Engine and against Opacus."""

import io
import math
import warnings

import opacus
import opacus.utils.batch_memory_manager
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, WeightedRandomSampler

import shoal
import shoal.opacus
from opacus_script import Script
from toy import SIZE, Toy, plan, seeded

ADAPTIVE = {
    "clipping": "adaptive",
    "target_unclipped_quantile": 0.5,
    "clipbound_learning_rate": 0.4,
    "min_clipbound": 0.01,
    "max_clipbound": 0.7,
    "unclipped_num_std": 1e-9,
}


@pytest.mark.parametrize("pieces", [None, 1, 4])
@pytest.mark.parametrize("poisson", [True, False])
def test_it_gives_the_engines_weights_with_noise_too(poisson, pieces):
    sampling = (shoal.Poisson if poisson else shoal.Shuffle)(SIZE, 10)
    found = Script(key=seeded(), poisson_sampling=poisson).train(2, pieces)
    torch.testing.assert_close(found, Toy().trained(plan(sampling, steps=8)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("poisson", [True, False])
@pytest.mark.parametrize("has_target", [True, False])
def test_correlated_noise_gives_the_engines_weights_and_epsilon(poisson, has_target):
    sampling = (shoal.Poisson if poisson else shoal.Shuffle)(SIZE, 10)
    noise = shoal.Correlated(bands=3)
    target = {"target_epsilon": 3.0, "target_delta": 1e-5, "epochs": 2} if has_target else {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        script = Script(key=seeded(), poisson_sampling=poisson, noise=noise, **target)
        found, epsilon = script.train(2), script.privacy.get_epsilon(1e-5)
    assert not [warning for warning in caught if "shuffled" in str(warning.message)]
    used = script.privacy.engine.plan
    same = plan(sampling, steps=8, noise=used.noise, noise_multiplier=used.noise_multiplier)
    assert (used.noise.bands, epsilon) == (3, pytest.approx(same.epsilon))
    torch.testing.assert_close(found, Toy().trained(same), atol=1e-4, rtol=0)


def test_shuffling_with_independent_noise_is_offered_correlated_noise():
    with pytest.warns(shoal.PrivacyWarning, match='noise="correlated"'):
        Script(poisson_sampling=False, target_epsilon=3.0, target_delta=1e-5, epochs=1)
    (script := Script(poisson_sampling=False)).train()
    with pytest.warns(shoal.PrivacyWarning, match='noise="correlated"'):
        script.privacy.get_epsilon(1e-5)


def test_a_resume_that_skips_to_a_new_period_shortens_the_last_epoch(tmp_path):
    options = {"target_epsilon": 3.0, "target_delta": 1e-5, "epochs": 3}
    options |= {"noise": shoal.Correlated(bands=2, period=3), "ledger": tmp_path / "ledger"}
    (first := Script(**options)).train()
    first.privacy.save_checkpoint(path=tmp_path / "saved", module=first.model)
    first.privacy.engine.close()
    second = Script(**options)
    second.privacy.load_checkpoint(path=tmp_path / "saved", module=second.model)
    second.train(2)
    report = second.privacy.privacy_report()
    assert (report.steps, report.lost_steps) == (12, 2)
    with pytest.raises(shoal.PrivacyError, match="used up"):
        second.train()


@pytest.mark.filterwarnings("ignore:Secure RNG", "ignore:Full backward hook")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 12},
        {"batch_size": 12, "poisson_sampling": False},
        {"batch_size": 2},
        {"loss_reduction": "sum", "max_grad_norm": 0.05},
        {"clipping": "per_layer", "max_grad_norm": [0.1, 0.05, 0.4, 0.2]},
        {"grad_sample_mode": "ghost"},
        {**ADAPTIVE, "poisson_sampling": False},
    ],
    ids=str,
)
def test_it_gives_opacuss_weights_on_the_same_batches(options):
    ours = Script(noise_multiplier=0.0, key=seeded(), **options)
    theirs = Script(opacus, noise_multiplier=1e-12, **options)
    assert len(ours.loader) == len(theirs.loader)
    for indices in ours.coming_batches(2 * len(ours.loader)):
        theirs.step(theirs.toy.dataset[indices])
    torch.testing.assert_close(ours.train(2, pieces=4), theirs.toy.weights(), atol=1e-4, rtol=0)
    assert ours.model.state_dict().keys() == theirs.model.state_dict().keys()


def examples_between_updates():
    torch.manual_seed(0)
    dataset = TensorDataset(torch.randn(4096, 5), torch.randint(2, (4096,)), torch.arange(4096))
    toy = Toy()
    script = Script(
        toy=toy,
        module=shoal.opacus.DifferentiallyPrivateDistributedDataParallel(toy.model),
        data_loader=DataLoader(dataset, batch_size=512),
        poisson_sampling=False,
    )
    batches, seen = [], set()
    with script.in_pieces(100) as loader:
        for x, y, places in loader:
            seen.update(places.tolist())
            script.criterion(script.model(x), y).backward()
            if not script.optimizer._check_skip_next_step(pop_next=False):
                batches, seen = [*batches, seen], set()
            script.optimizer.step()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        epsilons = [script.privacy.get_epsilon(1e-5) for _ in range(2)]
    return batches, epsilons[1], [str(w.message) for w in caught], toy.weights()


def test_two_ranks_share_a_fixed_batch_of_512(two_ranks):
    (first, epsilon, messages, weights), (second, *_, other_weights) = two_ranks(
        examples_between_updates
    )
    assert [len(batch) for batch in first + second] == [256] * 16
    assert set().union(*first, *second) == set(range(4096))
    assert torch.equal(weights, other_weights)
    # One epoch of shuffling is one Gaussian release, of a sum that a record can move by C.
    assert epsilon == pytest.approx(4.3772, abs=1e-3)
    nominal = opacus.accountants.PRVAccountant()
    nominal.history = [(1.0, 1 / 8, 8)]
    [message] = messages
    assert float(message.partition("print about ")[2].partition(",")[0]) == pytest.approx(
        nominal.get_epsilon(1e-5), abs=0.02
    )


def test_a_distributed_sampler_makes_the_loaders_batch_one_ranks():
    dataset = Toy().dataset
    loader = DataLoader(dataset, batch_size=5, sampler=DistributedSampler(dataset, 2, 0))
    for poisson in (True, False):
        script = Script(data_loader=loader, poisson_sampling=poisson)
        script.loader.sampler.set_epoch(1)
        assert script.privacy.engine.plan.sampling.batch_size == 10


@pytest.mark.filterwarnings("ignore:Optimal order")
def test_epsilon_and_the_noise_for_a_target_agree_with_opacus():
    script = Script()
    assert script.privacy.get_epsilon(1e-5) == 0
    script.train(3)
    theirs = opacus.accountants.PRVAccountant()
    theirs.history = [(1.0, 0.25, 12)]
    for delta in (1e-3, 1e-7):
        assert script.privacy.get_epsilon(delta) == pytest.approx(
            theirs.get_epsilon(delta), abs=0.02
        )
    target = {"target_epsilon": 3.0, "target_delta": 1e-5, "sample_rate": 0.01, "epochs": 5}
    expected = opacus.accountants.utils.get_noise_multiplier(**target)
    assert shoal.opacus.get_noise_multiplier(**target) == pytest.approx(expected, rel=0.01)


def test_a_target_is_met_and_not_passed():
    script = Script(target_epsilon=2.0, target_delta=1e-5, epochs=2)
    script.train(2)
    assert 1.98 < script.privacy.get_epsilon(1e-5) <= 2
    with pytest.raises(shoal.PrivacyError, match="more epochs"):
        script.train()


def test_a_second_make_private_adds_to_epsilon():
    script, once = Script(), Script()
    script.train()
    made = {"module": script.model, "optimizer": script.optimizer, "data_loader": script.loader}
    script.model, script.optimizer, script.loader = script.privacy.make_private(
        **made, noise_multiplier=1.0, max_grad_norm=1.0
    )
    script.train()
    once.train(2)
    assert script.privacy.get_epsilon(1e-5) == pytest.approx(
        once.privacy.get_epsilon(1e-5), rel=1e-3
    )


def with_momentum():
    return Toy(lambda parameters: torch.optim.SGD(parameters, lr=0.5, momentum=0.9))


@pytest.mark.parametrize("has_ledger", [False, True])
def test_a_checkpoint_carries_the_weights_and_the_privacy_spent(has_ledger, tmp_path):
    options = {"ledger": has_ledger and tmp_path / "ledger", **ADAPTIVE, "unclipped_num_std": 2}
    script, file = Script(toy=with_momentum(), **options), io.BytesIO()
    weights, bound = script.train(), script.optimizer.max_grad_norm
    script.privacy.save_checkpoint(
        path=file, module=script.model, optimizer=script.optimizer, checkpoint_dict={"epoch": 1}
    )
    script.train()
    script.privacy.engine.close()

    again = Script(toy=with_momentum(), **options)
    file.seek(0)
    assert (
        again.privacy.load_checkpoint(path=file, module=again.model, optimizer=again.optimizer)[
            "epoch"
        ]
        == 1
    )
    assert torch.equal(again.toy.weights(), weights)
    assert (again.optimizer.max_grad_norm, len(again.optimizer.state)) == (bound, 4)
    assert again.privacy.privacy_report().steps == (8 if has_ledger else 4)
    again.train()


def test_the_validator_finds_and_replaces_what_mixes():
    layers = nn.Conv2d(1, 8, 1), nn.BatchNorm2d(8), nn.InstanceNorm2d(8, track_running_stats=True)
    model, validator = nn.Sequential(*layers, nn.LSTM(2, 2)), shoal.opacus.ModuleValidator
    assert len(validator.validate(model)) == 2
    assert validator.is_valid(validator.fix(model))
    assert model[1] is layers[1]
    with pytest.raises(ValueError, match=r"ModuleValidator\.fix"):
        Script(module=model)


def weighted_loader():
    return DataLoader(Toy().dataset, sampler=WeightedRandomSampler([1] * SIZE, SIZE))


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"data_loader": weighted_loader()}, "WeightedRandomSampler.*weight the losses"),
        ({"data_loader": DataLoader(shoal.Grouped(range(4), range(4)))}, "Grouped.*engine.steps"),
        ({"grad_sample_mode": "no_op"}, "shoal.Mechanism"),
        ({"loss_reduction": "none"}, "'mean' or 'sum'"),
        ({"max_grad_norm": [1.0]}, "per_layer"),
        ({"max_grad_norm": [1.0], "clipping": "per_layer"}, "list of 4"),
        ({"clipping": "adaptive"}, "needs target_unclipped_quantile"),
        (ADAPTIVE, "unclipped_num_std must be above"),
        ({"max_clipbound": 1}, "no use for max_clipbound"),
        ({"module": nn.Linear(1, 1)}, "after ModuleValidator.fix"),
        ({"toy": Toy(torch.optim.LBFGS)}, "LBFGS"),
        ({"toy": Toy(lambda parameters: torch.optim.SGD([next(parameters)]))}, "requires_grad_"),
    ],
)
def test_what_is_left_out_names_its_replacement(options, match):
    with pytest.raises((shoal.PrivacyError, ValueError, TypeError), match=match):
        Script(**options)


def test_names_that_are_left_out_name_their_replacements():
    with pytest.raises(ImportError, match="torch's own layers"):
        from shoal.opacus.layers import DPLSTM  # noqa: F401
    with pytest.raises(ImportError, match="noise_schedule"):
        from shoal.opacus.schedulers import ExponentialNoise  # noqa: F401
    with pytest.raises(shoal.PrivacyError, match="noise_schedule"):
        Script().optimizer.noise_multiplier = 0.1
    with pytest.raises(ValueError, match="'gdp' is left out"):
        shoal.opacus.PrivacyEngine(accountant="gdp")


def test_a_voided_run_has_no_epsilon():
    script = Script()
    script.train()
    with pytest.raises(shoal.PrivacyError, match="mixes examples"):
        for x, y in script.loader:
            script.step((x * len(x), y))
    assert script.privacy.get_epsilon(1e-5) == math.inf

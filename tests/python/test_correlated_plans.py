"""Choosing correlated noise, and what plans, reports and the command say of it."""

import json
import pickle
import subprocess

import numpy as np
import pytest

import shoal
from correlated_reference import filter_matrix
from test_demo import BIN

SHUFFLE, POISSON = shoal.Shuffle(60_000, 1024), shoal.Poisson(60_000, 1024)
DEMO = shoal.Correlated(bands=16, strength=0.61, period=59)


def plan(sampling=SHUFFLE, noise="correlated", **options):
    defaults = {"epochs": 10, "epsilon": 3.0, "delta": 1e-5}
    return shoal.Plan(sampling, noise=noise, **defaults | options)


def command(words):
    sizes = "--dataset-size 60000 --batch-size 1024 --epochs 10 --delta 1e-5 --json"
    return subprocess.run(
        [BIN / "shoal", *f"{words} {sizes}".split()], capture_output=True, text=True
    )


def test_what_is_left_out_is_chosen_and_the_rest_is_kept():
    assert plan().noise == DEMO
    assert plan().noise_multiplier == pytest.approx(8.876, rel=1e-4)
    assert plan(POISSON).noise == shoal.Correlated(bands=2, strength=0.83, period=6)
    assert plan(noise=shoal.Correlated(max_bands=3)).noise.bands <= 3
    assert plan(noise=shoal.Correlated(momentum=0.9)).noise.strength > DEMO.strength
    for name, value in {"bands": 5, "strength": 0.505, "period": 7}.items():
        assert getattr(plan(POISSON, shoal.Correlated(**{name: value})).noise, name) == value


def test_a_given_multiplier_gets_the_choice_that_suits_its_epsilon():
    given = plan(POISSON, epsilon=None, noise_multiplier=4.278)
    assert given.noise_rmse < 1.02 * plan(POISSON, epsilon=given.epsilon).noise_rmse
    with pytest.warns(shoal.PrivacyWarning, match="no noise"):
        assert plan(POISSON, epsilon=None, noise_multiplier=0).epsilon == np.inf
    assert plan(epochs=0, epsilon=None, noise_multiplier=1).epsilon == 0


@pytest.mark.parametrize("sampling", [SHUFFLE, POISSON], ids=str)
def test_one_band_is_the_ordinary_plan(sampling):
    ordinary = plan(sampling, "independent")
    assert ordinary.noise == "independent"
    assert plan(sampling, shoal.Correlated(max_bands=1)) == ordinary
    assert plan(sampling, ordinary.noise) == ordinary


def test_the_error_is_that_of_the_noise_added_so_far():
    sums = np.cumsum(filter_matrix(DEMO, 590), axis=0) * plan().noise_multiplier
    assert plan().noise_rmse == pytest.approx(np.sqrt((sums**2).sum() / 590))
    scheduled = plan(noise="independent", noise_schedule=[1, 3])
    variances = np.cumsum([scheduled.noise_multiplier_at(step) ** 2 for step in range(590)])
    assert scheduled.noise_rmse == pytest.approx(np.sqrt(variances.mean()))


@pytest.mark.parametrize(
    ("sampling", "options", "error", "words"),
    [
        (shoal.FixedSize(600, 10), {}, shoal.PrivacyError, "fixed_size.*Use shuffle"),
        (shoal.TruncatedPoisson(600, 10, 40), {}, shoal.PrivacyError, "truncated_poisson"),
        (SHUFFLE, {"adjacency": "add_remove"}, shoal.PrivacyError, "add_remove"),
        (
            SHUFFLE,
            {"account_as": "poisson", "on_mismatch": "warn"},
            shoal.PrivacyError,
            "account_as",
        ),
        (SHUFFLE, {"noise_schedule": [1, 2]}, shoal.PrivacyError, "noise_schedule"),
        (SHUFFLE, {"epochs": 200_000}, ValueError, r"10\^7 steps, got 11800000"),
        (SHUFFLE, {"noise": shoal.Correlated(period=58)}, ValueError, "an epoch, 59, got 58"),
        (POISSON, {"noise": shoal.Correlated(period=59)}, ValueError, "which is 58, got 59"),
        (shoal.BallsInBins(600, 10), {"noise": shoal.Correlated(period=7)}, ValueError, "divide"),
        (SHUFFLE, {"noise": "banded"}, ValueError, 'independent or correlated, got "banded"'),
        (SHUFFLE, {"noise": 1.1}, TypeError, "or a Correlated, got 1.1"),
    ],
)
def test_the_rest_is_refused_with_the_reason(sampling, options, error, words):
    with pytest.raises(error, match=words):
        plan(sampling, **options)


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "bands": [0, 1025],
        "max_bands": [0],
        "strength": [-0.1, 1.0, np.nan],
        "period": [0],
        "momentum": [1.0, np.nan],
    }.items(),
)
def test_a_setting_out_of_range_is_named(name, values):
    for value in values:
        with pytest.raises(ValueError, match=f"^{name} must"):
            shoal.Correlated(**{name: value})


def test_a_mismatch_offers_correlated_noise():
    with pytest.raises(shoal.PrivacyError, match='shuffle with noise="correlated"'):
        plan(noise="independent", account_as="poisson")


def test_an_event_keeps_its_noise():
    event = plan().event()
    assert pickle.loads(pickle.dumps(event)).noise == DEMO
    assert shoal.calibrate(event, epsilon=3, delta=1e-5) == pytest.approx(1, abs=2e-4)
    assert shoal.epsilon_lower_bound(event, delta=1e-5) is None
    with pytest.raises(shoal.PrivacyError, match="add_remove"):
        shoal.PrivacyCurve([event], "add_remove")
    with pytest.raises(shoal.PrivacyError, match="schedule"):
        shoal.PrivacyCurve([shoal.PrivacyEvent(SHUFFLE, [(1, 5), (2, 5)], DEMO)], "zero_out")
    with pytest.raises(ValueError, match="bands, strength and period"):
        shoal.PrivacyCurve([shoal.PrivacyEvent(SHUFFLE, [(1, 5)], "correlated")], "zero_out")


def test_a_plan_that_has_lost_half_its_description_is_refused():
    saved = json.loads(plan().to_json())
    assert pickle.loads(pickle.dumps(plan())) == plan()
    # This is all that the first release reads of it.
    without_noise = {key: value for key, value in saved.items() if key != "noise"}
    for damaged in (without_noise, saved | {"sampler": "shuffle"}):
        with pytest.raises(ValueError, match="sampler"):
            shoal.Plan.from_json(json.dumps(damaged))


@pytest.mark.parametrize("sampling", [SHUFFLE, POISSON, shoal.BallsInBins(60_000, 1000)], ids=str)
def test_every_form_of_the_report_names_the_noise_and_what_is_unreviewed(sampling):
    period = None if sampling == SHUFFLE else 6
    report = plan(sampling, shoal.Correlated(bands=2, strength=0.8, period=period)).report()
    assert pickle.loads(pickle.dumps(report)).noise == report.plan.noise
    assert report.epsilon_lower_bound is None
    keys = json.loads(report.to_json())
    assert [keys[key] for key in ("noise", "bands", "strength")] == ["correlated", 2, 0.8]
    for form in (str(report), report.to_markdown(), report.to_html()):
        words = " ".join(form.split())
        assert "2 bands, strength 0.8" in words
        assert "fresh in each step" not in words
        assert ("no outside review" in words) == (sampling != SHUFFLE)


def test_the_command_gives_the_plans_figures():
    found = json.loads(command("calibrate --sampler shuffle --noise correlated --epsilon 3").stdout)
    assert (found["noise_multiplier"], found["noise_rmse"]) == (
        plan().noise_multiplier,
        plan().noise_rmse,
    )
    account = "account --sampler shuffle --noise-multiplier 8.876"
    stated = json.loads(command(f"{account} --bands 16 --strength 0,61").stdout)
    assert (stated["epsilon"], stated["warnings"]) == (pytest.approx(2.99978, abs=1e-5), [])
    assert command(f"{account} --bands 16 --strength 0.61 --claimed-epsilon 1.37").returncode == 1
    assert (
        "chosen here" in json.loads(command(f"{account} --noise correlated").stdout)["warnings"][0]
    )
    for flags, words in {
        "--noise correlated --claimed-epsilon 3": "give the bands",
        "--noise independent --bands 4": "only to --noise correlated",
        "--momentum 0.9": "only to --noise correlated",
        "--strength 1": "strength must",
    }.items():
        result = command(f"{account} {flags}")
        assert result.returncode == 2
        assert words in " ".join(result.stderr.split())

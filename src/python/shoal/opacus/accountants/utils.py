"""Finds the noise for a target epsilon."""

from __future__ import annotations

import warnings

from shoal._errors import PrivacyWarning
from shoal._privacy import Plan, Poisson

# A plan has sizes and no rate. With this many records, they give any rate to twelve places.
_RECORDS = 10**12


def accountant_named(name: str) -> str:
    if name not in ("prv", "rdp"):
        raise ValueError(
            f"accountant must be 'prv' or 'rdp', got {name!r}. 'gdp' is left out, as it can "
            "report too little."
        )
    return "pld" if name == "prv" else name


def get_noise_multiplier(
    *,
    target_epsilon: float,
    target_delta: float,
    sample_rate: float,
    epochs: float | None = None,
    steps: int | None = None,
    accountant: str = "rdp",
    epsilon_tolerance: float = 0.01,
) -> float:
    """For Poisson sampling. It comes closer to the target than any usual `epsilon_tolerance` asks."""
    if not 0 < sample_rate <= 1:
        raise ValueError(f"sample_rate must be above 0 and at most 1, got {sample_rate}")
    if (epochs is None) == (steps is None):
        raise ValueError("Give exactly one of epochs and steps")
    with warnings.catch_warnings():
        # It would hold delta against the made-up number of records.
        warnings.simplefilter("ignore", PrivacyWarning)
        return Plan(
            Poisson(_RECORDS, round(sample_rate * _RECORDS)),
            steps=steps if epochs is None else round(epochs / sample_rate),
            epsilon=target_epsilon,
            delta=target_delta,
            accountant=accountant_named(accountant),
        ).noise_multiplier

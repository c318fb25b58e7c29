# docs/samplers.md
import warnings

import shoal

with warnings.catch_warnings(record=True):
    plan = shoal.Plan(
        shoal.Shuffle(dataset_size=60_000, batch_size=600),
        epochs=10,
        noise_multiplier=1.0,
        delta=1e-5,
        account_as="poisson",
        on_mismatch="warn",
    )
assert plan.nominal_epsilon < 2 < 17 < plan.epsilon

"""A progress bar that shows only what the guarantee covers."""

from collections.abc import Iterable

from tqdm import tqdm

import shoal


def run_with_bar(engine: shoal.Engine, steps: Iterable[shoal.StepResult]) -> None:
    """Takes all of `steps`. The engine needs a `private_loss`."""
    loss = None
    total = engine.plan.steps - engine.steps_taken
    bar = tqdm(steps, "Training", total, disable=None if engine.rank == 0 else True)
    for result in bar:
        assert result.loss is not None
        # A running mean evens out the noise.
        loss = result.loss if loss is None else 0.8 * loss + 0.2 * result.loss
        epsilon = engine.plan.epsilon_for_progress(result.step)
        bar.set_postfix(loss=loss, epsilon=epsilon, refresh=False)

"""Opacus's entry point."""

from __future__ import annotations

import inspect
import math
import os
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

from shoal._engine import Engine
from shoal._errors import PrivacyError, PrivacyWarning, warn
from shoal._front_ends import resume_run, saved_run
from shoal._privacy import Correlated, Plan, Poisson, PrivacyCurve, Report, Shuffle
from shoal.opacus._loop import Loop
from shoal.opacus._options import engine_options, key_of, sampling_of
from shoal.opacus.accountants.utils import accountant_named
from shoal.opacus.data_loader import DPDataLoader
from shoal.opacus.distributed import DifferentiallyPrivateDistributedDataParallel
from shoal.opacus.grad_sample import GradSampleModule
from shoal.opacus.optimizers import DPOptimizer
from shoal.opacus.validators import ModuleValidator

# make_private knows no end, so its plan has one that no run reaches.
_OPEN_ENDED_STEPS = 10**9
_MOST_CORRELATED_STEPS = 10**7
_EPOCHS_TO_CHOOSE_NOISE_FOR = 10
_RUN_KEY = "privacy_accountant_state_dict"
_SHUFFLING = "With poisson_sampling=False the batches are shuffled, and shoal accounts for that. "
_KEEPING_FIXED_BATCHES = (
    " To keep fixed batches at about Poisson's accuracy, give make_private_with_epsilon "
    'noise="correlated".'
)


def _pays_for_shuffling(plan: Plan) -> bool:
    return isinstance(plan.sampling, Shuffle) and not isinstance(plan.noise, Correlated)


class PrivacyEngine:
    """Makes a training loop private. The noise is always secure, unless a generator is given.

    With `ledger`, each step is recorded in that file before it runs, so that epsilon also counts
    the steps that a crash loses.
    """

    def __init__(
        self,
        *,
        accountant: str = "prv",
        secure_mode: bool = False,
        ledger: str | os.PathLike[str] | None = None,
    ) -> None:
        self.secure_mode = secure_mode
        self._accountant, self._ledger = accountant_named(accountant), ledger
        self._loops: list[Loop] = []
        self._has_warned_of_shuffling = False

    def make_private(
        self, *, noise_multiplier: float, noise: str | Correlated = "independent", **options: Any
    ) -> tuple[Any, ...]:
        """Takes Opacus's arguments, and returns the module, the optimizer and the loader to use.

        With grad_sample_mode="ghost", the criterion comes before the loader. `noise` is Plan's.
        """
        sampling, steps_per_epoch = self._sampling(**options)
        # The report needs some delta. get_epsilon takes its own.
        delta = min(1e-5, 0.1 / sampling.dataset_size)
        given = {"delta": delta, "noise_multiplier": noise_multiplier}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PrivacyWarning)
            usual = min(_EPOCHS_TO_CHOOSE_NOISE_FOR * steps_per_epoch, _MOST_CORRELATED_STEPS)
            noise = self._plan(sampling, steps=usual, noise=noise, **given).noise
        steps = _MOST_CORRELATED_STEPS if isinstance(noise, Correlated) else _OPEN_ENDED_STEPS
        return self._begin(self._plan(sampling, steps=steps, noise=noise, **given), **options)

    def make_private_with_epsilon(
        self,
        *,
        target_epsilon: float,
        target_delta: float,
        epochs: float,
        epsilon_tolerance: float = 0.01,
        noise: str | Correlated = "independent",
        **options: Any,
    ) -> tuple[Any, ...]:
        """As make_private, with the noise that spends `target_epsilon` in that many epochs."""
        if self._loops:
            raise PrivacyError(
                "This PrivacyEngine has a run already, so the total would exceed target_epsilon. "
                "Use make_private, or a new PrivacyEngine."
            )
        sampling, steps_per_epoch = self._sampling(**options)
        target = {
            "steps": math.ceil(epochs * steps_per_epoch),
            "epsilon": target_epsilon,
            "delta": target_delta,
        }
        plan = self._plan(sampling, noise=noise, **target)
        if _pays_for_shuffling(plan):
            assert isinstance(sampling, Shuffle)
            self._has_warned_of_shuffling = True
            warn(
                f"{_SHUFFLING}The target needs a noise multiplier of {plan.noise_multiplier:.3g}. "
                "Opacus accounts for Poisson sampling all the same, and would use "
                f"{self._as_poisson(sampling, **target).noise_multiplier:.3g}, which does not meet it."
                + _KEEPING_FIXED_BATCHES
            )
        return self._begin(plan, **options)

    @staticmethod
    def _sampling(
        *, data_loader: DataLoader[Any], poisson_sampling: bool = True, **_: Any
    ) -> tuple[Poisson | Shuffle, int]:
        is_private = isinstance(data_loader, DPDataLoader)
        return sampling_of(data_loader.loop.loader if is_private else data_loader, poisson_sampling)  # type: ignore[attr-defined]

    def _plan(self, sampling: Poisson | Shuffle, **options: Any) -> Plan:
        return Plan(sampling, accountant=self._accountant, **options)

    def _as_poisson(self, sampling: Shuffle, **options: Any) -> Plan:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PrivacyWarning)
            return self._plan(Poisson(sampling.dataset_size, sampling.batch_size), **options)

    def _begin(
        self,
        plan: Plan,
        *,
        module: nn.Module,
        optimizer: torch.optim.Optimizer,
        data_loader: Any,
        max_grad_norm: float | Sequence[float],
        criterion: Any = None,
        loss_reduction: str = "mean",
        poisson_sampling: bool = True,
        clipping: str = "flat",
        noise_generator: torch.Generator | None = None,
        grad_sample_mode: str = "hooks",
        wrap_model: bool = True,
        rand_on_empty: bool = False,
        **others: Any,
    ) -> tuple[Any, ...]:
        if loss_reduction not in ("mean", "sum"):
            raise ValueError(f"loss_reduction must be 'mean' or 'sum', got {loss_reduction!r}")
        if grad_sample_mode not in ("hooks", "functorch", "ew", "ghost"):
            raise ValueError(
                f"grad_sample_mode must be 'hooks', 'functorch', 'ew' or 'ghost', got {grad_sample_mode!r}. For gradients of your own, use shoal.Mechanism."
            )
        if rand_on_empty:
            raise ValueError(
                "rand_on_empty is left out. The loop gets empty batches, with no rows."
            )
        if noise_generator is not None:
            if self.secure_mode:
                raise ValueError("A noise_generator is not secure. Leave it or secure_mode out.")
            others["key"] = key_of(noise_generator)
        if isinstance(module, GradSampleModule):
            module = module.to_standard_module()
        optimizer = getattr(optimizer, "original_optimizer", optimizer)
        loader = data_loader.loop.loader if isinstance(data_loader, DPDataLoader) else data_loader
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        if closure is not None and closure.default is closure.empty:
            raise PrivacyError(
                f"{type(optimizer).__name__} evaluates the loss itself, which is not private. Use SGD or Adam."
            )
        ModuleValidator.validate(module, strict=True)

        # Without the wrapper, the parameters keep their names on any number of ranks.
        is_wrapped = isinstance(module, DifferentiallyPrivateDistributedDataParallel)
        model = module.get_submodule("module") if is_wrapped else module
        options = engine_options(
            model, optimizer, plan.noise_multiplier, max_grad_norm, clipping, others
        )
        engine = Engine(model, None, plan, ledger=self._ledger, **options)
        _, steps_per_epoch = sampling_of(loader, poisson_sampling)
        self._loops.append(
            loop := Loop(engine, model, optimizer, loader, loss_reduction, steps_per_epoch)
        )
        criteria = [criterion or nn.CrossEntropyLoss()] if grad_sample_mode == "ghost" else []
        wrapped = GradSampleModule(module, _from_make_private=True)
        return wrapped, DPOptimizer(loop), *criteria, DPDataLoader(loop)

    def get_epsilon(self, delta: float) -> float:
        """The bound for the steps taken, under the sampling that really ran."""
        engines = [loop.engine for loop in self._loops if loop.engine.steps_taken > 0]
        if any(engine.report().void_reason for engine in engines):
            return math.inf
        if not engines:
            return 0.0
        events = [engine.plan.event(engine.steps_taken) for engine in engines]
        shuffled = [engine for engine in engines if isinstance(engine.plan.sampling, Shuffle)]
        adjacency = (shuffled or engines)[0].plan.adjacency
        epsilon = PrivacyCurve(events, adjacency, accountant=self._accountant).epsilon(delta)
        paying = [engine for engine in shuffled if _pays_for_shuffling(engine.plan)]
        if paying and not self._has_warned_of_shuffling:
            self._has_warned_of_shuffling = True
            plan, steps = paying[0].plan, paying[0].steps_taken
            assert isinstance(plan.sampling, Shuffle)
            nominal = self._as_poisson(
                plan.sampling, steps=steps, noise_multiplier=plan.noise_multiplier, delta=delta
            )
            warn(
                f"{_SHUFFLING}Epsilon is {epsilon:.3g} so far. Opacus accounts for Poisson sampling "
                f"all the same, and would print about {nominal.epsilon:.3g}, which does not hold."
                + _KEEPING_FIXED_BATCHES
            )
        return epsilon

    @property
    def accountant(self) -> PrivacyEngine:
        """For scripts that call accountant.get_epsilon."""
        return self

    @property
    def engine(self) -> Engine:
        """The engine of the latest make_private."""
        if not self._loops:
            raise RuntimeError("There is no private run yet. Call make_private first.")
        return self._loops[-1].engine

    def privacy_report(self) -> Report:
        """On the latest make_private: the guarantee so far, and what it rests on."""
        return self.engine.report()

    def validate(self, *, module: nn.Module, **_: object) -> None:
        ModuleValidator.validate(module, strict=True)

    def is_compatible(self, *, module: nn.Module, **_: object) -> bool:
        return ModuleValidator.is_valid(module)

    get_compatible_module = staticmethod(ModuleValidator.fix_and_validate)

    def save_checkpoint(
        self,
        *,
        path: Any,
        module: nn.Module,
        optimizer: DPOptimizer | None = None,
        checkpoint_dict: dict[str, Any] | None = None,
        module_state_dict_kwargs: dict[str, Any] | None = None,
        torch_save_kwargs: dict[str, Any] | None = None,
        noise_scheduler: None = None,
        grad_clip_scheduler: None = None,
    ) -> None:
        """Only rank 0 writes, and the others need not call this."""
        self._require_one_run_at_rest("save_checkpoint", noise_scheduler or grad_clip_scheduler)
        if self.engine.rank != 0:
            return
        checkpoint = dict(checkpoint_dict or {})
        checkpoint["module_state_dict"] = module.state_dict(**module_state_dict_kwargs or {})
        checkpoint[_RUN_KEY] = {"shoal": saved_run(self.engine)}
        if optimizer is not None:
            checkpoint["optimizer_state_dict"] = optimizer.state_dict()
        torch.save(checkpoint, path, **torch_save_kwargs or {})

    def load_checkpoint(
        self,
        *,
        path: Any,
        module: nn.Module,
        optimizer: DPOptimizer | None = None,
        module_load_dict_kwargs: dict[str, Any] | None = None,
        torch_load_kwargs: dict[str, Any] | None = None,
        noise_scheduler: None = None,
        grad_clip_scheduler: None = None,
    ) -> dict[str, Any]:
        """Every rank calls it, after make_private with the arguments that the run began with."""
        self._require_one_run_at_rest("load_checkpoint", noise_scheduler or grad_clip_scheduler)
        checkpoint = torch.load(path, **torch_load_kwargs or {})
        if "shoal" not in checkpoint.get(_RUN_KEY, {}):
            raise PrivacyError(
                "This checkpoint was not saved by shoal.opacus, so the privacy that it has spent is "
                "unknown. To take its weights, load its 'module_state_dict', and add its epsilon "
                "yourself."
            )
        resume_run(self.engine, checkpoint[_RUN_KEY]["shoal"], self._ledger is None)
        module.load_state_dict(checkpoint["module_state_dict"], **module_load_dict_kwargs or {})
        if optimizer is not None and "optimizer_state_dict" in checkpoint:
            optimizer.load_state_dict(checkpoint["optimizer_state_dict"])
        return checkpoint

    def _require_one_run_at_rest(self, method: str, scheduler: object) -> None:
        if scheduler is not None:
            raise TypeError(f"{method} takes no scheduler of noise or of clipping: there are none.")
        if len(self._loops) != 1:
            raise PrivacyError(
                f"{method} must come after one call of make_private, but there were "
                f"{len(self._loops)}. For several runs, give each a PrivacyEngine, with one ledger."
            )
        if self._loops[0].is_in_step:
            raise PrivacyError(
                f"{method} was called in the middle of a step. Call it between epochs, or after an "
                "optimizer.step() before which _check_skip_next_step(pop_next=False) was false."
            )

"""Runs one independence case, and says what became of it.

Every run is noiseless, draws real Poisson batches from a seeded key, and by default holds the
weights still. Then each sum must match the loop, replacing one record may move it by at most 2C (by
nothing if that record was not drawn), and state_dict() must not depend on the data.
"""

import copy
import itertools
import math
import random
import warnings
from dataclasses import dataclass, field

import numpy as np
import torch

import shoal
import shoal.opacus
from shoal._nested import leaves


def build_seeded(build, seed, change=None):
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    setup = build()
    setup.model.step = 0
    if change:
        change(setup.data)
    return setup


def batch_of(setup, data, indices):
    if setup.collate:
        return setup.collate([setup.sample(data, index) for index in indices.tolist()])
    return {name: rows[indices] for name, rows in data.items()}


def trainable(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def loop_rows(setup, model, indices):
    """Each example's gradient, alone, in double, on a copy of `model` that has seen no other."""
    data = {
        name: rows.double() if rows.is_floating_point() else rows
        for name, rows in setup.data.items()
    }
    rows = []
    for index in indices.split(1):
        alone = copy.deepcopy(model).double()
        parameters = trainable(alone)
        loss = setup.loss(alone, batch_of(setup, data, index)).sum()
        gradients = torch.autograd.grad(loss, parameters, allow_unused=True, materialize_grads=True)
        rows.append(torch.cat([gradient.flatten() for gradient in gradients]))
    return torch.stack(rows).nan_to_num()


@dataclass
class Run:
    releases: list = field(default_factory=list)  # (indices, clipped sum, the model before)
    state: dict = field(default_factory=dict)  # As of the last release.
    refusal: str = ""
    crashed: bool = False  # The loss function itself raised, as when it cannot run on one example.
    void: bool = False
    method: str = "graph"  # Unless some step went one at a time.


def train_federated(setup, seed, clip):
    plan = shoal.Plan(
        shoal.Poisson(len(setup), setup.batch),
        steps=setup.steps,
        noise_multiplier=0.0,
        delta=1e-5,
        unit="client",
    )
    run, model = Run(), setup.model
    try:
        engine = shoal.FederatedEngine(
            model,
            plan,
            clip_norm=clip,
            local_learning_rate=0.1,
            key=shoal.Key.insecure_from_seed(seed),
        )
        while not engine.done:
            engine.step(
                lambda client, _: setup.loss(
                    model, batch_of(setup, setup.data, torch.tensor([client]))
                ).sum()
            )
            run.state = {
                name: p.clone() for name, p in model.named_parameters() if not p.requires_grad
            }
    except shoal.PrivacyError as error:
        run.refusal = str(error)
    return run


def train_in_own_loop(setup, seed, clip):
    """Through shoal.opacus."""
    model, parameters, run = setup.model, trainable(setup.model), Run()
    privacy = shoal.opacus.PrivacyEngine()
    options = {"collate_fn": setup.collate, "num_workers": setup.workers}
    before = copy.deepcopy(model)
    try:
        _, optimizer, loader = privacy.make_private(
            module=model,
            optimizer=torch.optim.SGD(parameters, lr=setup.lr),
            data_loader=torch.utils.data.DataLoader(setup, setup.batch, **options),
            noise_multiplier=0.0,
            max_grad_norm=clip,
            key=shoal.Key.insecure_from_seed(seed),
        )
        pieces = setup.options.get("physical_batch_size", len(setup))
        loader = shoal.opacus.utils.batch_memory_manager.wrap_data_loader(
            data_loader=loader, max_batch_size=pieces, optimizer=optimizer
        )
        engine = privacy.engine
        for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
            if any(len(rows) for rows in leaves(batch)):
                setup.loss(model, batch).mean().backward()
            optimizer.step()
            if engine.steps_taken == model.step:
                continue
            indices = torch.cat([torch.arange(0), *engine.physical_batches(model.step)])
            total = torch.cat([parameter.grad.flatten() for parameter in parameters]).double()
            run.releases.append((indices, total * optimizer.expected_batch_size, before))
            run.state = {name: value.clone() for name, value in model.state_dict().items()}
            model.step += 1
            before = copy.deepcopy(model) if setup.lr and setup.loop else before
            if model.step == setup.steps:
                break
    except (shoal.PrivacyError, shoal.opacus.validators.UnsupportedModuleError) as error:
        run.refusal = str(error)
    except (RuntimeError, IndexError, ValueError) as error:
        run.refusal, run.crashed = f"{type(error).__name__}: {error}", True
    run.void = privacy.get_epsilon(1e-5) == math.inf and bool(privacy.privacy_report().void_reason)
    return run


def train(setup, seed, clip):
    if setup.entry == "opacus":
        return train_in_own_loop(setup, seed, clip)
    if setup.entry == "federated":
        return train_federated(setup, seed, clip)
    model, parameters, run = setup.model, trainable(setup.model), Run()
    plan = shoal.Plan(
        shoal.Poisson(len(setup), setup.batch), steps=setup.steps, noise_multiplier=0.0, delta=1e-5
    )
    given = model.named_parameters() if setup.entry == "named_parameters" else model
    engine = shoal.Engine(
        given, None, plan, clip_norm=clip, key=shoal.Key.insecure_from_seed(seed), **setup.options
    )
    if setup.collate:
        steps = engine.steps(
            lambda batch: setup.loss(model, batch), setup, setup.collate, setup.workers
        )
    else:
        steps = engine.steps(
            lambda indices: setup.loss(model, batch_of(setup, setup.data, indices))
        )
    retries = int(setup.entry == "retry")
    before = copy.deepcopy(model)
    while not engine.done:
        model.step = engine.steps_taken
        before = copy.deepcopy(model) if setup.lr and setup.loop else before
        try:
            result = next(steps)
        except shoal.PrivacyError as error:
            if retries and model.step == 0:
                retries -= 1
                continue
            run.refusal = str(error)
            break
        except (RuntimeError, IndexError, ValueError) as error:
            run.refusal, run.crashed = f"{type(error).__name__}: {error}", True
            break
        total = (
            torch.cat([parameter.grad.flatten() for parameter in parameters]).double() * setup.batch
        )
        run.method = engine.clipping_method if run.method == "graph" else run.method
        run.releases.append((result.unprotected.indices, total, before))
        run.state = {name: value.clone() for name, value in model.state_dict().items()}
        for parameter in parameters:
            parameter.data.sub_(parameter.grad, alpha=setup.lr)
    run.void = bool(engine.report().void_reason)
    return run


def wrong_steps(setup, run, clip):
    wrong = []
    for step, (indices, total, before) in enumerate(run.releases if setup.loop else []):
        before.step = step
        rows = loop_rows(setup, before, indices)
        want = (rows * (clip / rows.norm(dim=1, keepdim=True)).clamp(max=1)).sum(0)
        if not (total - want).norm() <= 1e-4 * max(want.norm(), clip):
            wrong.append(step)
    return wrong


def influence(build, seed, clip, setup, run, step):
    """The most that replacing one record of that step moves a sum, in units of C: (drawn, not drawn)."""
    indices = run.releases[step][0]
    rows = next(iter(setup.data.values()))
    record = int(indices[rows[indices].flatten(1).float().nan_to_num(1e9).norm(dim=1).argmax()])
    moved = {True: 0.0, False: 0.0}
    for factor in (1, -30):

        def replace(data, factor=factor):
            for rows in data.values():
                rows[record] = rows[record - 1] * (factor if rows.is_floating_point() else 1)

        other = train(build_seeded(build, seed, replace), seed, clip)
        for (drawn, total, _), (_, other_total, _) in zip(
            run.releases, other.releases, strict=False
        ):
            moved[record in drawn] = max(
                moved[record in drawn], float((total - other_total).norm()) / clip
            )
    return moved[True], moved[False]


def state_holds_data(build, seed, clip, setup, run):
    def replace_all(data):
        for rows in data.values():
            rows.copy_(rows * 1.5 if rows.is_floating_point() else rows.flip(0))

    def differ(first, second):
        return [
            name for name in first if name in second and not torch.equal(first[name], second[name])
        ]

    if setup.lr or not differ(run.state, build_seeded(build, seed).model.state_dict()):
        return []
    return differ(run.state, train(build_seeded(build, seed, replace_all), seed, clip).state)


def verdict(build, seed=0):
    """With nothing bad released: exact, refused, voided or crashed. Else late (voided afterwards) or LEAK."""
    warnings.simplefilter("ignore")
    setup = build_seeded(build, seed)
    norms = (
        loop_rows(setup, setup.model, torch.arange(len(setup))[-9:]).norm(dim=1)
        if setup.loop
        else torch.ones(1)
    )
    clip = float(norms[norms > 0].median()) if norms.any() else 1.0
    setup = build_seeded(build, seed)
    run = train(setup, seed, clip)
    wrong, notes = wrong_steps(setup, run, clip), []
    if wrong:
        notes.append(f"{len(wrong)} of {len(run.releases)} sums wrong, from step {wrong[0]}")
    if run.releases and not setup.lr and (wrong or not setup.loop):
        drawn, absent = influence(build, seed, clip, setup, run, wrong[0] if wrong else 0)
        if drawn > 2.001 or absent > 1e-3:
            notes.append(
                f"one record moves a sum by {drawn:.1f} C, and by {absent:.1f} C when not drawn"
            )
    if names := state_holds_data(build, seed, clip, setup, run):
        notes.append(f"raw data in {names}")
    if notes:
        outcome = "late" if run.void else "LEAK"
    else:
        outcome = (
            "crashed"
            if run.crashed
            else "voided"
            if run.void
            else "refused"
            if run.refusal
            else "exact"
        )
    notes.append(
        f"stopped at step {len(run.releases)}: {run.refusal.splitlines()[-1][:48]}"
        if run.refusal
        else run.method
    )
    return outcome, "; ".join(notes)


def passes(expected, outcome):
    return outcome == "exact" or (
        expected == "refused" and outcome in ("refused", "voided", "crashed")
    )

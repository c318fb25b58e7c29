"""The names of Opacus that shoal has no use for, each with its replacement."""

from typing import NoReturn

_REPLACEMENTS = {
    "DPLSTM DPGRU DPRNN DPMultiheadAttention": "torch's own layers, which shoal clips as they are",
    "ExponentialNoise StepNoise LambdaNoise": "shoal.Engine with shoal.Plan(noise_schedule=...)",
    "ExponentialGradClip StepGradClip LambdaGradClip": "clipping='adaptive'",
    "RDPAccountant PRVAccountant GaussianAccountant create_accountant": (
        "PrivacyEngine.get_epsilon, or shoal.Plan and shoal.PrivacyCurve"
    ),
    "register_grad_sampler register_norm_sampler": (
        "nothing for a correct result, or shoal.register_rule for speed"
    ),
    "GradSampleModuleFastGradientClipping DPOptimizerFastGradientClipping": (
        "what PrivacyEngine.make_private returns"
    ),
    "UniformWithReplacementSampler DistributedUniformWithReplacementSampler": "shoal.Sampler",
    "DPLightningDataModule": "shoal.lightning.Trainer",
}


def refuse_name(name: str) -> NoReturn:
    """A module's __getattr__. `from ... import` would hide the text of an AttributeError."""
    for names, replacement in _REPLACEMENTS.items():
        if name in names.split():
            raise ImportError(f"shoal.opacus has no {name}. Use {replacement}.")
    raise AttributeError(f"shoal.opacus has no attribute {name!r}")

"""The module that make_private returns."""

from __future__ import annotations

from typing import Any

from torch import nn

from shoal.opacus._left_out import refuse_name

__getattr__ = refuse_name


class GradSampleModule(nn.Module):
    """It only holds the model, under the name that Opacus's state dicts have for it."""

    def __init__(self, module: nn.Module, *, _from_make_private: bool = False, **_: Any) -> None:
        if not _from_make_private:
            raise TypeError(
                "shoal keeps no gradient for each example, so there is no use for a GradSampleModule "
                "of your own. Pass the plain model to PrivacyEngine.make_private."
            )
        super().__init__()
        self._module = module

    def forward(self, *arguments: Any, **options: Any) -> Any:
        return self._module(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_"):
                raise
            return getattr(self._module, name)

    def to_standard_module(self) -> nn.Module:
        return self._module

    def cleanup(self) -> None:
        """There is no hook to remove."""

    remove_hooks = cleanup

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

def register_rule(
    node_name: str,
    *,
    input_dims: Callable[[Any, int], Sequence[int | None] | None],
    row_gradients: Callable[[Any, int, Tensor, int], Tensor] | None = None,
) -> None: ...

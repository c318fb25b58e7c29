from collections.abc import Iterable, Sequence
from os import PathLike
from typing import SupportsFloat, overload

from .report import Finding, Report
from .sampling import Sampling

def audit_trace(
    path: str | PathLike[str],
    sampling: Sampling,
    *,
    delta: float,
    noise_multiplier: float,
    steps: int | None = None,
    epochs: float | None = None,
    adjacency: str | None = None,
    unit: str = "record",
    noise_schedule: Sequence[float] = (),
    accountant: str = "pld",
    claimed_epsilon: float | None = None,
) -> Report: ...

class ScoreAudit:
    @property
    def epsilon_lower_bound(self) -> float: ...
    @property
    def delta(self) -> float: ...
    @property
    def confidence(self) -> float: ...
    @property
    def claimed_epsilon(self) -> float | None: ...
    @property
    def canaries(self) -> int: ...
    @property
    def included(self) -> int: ...
    @property
    def guesses(self) -> int: ...
    @property
    def correct_guesses(self) -> int: ...
    @property
    def thresholds_tried(self) -> int: ...
    @property
    def findings(self) -> list[Finding]: ...
    def to_json(self) -> str: ...

@overload
def audit_scores(
    path: str | PathLike[str],
    *,
    delta: float,
    confidence: float = 0.95,
    claimed_epsilon: float | None = None,
) -> ScoreAudit: ...
@overload
def audit_scores(
    included: Iterable[SupportsFloat],
    scores: Iterable[SupportsFloat],
    *,
    delta: float,
    confidence: float = 0.95,
    claimed_epsilon: float | None = None,
) -> ScoreAudit: ...

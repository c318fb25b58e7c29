# docs/auditing.md
import tempfile
from pathlib import Path

from torch.utils.data import DataLoader

import shoal

with tempfile.TemporaryDirectory() as folder:
    log = Path(folder) / "trace.jsonl"
    loader = shoal.record_trace(DataLoader(range(320), batch_size=32, shuffle=True), log)
    for epoch in range(4):  # noqa: B007
        for batch in loader:  # noqa: B007
            pass  # one training step
    report = shoal.audit_trace(log, shoal.Poisson(320, 32), noise_multiplier=1.0, delta=1e-5)
assert [finding.kind for finding in report.findings] == ["not_poisson"]

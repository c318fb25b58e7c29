# docs/statistics.md
import torch

import shoal

data = torch.arange(101, dtype=torch.float64) + 1e9
indices, mask = shoal.padded_batches(shoal.Shard(101), batch_size=8)
moments = shoal.Moments()
for batch, real in zip(indices, mask):  # noqa: B905
    moments.add(data[batch], real)
assert abs(moments.reduce().variance() - 850) < 1e-9
assert shoal.gather_rows(data[indices], indices, mask).equal(data)

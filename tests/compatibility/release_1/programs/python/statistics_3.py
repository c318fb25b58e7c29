# docs/statistics.md
import torch

import shoal

images = torch.rand(5000, 3, 4, 4)
moments = shoal.private_moments(
    images, lower=0, upper=1, epsilon=0.5, delta=1e-5, ledger="run.jsonl"
)
images = (images - moments.mean.view(3, 1, 1)) / moments.stddev.view(3, 1, 1)

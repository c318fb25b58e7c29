# docs/python.md
import torch
from torch.utils.data import DataLoader, default_collate

import shoal


def collate(samples):
    return default_collate(samples) if samples else None


sampling = shoal.Poisson(dataset_size=20, batch_size=2)
loader = DataLoader(torch.randn(20, 3), batch_sampler=shoal.Sampler(sampling), collate_fn=collate)
for batch in loader:
    total = torch.zeros(3) if batch is None else batch.sum(0)

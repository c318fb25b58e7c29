# docs/opacus.md
import torch
import torch.nn.functional as F

import shoal

dataset = torch.utils.data.TensorDataset(torch.randn(500, 8), torch.randint(2, (500,)))
model = torch.nn.Linear(8, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

# In place of the DataLoader and make_private_with_epsilon().
plan = shoal.Plan(shoal.Poisson(len(dataset), 100), epochs=2, epsilon=3.0, delta=1e-5)
engine = shoal.Engine(model, optimizer, plan, clip_norm=1.0, physical_batch_size=32)


def losses(batch):
    x, y = batch
    return F.cross_entropy(model(x), y, reduction="none")


# In place of the loops over epochs and batches, zero_grad(), backward() and step().
for result in engine.steps(losses, dataset=dataset):  # noqa: B007
    pass
print(engine.report().epsilon)

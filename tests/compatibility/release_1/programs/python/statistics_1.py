# docs/statistics.md
import torch
import torch.nn.functional as F

import shoal

model = torch.nn.Linear(4, 3)
x, y = torch.randn(101, 4), torch.randint(3, (101,))


def metrics(idx):
    logits = model(x[idx])
    loss = F.cross_entropy(logits, y[idx], reduction="none")
    return {"loss": loss, "accuracy": logits.argmax(1) == y[idx]}


result = shoal.evaluate(metrics, 101, batch_size=8)
assert result["loss"].count == 101
print(result["accuracy"].mean())

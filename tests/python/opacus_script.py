"""A script as Opacus's users write it. `library` is opacus or shoal.opacus."""

from contextlib import nullcontext

import torch
from torch import nn
from torch.utils.data import DataLoader

import shoal.opacus
from toy import Toy


class Script:
    def __init__(self, library=shoal.opacus, batch_size=10, toy=None, ledger=None, **options):
        self.toy = toy or Toy()
        self.library = library
        self.privacy = library.PrivacyEngine(**{"ledger": ledger} if ledger else {})
        defaults = {
            "module": self.toy.model,
            "optimizer": self.toy.optimizer,
            "data_loader": DataLoader(self.toy.dataset, batch_size=batch_size, shuffle=True),
            "max_grad_norm": 0.5,
            "criterion": nn.CrossEntropyLoss(reduction=options.get("loss_reduction", "mean")),
        }
        options = defaults | options
        if "target_epsilon" in options:
            made = self.privacy.make_private_with_epsilon(**options)
        else:
            made = self.privacy.make_private(**{"noise_multiplier": 1.0} | options)
        self.model, self.optimizer, *criterion, self.loader = made
        [self.criterion] = criterion or [options["criterion"]]

    def step(self, batch):
        self.optimizer.zero_grad()
        loss = self.criterion(self.model(batch[0]), batch[1])
        loss.backward()
        self.optimizer.step()
        return loss

    def in_pieces(self, size):
        if size is None:
            return nullcontext(self.loader)
        manager = self.library.utils.batch_memory_manager.BatchMemoryManager
        return manager(
            data_loader=self.loader, max_physical_batch_size=size, optimizer=self.optimizer
        )

    def train(self, epochs=1, pieces=None):
        for _ in range(epochs):
            with self.in_pieces(pieces) as loader:
                for batch in loader:
                    self.step(batch)
        return self.toy.weights()

    def coming_batches(self, steps):
        batches = map(self.privacy.engine.physical_batches, range(steps))
        return [torch.cat([torch.arange(0), *parts]) for parts in batches]

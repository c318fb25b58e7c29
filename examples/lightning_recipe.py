"""Trains privately inside Lightning, on one rank or on several.

Lightning starts the ranks, places the model, and runs the optimizer and the callbacks. shoal draws
the batches and makes the gradient, so Lightning's own loader only counts the steps.
"""

from typing import Any

import lightning
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import Dataset, TensorDataset

import fashion_data
import shoal


class PrivateClassifier(lightning.LightningModule):
    def __init__(
        self, network: nn.Module, dataset: Dataset[Any], plan: shoal.Plan, **engine_options: Any
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network = network
        self.dataset = dataset
        self.plan = plan
        self.engine_options = engine_options

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.network.parameters(), lr=4, momentum=0.9)

    def train_dataloader(self) -> range:
        return range(self.plan.steps)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        raise shoal.PrivacyError(
            "Lightning's checkpoints do not record the privacy spent, so a run resumed from one "
            "would report too little. Use the engine's save() and load()."
        )

    def on_train_start(self) -> None:
        # By now the ranks are connected, and the network is on its device.
        self.engine = shoal.Engine(self.network, None, self.plan, **self.engine_options)
        self.private_steps = self.engine.steps(self.losses, self.dataset)

    def losses(self, batch: list[Tensor]) -> Tensor:
        x, y = (part.to(self.device) for part in batch)
        return F.cross_entropy(self.network(x), y, reduction="none")

    def training_step(self, step: int) -> None:
        # This leaves the noisy gradient in .grad. As backward() is never called, DDP adds nothing.
        result = next(self.private_steps)
        self.optimizers().step()
        if result.loss is not None:
            self.log("loss", result.loss, prog_bar=True)


def trainer_for(devices: int, **options: Any) -> lightning.Trainer:
    """One pass over the step counter is the whole plan, and every rank takes every step."""
    return lightning.Trainer(
        devices=devices, max_epochs=1, use_distributed_sampler=False, logger=False, **options
    )


def main() -> None:
    parser = fashion_data.parser_with_data(__doc__)
    parser.add_argument("--epochs", type=float, default=10)
    parser.add_argument("--batch-size", type=int, default=1024, help="over all ranks")
    parser.add_argument("--devices", type=int, default=1)
    arguments = parser.parse_args()

    dataset = TensorDataset(*fashion_data.load(arguments.data, "train"))
    sampling = shoal.Poisson(dataset_size=len(dataset), batch_size=arguments.batch_size)
    plan = shoal.Plan(sampling, epochs=arguments.epochs, epsilon=arguments.epsilon, delta=1e-5)
    network = fashion_data.tanh_cnn()
    module = PrivateClassifier(
        network,
        dataset,
        plan,
        clip_norm=0.1,
        physical_batch_size=256,
        private_loss=shoal.PrivateLoss(upper=4, budget_share=0.01),
    )
    trainer = trainer_for(arguments.devices, enable_checkpointing=False)
    trainer.fit(module)

    if trainer.is_global_zero:
        print(module.engine.report())
        test = fashion_data.load(arguments.data, "t10k")
        print(f"Test accuracy: {fashion_data.accuracy(network, *test):.2%}")


if __name__ == "__main__":
    main()

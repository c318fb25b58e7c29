"""Trains a CNN privately on Fashion-MNIST in Lightning, on one device or on several."""

import lightning
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

import fashion_data
import shoal.lightning


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = fashion_data.tanh_cnn()

    def training_step(self, batch: list[Tensor]) -> Tensor:
        x, y = batch
        return F.cross_entropy(self.network(x), y, reduction="none")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=4, momentum=0.9)


def main() -> None:
    parser = fashion_data.parser_with_data(__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=1024, help="over all devices")
    parser.add_argument("--devices", type=int, default=1)
    arguments = parser.parse_args()

    dataset = TensorDataset(*fashion_data.load(arguments.data, "train"))
    privacy = shoal.lightning.Privacy(
        epsilon=arguments.epsilon,
        delta=1e-5,
        clip_norm=0.1,
        private_loss=shoal.PrivateLoss(upper=4, budget_share=0.01),
    )
    trainer = shoal.lightning.Trainer(
        privacy=privacy,
        max_epochs=arguments.epochs,
        devices=arguments.devices,
        default_root_dir="fashion_mnist_run",
        logger=False,
    )
    module = Classifier()
    trainer.fit(module, DataLoader(dataset, arguments.batch_size // arguments.devices))

    if trainer.is_global_zero:
        print(trainer.privacy_report())
        test = fashion_data.load(arguments.data, "t10k")
        print(f"Test accuracy: {fashion_data.accuracy(module.network, *test):.2%}")


if __name__ == "__main__":
    main()

"""Trains a CNN privately on Fashion-MNIST, in a loop that was written for Opacus."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fashion_data
from shoal.opacus import PrivacyEngine
from shoal.opacus.utils.batch_memory_manager import BatchMemoryManager

DELTA = 1e-5


def main() -> None:
    parser = fashion_data.parser_with_data(__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=1024)
    arguments = parser.parse_args()

    dataset = TensorDataset(*fashion_data.load(arguments.data, "train"))
    test = fashion_data.load(arguments.data, "t10k")
    model, criterion = fashion_data.tanh_cnn(), nn.CrossEntropyLoss()
    privacy_engine = PrivacyEngine()
    model, optimizer, loader = privacy_engine.make_private_with_epsilon(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=4, momentum=0.9),
        data_loader=DataLoader(dataset, batch_size=arguments.batch_size),
        target_epsilon=arguments.epsilon,
        target_delta=DELTA,
        epochs=arguments.epochs,
        max_grad_norm=0.1,
    )
    for epoch in range(1, arguments.epochs + 1):
        with BatchMemoryManager(
            data_loader=loader, max_physical_batch_size=256, optimizer=optimizer
        ) as pieces:
            for x, y in pieces:
                optimizer.zero_grad()
                criterion(model(x), y).backward()
                optimizer.step()
        print(f"Epoch {epoch}: epsilon {privacy_engine.get_epsilon(DELTA):.2f}", flush=True)
    print(f"Test accuracy: {fashion_data.accuracy(model, *test):.2%}")


if __name__ == "__main__":
    main()

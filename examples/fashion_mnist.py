"""Trains a CNN privately on Fashion-MNIST, alone or under torchrun."""

import os

import torch
import torch.nn.functional as F

import fashion_data
import shoal
from progress import run_with_bar


def main() -> None:
    parser = fashion_data.parser_with_data(__doc__)
    parser.add_argument("--epochs", type=float, default=10)
    parser.add_argument("--batch-size", type=int, default=1024, help="over all ranks")
    arguments = parser.parse_args()
    if "WORLD_SIZE" in os.environ:
        torch.distributed.init_process_group("gloo")

    x, y = fashion_data.load(arguments.data, "train")
    model = fashion_data.tanh_cnn()
    optimizer = torch.optim.SGD(model.parameters(), lr=4, momentum=0.9)

    sampling = shoal.Poisson(dataset_size=len(x), batch_size=arguments.batch_size)
    plan = shoal.Plan(sampling, epochs=arguments.epochs, epsilon=arguments.epsilon, delta=1e-5)
    engine = shoal.Engine(
        model,
        optimizer,
        plan,
        clip_norm=0.1,
        physical_batch_size=256,
        private_loss=shoal.PrivateLoss(upper=4, budget_share=0.01),
    )
    steps = engine.steps(lambda idx: F.cross_entropy(model(x[idx]), y[idx], reduction="none"))
    run_with_bar(engine, steps)

    if engine.rank == 0:
        print(engine.report())
        test = fashion_data.load(arguments.data, "t10k")
        print(f"Test accuracy: {fashion_data.accuracy(model, *test):.2%}")
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()

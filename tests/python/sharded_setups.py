"""Small models that are sharded wherever there is a process group, and whole where there is none."""

import warnings
from dataclasses import dataclass, field

import peft
import torch
import torch.distributed as dist
import torch.nn.functional as F
import transformers as hf
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

import shoal
from toy import plan, seeded

SIZE = 24
SAMPLINGS = {
    "poisson": shoal.Poisson(SIZE, 7),
    "truncated": shoal.TruncatedPoisson(SIZE, 7, 9),
    "fixed_size": shoal.FixedSize(SIZE, 7),
    "shuffle": shoal.Shuffle(SIZE, 8),
    "balls_in_bins": shoal.BallsInBins(SIZE, 8),
    "nearly_empty": shoal.Poisson(SIZE, 1),
}


@dataclass
class Setup:
    model: nn.Module
    # The modules to shard, before the model itself.
    layers: list
    data: torch.Tensor
    loss_of: object
    whole: set = field(default_factory=set)

    def loss(self, indices):
        return self.loss_of(self.model, self.data[indices])

    def shard(self, replicas=1, **options):
        if dist.is_initialized():
            shape = (replicas, dist.get_world_size() // replicas)[replicas == 1 :]
            names = ("replicate", "shard")[replicas == 1 :]
            mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
            for module in (*self.layers, self.model):
                fully_shard(module, mesh=mesh, ignored_params=self.whole, **options)
        return self

    def engine(self, run=None, optimizer=lambda p: torch.optim.SGD(p, lr=0.5), **options):
        self.optimizer = optimizer([p for p in self.model.parameters() if p.requires_grad])
        options = {"clip_norm": 0.5, "physical_batch_size": 3, "key": seeded(), **options}
        run = run or plan(SAMPLINGS["poisson"])
        return shoal.Engine(self.model, self.optimizer, run, **{"timeout": 60, **options})

    def train(self, engine, steps=None):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for _ in range(steps or engine.plan.steps - engine.steps_taken):
                engine.step(self.loss)
        return self.weights()

    def weights(self):
        return torch.cat([whole(p).flatten() for p in self.model.state_dict().values()])


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor.detach()


def class_loss(model, x):
    return F.cross_entropy(model(x).float(), (x[:, 0] > 0).long(), reduction="none")


def of_layers(*layers, loss=class_loss):
    return Setup(nn.Sequential(*layers), list(layers), torch.randn(SIZE, 5), loss)


def block(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.Tanh())


def mlp():
    """No size divides by 3, few do by 2, and the last layer leaves a third rank nothing."""
    torch.manual_seed(0)
    return of_layers(block(5, 7), block(7, 8), block(8, 7), block(7, 5), nn.Linear(5, 2))


def next_token_loss(model, ids):
    return shoal.language_model_loss(model(input_ids=ids).logits, ids)


def llama(layers=3, tied=True):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 22, "num_attention_heads": 2}
    config = hf.LlamaConfig(
        vocab_size=31, num_hidden_layers=layers, tie_word_embeddings=tied, use_cache=False, **sizes
    )
    model = hf.LlamaForCausalLM(config)
    return Setup(model, list(model.model.layers), torch.randint(31, (SIZE, 6)), next_token_loss)


def sharded_lora():
    setup = llama()
    config = peft.LoraConfig(r=2, init_lora_weights=False, target_modules=["q_proj", "v_proj"])
    setup.model = peft.get_peft_model(setup.model, config)
    return setup


def lora():
    setup = sharded_lora()
    setup.whole = {p for p in setup.model.parameters() if p.requires_grad}
    return setup


def assert_same_update(start, actual, expected, tolerance=1e-4):
    """Relative to how far training moved the weights, which is stricter than to their size."""
    assert (actual - expected).norm() <= tolerance * (expected - start).norm()
    assert (expected - start).norm() > 0
